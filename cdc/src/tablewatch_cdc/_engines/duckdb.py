"""DuckDB as the engine: in this process, with bounded memory, spilling to a temporary folder."""

from __future__ import annotations

import glob
import itertools
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from tablewatch.targets import NewFile
from tablewatch_cdc._engines.base import (
    FILE,
    FILE_BYTES,
    HOME,
    ROW,
    Bin,
    Engine,
    KeyRule,
    Open,
    RowsOf,
    Transform,
    chunks,
)
from tablewatch_cdc._engines.duckdb_dialect import DuckDBDialect
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.errors import ApplyError

_T = TypeVar("_T")
_Item = TypeVar("_Item")

_MEMORY = "TABLEWATCH_APPLY_MEMORY"
# A small dictionary limit makes the writer give up early on columns of distinct values. The writer
# holds a row group in memory, so its size is bounded in bytes too.
_COPY = (
    "FORMAT parquet, OVERWRITE_OR_IGNORE, RETURN_FILES, DICTIONARY_SIZE_LIMIT 2048,"
    f" ROW_GROUP_SIZE_BYTES {FILE_BYTES}"
)
_DOWNLOADS, _SLICES, _BATCH_ROWS = 16, 16, 32_768


class DuckDBEngine(Engine):
    dialect = DuckDBDialect()

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="tablewatch-apply-")
        self._names = (f"__tw_{number}" for number in itertools.count())
        self._copies: dict[str, str] = {}
        self._threads = os.cpu_count() or 1
        self._memory = os.environ.get(_MEMORY) or f"{max(1000, 250 * self._threads)}MB"
        self._db = duckdb.connect(
            config={
                "memory_limit": self._memory,
                "temp_directory": self._scratch.name,
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
                "python_enable_replacements": False,
            }
        )
        self._execute(
            "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL parquet_metadata_cache = true;"
            " SET enable_progress_bar = false"
        )

    def scan(
        self, locations: Sequence[str], schema: pa.Schema, open: Open, numbers: Sequence[int] = ()
    ) -> Relation:
        sql = self.dialect
        remote = [each for each in locations if "://" in each and each not in self._copies]
        copies = _in_threads(partial(self._download, open), remote, _DOWNLOADS)
        self._copies.update(zip(remote, copies, strict=True))
        paths = ", ".join(sql.text(glob.escape(self._copies.get(each, each))) for each in locations)
        files = f"read_parquet([{paths}], union_by_name = true, hive_partitioning = false)"
        # Under other names, since a column could be called `file_index` or `file_row_number`.
        present = {
            name.lower(): f"c{n}" for n, name in enumerate(self._db.sql(f"FROM {files}").columns)
        }
        columns = {
            field.name: f"CAST({present.get(field.name.lower(), 'NULL')} AS {sql.type(field.type)})"
            for field in schema
        }
        if numbers:
            number = f"CAST({list(numbers)} AS BIGINT[])[CAST(file_index AS BIGINT) + 1]"
            columns |= {FILE: number, ROW: "file_row_number"}
        return select(sql.named(columns), Relation(f"{files} AS t({', '.join(present.values())})"))

    def load(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Relation:
        name = self.keep(
            select(
                self.dialect.named(self.dialect.widened(pa.schema([]), schema)), self.empty(schema)
            )
        )
        for chunk in chunks(batches):
            self._db.register("__tw_chunk", chunk)
            self._execute(f"INSERT INTO {name} FROM __tw_chunk")
            self._db.unregister("__tw_chunk")
        return name

    def transform(self, query: Relation, function: Transform, schema: pa.Schema) -> Relation:
        # A connection's next statement would end its stream, so the rows come by another.
        with closing(self._db.cursor()) as cursor, _interruptible():
            cursor.execute("SET enable_progress_bar = false")
            rows = cursor.sql(f"FROM {query}").to_arrow_reader(_BATCH_ROWS)
            return self.load(function(iter(rows)), schema)

    def view(self, query: Relation) -> Relation:
        return self._create("VIEW", query)

    def keep(self, query: Relation) -> Relation:
        return self._create("TABLE", query)

    def keep_by_key(self, rule: KeyRule, rows: Relation, keys: str) -> Relation:
        with suppress(ApplyError):
            return self.keep(rule(rows))
        # It ran out of memory: a window over large values spills too little.
        name = self.keep(select("*", rule(rows), "false"))
        for part in range(_SLICES):
            some = self.keep(select("*", rows, f"hash({keys}) % {_SLICES} = {part}"))
            self._execute(f"INSERT INTO {name} FROM {rule(some)}")
            self._execute(f"DROP TABLE {some}")
        return name

    def fetch(self, query: Relation) -> pa.Table:
        def run() -> pa.Table:
            # `pa.table` would import pandas, which takes longer than a whole batch.
            return pa.RecordBatchReader.from_stream(self._db.sql(f"FROM {query}")).read_all()

        return self._within_memory(run)

    def write(
        self, bins: Sequence[Bin], rows_of: RowsOf, schema: pa.Schema, folder: str, open: Open
    ) -> list[list[NewFile]]:
        local = os.path.join(self._scratch.name, "out") if "://" in folder else folder
        os.makedirs(local, exist_ok=True)
        ids = f", FIELD_IDS {self._field_ids(schema)}" if schema.field(0).metadata else ""
        queries = [rows_of(bin.homes) for bin in bins]
        written: dict[int, list[NewFile]] = {}

        def write_bin(index: int) -> None:
            paths = self._copy(bins[index], queries[index], local, ids)
            written[index] = [new for path in paths if (new := _place(path, folder, open))]

        def write_the_rest() -> None:
            # DuckDB gives a thread no less than a row group, so small bins run side by side.
            _in_threads(write_bin, [n for n in range(len(bins)) if n not in written], self._threads)

        self._within_memory(write_the_rest)
        return [written[index] for index in range(len(bins))]

    def close(self) -> None:
        self._db.close()
        self._scratch.cleanup()

    def _copy(self, bin: Bin, rows: Relation, folder: str, more_options: str) -> list[Path]:
        sql, name = self.dialect, f"part-{uuid.uuid4()}"
        order = f"ORDER BY {', '.join(map(sql.quote, bin.order_by))}" if bin.order_by else ""
        size = f"FILE_SIZE_BYTES {FILE_BYTES}"
        if bin.file_rows and bin.files > 1:
            size = f"ROW_GROUP_SIZE {bin.file_rows}, ROW_GROUPS_PER_FILE 1"
        options = f"{_COPY}, {size}, FILENAME_PATTERN '{name}-{{i}}'{more_options}"
        query = f"SELECT * EXCLUDE ({HOME}) FROM {rows} {order}"
        try:
            with closing(self._db.cursor()) as cursor:
                cursor.execute("SET enable_progress_bar = false")
                ((_, paths),) = cursor.execute(
                    f"COPY ({query}) TO {sql.text(folder)} ({options})"
                ).fetchall()
        except BaseException:
            for path in Path(folder).glob(f"{name}-*"):
                path.unlink()
            raise
        return list(map(Path, paths))

    def _execute(self, statement: str) -> list[Any]:
        return self._within_memory(lambda: self._db.execute(statement).fetchall())

    def _within_memory(self, action: Callable[[], _T]) -> _T:
        """Each thread holds some thousand rows at once, which for large values is much."""
        while True:
            try:
                with _interruptible():
                    return action()
            except (duckdb.Error, pa.ArrowException, OSError) as error:
                # It can also come by way of Arrow, or as the reason why a commit failed.
                if not re.search("Out of Memory Error|failed to (pin|allocate)", str(error)):
                    raise
                if self._threads == 1:
                    raise ApplyError(
                        f"DuckDB ran out of memory at its limit of {self._memory}",
                        f"Nothing is lost. Run again with a higher {_MEMORY}, such as 8GB.",
                    ) from None
            self._threads = 1
            self._db.execute("SET threads = 1")

    def _create(self, kind: str, query: Relation) -> Relation:
        name = next(self._names)
        self._execute(f"CREATE {kind} {name} AS FROM {query}")
        return Relation(name)

    def _download(self, open: Open, location: str) -> str:
        """Files in an object store are copied, so DuckDB needs no extension or credentials."""
        path = Path(self._scratch.name, f"{uuid.uuid4().hex}.parquet")
        with open(location, "rb") as source, path.open("wb") as copy:
            shutil.copyfileobj(source, copy, 8 << 20)
        return str(path)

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


def _place(path: Path, folder: str, open: Open) -> NewFile | None:
    """Describe a file that was just written, and upload it if its folder is in an object store."""
    new = NewFile(f"{folder}/{path.name}", path.stat().st_size, pq.read_metadata(path))
    if new.footer.num_rows and "://" in folder:
        with path.open("rb") as source, open(new.location, "wb") as copy:
            shutil.copyfileobj(source, copy, 8 << 20)
    if not new.footer.num_rows or "://" in folder:
        path.unlink()
    return new if new.footer.num_rows else None


def _in_threads(action: Callable[[_Item], _T], items: Sequence[_Item], threads: int) -> list[_T]:
    if threads == 1 or len(items) < 2:
        return list(map(action, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(action, items))


@contextmanager
def _interruptible() -> Iterator[None]:
    """DuckDB turns Ctrl-C into an ordinary error, which `--follow` would log and outlive."""
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise
