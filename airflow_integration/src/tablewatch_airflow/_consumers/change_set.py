"""The change set that a consumer gets, which knows its connection and recovers from a gap."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec.structs import force_setattr

from tablewatch import ChangeSet, ChangeSetError, ConfigError, TablewatchError
from tablewatch_airflow._airflow.state import load_record, save_record
from tablewatch_airflow._connections.tables import open_table
from tablewatch_airflow._consumers.handout import Handout, Rewind, reopened

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)


class Source(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a dataflow carries beside the reference. It holds ids, and no credentials."""

    conn_id: str | None = None
    options: dict[str, Any] | None = None
    #: The Variable of the task that was handed the range.
    variable: str | None = None
    reload_on_gap: bool = False
    #: The asset has no event yet, so there are no rows and nothing to replace.
    unpublished: bool = False


class ConsumerChangeSet(ChangeSet, frozen=True, kw_only=True, eq=False):
    """It is stored, shown and compared as the plain `ChangeSet`."""

    source: Source = Source()
    #: Whether `is_full` has given its answer, or rows were read, so that it must not change.
    settled: bool = False

    @classmethod
    def of(cls, handout: Handout, source: Source) -> Self:
        event = handout.end.event
        return cls(
            table=event.table,
            format=event.format,
            table_id=event.table_id,
            from_version=handout.from_version,
            to_version=event.version,
            unconfirmed=handout.unconfirmed,
            source=source,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChangeSet) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(ChangeSet.from_dict(self.to_dict()))

    def __repr__(self) -> str:
        return repr(ChangeSet.from_dict(self.to_dict()))

    def to_dict(self) -> dict[str, Any]:
        return {k: v for k, v in super().to_dict().items() if k not in ("source", "settled")}

    @property
    def is_full(self) -> bool:
        """With on_gap="reload", this makes a range that cannot be read into the whole table.

        It happens here because a consumer must know before it reads, and one that never asks
        need not be able to reach the table.
        """
        if self.source.reload_on_gap and not self.settled and self.has_changes():
            force_setattr(self, "settled", True)
            if self.from_version is not None and (cause := self._fault(ChangeSetError)):
                log.warning("Reading the whole table in place of %r. %s", self, cause)
                self._note_reload()
                force_setattr(self, "from_version", None)
                force_setattr(self, "unconfirmed", ())
                self.__post_init__()
        return self.from_version is None and not self.source.unpublished

    def has_changes(self) -> bool:
        whole = self.from_version is None and not self.source.unpublished
        return whole or self.from_version != self.to_version or bool(self.unconfirmed)

    def read(self, **arguments: Any) -> pa.RecordBatchReader:
        import pyarrow as pa

        if self.source.unpublished:
            return pa.RecordBatchReader.from_batches(pa.schema({"_change_type": pa.string()}), [])
        plain, arguments = ChangeSet.from_dict(self.to_dict()), self._signed_in(arguments)

        def schema_then_batches() -> Iterator[Any]:
            try:
                with plain.read(**arguments) as reader:
                    force_setattr(self, "settled", True)
                    yield reader.schema
                    yield from reader
            except ChangeSetError as error:
                if not self.source.reload_on_gap or self.from_version is None:
                    raise
                # An object store may show that a file is gone only once it is read.
                self._note_reload()
                advice = "The task's next try or run is handed the whole table."
                raise ChangeSetError(error.problem, advice, error.table) from None

        stream = schema_then_batches()
        return pa.RecordBatchReader.from_batches(next(stream), stream)

    def summary(self, by: str | Sequence[str] = (), **arguments: Any) -> dict[str, Any]:
        return super().summary(by, **self._signed_in(arguments))

    def brought_up_to_date(self, run_id: str) -> Self:
        """For a task that runs again with its run's old range, which must not undo newer ones."""
        last = load_handout(self.source.variable) if self.source.variable else None
        if not (last and self.source.variable) or last.run_id == run_id:
            return self
        same_table = (last.end.event.table, last.end.event.table_id) == (self.table, self.table_id)
        start = self.from_version if same_table else None
        wider = reopened(
            last, Rewind(start, (*self.unconfirmed, self.to_version)), datetime.now(UTC)
        )
        save_record(self.source.variable, wider, verify=False)
        changes = self.of(wider, self.source)
        log.info("Later runs have gone past %r, so this task is handed %r", self, changes)
        return changes

    def check_start(self) -> None:
        """Refuse a start that no reload will make up for, if the table can be reached."""
        kind = ConfigError if self.source.reload_on_gap else (ConfigError, ChangeSetError)
        if error := self._fault(kind):
            raise error

    def _signed_in(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        own = arguments.get("storage_options")
        # A catalog's connection is needed whichever way its files are reached.
        in_catalog = self.table.startswith(("iceberg:", "databricks:"))
        conn_id = self.source.conn_id if own is None or in_catalog else None
        options = arguments.get("options") or self.source.options
        if not conn_id:
            return {**arguments, "options": options}
        table = open_table(self.table, conn_id, options=options)
        storage_options = table.storage_options if own is None else own
        return {**arguments, "storage_options": storage_options, "options": table.options}

    def _fault(
        self, kind: type[TablewatchError] | tuple[type[TablewatchError], ...]
    ) -> TablewatchError | None:
        """Why this range cannot be planned, if the whole table can."""
        plain = ChangeSet.from_dict(self.to_dict())
        # A table that cannot be reached, or not read at all, is for `read` to report.
        with suppress(TablewatchError):
            arguments = self._signed_in({})
            try:
                plain.read(**arguments).close()
            except kind as error:
                plain.full().read(**arguments).close()
                return error
        return None

    def _note_reload(self) -> None:
        key = self.source.variable
        if key and (last := load_handout(key)) and last.end.event.version == self.to_version:
            save_record(key, last.as_reload(), verify=False)


def load_handout(key: str) -> Handout | None:
    return load_record(key, Handout, "read the whole table again")


def load_source(fields: object) -> Source:
    try:
        return msgspec.convert(fields, Source)
    except msgspec.ValidationError as error:
        raise ConfigError(f"this is not a change set: {error}", "Run its task again.") from None
