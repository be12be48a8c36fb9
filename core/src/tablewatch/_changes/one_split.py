"""Makes a planner of a change reader that has only `difference`: its whole stream is one split."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import pyarrow as pa

from tablewatch._changes.span import recreation
from tablewatch._model.errors import ChangeSetError
from tablewatch._storage import Storage
from tablewatch.rows import (
    RELOAD,
    ChangePlanner,
    ChangeReader,
    Difference,
    Plan,
    Side,
    Split,
    SplitFiles,
    Step,
)


class OneSplit(ChangePlanner):
    def __init__(self, reader: ChangeReader) -> None:
        self._reader = reader
        #: The last plan's stream, which is not asked for again if it is read here.
        self._planned: tuple[Split, Difference] | None = None

    def plan(
        self,
        start: str | None,
        end: str | None,
        columns_at: str | None,
        bounds: Collection[str] = (),
    ) -> Plan:
        found = self._reader.difference(start, end, columns_at)
        # A one-sided stream does not say which side it is on.
        sides = () if found.one_sided else tuple(Side)
        split = Split((), sides, found.rows, details=[start, end, columns_at])
        self._planned = split, found
        return Plan(found.table_id, found.schema, [split])

    def read_split(
        self, plan: Plan, split: Split, files: SplitFiles
    ) -> Iterable[tuple[Side, pa.RecordBatch]]:
        planned, self._planned = self._planned, None
        here = planned and planned[0] is split
        found = planned[1] if planned and here else self._reader.difference(*split.details)
        if plan.table_id and found.table_id and plan.table_id != found.table_id:
            raise ChangeSetError(recreation(plan.table_id, found.table_id), RELOAD)
        if plan.schema.names == found.schema.names:
            return found.batches
        numbers = list(map(found.schema.names.index, plan.schema.names))
        return ((side, batch.select(numbers)) for side, batch in found.batches)

    def locate(self, location: str) -> tuple[Storage, str]:
        raise AssertionError("its splits name no file")

    def steps(self, start: str | None, end: str) -> Iterable[Step]:
        return self._reader.steps(start, end)

    def close(self) -> None:
        self._reader.close()
