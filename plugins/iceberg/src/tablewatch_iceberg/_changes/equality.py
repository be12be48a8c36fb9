"""Matches a data file's rows against equality deletes, in DuckDB, which spills them to disk."""

from __future__ import annotations

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch_iceberg._changes.notes import DataRead, DeleteFile, Stored
from tablewatch_iceberg._changes.scans import Scans
from tablewatch_iceberg._metadata.definition import Field

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MEMORY_LIMIT = "256MB"
#: Each query goes through all the deletes, so it is given many keys at once.
_KEY_BYTES = 32 << 20


class EqualityDeletes:
    """Holds each delete file that has been used, in one table for each set of columns."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._unused = itertools.count()
        self._resources = ExitStack()

    def matches(
        self, scans: Scans, data: DataRead, deletes: Iterable[DeleteFile]
    ) -> Iterator[pa.Array]:
        """The positions of the rows that equal a row of `deletes`. A null equals a null."""
        by_columns = defaultdict(list)
        for file in deletes:
            by_columns[tuple(file.equality_ids)].append(file)
        for ids, files in by_columns.items():
            numbers = [self._load(scans, file) for file in files]
            if not any(file.rows for file in files):
                continue
            same = " AND ".join(f"rows.k{id} IS NOT DISTINCT FROM deletes.k{id}" for id in ids)
            wanted = f"SELECT * FROM {_table(ids)} WHERE file IN ({','.join(map(str, numbers))})"
            count = sum(file.rows for file in files)
            for keys in self._keys(scans, data, ids):
                probe = wanted
                if count > len(keys):
                    # A join hashes its right side, so many deletes are first cut down to the hits.
                    probe = f"SELECT * FROM ({wanted}) deletes SEMI JOIN rows ON {same}"
                query = f"SELECT position FROM rows SEMI JOIN ({probe}) deletes ON {same}"
                found = self._database.register("rows", keys).sql(query).to_arrow_table()
                yield from found["position"].chunks

    def close(self) -> None:
        self._resources.close()

    def _load(self, scans: Scans, file: DeleteFile) -> int:
        if file.key not in self._numbers:
            # A load that failed part way keeps its number, so that no other file has its rows.
            number, table = next(self._unused), _table(file.equality_ids)
            select = f"SELECT * EXCLUDE (position), {number} AS file FROM rows"
            for keys in self._keys(scans, file, file.equality_ids):
                self._database.register("rows", keys).execute(
                    f"CREATE TABLE IF NOT EXISTS {table} AS {select} LIMIT 0;"
                    f"INSERT INTO {table} {select}"
                )
            self._numbers[file.key] = number
        return self._numbers[file.key]

    def _keys(self, scans: Scans, stored: Stored, ids: Sequence[int]) -> Iterator[pa.Table]:
        """The file's values for these fields, which may be nested or dropped, with positions."""
        paths = [scans.notes.key_paths[id] for id in ids]
        columns = _narrowed(paths)
        pending: list[pa.RecordBatch] = []
        size = 0
        for start, batch in scans.batches(stored, columns):
            rows = batch.to_struct_array()
            keys = {
                f"k{path[-1]['id']}": pc.struct_field(rows, [field["name"] for field in path])
                for path in paths
            }
            ones = pa.repeat(pa.scalar(1, pa.int64()), len(batch))
            pending.append(pa.record_batch(keys | {"position": pc.cumulative_sum(ones, start - 1)}))
            size += pending[-1].nbytes
            if size >= _KEY_BYTES:
                yield pa.Table.from_batches(pending)
                pending, size = [], 0
        if pending:
            yield pa.Table.from_batches(pending)

    @cached_property
    def _database(self) -> DuckDBPyConnection:
        import duckdb

        folder = self._resources.enter_context(tempfile.TemporaryDirectory(prefix="tablewatch-"))
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "disabled_optimizers": "join_order,build_side_probe_side",
            "memory_limit": _MEMORY_LIMIT,
            "preserve_insertion_order": False,
            "temp_directory": folder,
            "threads": 2,
        }
        database = self._resources.enter_context(duckdb.connect(config=config))
        return database.execute("SET enable_progress_bar = false")


def _table(ids: Sequence[int]) -> str:
    return "deletes_" + "_".join(f"{id:d}" for id in ids)


def _narrowed(paths: list[list[Field]]) -> list[Field]:
    """The fields at which `paths` start, with only what the paths lead through."""
    fields: list[Field] = []
    for id, field in {path[0]["id"]: path[0] for path in paths}.items():
        below = [path[1:] for path in paths if path[0]["id"] == id and path[1:]]
        inner = {"type": {"type": "struct", "fields": _narrowed(below)}} if below else {}
        fields.append({**field, **inner})
    return fields
