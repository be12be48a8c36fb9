"""The change reader that core sees: its plans are made by `ranges`, and read by `reading`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from tablewatch import Table
from tablewatch.plugin import Storage
from tablewatch.rows import ChangePlanner, Plan, Side, Split, SplitFiles, Step, Summary
from tablewatch_iceberg._changes.partitions import in_bucket
from tablewatch_iceberg._changes.ranges import Ranges
from tablewatch_iceberg._changes.reading import SplitReader
from tablewatch_iceberg._sources.files import Locator


class IcebergPlanner(ChangePlanner):
    """The metadata is loaded by the first plan, so a process that only reads splits loads none."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._locator = Locator(table)
        self._reader = SplitReader()

    def plan(
        self,
        start: str | None,
        end: str | None,
        columns_at: str | None,
        bounds: Collection[str] = (),
    ) -> Plan:
        return self._ranges.plan(start, end, columns_at, bounds)

    def steps(self, start: str | None, end: str) -> Iterator[Step]:
        return self._ranges.steps(start, end)

    def plan_steps(
        self, steps: Sequence[Step], columns_at: str, bounds: Collection[str] = ()
    ) -> Iterable[Plan]:
        return self._ranges.plan_steps(steps, columns_at, bounds)

    def summary(self, start: str | None, end: str | None, by: Collection[str]) -> Summary:
        return Ranges(self._table, self._locator, for_reading=False).summary(start, end, by)

    def may_hold(self, plan: Plan, split: Split, column: str, value: Any) -> bool:
        if buckets := split.details[0]["buckets"]:
            field = next(each for each in plan.details["columns"] if each["name"] == column)
            if bucket := buckets.get(str(field["id"])):
                return in_bucket(field, value, *bucket)
        return True

    def locate(self, location: str) -> tuple[Storage, str]:
        return self._locator.locate(location)

    def read_split(
        self, plan: Plan, split: Split, files: SplitFiles
    ) -> Iterable[tuple[Side, pa.RecordBatch]]:
        return self._reader.rows(plan, split, files)

    def close(self) -> None:
        self._reader.close()

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges(self._table, self._locator, for_reading=True)
