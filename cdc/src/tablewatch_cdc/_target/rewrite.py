"""Turns "these rows go, and these come" into files: the new ones, and what becomes of the old.

A file that loses rows is written again without them, and with the rows that replace them. With
merge-on-read it stays, and the rows are marked as deleted. Every other new row is *loose*, and
goes to a new file of its *group*: one partition's open rows, or its closed ones.

Each row that is to be written has a *home*, which is the number of its file or of its group. A
bin is some homes whose rows are written together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch.targets import DataFile, Edit, NewFile
from tablewatch_cdc._engines.base import FILE, FILE_ROWS, HOME, ROW, Bin, Engine, as_rows
from tablewatch_cdc._engines.sql import Relation, join, select, union
from tablewatch_cdc._model.schemas import END, START, Schemas
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.types import stored
from tablewatch_cdc._target import upkeep
from tablewatch_cdc._target.bounds import span
from tablewatch_cdc._target.stored import StoredTable, is_in, without

_CHANGE_TYPE = "_change_type"
_OPEN, _OWN_FILE = "__tw_open", "__tw_own_file"


class Replacement(NamedTuple):
    """What a batch does to the target's rows."""

    #: The rows that go, with `FILE` and `ROW`. Of the values, some may be left out.
    stale: Relation
    fresh: Relation


class _Group(NamedTuple):
    number: int
    partition: Mapping[str, pa.Scalar]
    is_open: bool
    rows: int
    #: The range of its rows, in the column by which the group's files are found.
    low: Any
    high: Any


class Rewrite:
    def __init__(self, engine: Engine, target: StoredTable, state: TargetState) -> None:
        self._engine, self._target, self._state, self._sql = engine, target, state, engine.dialect
        self._schemas = schemas = Schemas(state)
        self._files = list(target.files)
        self._row = ", ".join(map(self._sql.quote, schemas.target.names))
        self._end = schemas.first_path(END)
        self._types = {
            name: stored(schemas.target.field(name).type) for name in target.partition_by
        }

    def write(self, replacement: Replacement, keys: int, change_feed: bool) -> Edit:
        """Write the files of a commit, for a batch of so many keys."""
        engine, files, (stale, fresh) = self._engine, self._files, replacement
        losses = dict(engine.rows(select(f"{FILE}, count(*)", stale, then=f"GROUP BY {FILE}")))
        left = [file.rows - file.deleted - losses.get(n, 0) for n, file in enumerate(files)]
        gone = set(losses)
        if self._target.is_retyped(self._schemas.target):
            gone = set(range(len(files)))
        elif self._state.merge_on_read:
            rows = {number: files[number].rows for number in losses}
            gone = {n for n in losses if upkeep.is_much_deleted(rows[n], rows[n] - left[n])}
        # A file without statistics has no count of rows either.
        copied = {number for number in gone if left[number] or not files[number].rows}
        homes = {number for number in copied if self._is_regular(files[number])}

        def surviving(numbers: Sequence[int]) -> Relation:
            found = self._target.scan(engine, [files[n] for n in numbers], self._schemas.target)
            return without(found, select(f"{FILE}, {ROW}", stale, is_in(FILE, numbers)))

        pool = self._housed(fresh, stale, sorted(homes & losses.keys()))
        if dissolved := sorted(copied - homes):
            pool = union(pool, select(f"{self._row}, NULL", surviving(dissolved)))
        pool, groups = self._grouped(pool, len(homes))
        bins = self._bins(homes, groups, gone, keys)
        gone |= {home for bin in bins for home in bin.homes if home < len(files)}

        def rows_of(wanted: Sequence[int]) -> Relation:
            rows = select(f"{self._row}, {HOME}", pool, is_in(HOME, wanted))
            if numbers := [home for home in wanted if home < len(files)]:
                rows = union(rows, select(f"{self._row}, {FILE}", surviving(numbers)))
            return rows

        return replace(
            self._target.edit(self._state),
            add=self._target.write(engine, self._schemas.target, bins, rows_of),
            remove=[files[number] for number in sorted(gone)],
            deletes=self._positions(stale, sorted(losses.keys() - gone)),
            changes=self._change_files(replacement) if change_feed else None,
        )

    def _is_regular(self, file: DataFile) -> bool:
        """Whether it is as this module writes them. If not, its rows are placed like new ones."""
        return (
            0 < file.rows <= FILE_ROWS * 5 // 4
            and {name: each.type for name, each in file.partition.items()} == self._types
            and (self._state.scd == 1 or file.nulls.get(self._end) in (0, file.rows))
        )

    def _housed(self, fresh: Relation, stale: Relation, homes: Sequence[int]) -> Relation:
        """An open row's home is the file of the one that it replaces, if that is written anyway."""
        if not homes:
            return select(f"{self._row}, CAST(NULL AS BIGINT) AS {_OWN_FILE}", fresh)
        place = list(dict.fromkeys([*self._schemas.keys, *self._types]))
        same, wanted = self._same(place), is_in(FILE, homes)
        home = f"b.{FILE}"
        if self._state.scd == 2:
            wanted += f" AND {END} IS NULL"
            home = f"CASE WHEN a.{END} IS NULL THEN {home} END"
        before = select(", ".join([*map(self._sql.quote, place), FILE]), stale, wanted)
        rows = join(select(self._row, fresh), "LEFT", before, *same)
        return select(f"a.*, {home} AS {_OWN_FILE}", rows)

    def _grouped(self, pool: Relation, homes: int) -> tuple[Relation, list[_Group]]:
        """Give the loose rows their group as a home."""
        engine, sql, first = self._engine, self._sql, len(self._files)
        is_open = f"({END} IS NULL)" if self._state.scd == 2 else "true"
        partition = list(map(sql.quote, self._types))
        key = sql.quote(self._schemas.keys[0])
        end = ".".join(
            map(sql.quote, [END, *self._state.sequence_by[: len(self._schemas.parts) > 1]])
        )
        columns = enumerate([key, end][: self._state.scd])
        bounds = [f"min({each}) AS __tw_low{n}, max({each}) AS __tw_high{n}" for n, each in columns]
        if not partition:
            numbering = f"{first} + CAST(NOT {is_open} AS INT)"
            pool = select(f"*, coalesce({_OWN_FILE}, {numbering}) AS {HOME}", pool)
        if homes:
            pool = engine.keep(pool) if partition else self._kept(pool, homes)
        figures = ", ".join([*partition, f"{is_open} AS {_OPEN}", "count(*) AS __tw_rows", *bounds])
        found = engine.fetch(select(figures, pool, f"{_OWN_FILE} IS NULL", "GROUP BY ALL"))
        groups = []
        for index, row in enumerate(as_rows(found)):
            opened, count, *ranges = row[len(partition) :]
            if not count:
                continue
            values = {name: found[name][index].cast(type) for name, type in self._types.items()}
            number = first + (index if partition else int(not opened))
            groups.append(_Group(number, values, opened, count, *ranges[0 if opened else 2 :][:2]))
        if not partition:
            return pool, groups
        if not groups:
            return self._kept(select(f"*, {_OWN_FILE} AS {HOME}", pool), homes), groups
        numbers = pa.array([group.number for group in groups], pa.int64())
        known = found.select([*self._types, _OPEN]).append_column(HOME, numbers)
        same = [*self._same(list(self._types)), f"{is_open} = b.{_OPEN}"]
        pairs = join(pool, "LEFT", engine.load(known.to_batches(), known.schema), *same)
        numbered = select(f"a.*, coalesce({_OWN_FILE}, b.{HOME}) AS {HOME}", pairs)
        return self._kept(numbered, homes + len(groups)), groups

    def _kept(self, rows: Relation, bins: int) -> Relation:
        """For many bins in the order of their homes, so that each can skip the others' rows."""
        return self._engine.keep(select("*", rows, then=f"ORDER BY {HOME}" * (bins > 16)))

    def _bins(self, homes: set[int], groups: list[_Group], gone: set[int], keys: int) -> list[Bin]:
        files = self._files
        bins = {n: Bin([n], file_rows=FILE_ROWS, partition=files[n].partition) for n in homes}
        needed = sum(upkeep.weight(files[n]) for n in homes) + sum(group.rows for group in groups)
        budget = max(upkeep.ONE_KEY_ROWS, (2 * needed + 8 * keys) * (keys > 1)) - needed
        neighbours = self._extents(gone - homes) if groups else {}

        def gather(extents: list[upkeep.Extent], group: _Group, least: int, loose: int) -> None:
            nonlocal budget
            chosen: list[tuple[upkeep.Extent, int]] = []
            for each in extents:
                cost = 0 if each.number in homes else upkeep.weight(each.file)
                if cost + sum(paid for _, paid in chosen) <= budget:
                    chosen.append((each, cost))
            if len(chosen) < least:
                return
            budget -= sum(cost for _, cost in chosen)
            numbers = [each.number for each, _ in chosen]
            for number in numbers:
                bins.pop(number, None)
            rows = loose + sum(each.file.rows - each.file.deleted for each, _ in chosen)
            pieces = -(-rows // FILE_ROWS)
            order_by = self._schemas.keys if group.is_open and pieces > 1 else ()
            numbers += [group.number] * bool(loose)
            bins[numbers[-1]] = Bin(numbers, order_by, -(-rows // pieces), pieces, group.partition)

        for group in groups:
            near = neighbours.get(_identity(group.partition, group.is_open), [])
            gather(upkeep.to_fold(near, group.low, group.high), group, 0, group.rows)
            for crowd in upkeep.to_sort_together(near) if group.is_open else ():
                gather(crowd, group, 2, 0)
        return list(bins.values())

    def _extents(self, dropped: set[int]) -> dict[Hashable, list[upkeep.Extent]]:
        """The regular files of each group."""
        key, found = self._schemas.target.field(self._schemas.keys[0]), defaultdict(list)
        for number, file in enumerate(self._files):
            if number not in dropped and self._is_regular(file):
                is_open = self._state.scd == 1 or file.nulls[self._end] > 0
                column = (key.name, key.type) if is_open else (self._end, self._schemas.parts[0])
                extent = upkeep.Extent(number, file, *span(file, *column))
                found[_identity(file.partition, is_open)].append(extent)
        return found

    def _positions(self, stale: Relation, numbers: Sequence[int]) -> dict[str, pa.Array]:
        if not numbers:
            return {}
        found = self._engine.fetch(select(f"{FILE}, {ROW}", stale, is_in(FILE, numbers)))
        found = found.sort_by([(FILE, "ascending"), (ROW, "ascending")])
        rows, deletes, start = found[ROW].combine_chunks(), {}, 0
        for run in pc.value_counts(found[FILE]).to_pylist():
            deletes[self._files[run["values"]].location] = rows.slice(start, run["counts"])
            start += run["counts"]
        return deletes

    def _change_files(self, replacement: Replacement) -> list[NewFile]:
        """A row is updated if one with its key, and in SCD2 its start, takes its place."""
        identity = self._same([*self._schemas.keys, *[START] * (self._state.scd == 2)])
        stale, fresh = replacement
        sides = [
            select(f"{self._row}, '{kind}' AS {_CHANGE_TYPE}", join(rows, how, others, *identity))
            for rows, others, kinds in [
                (stale, fresh, ["update_preimage", "delete"]),
                (fresh, stale, ["update_postimage", "insert"]),
            ]
            for how, kind in zip(["SEMI", "ANTI"], kinds, strict=True)
        ]
        changes = select(
            f"*, CAST(NULL AS BIGINT) AS {_OWN_FILE}", self._engine.keep(union(*sides))
        )
        changes, groups = self._grouped(changes, 0)
        bins = [Bin([group.number], partition=group.partition) for group in groups]

        def rows_of(homes: Sequence[int]) -> Relation:
            return select(f"{self._row}, {_CHANGE_TYPE}, {HOME}", changes, is_in(HOME, homes))

        schema = self._schemas.target.append(pa.field(_CHANGE_TYPE, pa.string()))
        return self._target.write(self._engine, schema, bins, rows_of, "/_change_data")

    def _same(self, names: Sequence[str]) -> list[str]:
        equals = "IS NOT DISTINCT FROM" if names[1:] or self._types else "="
        return [f"(a.{name} {equals} b.{name})" for name in map(self._sql.quote, names)]


def _identity(partition: Mapping[str, pa.Scalar], is_open: bool) -> Hashable:
    return frozenset(partition.items()), is_open
