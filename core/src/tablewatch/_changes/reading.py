"""Reads a change set: asks the format for plans, runs them, nets the rows and adds our columns."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa

from tablewatch._changes.columns import finished, stamps, with_our_columns
from tablewatch._changes.netting.net import Labelled, label, net, sides_of
from tablewatch._changes.netting.union import union
from tablewatch._changes.one_split import OneSplit
from tablewatch._changes.span import Range, recreation
from tablewatch._changes.view import View
from tablewatch._model.errors import ChangeSetError
from tablewatch._plugins.registry import registry_of
from tablewatch._rows.plan import row_count
from tablewatch._rows.planner import Batches, first_present, run_plans
from tablewatch._tables.table import Table
from tablewatch.rows import RELOAD, ChangePlanner, Condition, Plan, Side, Step

#: Told how many rows were just read from the format, and how many it expects in all.
Progress = Callable[[int, int | None], None]
_Part = tuple[Iterable[Labelled], Step | None]

_RELOAD_HEAD = (
    "Reload the whole table as it is now: `tablewatch changes TABLE --full`, "
    "or `ChangeSet.between(table, None)`."
)


@dataclass(frozen=True)
class Wanted:
    """What is asked of a change set: the arguments of `ChangeSet.read`."""

    key: Sequence[str] = ()
    per_commit: bool = False
    columns: Sequence[str] | None = None
    where: str | None = None
    #: The consumer knows columns only by their names, and keeps no marks.
    by_name: bool = False


class Planned(NamedTuple):
    """The plans of rows that are netted apart from all others."""

    plans: Sequence[Plan]
    step: Step | None
    #: The plans start from several states: see `union`.
    is_union: bool = False
    #: What they add is to be removed, and the reverse.
    is_undone: bool = False


def read_changes(
    changes: Range, table: Table, wanted: Wanted, progress: Progress | None = None
) -> pa.RecordBatchReader:
    """Plan now, so that most errors come before any row. The stream closes `table`."""
    stream = _schema_then_batches(changes, table, wanted, progress)
    return pa.RecordBatchReader.from_batches(next(stream), stream)


def plan_changes(
    changes: Range, table: Table, wanted: Wanted
) -> tuple[pa.Schema, pa.Schema, list[Planned]]:
    """For reading elsewhere: the table's columns, the change set's, and all of its plans."""
    with table.named_errors(), closing(open_planner(table)) as planner, _advice_for(changes):
        reading = _Reading(changes, planner, wanted, None, here=False)
        schema = with_our_columns(reading.first, reading.view.schema, wanted.per_commit, table.url)
        return reading.first.schema, schema, list(reading.planned())


def open_planner(table: Table) -> ChangePlanner:
    registry = registry_of(table.plugins)
    if table.format not in registry.change_readers:
        name = registry.formats[table.format].name  # Says what to install, if it is that.
        raise ChangeSetError(
            f"the {name} plugin watches tables but reads no rows",
            "Read them with the format's own engine, using the versions in the event.",
        )
    reader = registry.change_readers[table.format].open(table)
    return reader if isinstance(reader, ChangePlanner) else OneSplit(reader)


def _schema_then_batches(
    changes: Range, table: Table, wanted: Wanted, progress: Progress | None
) -> Generator[Any, None, None]:
    # Once started, a generator also cleans up when its reader is dropped half read.
    with table, table.named_errors(), closing(open_planner(table)) as planner, _advice_for(changes):
        reading = _Reading(changes, planner, wanted, progress)
        parts = reading.parts()
        schema = with_our_columns(reading.first, reading.view.schema, wanted.per_commit, table.url)
        yield schema
        for labelled, step in parts:
            yield from finished(labelled, stamps(step) if wanted.per_commit else [], schema)


@contextmanager
def _advice_for(changes: Range) -> Iterator[None]:
    try:
        yield
    except ChangeSetError as error:
        # The usual advice would be to make this very read.
        if changes.from_version is None and error.advice == RELOAD:
            advice = f"{_RELOAD_HEAD} If that is what failed, check the table with its own engine."
            raise ChangeSetError(error.problem, advice) from None
        raise


class _Reading:
    def __init__(
        self,
        changes: Range,
        planner: ChangePlanner,
        wanted: Wanted,
        progress: Progress | None,
        here: bool = True,
    ) -> None:
        self._here = here
        self._changes, self._planner, self._progress = changes, planner, progress
        self._start, self._end = start, end = changes.from_version, changes.to_version
        self._per_commit = wanted.per_commit
        where = None if wanted.where is None else Condition(wanted.where)
        self._bounded: list[str] = []
        if where:
            named = {name.lower() for name in where.columns}
            names = planner.plan(end, end, end).schema.names
            self._bounded = [name for name in names if name.lower() in named]
        # A series of steps is planned as it is read, so at first only its columns are.
        self._stepwise = wanted.per_commit and start is not None and end is not None
        self.first = planner.plan(end if self._stepwise else start, end, end, self._bounded)
        self._check_id(self.first)
        if wanted.by_name and start is not None and self.first.column_marks:
            for version in (start, *self._unconfirmed()):
                self._check_columns(planner.plan(version, version, version))
        self.view = View(self.first.schema, wanted.columns, where, wanted.key)

    def parts(self) -> Iterable[_Part]:
        """What is netted apart: the whole range, or each of its steps."""
        steps = self._steps()
        return (
            self._by_step(steps) if self._stepwise else [(self._whole(), next(iter(steps), None))]
        )

    def planned(self) -> Iterator[Planned]:
        """The same parts, unread."""
        steps, start, end = self._steps(), str(self._start), self._end
        if not self._stepwise:
            others = [self._plan(version, end) for version in self._unconfirmed()]
            yield Planned([self._ready(self.first), *others], next(iter(steps), None), bool(others))
            return
        if left := [self._plan(start, version) for version in self._left(steps)]:
            yield Planned(left, Step(None, start, None), is_union=True, is_undone=True)
        plans = self._planner.plan_steps(steps, str(end), self._bounded)
        for step, plan in zip(steps, plans, strict=True):
            yield Planned([self._ready(plan)], step)

    def _steps(self) -> list[Step]:
        if self._per_commit and self._end is not None and self._start != self._end:
            return list(self._planner.steps(self._start, self._end))
        return []

    def _whole(self) -> Iterator[Labelled]:
        plan, view = self._ready(self.first), self.view
        if not (others := self._unconfirmed()):
            return self._netted(plan, view.key, total=row_count(plan))
        plans = chain([plan], (self._plan(version, self._end) for version in others))
        return union(map(self._netted, plans), view.schema, view.key)

    def _by_step(self, steps: Sequence[Step]) -> Iterator[_Part]:
        start, end, planner, view = str(self._start), str(self._end), self._planner, self.view
        if left := self._left(steps):
            undone = (self._undone(self._plan(start, version)) for version in left)
            yield union(undone, view.schema, view.key), Step(None, start, None)
        plans = map(self._ready, planner.plan_steps(steps, end, self._bounded))
        for step, (plan, batches) in zip(
            steps, run_plans(planner, plans, view.is_narrow), strict=True
        ):
            yield self._netted(plan, view.key, batches), step

    def _left(self, steps: Sequence[Step]) -> list[str]:
        # Going through the commits again mends what was applied of them. A version that the table
        # has left, as by a rollback, is not among them, and is undone first.
        return sorted(set(self._unconfirmed()).difference(step.version for step in steps))

    def _unconfirmed(self) -> list[str]:
        versions = () if self._start is None else dict.fromkeys(self._changes.unconfirmed)
        return [version for version in versions if version not in (self._start, self._end)]

    def _plan(self, start: str, end: str | None) -> Plan:
        return self._ready(self._planner.plan(start, end, self._end, self._bounded))

    def _ready(self, plan: Plan) -> Plan:
        self._check_id(plan)
        # A fallback cannot travel, so for another process the choice is made now.
        narrow = self.view.narrow(self._planner, plan)
        return first_present(self._planner, narrow, netted=self._here)

    def _check_id(self, plan: Plan) -> None:
        old, new = self._changes.table_id, plan.table_id
        if old and new and old != new:
            raise ChangeSetError(recreation(old, new), _RELOAD_HEAD)

    def _check_columns(self, old: Plan) -> None:
        """A name that has gone shows in the rows. A mark that has gone under its name does not."""
        lost = set(old.column_marks).difference(self.first.column_marks)
        if len(lost) > len(set(old.schema.names).difference(self.first.schema.names)):
            raise ChangeSetError("its columns changed, and untouched rows may differ", RELOAD)

    def _undone(self, plan: Plan) -> Iterator[Labelled]:
        return (label(Side(-side), batch) for side, batch in sides_of(self._netted(plan)))

    def _netted(
        self,
        plan: Plan,
        key: Sequence[int] = (),
        batches: Batches | None = None,
        total: int | None = None,
    ) -> Iterator[Labelled]:
        if batches is None:
            runs = run_plans(self._planner, [plan], self.view.is_narrow)
            batches = (each for _, run in runs for each in run)
        viewed = self._viewed(batches, total)
        if plan.one_sided:
            yield from (label(side, batch) for side, batch in viewed)
            return
        netted = net(viewed, self.view.schema, key)
        try:
            # Netting reads every row before it gives one, so until then another plan can step in.
            first = list(islice(netted, 1))
        except ChangeSetError as error:
            try:
                if not (other := plan.fallback and plan.fallback()):
                    raise
                netted = self._netted(first_present(self._planner, other, netted=True), key)
                first = list(islice(netted, 1))
            except ChangeSetError:
                raise error from None
        yield from chain(first, netted)

    def _viewed(self, batches: Batches, total: int | None) -> Batches:
        for side, batch in batches:
            if self._progress:
                self._progress(len(batch), total)
            if len(batch) and len(batch := self.view.apply(batch)):
                yield side, batch
