"""The actions of a checkpoint's files, which are Parquet or JSON."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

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
_FILE_FIELDS = [name for name in File.__struct_encode_fields__ if name != "stats_parsed"]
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
            rows = list(_by_duckdb(copy, kinds)) if rows is None else rows
        return msgspec.convert([{kind: _plain(row)} for kind, row in rows], list[Action])
    except (TablewatchError, FileNotFoundError):
        raise
    except Exception as error:
        raise MalformedLogError(file.name, describe_error(error)) from None


def _by_pyarrow(
    path: str, kinds: Collection[str], paths: Collection[str] | None
) -> list[_Row] | None:
    """None for the checkpoints of some older Spark writers, which only DuckDB reads."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path, coerce_int96_timestamp_unit="us")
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

    with file:
        files = {"add", "remove"}.intersection(kinds)
        # Statistics are most of a checkpoint, so the paths alone say first if any is wanted.
        if paths is not None and not (paths and any(rows(["add.path"]))):
            files.discard("add")
        columns = [kind for kind in kinds if kind not in ("add", "remove")]
        columns += [f"{kind}.{each}" for kind in files for each in _FILE_FIELDS]
        if "add" in files and ["add", "stats"] not in file.reader.column_paths:
            # Python's dates end at the years 1 and 9999, and statistics are optional.
            with suppress(OverflowError, ValueError):
                return list(rows([*columns, "add.stats_parsed"]))
        return list(rows(columns))


def _by_duckdb(path: str, kinds: Collection[str]) -> Iterator[_Row]:
    import duckdb

    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1}
    # DuckDB takes a path as a pattern, and key=value folders in it as columns.
    literal = "".join(f"[{each}]" if each in "*?[" else each for each in path)
    source = "read_parquet(?, hive_partitioning = false)"
    with duckdb.connect(config=offline) as db:
        if kinds != DEFINITION:
            held = db.execute(f"DESCRIBE FROM {source}", [literal]).fetchall()
            kinds = [name for name, *_ in held if name in kinds]
        if not kinds:
            return
        columns = ", ".join(f'"{kind}"' for kind in kinds)
        there = " OR ".join(f'"{kind}".{_REQUIRED[kind]} IS NOT NULL' for kind in kinds)
        limit = f"LIMIT {len(kinds)}" if kinds == DEFINITION else ""
        query = f"SELECT {columns} FROM {source} WHERE {there} {limit}"
        for row in db.execute(query, [literal]).fetchall():
            for kind, action in zip(kinds, row, strict=True):
                if action and action[_REQUIRED[kind]] is not None:
                    yield kind, action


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
