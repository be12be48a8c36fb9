"""The change reader: plans a range, then reads the rows that left and entered each file."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

import pyarrow as pa
from pyroaring import BitMap

from tablewatch import ChangeSetError, Table
from tablewatch.rows import ChangeReader, Difference, Side, Step
from tablewatch_iceberg._changes.deletes import Deletes
from tablewatch_iceberg._changes.plan import FileChange, Planner
from tablewatch_iceberg._changes.route import check_order, find_snapshot, route
from tablewatch_iceberg._changes.scan import Scan, check_readable, rows_at
from tablewatch_iceberg._changes.values import arrow_field
from tablewatch_iceberg._history.commits import BranchLine
from tablewatch_iceberg._history.evidence import Evidence
from tablewatch_iceberg._metadata.definition import Field, column_marks
from tablewatch_iceberg._metadata.document import MAIN, IcebergSnapshot
from tablewatch_iceberg._sources.files import TableFiles
from tablewatch_iceberg._sources.opening import current_metadata


class IcebergChangeReader(ChangeReader):
    def __init__(self, table: Table) -> None:
        document = current_metadata(table)
        self._branch = table.options.get("branch") or MAIN
        self._metadata = document.metadata
        self._files = TableFiles(table, document)
        self._definition = definition = self._files.definition
        self._evidence = Evidence(table, document, self._files)
        self._planner = Planner(self._files, definition, self._metadata)
        self._deletes = Deletes(self._files, definition)

    def difference(self, start: str | None, end: str | None, columns_at: str | None) -> Difference:
        old, new = self._snapshots(start, end)
        at = self._snapshots(None, columns_at)[1]
        # Only a whole range is checked: a step may lead back to where two lines part.
        if old and new and new is at:
            check_order(self._metadata, self._branch, old, new)
        schema_id = self._definition.snapshots[at.snapshot_id].schema_id if at else None
        if old is None and at is self._metadata.head(self._branch):
            # A change of columns makes no snapshot, so the head's may be out of date.
            schema_id = None
        columns = self._definition.columns(schema_id)
        marks = {"tablewatch.column_marks": json.dumps(column_marks(columns))}
        schema = pa.schema(map(arrow_field, columns), marks)
        changes = [change for leg in self._legs(old, new) for change in self._plan(*leg)]
        sides = {side for change in changes for side in _sides(change)}
        return Difference(
            self._metadata.table_uuid,
            schema,
            self._batches(changes, columns),
            one_sided=len(sides) < 2,
            rows=sum(map(_estimate, changes)),
        )

    def steps(self, start: str | None, end: str) -> Iterator[Step]:
        old, new = self._snapshots(start, end)
        assert new is not None
        if old is None:
            yield Step(None, end, new.time)
            return
        check_order(self._metadata, self._branch, old, new)
        shared, line = route(self._metadata, old, new)
        if shared is None and not self._evidence.is_first(line[0]):
            raise ChangeSetError(
                f"snapshots between {start} and {end} have expired, so its commits cannot be told "
                "apart",
                "Read the range as a whole, not per commit.",
            )
        previous = old
        if shared and shared is not old:
            yield Step(start, str(shared.snapshot_id), shared.time)
            previous = shared
        commits = BranchLine(self._metadata, self._branch, line)
        for index, snapshot in enumerate(line):
            if commits.is_partial(index):
                continue
            if not self._only_rewrites(previous, snapshot):
                yield Step(str(previous.snapshot_id), str(snapshot.snapshot_id), snapshot.time)
            previous = snapshot

    def close(self) -> None:
        self._deletes.close()

    def _snapshots(
        self, start: str | None, end: str | None
    ) -> tuple[IcebergSnapshot | None, IcebergSnapshot | None]:
        new = None if end is None else find_snapshot(self._metadata, end, is_start=False)
        return None if start is None else find_snapshot(self._metadata, start, is_start=True), new

    def _legs(
        self, old: IcebergSnapshot | None, new: IcebergSnapshot | None
    ) -> Iterator[tuple[IcebergSnapshot | None, IcebergSnapshot | None]]:
        """The range less its compactions, which can rewrite far more than has changed."""
        if old and new and old is not new:
            shared, line = route(self._metadata, old, new)
            if shared is old:
                for parent, snapshot in zip([old, *line], line, strict=False):
                    if self._only_rewrites(parent, snapshot):
                        yield old, parent
                        old = snapshot
        yield old, new

    def _only_rewrites(self, parent: IcebergSnapshot, snapshot: IcebergSnapshot) -> bool:
        """Whether a snapshot says that it keeps the rows, and its files bear that out."""
        if snapshot.parent != parent.snapshot_id:
            return False
        if snapshot.summary().get("operation") != "replace":
            return False
        balance = 0
        try:
            for change in self._plan(parent, snapshot):
                with Scan(self._files, self._definition, change.file) as scan:
                    moved = self._positions(scan, change)
                if len(moved) == 2 and any(moved.values()):
                    return False
                balance += sum(side * len(positions) for side, positions in moved.items())
        except ChangeSetError:
            # The range as a whole may not need the file that is at fault.
            return False
        return balance == 0

    def _plan(self, old: IcebergSnapshot | None, new: IcebergSnapshot | None) -> list[FileChange]:
        if old is new:
            return []
        changes = self._planner.changes(old, new)
        needed = {
            file
            for change in changes
            for file in (change.file, *(change.before or ()), *(change.after or ()))
        }
        for file in needed:
            check_readable(self._files, file)
        return changes

    def _positions(self, scan: Scan, change: FileChange) -> dict[Side, BitMap]:
        """The positions of the file's rows that left the table, and of those that entered it."""
        file, before, after = change
        if before is None or after is None:
            live = BitMap(range(file.rows)) - self._deletes.positions(scan, before or after or ())
            return {Side.ADDED if before is None else Side.REMOVED: live}
        lifted = self._deletes.positions(scan, before - after)
        laid = self._deletes.positions(scan, after - before)
        lasting = self._deletes.positions(scan, before & after) if lifted != laid else lifted
        return {Side.REMOVED: laid - lifted - lasting, Side.ADDED: lifted - laid - lasting}

    def _batches(
        self, changes: Sequence[FileChange], columns: Sequence[Field]
    ) -> Iterator[tuple[Side, pa.RecordBatch]]:
        for change in changes:
            with Scan(self._files, self._definition, change.file) as scan:
                moved = self._positions(scan, change)
                wanted = BitMap().union(*moved.values())
                # A file that is said to hold no rows is opened, which checks that count.
                if wanted or not change.file.rows:
                    for start, batch in scan.batches(columns, wanted):
                        for side, positions in moved.items():
                            if len(rows := rows_at(batch, start, positions)):
                                yield side, rows


def _sides(change: FileChange) -> Iterator[Side]:
    """The sides that a file's rows can be on."""
    _, before, after = change
    if before is not None and (after is None or after - before):
        yield Side.REMOVED
    if after is not None and (before is None or before - after):
        yield Side.ADDED


def _estimate(change: FileChange) -> int:
    file, before, after = change
    if before is None or after is None:
        return file.rows
    deleted = [sum(each.rows for each in deletes) for deletes in (before, after)]
    return min(abs(deleted[1] - deleted[0]), file.rows)
