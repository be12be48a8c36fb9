"""The target or its auxiliary table, at one version: files to scan, and a commit to make."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from tablewatch import TablewatchError
from tablewatch.targets import CommitConflictError, DataFile, Edit, NewFile, Rules, TargetWriter
from tablewatch_cdc._engines.base import FILE, HOME, ROW, Bin, Engine, RowsOf
from tablewatch_cdc._engines.sql import Relation, join, select, union
from tablewatch_cdc._model.choices import Choices
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.schemas import Schemas
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.types import stored_schema, type_of
from tablewatch_cdc._target.validity import ValidityNames

_POSITIONS = pa.schema({FILE: pa.int64(), ROW: pa.int64()})


class StoredTable:
    def __init__(self, writer: TargetWriter, is_auxiliary: bool) -> None:
        self.writer, self._is_auxiliary = writer, is_auxiliary
        self.snapshot = snapshot = writer.read()
        self.files: Sequence[DataFile] = snapshot.files if snapshot else ()
        self.version = snapshot.version if snapshot else None
        #: Without the current flag, since open and closed rows are kept apart anyway.
        self.partition_by: tuple[str, ...] = ()
        self._names = self.names(None)
        self.state: TargetState | None = None
        #: The columns that the files have. Older files may lack the newest.
        self.schema = pa.schema([])
        #: For the engine of the batch at hand: the deleted rows of the files that it has scanned.
        self._deleted: tuple[Engine | None, dict[int, Relation]] = None, {}
        if snapshot is None:
            return
        what = "its auxiliary table" if is_auxiliary else "the target"
        if snapshot.state is None:
            raise ApplyError(
                f"{what} exists and was not made by tablewatch apply", "Apply to a new target."
            )
        self.state = TargetState.decode(snapshot.state)
        self.schema = self._schema(self.state)
        self._names = names = self.names(self.state)
        self.files = [*map(names.file, self.files)]
        self.partition_by = tuple(names.inner(n) for n in snapshot.partition_by if n != names.flag)
        if changed := set(snapshot.columns) ^ set(names.schema(self.schema).names):
            raise ApplyError(
                f"another writer changed the columns of {what}: {', '.join(sorted(changed))}",
                "Undo that, or restore the table to the version before it.",
            )
        if snapshot.foreign:
            raise ApplyError(
                f"another writer added rows to {what}: {'; '.join(list(snapshot.foreign)[:3])}",
                "Delete those rows, or restore the table to the version before them.",
            )

    @cached_property
    def numbers(self) -> dict[str, int]:
        """By its location, each file's index in `files`, which is its value of `FILE`."""
        return {file.location: number for number, file in enumerate(self.files)}

    def names(self, state: TargetState | None) -> ValidityNames:
        return ValidityNames(state.choices if state and not self._is_auxiliary else Choices())

    def scan(self, engine: Engine, files: Sequence[DataFile], schema: pa.Schema) -> Relation:
        """The live rows of some files as a relation of `schema`, plus `FILE` and `ROW`."""
        if not files:
            return engine.empty(schema)
        sql, numbers = engine.dialect, [self.numbers[file.location] for file in files]
        columns = self._names.renamed(self.schema)
        found = engine.scan([f.location for f in files], columns, self.writer.open, numbers)
        found = self._names.read(sql, found, self.schema, FILE, ROW)
        if deleted := self._deleted_rows(engine, files):
            found = without(found, deleted)
        if any(file.partition for file in files):
            found = self._with_partitions(engine, found, files)
        if schema == self.schema:
            return found
        return select(f"{sql.named(sql.widened(self.schema, schema))}, {FILE}, {ROW}", found)

    def scan_all(self, engine: Engine) -> Relation:
        return self.scan(engine, self.files, self.schema)

    def is_retyped(self, schema: pa.Schema) -> bool:
        """Whether a column changes its type or goes, for which every file is written again."""
        return any(field.type != type_of(schema, field.name) for field in self.schema)

    def edit(self, state: TargetState, partition_by: Sequence[str] = ()) -> Edit:
        """The commit of a state, as yet without files."""
        return Edit(
            stored_schema(self.names(state).schema(self._schema(state))),
            state.encode(),
            partition_by=partition_by,
            merge_on_read=state.merge_on_read and not self._is_auxiliary,
        )

    def rules(self, state: TargetState, partition_by: Sequence[str] = ()) -> Rules:
        """What the table asks of its rows. It refuses here what it cannot take at all."""
        edit = self.edit(state, partition_by)
        self.writer.file_schema(self.snapshot, edit.schema)
        rules = self.writer.rules(self.snapshot, edit)
        if self._is_auxiliary and (rules.checks or rules.required or rules.change_feed):
            names = [*rules.checks, *(f"NOT NULL on {'.'.join(path)}" for path in rules.required)]
            raise ApplyError(
                f"the auxiliary table has {names[0] if names else 'the change feed turned on'}",
                "Take that off it. Only the target can have one.",
            )
        return rules

    def create(self, state: TargetState, partition_by: Sequence[str] = ()) -> StoredTable:
        """Make the table, without rows."""
        self.writer.submit(None, self.edit(state, partition_by))
        created = StoredTable(self.writer, self._is_auxiliary)
        if not created.state or created.state.encode() != state.encode():
            raise CommitConflictError
        return created

    def write(
        self,
        engine: Engine,
        schema: pa.Schema,
        bins: Sequence[Bin],
        rows_of: RowsOf,
        folder: str = "",
    ) -> list[NewFile]:
        """Write files that no commit names yet."""
        assert self.snapshot
        if not bins:
            return []

        def shown(homes: Sequence[int]) -> Relation:
            return self._names.shown(engine.dialect, rows_of(homes), schema, HOME)

        columns = self.writer.file_schema(self.snapshot, stored_schema(self._names.schema(schema)))
        folder = self.snapshot.folder + folder
        written = engine.write(bins, shown, columns, folder, self.writer.open)
        pairs = zip(bins, written, strict=True)
        return [self._placed(file, bin) for bin, files in pairs for file in files]

    def commit(self, edit: Edit) -> str | None:
        try:
            return self.writer.submit(self.snapshot, edit)
        except CommitConflictError:
            self.discard(edit)
            raise

    def discard(self, edit: Edit) -> None:
        """Delete the files of a commit that has certainly not been made."""
        for file in [*edit.add, *(edit.changes or ())]:
            with suppress(OSError, TablewatchError):
                self.writer.delete(file.location)

    def _placed(self, file: NewFile, bin: Bin) -> NewFile:
        assert self.snapshot
        names = self._names
        partition = {names.outer(name): value for name, value in bin.partition.items()}
        if names.flag and names.flag in self.snapshot.partition_by:
            # A file's rows are all open, or all closed.
            partition[names.flag] = pa.scalar(file.statistics()[names.flag,][1], pa.bool_())
        return replace(file, partition=partition)

    def _schema(self, state: TargetState) -> pa.Schema:
        schemas = Schemas(state)
        return schemas.auxiliary if self._is_auxiliary else schemas.target

    def _deleted_rows(self, engine: Engine, files: Sequence[DataFile]) -> Relation | None:
        assert self.snapshot
        if self._deleted[0] is not engine:
            self._deleted = engine, {}
        loaded = self._deleted[1]
        marked = {self.numbers[file.location]: file for file in files if file.deleted}
        if missing := {number: file for number, file in marked.items() if number not in loaded}:
            found = self.writer.deleted_rows(self.snapshot, list(missing.values()))
            batches = (
                pa.record_batch([pa.repeat(self.numbers[at], len(rows)), rows], schema=_POSITIONS)
                for at, rows in found.items()
            )
            loaded |= dict.fromkeys(missing, engine.load(batches, _POSITIONS))
        if not marked:
            return None
        parts = [select(f"{FILE}, {ROW}", each) for each in {loaded[number] for number in marked}]
        return select("*", union(*parts), is_in(FILE, list(marked)))

    def _with_partitions(
        self, engine: Engine, rows: Relation, files: Sequence[DataFile]
    ) -> Relation:
        """Other engines leave a Delta table's partition columns out of its files."""
        sql, stored = engine.dialect, stored_schema(self.schema)
        names = sorted({name for file in files for name in file.partition})
        values = {FILE: pa.array([self.numbers[file.location] for file in files], pa.int64())}
        for name in names:
            scalars = [file.partition.get(name, pa.scalar(None)) for file in files]
            type = stored.field(name).type
            values[name] = pa.array([each.cast(type) for each in scalars], type)
        batch = pa.record_batch(values)
        known = engine.load([batch], batch.schema)
        columns = {name: f"a.{sql.quote(name)}" for name in [*stored.names, FILE, ROW]}
        columns |= {name: f"coalesce({columns[name]}, b.{sql.quote(name)})" for name in names}
        return select(sql.named(columns), join(rows, "INNER", known, f"a.{FILE} = b.{FILE}"))


def without(rows: Relation, positions: Relation) -> Relation:
    """The rows that are at none of some positions."""
    return select("*", join(rows, "ANTI", positions, f"a.{FILE} = b.{FILE}", f"a.{ROW} = b.{ROW}"))


def is_in(column: str, numbers: Sequence[int]) -> str:
    return f"{column} IN ({', '.join(map(str, numbers))})" if numbers else "false"
