"""The target or its auxiliary table, at one version: files to scan, and a commit to make."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tablewatch.targets import CommitConflictError, DataFile, NewFile, Snapshot, TargetWriter
from tablewatch_cdc._engines.base import FILE, Engine, Open
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.schemas import Schemas
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.types import stored_schema, type_of
from tablewatch_cdc._model.values import plain

# Files of fewer rows are merged once there are this many, so that small batches do not pile up.
_SMALL_ROWS, _SMALL_FILES = 20_000, 16


class StoredTable:
    def __init__(self, writer: TargetWriter, is_auxiliary: bool) -> None:
        self.writer = writer
        self._is_auxiliary = is_auxiliary
        self.snapshot: Snapshot | None = writer.read()
        self.files: Sequence[DataFile] = self.snapshot.files if self.snapshot else ()
        self.version = self.snapshot.version if self.snapshot else None
        self.state: TargetState | None = None
        #: The columns that the files have. Older files may lack the newest.
        self.schema = pa.schema([])
        if self.snapshot is None:
            return
        what = "its auxiliary table" if is_auxiliary else "the target"
        if self.snapshot.state is None:
            raise ApplyError(
                f"{what} exists and was not made by tablewatch apply", "Apply to a new target."
            )
        self.state = TargetState.decode(self.snapshot.state)
        self.schema = self._schema(self.state)
        if changed := set(self.snapshot.columns) ^ set(self.schema.names):
            raise ApplyError(
                f"another writer changed the columns of {what}: {', '.join(sorted(changed))}",
                "Undo that, or restore the table to the version before it.",
            )

    def scan(self, engine: Engine, files: Sequence[DataFile], schema: pa.Schema) -> Relation:
        """Some of the files as a relation of `schema`, plus `FILE`."""
        if not files:
            return engine.empty(schema)
        found = engine.scan([file.location for file in files], self.schema, self.writer.open)
        if schema == self.schema:
            return found
        columns = engine.dialect.named(engine.dialect.widened(self.schema, schema))
        return select(f"{columns}, {FILE}", found)

    def scan_all(self, engine: Engine) -> Relation:
        return self.scan(engine, self.files, self.schema)

    def due_for_rewrite(self, schema: pa.Schema, files: Sequence[DataFile]) -> list[DataFile]:
        """The files to write again even if none of their rows changes."""
        if files and any(field.type != type_of(schema, field.name) for field in self.schema):
            return list(files)
        small = [file for file in files if file.rows < _SMALL_ROWS]
        return small if len(small) >= _SMALL_FILES else []

    def check_types(self, state: TargetState) -> None:
        self.writer.file_schema(self.snapshot, stored_schema(self._schema(state)))

    def create(self, state: TargetState) -> StoredTable:
        """Make the table, without rows."""
        self.writer.commit(None, stored_schema(self._schema(state)), state.encode())
        created = StoredTable(self.writer, self._is_auxiliary)
        if created.state != state:
            raise CommitConflictError
        return created

    def write(
        self, engine: Engine, state: TargetState, queries: Iterable[Relation]
    ) -> list[NewFile]:
        """Write each query's rows to files of their own."""
        assert self.snapshot
        writer, written = self.writer, []
        schema = writer.file_schema(self.snapshot, stored_schema(self._schema(state)))
        for query in queries:
            for location in engine.write(query, schema, self.snapshot.folder, writer.open):
                file = describe_file(location, writer.open)
                if file.footer.num_rows:
                    written.append(file)
                else:
                    writer.delete(location)
        return written

    def commit(
        self, state: TargetState, add: Sequence[NewFile], remove: Sequence[DataFile]
    ) -> str | None:
        schema = stored_schema(self._schema(state))
        try:
            return self.writer.commit(self.snapshot, schema, state.encode(), add, remove)
        except CommitConflictError:
            for file in add:
                self.writer.delete(file.location)
            raise

    def _schema(self, state: TargetState) -> pa.Schema:
        schemas = Schemas(state)
        return schemas.auxiliary if self._is_auxiliary else schemas.target


def reaches(file: DataFile, path: str, low: Any, type: pa.DataType) -> bool:
    """Whether the file may hold a value of `low` or more in a column."""
    high = file.highs.get(path)
    return high is None or bool(plain(high, type) >= low)


def describe_file(location: str, open: Open) -> NewFile:
    """Read a Parquet file's footer, and none of its rows."""
    with open(location, "rb") as file:
        file.seek(-8, io.SEEK_END)
        size = file.tell() + 8
        length = int.from_bytes(bytes(file.read(4)), "little") + 8
        file.seek(max(size - length, 0))
        footer = bytes(file.read(length))
    return NewFile(location, size, pq.read_metadata(pa.BufferReader(footer)))
