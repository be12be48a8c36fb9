"""Reads a split: which positions of each data file left or entered, and the rows that are there."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import pyarrow as pa
from pyroaring import BitMap

from tablewatch.rows import Plan, Side, Split, SplitFiles
from tablewatch_iceberg._changes.deletes import Deletes
from tablewatch_iceberg._changes.notes import DataRead, DeleteFile, PlanNotes
from tablewatch_iceberg._changes.scans import Scans


class SplitReader:
    """It keeps the delete files that it has read, which later splits are likely to share."""

    def __init__(self) -> None:
        self._deletes = Deletes()
        self._plan = Plan(None, None)

    def rows(
        self, plan: Plan, split: Split, files: SplitFiles
    ) -> Iterator[tuple[Side, pa.RecordBatch]]:
        if plan.details is not self._plan.details or plan.schema is not self._plan.schema:
            notes = msgspec.convert(plan.details, PlanNotes, str_keys=True)
            # Core may have narrowed the schema to the columns that are wanted.
            by_name = {column["name"]: column for column in notes.columns}
            notes.columns = [by_name[name] for name in plan.schema.names]
            self._plan, self._scans = plan, Scans(notes)
        scans = self._scans
        scans.files = files
        reads = msgspec.convert(split.details, list[DataRead], str_keys=True)
        moved = []
        for read in reads:
            moved.append(self._positions(scans, read))
            if split.maintenance:
                files.release(read.file)
        if split.maintenance and _keeps_the_rows(moved):
            return
        for read, positions in zip(reads, moved, strict=True):
            # A file that is said to hold no rows is opened too, which checks that count.
            if any(positions.values()) or not read.rows:
                yield from scans.pick(read, positions)
            files.release(read.file)

    def close(self) -> None:
        self._deletes.close()

    def _positions(self, scans: Scans, read: DataRead) -> dict[Side, BitMap]:
        """The positions of the file's rows that left the table, and of those that entered it."""

        def deleted(deletes: list[DeleteFile]) -> BitMap:
            return self._deletes.positions(scans, read, deletes) if deletes else BitMap()

        before, after = read.before, read.after
        if before is None or after is None:
            live = BitMap(range(read.rows)) - deleted(before or after or [])
            return {Side.ADDED if before is None else Side.REMOVED: live}
        old, new = ({each.key: each for each in side} for side in (before, after))
        lifted = deleted([old[key] for key in old if key not in new])
        laid = deleted([new[key] for key in new if key not in old])
        lasting = deleted([old[key] for key in old if key in new]) if lifted != laid else lifted
        return {Side.REMOVED: laid - lifted - lasting, Side.ADDED: lifted - laid - lasting}


def _keeps_the_rows(moved: list[dict[Side, BitMap]]) -> bool:
    """Whether a compaction left the files that stay alone, and added as many rows as it removed."""
    if any(len(each) == 2 and any(each.values()) for each in moved):
        return False
    return sum(side * len(positions) for each in moved for side, positions in each.items()) == 0
