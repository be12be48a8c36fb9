"""A table's rows for one batch: those of some commits, or all that it has at one version."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tablewatch import ChangeSet, Table
from tablewatch.rows import Step
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.schemas import REMOVED, SEQUENCE
from tablewatch_cdc._model.state import SourcePosition, TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._model.types import INSTANT
from tablewatch_cdc._model.values import microseconds
from tablewatch_cdc._shape.columns import canonical_schema
from tablewatch_cdc._sources.base import Commits, Delivery, Dump, conformed, needed

log = logging.getLogger("tablewatch")

_MARKS = ["_change_type", "_commit_version", "_commit_timestamp"]
# A change set renames a table's own columns of those names.
_OWN_NAMES = {f"_source{name}": name for name in _MARKS}


def column_marks(schema: pa.Schema) -> tuple[str, ...]:
    """Texts, of which one goes when a column or field is dropped, renamed or replaced."""
    return (
        *schema.names,
        *json.loads((schema.metadata or {}).get(b"tablewatch.column_marks", b"[]")),
    )


class FeedRows(Delivery):
    """The records that were added to a feed table."""

    def __init__(
        self, table: Table, options: Options, changes: ChangeSet, position: SourcePosition
    ) -> None:
        self._table, self._changes, self._url, self._options = table, changes, table.url, options
        self._reader = changes.read(**self._arguments())
        fields = list(self._reader.schema)[: -len(_MARKS)]
        named = [field.with_name(_OWN_NAMES.get(field.name, field.name)) for field in fields]
        self.schema = canonical_schema(pa.schema(named), options)
        self._loaded = needed(self.schema, options)
        #: Where the source stands after these rows.
        self.position = replace(position, columns=tuple(self.schema.names))

    def __getstate__(self) -> dict[str, object]:
        # A copy on a worker only converts the rows that it is given.
        return {**vars(self), "_reader": None, "_table": None}

    def load(self, engine: Engine) -> Relation:
        with self._reader:
            loaded = engine.load_changes(
                self._changes, self._arguments(), self._converted, self._loaded
            )
            return loaded or engine.load(self._converted(self._reader), self._loaded)

    def advance(self, state: TargetState, counts: Summary) -> TargetState:
        return replace(state, sources=state.sources | {self._url: self.position})

    def _arguments(self) -> dict[str, Any]:
        table = self._table
        access = {"storage_options": table.storage_options, "options": table.options}
        return {"per_commit": True, "plugins": table.plugins, **access}

    def _converted(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return conformed(self._records(batches), self._loaded, self._options)

    def _records(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        removed = 0
        for batch in batches:
            added = batch.filter(pc.equal(batch["_change_type"], "insert"))
            removed += len(batch) - len(added)
            yield self._unmarked(added)
        if removed:
            log.warning("%s: %d records left the feed; they stay applied", self._url, removed)

    def _unmarked(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.drop_columns(_MARKS).rename_columns(self.schema.names)


class MirrorRows(FeedRows):
    """The rows that entered or left a mirrored table, with their commit's time as the sequence."""

    def __init__(
        self, table: Table, options: Options, changes: ChangeSet, position: SourcePosition
    ) -> None:
        super().__init__(table, options, changes, position)
        self._loaded = pa.schema([*self._loaded, (SEQUENCE, INSTANT), (REMOVED, pa.bool_())])
        self._clock = position.clock
        #: By commit.
        self._sequences: dict[str, int] = {}
        marks = column_marks(pa.schema(self.schema, self._reader.schema.metadata))
        self.position = replace(position, columns=marks, shape=options.shape)
        self.kind = Commits(follow_target=not position.incomplete)

    def as_dump(self, time: datetime | None) -> None:
        """Take the rows for all that the table had at this time."""
        self.kind = Dump(self._tick(time))

    def load(self, engine: Engine) -> Relation:
        clock = self._clock
        if engine.has_workers and isinstance(self.kind, Commits):
            # A worker sees only some commits, and in any order.
            self._sequences = {step.version: self._tick(step.timestamp) for step in self._steps()}
        relation = super().load(engine)
        [(newest,)] = engine.rows(select(f"max({SEQUENCE})", relation))
        self.position = replace(self.position, clock=clock if newest is None else newest)
        return relation

    def advance(self, state: TargetState, counts: Summary) -> TargetState:
        return replace(state, sources={self._url: self.position})

    def _records(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            start = 0
            runs = pc.run_end_encode(batch["_commit_version"])
            ends, versions = runs.run_ends.to_pylist(), runs.values.to_pylist()
            for end, version in zip(ends, versions, strict=True):
                part, start = batch.slice(start, end - start), end
                if isinstance(self.kind, Commits) and version not in self._sequences:
                    self._sequences[version] = self._tick(part["_commit_timestamp"][0].as_py())
                at = self.kind.at if isinstance(self.kind, Dump) else self._sequences[version]
                sequence = pa.repeat(pa.scalar(at, INSTANT), len(part))
                removed = pc.equal(part["_change_type"], "delete")
                part = self._unmarked(part).append_column(SEQUENCE, sequence)
                yield part.append_column(REMOVED, removed)

    def _steps(self) -> list[Step]:
        table, start, end = self._table, self._changes.from_version, self._changes.to_version
        opener = table.plugins.part("change_reader", table.format)
        with table.named_errors(), closing(opener.open(table)) as reader:
            return [] if end in (None, start) else list(reader.steps(start, end))

    def _tick(self, time: datetime | None) -> int:
        """A commit's sequence: its time, or just after the last one if that is no earlier."""
        if self._clock is None:
            self._clock = microseconds(time or datetime.now(UTC))
        else:
            self._clock = max(microseconds(time) if time else 0, self._clock + 1)
        return self._clock
