"""The actions of a checkpoint's files, which are Parquet or JSON."""

from __future__ import annotations

import sys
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
_PLANNING_FIELDS = ["path", "partitionValues", "deletionVector", "size", "stats"]
_Row = tuple[str, dict[str, Any]]


def read_checkpoint(
    storage: Storage, file: FileInfo, kinds: Collection[str], paths: Collection[str] | None = None
) -> list[Action]:
    """Actions of other `kinds` may be left out.

    With `paths`, so may the adds of other files, and the fields that reading rows has no use for.
    """
    if file.name.endswith(".json"):
        return read_actions(storage, file)
    try:
        with storage.local_copy(f"{LOG}/{file.name}") as copy:
            # Watching needs only the definition, and neither installs nor loads pyarrow for it.
            has_pyarrow = kinds != DEFINITION or sys.modules.get("pyarrow")
            rows = _by_pyarrow(copy, kinds, paths) if has_pyarrow else None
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

    rows: list[_Row] = []
    # One field of each kind says where its actions are, and only then is the rest decoded.
    keys = [
        f"{kind}.{_REQUIRED[kind]}" for kind in kinds if kind != "add" or paths is None or paths
    ]
    with (
        suppress(OSError, pa.ArrowException),
        pq.ParquetFile(path, coerce_int96_timestamp_unit="us", buffer_size=1 << 20) as file,
    ):
        for group in range(file.num_row_groups):
            found = file.read_row_group(group, keys, use_threads=False)
            for kind in found.column_names:
                key = pc.struct_field(found[kind], _REQUIRED[kind])
                some = kind == "add" and paths
                keep = pc.is_in(key, pa.array(paths, pa.string())) if some else key.is_valid()
                actions = _actions(file, group, kind, keep.combine_chunks(), bool(some))
                rows += [(kind, action) for action in actions]
        return rows
    return None


def _actions(file: Any, group: int, kind: str, keep: Any, to_plan: bool) -> list[dict[str, Any]]:
    """Those rows of one column and row group that a mask keeps."""
    import pyarrow.compute as pc

    def read(columns: list[str]) -> Iterator[dict[str, Any]]:
        first = 0
        for batch in file.iter_batches(min(end, 1 << 16), [group], columns, use_threads=False):
            yield from batch.column(0).filter(keep.slice(first, len(batch))).to_pylist()
            if (first := first + len(batch)) >= end:
                return

    if not keep.true_count:
        return []
    end = pc.indices_nonzero(keep)[-1].as_py() + 1
    if kind not in ("add", "remove"):
        return list(read([kind]))
    columns = [f"{kind}.{name}" for name in (_PLANNING_FIELDS if to_plan else _FILE_FIELDS)]
    if kind == "add" and ["add", "stats"] not in file.reader.column_paths:
        # Python's dates end at the years 1 and 9999, and statistics are optional.
        with suppress(OverflowError, ValueError):
            return list(read([*columns, "add.stats_parsed"]))
    return list(read(columns))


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
