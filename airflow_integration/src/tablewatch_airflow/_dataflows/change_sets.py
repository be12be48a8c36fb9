"""Change sets between tasks: XCom keeps the reference, and the rows stay in the table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tablewatch import ChangeSet, Event, TablewatchError
from tablewatch_airflow._connections.tables import open_table
from tablewatch_airflow._dataflows.base import Dataflow, storing_dataflows
from tablewatch_airflow._dataflows.elements import Index

if TYPE_CHECKING:
    import pyarrow as pa


class ChangeSetDataflow(Dataflow):
    """The upstream task gives a `ChangeSet` or an `Event`; the downstream one gets a `ChangeSet`.

    :param conn_id: The connection that its rows are read with. By default, the environment's.
    :param options: The table's options, such as a Databricks `warehouse`.
    """

    def __init__(
        self,
        upstream: Any,
        index: Index | None = None,
        *,
        conn_id: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(upstream, index)
        self.conn_id = conn_id
        self.options = options

    def serialize(self, value: Any, context: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(value, Event):
            value = ChangeSet.from_event(value)
        if not isinstance(value, ChangeSet):
            raise TablewatchError(
                f"{self!r} was given a {type(value).__name__}", "Return a ChangeSet or an Event."
            )
        return value.to_dict()

    def deserialize(self, stored: Any, context: Mapping[str, Any]) -> ChangeSet:
        if stored is None:
            raise TablewatchError(f"{self!r} finds no change set in XCom", "Run that task again.")
        if not (self.conn_id or self.options):
            return ChangeSet.from_dict(stored)
        flow = self

        # The connection stays out of the fields, which are what gets stored and shown.
        class ConnectedChangeSet(ChangeSet, frozen=True, kw_only=True):
            def read(self, **arguments: Any) -> pa.RecordBatchReader:
                table = open_table(self.table, flow.conn_id, options=flow.options)
                arguments.setdefault("storage_options", table.storage_options)
                arguments.setdefault("options", table.options)
                return super().read(**arguments)

        return ConnectedChangeSet.from_dict(stored)


def hands_on_a_change_set(task: Any) -> bool:
    return any(isinstance(each, ChangeSetDataflow) for each in storing_dataflows(task).values())
