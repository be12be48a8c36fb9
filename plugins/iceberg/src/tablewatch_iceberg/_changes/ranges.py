"""Plans a range from the manifests in which its two snapshots differ."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

import msgspec
import pyarrow as pa

from tablewatch import ChangeSetError, Table
from tablewatch.rows import Plan, Step, Summary
from tablewatch_iceberg._changes.compactions import Compactions
from tablewatch_iceberg._changes.diff import FileChange, SnapshotDiff
from tablewatch_iceberg._changes.notes import PlanNotes
from tablewatch_iceberg._changes.route import check_order, find_snapshot, route
from tablewatch_iceberg._changes.splits import SplitMaker
from tablewatch_iceberg._changes.summaries import summary_of
from tablewatch_iceberg._changes.values import arrow_field
from tablewatch_iceberg._history.commits import BranchLine
from tablewatch_iceberg._history.evidence import Evidence
from tablewatch_iceberg._metadata.definition import Field, column_marks
from tablewatch_iceberg._metadata.document import MAIN, IcebergSnapshot
from tablewatch_iceberg._sources.files import Locator, TableFiles
from tablewatch_iceberg._sources.opening import current_metadata


class Ranges:
    """Plans against one version of the table's metadata.

    Unless they are `for_reading`, they may name files that tablewatch cannot read.
    """

    def __init__(self, table: Table, locator: Locator, *, for_reading: bool) -> None:
        document = current_metadata(table)
        self._branch = table.options.get("branch") or MAIN
        self._metadata = document.metadata
        self._files = files = TableFiles(locator, document)
        self._evidence = Evidence(table, document, files)
        self._diff = SnapshotDiff(files, self._metadata)
        self._compactions = Compactions(self._diff, files)
        self._splits = SplitMaker(files, for_reading)
        self._blank = cache(self._without_splits)

    def plan(
        self, start: str | None, end: str | None, columns_at: str | None, bounds: Collection[str]
    ) -> Plan:
        old, new = self._find(start, is_start=True), self._find(end)
        at = self._find(columns_at)
        # Only a whole range is checked: a step may lead back to where two lines part.
        if old and new and new is at:
            check_order(self._metadata, self._branch, old, new)
        # A change of columns makes no snapshot, so the head's may be out of date.
        current = at is None or (old is None and at is self._metadata.head(self._branch))
        snapshots = self._files.definition.snapshots
        blank = self._blank(snapshots[at.snapshot_id].schema_id if at and not current else None)
        wanted = {name.lower() for name in bounds}  # A user's spelling may differ in case.
        columns = blank.details["columns"] if bounds else ()
        bounded = {each["name"]: each for each in columns if each["name"].lower() in wanted}
        direct = partial(self._filled, blank, bounded, [(old, new)], [])

        shared, line = route(self._metadata, old, new) if old and new else (None, [])
        line = [old, *line] if old and shared is old else []
        compactions = self._compactions.among(pairwise(line))
        if not compactions:
            return direct()
        legs: list[tuple[IcebergSnapshot | None, IcebergSnapshot | None]] = []
        for parent, snapshot in pairwise(line):
            if snapshot.snapshot_id in compactions:
                legs.append((old, parent))
                old = snapshot
        unchecked = [group for groups in compactions.values() for group in groups]
        try:
            plan = self._filled(blank, bounded, [*legs, (old, new)], unchecked)
        except ChangeSetError:
            return direct()
        # The files that a compaction replaced may be gone. In an object store, a fallback for
        # rows that are streamed would cost a request for each file.
        costly = plan.one_sided and not self._files.storage.local_path
        return plan if costly else replace(plan, fallback=direct)

    def steps(self, start: str | None, end: str) -> Iterator[Step]:
        new, old = self._find(end), self._find(start, is_start=True)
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
        if shared and shared is not old:
            yield Step(start, str(shared.snapshot_id), shared.time)
        commits = BranchLine(self._metadata, self._branch, line)
        seen = [
            shared or old,
            *(each for at, each in enumerate(line) if not commits.is_partial(at)),
        ]
        compactions = self._compactions.among(pairwise(seen))
        for previous, snapshot in pairwise(seen):
            if compactions.get(snapshot.snapshot_id) != []:
                yield Step(str(previous.snapshot_id), str(snapshot.snapshot_id), snapshot.time)

    def plan_steps(
        self, steps: Sequence[Step], columns_at: str, bounds: Collection[str] = ()
    ) -> Iterable[Plan]:
        def plan(step: Step) -> Plan:
            return self.plan(step.previous, step.version, columns_at, bounds)

        def size(step: Step) -> int:
            """A guess at the bytes of its plan, so that few large ones wait at a time."""
            summary = self._metadata.by_id[int(step.version)].summary()
            counts = (summary.get(f"{how}-data-files", "") for how in ("added", "deleted"))
            return 2000 * sum(int(each) for each in counts if each.isdecimal())

        return self._files.storage.ahead(plan, steps, size)

    def summary(self, start: str | None, end: str | None, by: Collection[str]) -> Summary:
        definition = self._files.definition
        ends = [each.snapshot_id for each in (self._find(start, True), self._find(end)) if each]
        old_columns: list[Field] | None = []
        if start is not None:
            known = all(map(definition.knows_columns, ends))
            old_columns = (
                definition.columns(definition.snapshots[ends[0]].schema_id) if known else None
            )
        return summary_of(self.plan(start, end, end, by), by, old_columns)

    def _find(self, version: str | None, is_start: bool = False) -> IcebergSnapshot | None:
        return None if version is None else find_snapshot(self._metadata, version, is_start)

    def _without_splits(self, schema_id: int | None) -> Plan:
        definition = self._files.definition
        columns = definition.columns(schema_id)
        notes = msgspec.to_builtins(PlanNotes(columns, definition.name_mapping, {}))
        schema = pa.schema(map(arrow_field, columns))
        return Plan(self._metadata.table_uuid, schema, (), column_marks(columns), notes)

    def _filled(
        self,
        blank: Plan,
        bounded: Mapping[str, Field],
        legs: Sequence[tuple[IcebergSnapshot | None, IcebergSnapshot | None]],
        unchecked: Sequence[Sequence[FileChange]],
    ) -> Plan:
        ids, ahead = {field["id"] for field in bounded.values()}, self._files.storage.ahead

        def differences(leg: tuple[IcebergSnapshot | None, ...]) -> list[FileChange]:
            old, new = ahead(self._diff.manifests, leg)
            return self._diff.changes(old, new, ids)

        legs = [(old, new) for old, new in legs if old is not new]
        found = (ahead if legs[1:] else map)(differences, legs)
        changes = [change for each in found for change in each]
        splits = [self._splits.split([change], bounded) for change in changes]
        splits += [self._splits.split(group, {}, rewrite=True) for group in unchecked]
        keys = {
            id
            for group in (changes, *unchecked)
            for change in group
            for delete in (*(change.before or ()), *(change.after or ()))
            for id in delete.equality_ids
        }
        paths = {str(id): self._files.definition.path_to(id) for id in keys}
        notes = blank.details | {"key_paths": paths} if paths else blank.details
        return replace(blank, splits=splits, details=notes)
