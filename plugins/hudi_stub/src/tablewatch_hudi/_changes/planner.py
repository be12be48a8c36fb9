"""Plans a range as one split for each file group: its slice before, and its slice after."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

import msgspec

from tablewatch import ChangeSetError, PluginError, Table
from tablewatch.plugin import Storage, install_advice
from tablewatch.rows import ChangePlanner, Plan, Side, Split, SplitFile, SplitFiles, Step, Summary
from tablewatch_hudi._changes import columns
from tablewatch_hudi._changes.groups import Groups, Key, Slice, changed_groups, keys_of
from tablewatch_hudi._changes.line import Line, with_files
from tablewatch_hudi._changes.notes import SliceNotes, TableNotes
from tablewatch_hudi._changes.partitions import candidates
from tablewatch_hudi._changes.renames import Renames, refusal
from tablewatch_hudi._changes.summary import summarize
from tablewatch_hudi._content import total

if TYPE_CHECKING:
    import pyarrow as pa

# The files of this instant hold only meta columns, and point to another folder's.
_BOOTSTRAP = "00000000000001"
_OWN_ENGINE = "Read this table with Hudi's own engine."


class HudiPlanner(ChangePlanner):
    def __init__(self, table: Table) -> None:
        self._storage = table.storage

    def locate(self, location: str) -> tuple[Storage, str]:
        return self._storage, location

    def summary(self, start: str | None, end: str | None, by: Collection[str]) -> Summary:
        return summarize(self._line, start, end, by)

    def steps(self, start: str | None, end: str) -> Iterator[Step]:
        line = self._line
        low, high = line.span(start, end)
        if start is None:
            yield Step(None, end, line.timeline.completion(line.instant(end)))
            return
        for write in line.writes(low, high):
            if write.changes_rows:
                previous = line.instants[write.place - 1].time if write.place > low else start
                yield Step(previous, write.instant.time, line.timeline.completion(write.instant))

    def plan(
        self,
        start: str | None,
        end: str | None,
        columns_at: str | None,
        bounds: Collection[str] = (),
    ) -> Plan:
        from tablewatch_hudi._changes.arrow import arrow_schema

        line, timeline = self._line, self._line.timeline
        low, high = line.span(start, end)
        count = len(line.instants) if columns_at is None else line.count(columns_at)
        table = columns.columns_at(line, count) or columns.Columns({})
        counts = ({} if start is None else {Side.REMOVED: low}) | {Side.ADDED: high}
        keys = [] if start == end else self._find_groups(None if start is None else low, high)
        if keys and not table.types:
            raise ChangeSetError("no write in its timeline records a schema", _OWN_ENGINE)
        notes = TableNotes(
            {key: each for key, each in timeline.properties.items() if "create.schema" not in key},
            table.types,
            columns.dropped_columns(timeline.properties),
            timeline.horizon,
            sorted(time for time in {*timeline.requested, *line.places} if time < timeline.horizon),
        )
        splits = (self._split(key, counts, table, bounds) for key in keys)
        marks = [f"{name}={table.ids.get(name)}" for name in table.types] if table.ids else []
        schema = arrow_schema(table.types)
        return Plan(None, schema, list(filter(None, splits)), marks, msgspec.to_builtins(notes))

    def read_split(
        self, plan: Plan, split: Split, files: SplitFiles
    ) -> Iterable[tuple[Side, pa.RecordBatch]]:
        from tablewatch_hudi._changes.rows import read_split

        return read_split(plan, split, files)

    @cached_property
    def _line(self) -> Line:
        return Line(self._storage)

    @cached_property
    def _groups(self) -> Groups:
        return Groups(self._line)

    @cached_property
    def _renames(self) -> Renames:
        return Renames(self._storage)

    def _find_groups(self, low: int | None, high: int) -> list[Key]:
        if low is None:
            for write in with_files(self._line.writes(0, high)):
                keys_of(write)  # Which refuses a file that would otherwise be passed over.
            self._groups.find_all()
            return self._groups.keys()
        if keys := changed_groups(self._line.writes(low, high)):
            self._groups.find(partition for partition, _ in keys)
        return sorted(keys)

    def _split(
        self, key: Key, counts: dict[Side, int], table: columns.Columns, bounds: Collection[str]
    ) -> Split | None:
        slices = {side: self._groups.present(key, count) for side, count in counts.items()}
        if not (slices := {side: each for side, each in slices.items() if each.paths}):
            return None
        # Base files come first, since core takes the first file for Parquet.
        bases = [each.base.path for each in slices.values() if each.base]
        paths = list(dict.fromkeys([*bases, *(p for each in slices.values() for p in each.paths)]))
        properties = self._line.timeline.properties
        values = candidates(key[0], properties, table.types)
        if columns.dropped_columns(properties):
            if values is None:
                raise ChangeSetError(
                    f"its files lack the partition columns, and {key[0]} hides their values",
                    _OWN_ENGINE,
                )
            values = {name: each[:1] for name, each in values.items()}
        exact = {name: each[0] for name, each in (values or {}).items() if len(each) == 1}
        return Split(
            files=tuple(SplitFile(path, self._groups.sizes[key[0]][path]) for path in paths),
            sides=tuple(slices),
            rows=total(each.rows for each in slices.values()),
            partition=exact if values is not None and len(exact) == len(values) else None,
            bounds={name: (exact[name],) * 2 for name in bounds if name in exact},
            details=msgspec.to_builtins(
                [self._notes(side, each, paths, table) for side, each in slices.items()]
            ),
        )

    def _notes(
        self, side: Side, slice: Slice, paths: list[str], table: columns.Columns
    ) -> SliceNotes:
        base, logs = slice
        if base and (base.time == _BOOTSTRAP or not base.path.endswith(".parquet")):
            raise ChangeSetError(
                f"its file {base.path} is not Parquet, or was bootstrapped without its rows",
                _OWN_ENGINE,
            )
        if logs and not find_spec("hudi"):
            raise PluginError(
                "merging its log files needs hudi", install_advice("tablewatch-hudi[changes]")
            )
        written = {
            self._line.instants[log.place].time
            for log in logs
            if log.stat.path and (log.stat.num_writes, log.stat.num_deletes) != (0, 0)
        }
        old_names = {}
        if table.ids:
            for time in written | {log.time for log in logs if not log.stat.path}:
                if renamed := self._renames.old_names(table, time):
                    raise refusal(min(renamed))
            old_names = self._renames.old_names(table, base.time) if base else {}
        return SliceNotes(
            side.value,
            paths.index(base.path) if base else None,
            sorted({paths.index(log.path) for log in logs}),
            sorted(written),
            old_names,
        )
