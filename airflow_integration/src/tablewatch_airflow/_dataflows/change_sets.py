"""Change sets between tasks: XCom keeps the reference, and the rows stay in the table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from tablewatch import ChangeSet, Event, TablewatchError
from tablewatch_airflow._consumers.change_set import ConsumerChangeSet, load_source
from tablewatch_airflow._consumers.runs import PASSES_RANGE_ON, has_ended
from tablewatch_airflow._dataflows.base import Dataflow
from tablewatch_airflow._dataflows.elements import Index


class ChangeSetDataflow(Dataflow):
    """The upstream task gives a `ChangeSet` or an `Event`; the downstream one gets a `ChangeSet`.

    :param conn_id: The connection that its rows are read with. By default, that of a
        `version_range()`, or else the environment.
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
        vars(self.upstream)[PASSES_RANGE_ON] = True

    def serialize(self, value: Any, context: Mapping[str, Any]) -> dict[str, Any]:
        if isinstance(value, Event):
            value = ChangeSet.from_event(value)
        if not isinstance(value, ChangeSet):
            raise TablewatchError(
                f"{self!r} was given a {type(value).__name__}", "Return a ChangeSet or an Event."
            )
        source = value.source if isinstance(value, ConsumerChangeSet) else None
        return value.to_dict() | ({"airflow": msgspec.to_builtins(source)} if source else {})

    def deserialize(self, stored: Any, context: Mapping[str, Any]) -> ChangeSet:
        if stored is None:
            raise TablewatchError(f"{self!r} finds no change set in XCom", "Run that task again.")
        plain = ChangeSet.from_dict(stored)
        if not (self.conn_id or self.options or "airflow" in stored):
            return plain
        source = load_source(stored.get("airflow", {}))
        source = replace(
            source,
            conn_id=source.conn_id if self.conn_id is None else self.conn_id,
            options=dict(self.options) if self.options else source.options,
        )
        changes, ti = ConsumerChangeSet(**asdict(plain), source=source), context["ti"]
        return changes if has_ended(ti) else changes.brought_up_to_date(ti.run_id)
