"""A table as a stream of micro-batches, each the commits between two offsets.

The engine stores a batch's offsets before it runs the batch, and may ask for the same batch again.
So the rows depend on the two offsets alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from tablewatch._changes.columns import with_our_columns
from tablewatch._changes.reading import Wanted, open_planner
from tablewatch._changes.span import recreation
from tablewatch._changes.spread.job import Job
from tablewatch._changes.spread.tasks import without_shuffle
from tablewatch._changes.view import View
from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.errors import (
    ChangeSetError,
    CheckpointError,
    ConfigError,
    TableRecreatedError,
)
from tablewatch._model.history import Continuity, Position
from tablewatch._model.policy import Policy
from tablewatch._model.records import decode_record, versioned
from tablewatch._rows.planner import first_present
from tablewatch._tables.table import Table
from tablewatch.rows import RELOAD, ChangePlanner, Plan, Step

_SCHEMA = 1
_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_START_AGAIN = (
    "Start the query with a new checkpointLocation and no fromVersion. Its first batch is the "
    "whole table, and replaces what you hold."
)


@versioned(_SCHEMA)
class Offset(msgspec.Struct, frozen=True):
    schema: int
    table: str
    format: str
    #: None before the first batch, which is then the whole table.
    position: Position | None
    #: The `_commit_timestamp` of the last commit so far.
    clock: datetime

    @property
    def version(self) -> str | None:
        return self.position.version if self.position else None


class Stream:
    """Offsets go in and out as JSON types."""

    def __init__(
        self,
        open_table: Callable[[], Table],
        key: Sequence[str] = (),
        from_version: str | None = None,
        max_commits: int | None = None,
    ) -> None:
        self._open_table, self._key = open_table, key
        self._from_version, self._max_commits = from_version, max_commits
        #: The end of the newest batch. Spark does not say so when it asks for the next.
        self._last: Offset | None = None
        self._head: Position | None = None

    def schema(self) -> pa.Schema:
        """The columns of the table as it is now, and ours."""
        with self._planner() as planner:
            head = self._newest()
            return self._job(planner.plan(head, head, head)).schema

    def first_offset(self) -> dict[str, Any]:
        table, position = self._table, None
        if self._from_version and not (position := table.locate(self._from_version)):
            raise ConfigError(
                f"fromVersion is {self._from_version}, and there is no such version",
                "Pick one from `tablewatch history`.",
                table.url,
            )
        return _stored(Offset(_SCHEMA, table.url, table.format, position, _EPOCH))

    def next_offset(self) -> dict[str, Any]:
        """It moves past maintenance too, so that the stream never rests on an expired version."""
        last = self._last or self._offset(self.first_offset())
        position = self._next_position(last)
        if last.position is None or position.version != last.version:
            with self._planner() as planner:
                steps = _steps(planner, last, position.version)
            clock = (steps[-1].timestamp if steps else None) or last.clock
            last = replace(last, position=position, clock=clock)
        self._last = last
        return _stored(last)

    def tasks(
        self, start: Mapping[str, Any], end: Mapping[str, Any]
    ) -> tuple[Job, list[bytes]] | None:
        """A batch's work, or None if it has no commit to read."""
        old, new = self._offset(start), self._offset(end)
        # After a restart, Spark first asks for the empty batch at the newest offset that it stored.
        self._last = self._last or new
        if old.version == new.version:
            return None
        assert new.position
        with self._planner() as planner:
            steps = _steps(planner, old, new.version)
            _check_columns(planner, old.version, new.version)
            if not steps:
                return None
            # Old commits too are given the newest columns, which a restarted query has.
            found = planner.plan_steps(steps, self._newest() or steps[-1].version)
            plans = [first_present(planner, plan, netted=False) for plan in found]
            known = new.position.table_id
            if known and (others := {plan.table_id for plan in plans} - {None, known}):
                raise self._recreated(known, others.pop())
            job = self._job(plans[0])
        view = View(job.columns, None, None, self._key)
        key = [view.schema.names[number] for number in view.key]
        return job, without_shuffle(zip(steps, plans, strict=True), key)

    def close(self) -> None:
        self._table.close()

    @cached_property
    def _table(self) -> Table:
        return self._open_table()

    @contextmanager
    def _planner(self) -> Iterator[ChangePlanner]:
        table = self._table
        with stream_advice(), table.named_errors(), closing(open_planner(table)) as planner:
            yield planner

    def _newest(self) -> str | None:
        return (self._head or self._table.reader.read(None).head).version

    def _job(self, plan: Plan) -> Job:
        url = self._table.url
        columns = View(plan.schema, None, None, self._key).schema
        schema = with_our_columns(plan, columns, True, url)
        return Job(self._open_table, url, Wanted(self._key, per_commit=True), plan.schema, schema)

    def _offset(self, stored: Mapping[str, Any]) -> Offset:
        offset = decode_record(msgspec.json.encode(stored), Offset, self._table.url)
        if offset.table != self._table.url:
            raise CheckpointError(
                f"the query's checkpoint is of another table, {offset.table}",
                "Give each table a checkpointLocation of its own.",
                self._table.url,
            )
        return offset

    def _next_position(self, last: Offset) -> Position:
        checkpoint = replace(Checkpoint.blank(last.table), format=last.format)
        position, left = last.position, self._max_commits
        policy = Policy(every_commit=left is not None)
        while True:
            seen = self._table.observe(replace(checkpoint, position=position), policy)
            self._head = seen.head
            if position and seen.continuity is Continuity.RECREATED:
                raise self._recreated(position.table_id, seen.head.table_id)
            if left is None or position is None or seen.continuity is not Continuity.CONTINUOUS:
                return seen.head
            changed = False
            for commit in seen.commits:
                # A transaction counts once, and no batch ends inside one.
                changed = changed or policy.fires(commit)
                if changed and not commit.partial:
                    changed, left = False, left - 1
                    if not left:
                        return commit.position
            if not seen.more:
                return seen.head
            position = seen.commits[-1].position

    def _recreated(self, old: str | None, new: str | None) -> TableRecreatedError:
        problem = recreation(old, new) if old and new and old != new else "the table was recreated"
        return TableRecreatedError(problem, _START_AGAIN, self._table.url)


@contextmanager
def stream_advice() -> Iterator[None]:
    try:
        yield
    except ChangeSetError as error:
        if error.advice != RELOAD:
            raise
        raise ChangeSetError(error.problem, _START_AGAIN, error.table) from None


def _stored(offset: Offset) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(offset))
    return fields


def _steps(planner: ChangePlanner, start: Offset, end: str | None) -> list[Step]:
    """The commits, with times that only rise, so that a consumer can order rows by them."""
    if end is None:
        if start.version is not None:
            raise ChangeSetError("the table went back to before its first commit", RELOAD)
        return []
    try:
        steps = list(planner.steps(start.version, end))
    except ChangeSetError:
        # Where only commits in between have expired, the two ends can still be compared.
        steps = [step._replace(previous=start.version) for step in planner.steps(None, end)]
    clock = start.clock
    for number, step in enumerate(steps):
        clock = max((step.timestamp or _EPOCH).astimezone(UTC), clock + _TICK)
        steps[number] = step._replace(timestamp=clock)
    return steps


def _check_columns(planner: ChangePlanner, start: str | None, end: str | None) -> None:
    """A field that has gone shows in the schema. One that was replaced under its name does not."""
    if start is None or end is None:
        return
    try:
        old, new = (planner.plan(each, each, each) for each in (start, end))
    except ChangeSetError:
        return  # The commits after a version can outlive it.
    lost = set(old.column_marks).difference(new.column_marks)
    if len(lost) > len({*_paths(old.schema)}.difference(_paths(new.schema))):
        raise ChangeSetError(
            f"after version {start}, a column was replaced or got a default, "
            "which alters rows that no commit touched",
            RELOAD,
        )


def _paths(fields: Iterable[pa.Field], *parents: str) -> Iterator[tuple[str, ...]]:
    for field in fields:
        yield (path := (*parents, field.name))
        yield from _paths(map(field.type.field, range(field.type.num_fields)), *path)
