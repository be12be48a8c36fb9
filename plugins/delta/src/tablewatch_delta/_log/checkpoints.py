"""The actions of a checkpoint's files, which are Parquet or JSON."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, BinaryIO

import msgspec

from tablewatch import TablewatchError
from tablewatch.plugin import FileInfo, Storage, describe_error
from tablewatch_delta._log.actions import Action, File, MalformedLogError, read_actions
from tablewatch_delta._log.listing import LOG

#: What a table is, apart from its files.
DEFINITION = ("metaData", "protocol")
#: All that a snapshot holds. A checkpoint's `remove` rows are only tombstones.
STATE = (*DEFINITION, "txn", "domainMetadata", "sidecar", "add")

# A field that each action must have. Some writers leave an absent action as a struct of nulls.
_REQUIRED = {
    "add": "path",
    "domainMetadata": "domain",
    "metaData": "id",
    "protocol": "minReaderVersion",
    "remove": "path",
    "sidecar": "path",
    "txn": "appId",
}
_MAPS = {"configuration", "options", "partitionValues", "tags"}
_FILE_FIELDS = File.__struct_encode_fields__
_Row = tuple[str, dict[str, Any]]


def read_checkpoint(
    storage: Storage, file: FileInfo, kinds: Collection[str], paths: Collection[str] | None = None
) -> list[Action]:
    """Actions of other `kinds`, and adds of other `paths` if any are given, may be left out."""
    if file.name.endswith(".json"):
        return read_actions(storage, file)
    try:
        with storage.local_copy(f"{LOG}/{file.name}") as copy:
            # Watching needs only the definition, and does not install pyarrow.
            rows = None if kinds == DEFINITION else _by_pyarrow(copy, kinds, paths)
            found = [{kind: _plain(row)} for kind, row in rows or _by_duckdb(copy, kinds)]
        return msgspec.convert(found, list[Action])
    except (TablewatchError, FileNotFoundError):
        raise
    except Exception as error:
        raise MalformedLogError(file.name, describe_error(error)) from None


def _by_pyarrow(
    source: str | BinaryIO, kinds: Collection[str], paths: Collection[str] | None
) -> Iterator[_Row] | None:
    """None for the checkpoints of some older Spark writers, which only DuckDB reads."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(source)
    except (OSError, pa.ArrowException):
        return None
    wanted = pa.array(paths or (), pa.string())

    def rows(columns: list[str]) -> Iterator[_Row]:
        for batch in file.iter_batches(columns=columns, use_threads=False):
            for kind, actions in zip(batch.schema.names, batch.columns, strict=True):
                required = pc.struct_field(actions, _REQUIRED[kind])
                some = kind == "add" and paths is not None
                keep = pc.is_in(required, wanted) if some else required.is_valid()
                if keep.true_count:
                    yield from ((kind, row) for row in actions.filter(keep).to_pylist())

    def all_rows() -> Iterator[_Row]:
        with file:
            files = {"add", "remove"}.intersection(kinds)
            # Statistics are most of a checkpoint, so the paths alone say first if any is wanted.
            if paths is not None and not (paths and any(rows(["add.path"]))):
                files.discard("add")
            columns = [kind for kind in kinds if kind not in ("add", "remove")]
            yield from rows(columns + [f"{kind}.{each}" for kind in files for each in _FILE_FIELDS])

    return all_rows()


def _by_duckdb(path: str, kinds: Collection[str]) -> Iterator[_Row]:
    import duckdb

    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1}
    with duckdb.connect(config=offline) as db:
        # DuckDB takes a path as a pattern, and key=value folders in it as columns.
        literal = "".join(f"[{each}]" if each in "*?[" else each for each in path)
        table = db.read_parquet(literal, hive_partitioning=False)
        for kind in (each for each in kinds if each in table):
            rows = table.filter(f'"{kind}"."{_REQUIRED[kind]}" IS NOT NULL').project(f'"{kind}"')
            rows = rows.limit(1) if kind in DEFINITION else rows
            yield from ((kind, row) for (row,) in rows.fetchall())


def _plain(row: dict[str, Any]) -> dict[str, Any]:
    """A row as JSON would spell it: pyarrow gives a map as a list of pairs."""
    for name in _MAPS & row.keys():
        if isinstance(row[name], list):
            row[name] = dict(row[name])
    if row.get("format"):
        _plain(row["format"])
    if row.get("deletionVector") and not row["deletionVector"].get("storageType"):
        del row["deletionVector"]
    return row
