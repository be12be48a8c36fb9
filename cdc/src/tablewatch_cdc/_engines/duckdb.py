"""DuckDB as the engine: in this process, with bounded memory, spilling to a temporary folder."""

from __future__ import annotations

import glob
import itertools
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from pyarrow import types

from tablewatch_cdc._engines.base import FILE, Engine, Open, chunks
from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._engines.sql import Relation, select

# A small dictionary limit makes the writer give up early on columns of distinct values.
_COPY = (
    "FORMAT parquet, APPEND, RETURN_FILES, FILENAME_PATTERN 'part-{uuid}',"
    " FILE_SIZE_BYTES '128MB', DICTIONARY_SIZE_LIMIT 2048"
)


class _DuckDialect(Dialect):
    name = "duckdb"

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def text(self, value: str) -> str:
        return "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"

    def struct(self, fields: Iterable[tuple[str, str]]) -> str:
        return "{" + ", ".join(f"{self.text(name)}: {value}" for name, value in fields) + "}"

    def each(self, items: str, variable: str, body: str) -> str:
        return f"list_transform({items}, lambda {variable}: {body})"

    def last_value(self, value: str, window: str) -> str:
        return f"last_value({value} IGNORE NULLS) OVER ({window})"

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, {self.text(pattern)})"

    def replace(self, text: str, pattern: str, replacement: str) -> str:
        return f"regexp_replace({text}, {self.text(pattern)}, {self.text(replacement)}, 'g')"

    def concatenate(self, texts: str) -> str:
        return f"array_to_string({texts}, '')"

    def greatest(self, items: str) -> str:
        return f"list_max({items})"

    def parse_microseconds(self, text: str) -> str:
        return f"epoch_us(TRY_CAST({text} AS TIMESTAMPTZ))"

    def days(self, date: str) -> str:
        return f"({date} - DATE '1970-01-01')"

    def moment(self, number: str, type: pa.DataType) -> str:
        # The two ends of the range, which DuckDB makes only by these names.
        end = 2 ** (type.bit_width - 1) - 1
        if name := {str(end): "infinity", str(-end): "-infinity"}.get(number):
            return f"CAST('{name}' AS {self.type(type)})"
        if types.is_date(type):
            return f"(DATE '1970-01-01' + CAST({number} AS INTEGER))"
        return f"make_timestamp{'tz' if type.tz else ''}(CAST({number} AS BIGINT))"

    def own_type(self, type: pa.DataType) -> str:
        if types.is_timestamp(type):
            return "TIMESTAMPTZ" if type.tz else "TIMESTAMP"
        if types.is_map(type):
            return f"MAP({self.type(type.key_type)}, {self.type(type.item_type)})"
        if types.is_list(type):
            return f"{self.type(type.value_type)}[]"
        return f"STRUCT({', '.join(f'{self.quote(f.name)} {self.type(f.type)}' for f in type)})"


class DuckDBEngine(Engine):
    dialect = _DuckDialect()

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="tablewatch-apply-")
        self._names = (f"__tw_{number}" for number in itertools.count())
        self._copies: dict[str, str] = {}
        memory = f"{max(1000, 250 * (os.cpu_count() or 1))}MB"
        self._db = duckdb.connect(
            config={
                "memory_limit": os.environ.get("TABLEWATCH_APPLY_MEMORY") or memory,
                "temp_directory": self._scratch.name,
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
        self._execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def scan(self, locations: Sequence[str], schema: pa.Schema, open: Open) -> Relation:
        if not locations:
            return self.empty(schema)
        sql = self.dialect
        paths = ", ".join(sql.text(glob.escape(self._local(each, open))) for each in locations)
        files = (
            f"read_parquet([{paths}], union_by_name = true, hive_partitioning = false,"
            f" filename = '{FILE}')"
        )
        present = set(self._db.sql(f"FROM {files}").columns)
        columns = [
            f"CAST({sql.quote(field.name) if field.name in present else 'NULL'}"
            f" AS {sql.type(field.type)}) AS {sql.quote(field.name)}"
            for field in schema
        ]
        columns.append(f"parse_filename({FILE}) AS {FILE}")
        return self.view(select(", ".join(columns), Relation(files)))

    def load(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Relation:
        name = self.keep(select(f"* EXCLUDE ({FILE})", self.empty(schema)))
        for chunk in chunks(batches):
            self._db.register("__tw_chunk", chunk)
            self._execute(f"INSERT INTO {name} FROM __tw_chunk")
            self._db.unregister("__tw_chunk")
        return name

    def view(self, query: Relation) -> Relation:
        return self._create("VIEW", query)

    def keep(self, query: Relation) -> Relation:
        return self._create("TABLE", query)

    def fetch(self, query: Relation) -> pa.Table:
        with _interruptible():
            # `pa.table` would import pandas, which takes longer than a whole batch.
            return pa.RecordBatchReader.from_stream(self._db.sql(f"FROM {query}")).read_all()

    def write(self, query: Relation, schema: pa.Schema, folder: str, open: Open) -> list[str]:
        local = os.path.join(self._scratch.name, "out") if "://" in folder else folder
        os.makedirs(local, exist_ok=True)
        ids = f", FIELD_IDS {self._field_ids(schema)}" if schema.field(0).metadata else ""
        ((_, paths),) = self._execute(
            f"COPY (FROM {query}) TO {self.dialect.text(local)} ({_COPY}{ids})"
        )
        locations = [f"{folder}/{os.path.basename(path)}" for path in paths]
        if local != folder:
            for path, location in zip(paths, locations, strict=True):
                with Path(path).open("rb") as source, open(location, "wb") as copy:
                    shutil.copyfileobj(source, copy)
                os.unlink(path)
        return locations

    def close(self) -> None:
        self._db.close()
        self._scratch.cleanup()

    def _execute(self, statement: str) -> list[Any]:
        with _interruptible():
            return self._db.execute(statement).fetchall()

    def _create(self, kind: str, query: Relation) -> Relation:
        name = next(self._names)
        self._execute(f"CREATE TEMP {kind} {name} AS FROM {query}")
        return Relation(name)

    def _local(self, location: str, open: Open) -> str:
        """Files in an object store are copied, so DuckDB needs no extension or credentials."""
        if "://" in location and location not in self._copies:
            path = Path(self._scratch.name, uuid.uuid4().hex, location.rpartition("/")[2])
            path.parent.mkdir()
            with open(location, "rb") as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy, 8 << 20)
            self._copies[location] = str(path)
        return self._copies.get(location, location)

    def _field_ids(self, fields: Iterable[pa.Field], *own: tuple[str, str]) -> str:
        entries = list(own)
        for field in fields:
            type = field.type
            children = list(type) if types.is_struct(type) else []
            if types.is_map(type):
                children = [type.key_field.with_name("key"), type.item_field.with_name("value")]
            elif types.is_list(type):
                children = [type.value_field.with_name("element")]
            id = field.metadata[b"PARQUET:field_id"].decode()
            entries.append((field.name, self._field_ids(children, ("__duckdb_field_id", id))))
        return self.dialect.struct(entries)


@contextmanager
def _interruptible() -> Iterator[None]:
    """DuckDB turns Ctrl-C into an ordinary error, which `--follow` would log and outlive."""
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise
