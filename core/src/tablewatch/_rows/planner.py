"""`ChangePlanner`: a change reader that only plans, and the loop in which core reads for it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from tablewatch._model.errors import ChangeSetError
from tablewatch._rows.files import (
    KeptFiles,
    SplitFiles,
    bytes_ahead,
    check_files,
    fetch_ahead,
    file_errors,
)
from tablewatch._rows.parquet import ParquetScan
from tablewatch._rows.plan import Plan, Side, Split, marked_schema, row_count
from tablewatch._rows.reader import ChangeReader, Difference, Step
from tablewatch._rows.summary import Summary, find_column
from tablewatch._storage import Storage
from tablewatch._storage.ahead import read_ahead

if TYPE_CHECKING:
    import pyarrow as pa

Batches = Iterator[tuple[Side, "pa.RecordBatch"]]


class ChangePlanner(ChangeReader):
    """A change reader for a format whose rows are in Parquet files: it plans, and core reads."""

    @abstractmethod
    def plan(
        self,
        start: str | None,
        end: str | None,
        columns_at: str | None,
        bounds: Collection[str] = (),
    ) -> Plan:
        """The splits of what `difference` describes, from metadata alone: open no data file.

        `bounds` names the columns for which `Split.bounds` are wanted.
        """

    @abstractmethod
    def locate(self, location: str) -> tuple[Storage, str]:
        """The storage of a split's file, and its path there. Called often, from several threads."""

    def plan_steps(
        self, steps: Sequence[Step], columns_at: str, bounds: Collection[str] = ()
    ) -> Iterable[Plan]:
        """A plan for each step, lazily. Override it if their requests can overlap."""
        return (self.plan(step.previous, step.version, columns_at, bounds) for step in steps)

    def read_split(
        self, plan: Plan, split: Split, files: SplitFiles
    ) -> Iterable[tuple[Side, pa.RecordBatch]]:
        """A split's rows, with the plan's columns in their order.

        Core may have taken columns out of the plan's schema; fetch only those that are left.
        It may run in a process that has planned nothing. By default every row of the first file
        is on the split's one side; columns are found by name, or else in the split's partition,
        or else are null.
        """
        import pyarrow as pa

        (side,) = split.sides
        partition = split.partition or {}
        for _, batch in files.scan(split.files[0]).batches(plan.schema.names):
            arrays = [
                batch[name]
                if name in batch.schema.names
                else pa.repeat(pa.scalar(partition.get(name)).cast(type), len(batch))
                for name, type in zip(plan.schema.names, plan.schema.types, strict=True)
            ]
            yield side, pa.record_batch(arrays, plan.schema.names)

    def may_hold(self, plan: Plan, split: Split, column: str, value: Any) -> bool:
        """False if no row of a split can have this value, where bounds cannot say so: a bucket."""
        return True

    def summary(self, start: str | None, end: str | None, by: Collection[str]) -> Summary:
        """By default, what the splits of `plan` say."""
        columns = self.plan(end, end, end).schema if by else ()
        return Summary.of(
            self.plan(start, end, end, [find_column(columns, n).name for n in by]), by
        )

    def run(self, plan: Plan) -> Batches:
        """Read a plan's splits, here. The plan may have been made by another process."""
        for _, batches in run_plans(self, [plan]):
            yield from batches

    def difference(self, start: str | None, end: str | None, columns_at: str | None) -> Difference:
        plan = first_present(self, self.plan(start, end, columns_at), netted=False)
        return Difference(
            plan.table_id, marked_schema(plan), self.run(plan), plan.one_sided, row_count(plan)
        )


def first_present(planner: ChangePlanner, plan: Plan, *, netted: bool) -> Plan:
    """The plan, or the first of its fallbacks, of which no file is known to be gone.

    An object store is asked only where finding out later would be too late to fall back. Rows that
    are `netted` are all read before any is handed on, so for those it never is.
    """
    failures = []
    each: Plan | None = plan
    while each:
        try:
            ask = each.fallback is not None and (each.one_sided or not netted)
            check_files(list(each.splits), planner.locate, ask=ask)
        except ChangeSetError as error:
            failures.append(error)
            each = each.fallback and each.fallback()
        else:
            return each
    raise failures[0]


class _Task(NamedTuple):
    """A split, or with None the start of a plan, which is thus given even if it has no split."""

    number: int
    plan: Plan
    split: Split | None = None
    #: The bytes that fetching it ahead will hold. None if it takes no request.
    size: int | None = None


def run_plans(
    planner: ChangePlanner, plans: Iterable[Plan], narrow: bool = False
) -> Iterator[tuple[Plan, Batches]]:
    """Each plan with its rows. Files are fetched ahead, from one plan into the next.

    `narrow` says that the plans have only some of the table's columns, so that even a small file is
    not fetched whole.
    """
    locate, kept = planner.locate, KeptFiles()

    def tasks() -> Iterator[_Task]:
        for number, plan in enumerate(plans):
            yield _Task(number, plan)
            yield from (
                _Task(number, plan, each, bytes_ahead(each, locate)) for each in plan.splits
            )

    def fetch(task: _Task) -> tuple[_Task, dict[str, ParquetScan]]:
        remote = task.split if task.size is not None else None
        return task, fetch_ahead(
            remote, locate, kept, task.plan.schema.names if narrow else None
        ) if remote else {}

    def read(fetched: Iterator[tuple[_Task, dict[str, ParquetScan]]]) -> Batches:
        for (_, plan, split, _), scans in fetched:
            assert split is not None
            try:
                with file_errors(split.files[0].location) if split.files else nullcontext():
                    yield from planner.read_split(plan, split, SplitFiles(locate, kept, scans))
            finally:
                for scan in scans.values():
                    scan.close()

    with closing(read_ahead(fetch, tasks(), attrgetter("size"))) as fetched:
        for _, group in groupby(fetched, lambda each: each[0].number):
            opening, _ = next(splits := iter(group))
            yield opening.plan, read(splits)
