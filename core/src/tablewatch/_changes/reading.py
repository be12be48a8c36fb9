"""Reads a change set: asks the format for plans, runs them, nets the rows and adds our columns."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from tablewatch._changes.columns import CHANGE_TYPE, stamps, with_our_columns
from tablewatch._changes.netting.net import Labelled, label, net, sides_of
from tablewatch._changes.netting.union import union
from tablewatch._changes.one_split import OneSplit
from tablewatch._changes.span import Range
from tablewatch._model.errors import ChangeSetError
from tablewatch._plugins.registry import registry_of
from tablewatch._rows.planner import Batches, first_present, run_plans
from tablewatch._rows.summary import find_column
from tablewatch._tables.table import Table
from tablewatch.rows import RELOAD, ChangePlanner, Plan, Side, Step

#: Told how many rows were just read from the format, and how many it expects in all.
Progress = Callable[[int, int | None], None]
_Part = tuple[Iterable[Labelled], Step | None]

_RELOAD_HEAD = (
    "Reload the whole table as it is now: `tablewatch changes TABLE --full`, "
    "or `ChangeSet.between(table, None)`."
)


def read_changes(
    changes: Range,
    table: Table,
    key: Sequence[str],
    per_commit: bool,
    progress: Progress | None = None,
) -> pa.RecordBatchReader:
    """Plan now, so that most errors come before any row. The stream closes `table`."""
    stream = _schema_then_batches(changes, table, key, per_commit, progress)
    return pa.RecordBatchReader.from_batches(next(stream), stream)


def no_changes() -> pa.RecordBatchReader:
    """For when there is not even a table to take the columns from."""
    return pa.RecordBatchReader.from_batches(pa.schema([CHANGE_TYPE]), [])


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
    changes: Range, table: Table, key: Sequence[str], per_commit: bool, progress: Progress | None
) -> Generator[Any, None, None]:
    start, end = changes.from_version, changes.to_version
    # Once started, a generator also cleans up when its reader is dropped half read.
    with table, table.named_errors(), closing(open_planner(table)) as planner:
        try:
            # A series of steps is planned as it is read, so at first only its columns are.
            stepwise = per_commit and start is not None and end is not None
            first = _checked(changes, planner, planner.plan(end if stepwise else start, end, end))
            steps = list(planner.steps(start, end)) if per_commit and end and start != end else []
            numbers = list(
                dict.fromkeys(
                    first.schema.names.index(find_column(first.schema, name, "key column").name)
                    for name in key
                )
            )
            reading = _Reading(changes, planner, first.schema, numbers, progress)
            parts = (
                reading.by_step(steps)
                if stepwise
                else [(reading.whole(first), next(iter(steps), None))]
            )

            yield (schema := with_our_columns(first, per_commit, table.url))
            for labelled, step in parts:
                ours = stamps(step) if per_commit else []
                for rows, types in labelled:
                    arrays = [*rows.columns, types, *(pa.repeat(each, len(rows)) for each in ours)]
                    yield pa.RecordBatch.from_arrays(arrays, schema=schema)
        except ChangeSetError as error:
            if start is None and error.advice == RELOAD:  # That would be this very read.
                raise ChangeSetError(error.problem, _RELOAD_HEAD) from None
            raise


def _checked(changes: Range, planner: ChangePlanner, plan: Plan) -> Plan:
    if changes.table_id and plan.table_id and changes.table_id != plan.table_id:
        raise ChangeSetError(
            f"the table was recreated (its id was {changes.table_id}, and is {plan.table_id})",
            _RELOAD_HEAD,
        )
    return first_present(planner, plan, netted=True)


@dataclass
class _Reading:
    changes: Range
    planner: ChangePlanner
    columns: pa.Schema
    key: Sequence[int]
    progress: Progress | None

    def whole(self, plan: Plan) -> Iterator[Labelled]:
        end = self.changes.to_version
        others = [self._plan(version, end) for version in self._unconfirmed()]
        if not others:
            return self._netted(plan, self.planner.run(plan), self.key, plan.rows)
        each_net = (self._netted(each, self.planner.run(each), ()) for each in (plan, *others))
        return union(each_net, self.columns, self.key)

    def by_step(self, steps: Sequence[Step]) -> Iterator[_Part]:
        start, end = self.changes.from_version, self.changes.to_version
        assert start is not None
        assert end is not None
        # Going through the commits again mends what was applied of them. A version that the table
        # has left, as by a rollback, is not among them, and is undone first.
        if left := set(self._unconfirmed()).difference(step.version for step in steps):
            undone = (self._undone(self._plan(start, version)) for version in sorted(left))
            yield union(undone, self.columns, self.key), Step(None, start, None)
        plans = map(
            partial(_checked, self.changes, self.planner), self.planner.plan_steps(steps, end)
        )
        for step, (plan, batches) in zip(steps, run_plans(self.planner, plans), strict=True):
            yield self._netted(plan, batches, self.key), step

    def _unconfirmed(self) -> list[str]:
        start, end = self.changes.from_version, self.changes.to_version
        versions = () if start is None else dict.fromkeys(self.changes.unconfirmed)
        return [version for version in versions if version not in (start, end)]

    def _plan(self, start: str | None, end: str | None) -> Plan:
        plan = self.planner.plan(start, end, self.changes.to_version)
        return _checked(self.changes, self.planner, plan)

    def _undone(self, plan: Plan) -> Iterator[Labelled]:
        for side, batch in sides_of(self._netted(plan, self.planner.run(plan), ())):
            yield label(Side(-side), batch)

    def _netted(
        self, plan: Plan, batches: Batches, key: Sequence[int], total: int | None = None
    ) -> Iterator[Labelled]:
        conformed = self._conformed(batches, total)
        if plan.one_sided:
            yield from (label(side, batch) for side, batch in conformed)
            return
        netted = net(conformed, self.columns, key)
        try:
            # Netting reads every row before it gives one, so until then another plan can step in.
            first = next(netted, None)
        except ChangeSetError as error:
            try:
                if not (other := plan.fallback and plan.fallback()):
                    raise
                other = _checked(self.changes, self.planner, other)
                netted = self._netted(other, self.planner.run(other), key)
                first = next(netted, None)
            except ChangeSetError:
                raise error from None
        if first is not None:
            yield first
            yield from netted

    def _conformed(self, batches: Batches, total: int | None) -> Batches:
        for side, batch in batches:
            if self.progress:
                self.progress(len(batch), total)
            if len(batch) and batch.schema.equals(self.columns):
                yield side, batch
            elif len(batch):
                pairs = zip(batch.columns, self.columns.types, strict=True)
                arrays = [array.cast(type) for array, type in pairs]
                yield side, pa.RecordBatch.from_arrays(arrays, schema=self.columns)
