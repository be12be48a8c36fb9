"""Tables as sources: an append-only feed, or any table whose own history is mirrored.

The watch's state machine says what is new, with its checkpoint kept in the target's state.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Iterator
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch import Change, ChangeSet, Checkpoint, ConfigError, Event, Policy, Table, decide
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.schemas import COMMIT_TIME, SEQUENCE
from tablewatch_cdc._model.sequences import EPOCH
from tablewatch_cdc._model.state import SourcePosition, TargetState
from tablewatch_cdc._sources.base import REMOVED, Rows, canonical_schema, conformed

log = logging.getLogger("tablewatch")

_MARKS = ["_change_type", "_commit_version", "_commit_timestamp"]
# A change set renames a table's own columns of those names.
_OWN_NAMES = {f"_source{name}": name for name in _MARKS}


def read_table(
    source: Table, options: Options, state: TargetState | None, whole: bool
) -> Rows | None:
    """What is new since the state, or None if no data is. `whole` reads all rows regardless."""
    positions = state.sources if state else {}
    position = positions.get(source.url)
    if positions and not (position or options.sequence_by):
        if not options.resync:
            raise ConfigError(
                f"the target mirrors another table, {min(positions)}",
                "If that table has moved here, add --resync.",
            )
        position = max(positions.values(), key=lambda each: each.clock or 0)
    checkpoint = Checkpoint.blank(source.url)
    if position and not whole:
        checkpoint = Checkpoint.from_dict(position.checkpoint)
    policy = Policy()
    observation = source.observe(checkpoint, policy)
    events, checkpoint = decide(checkpoint, observation, policy, datetime.now(UTC))
    if not events:
        return None
    (event,) = events
    if event.change != Change.ENROLLMENT and (
        event.change != Change.NEW_VERSION or event.history_gap
    ):
        cause = "its history has a gap" if event.history_gap else f"it reports {event.change}"
        log.warning("%s: reading the whole table, since %s", source.url, cause)
        whole = True
    whole = whole or event.change == Change.ENROLLMENT
    rows = _TableRows(source, options, event, checkpoint, position, whole)
    if position and not (whole or options.sequence_by or {*position.columns} <= {*rows.columns}):
        # A column that goes, or is replaced, changes every row without being in any change set.
        log.warning("%s: reading the whole table, since a column is gone", source.url)
        return _TableRows(source, options, event, checkpoint, position, whole=True)
    return rows


class _TableRows(Rows):
    def __init__(
        self,
        source: Table,
        options: Options,
        event: Event,
        checkpoint: Checkpoint,
        position: SourcePosition | None,
        whole: bool,
    ) -> None:
        self._url, self._checkpoint = source.url, checkpoint
        self._mirrors = not options.sequence_by
        self._clock = position.clock if position else None
        self._version: str | None = None
        changes = ChangeSet(
            table=source.url,
            format=event.format,
            table_id=event.table_id,
            from_version=None if whole else event.previous_version,
            to_version=event.version,
        )
        self._read = partial(
            changes.read,
            per_commit=True,
            storage_options=source.storage_options,
            options=source.options,
        )
        self._reader = self._read(plugins=source.plugins)
        fields = list(self._reader.schema)[: -len(_MARKS)]
        named = [field.with_name(_OWN_NAMES.get(field.name, field.name)) for field in fields]
        self.schema = canonical_schema(pa.schema(named), options)
        marks = (self._reader.schema.metadata or {}).get(b"tablewatch.column_marks", b"[]")
        self.columns = (*self.schema.names, *(json.loads(marks) if self._mirrors else ()))
        if whole and self._mirrors:
            self._version = event.version
            self.whole_at = self._tick(
                datetime.fromisoformat(event.timestamp) if event.timestamp else None
            )

    def __getstate__(self) -> dict[str, object]:
        # A copy on a worker opens its own reader.
        return {**vars(self), "_reader": None}

    def load(self, engine: Engine) -> str:
        with self._reader:
            relation = engine.load_on_worker(self._batches, self._loaded_schema())
            if relation is None:
                return engine.load(self._batches(), self._loaded_schema())
        if self._mirrors:
            # It was the copy's clock that ticked.
            [(newest,)] = engine.rows(f"SELECT max({SEQUENCE}) FROM {relation}")
            self._clock = self._clock if newest is None else _microseconds(newest)
        return relation

    def positions(self) -> dict[str, SourcePosition]:
        return {self._url: SourcePosition(self._checkpoint.to_dict(), self.columns, self._clock)}

    def _loaded_schema(self) -> pa.Schema:
        marks = [(SEQUENCE, COMMIT_TIME), (REMOVED, pa.bool_())] if self._mirrors else []
        return pa.schema([*self.schema, *marks])

    def _batches(self) -> Iterator[pa.RecordBatch]:
        with self._read() if self._reader is None else nullcontext(self._reader) as reader:
            batches = self._sequenced(reader) if self._mirrors else self._appended(reader)
            yield from conformed(batches, self._loaded_schema())

    def _appended(self, reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        removed = 0
        for batch in reader:
            added = batch.filter(pc.equal(batch["_change_type"], "insert"))
            removed += len(batch) - len(added)
            yield added.drop_columns(_MARKS)
        if removed:
            log.warning("%s: %d records left the feed; they stay applied", self._url, removed)

    def _sequenced(self, reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        for batch in reader:
            start = 0
            runs = pc.run_end_encode(batch["_commit_version"])
            for end, version in zip(
                runs.run_ends.to_pylist(), runs.values.to_pylist(), strict=True
            ):
                part, start = batch.slice(start, end - start), end
                if self.whole_at is None and version != self._version:
                    self._version = version
                    self._tick(part["_commit_timestamp"][0].as_py())
                sequence = pa.repeat(pa.scalar(self._clock, COMMIT_TIME), len(part))
                removed = pc.equal(part["_change_type"], "delete")
                part = part.drop_columns(_MARKS).append_column(SEQUENCE, sequence)
                yield part.append_column(REMOVED, removed)

    def _tick(self, time: datetime | None) -> int:
        """A commit's sequence: its time, or just after the last one if that is no earlier."""
        if time is None and self._clock is not None:
            time = EPOCH
        micros = _microseconds(time or datetime.now(UTC))
        self._clock = micros if self._clock is None else max(micros, self._clock + 1)
        return self._clock


def _microseconds(time: datetime) -> int:
    return (time - EPOCH) // timedelta(microseconds=1)
