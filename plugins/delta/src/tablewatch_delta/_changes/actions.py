"""The actions of commits and checkpoints, with the fields that reading rows needs."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tablewatch import TableError
from tablewatch.plugin import Storage, describe_error
from tablewatch_delta._actions import whole_lines


class Vector(msgspec.Struct, rename="camel", frozen=True, gc=False):
    storage_type: str
    path_or_inline_dv: str
    size_in_bytes: int
    cardinality: int
    offset: int | None = None


class File(msgspec.Struct, rename="camel", gc=False):
    """An `add`, `remove`, `cdc` or `sidecar` action."""

    path: str
    #: Checkpoints give a map as a list of pairs.
    partition_values: dict[str, str | None] | list[tuple[str, str | None]] | None = None
    deletion_vector: Vector | None = None
    data_change: bool | None = None
    size: int | None = None
    stats: str | None = None

    @property
    def vector_id(self) -> tuple[str, int] | None:
        """With the path, it identifies a logical file."""
        vector = self.deletion_vector
        return (vector.path_or_inline_dv, vector.offset or 0) if vector else None


class Metadata(msgspec.Struct, rename="camel"):
    id: str
    #: Delta Live Tables create a table before they know its columns.
    schema_string: str | None = None
    partition_columns: list[str] | None = None
    configuration: dict[str, Any] | list[tuple[str, Any]] | None = None


class Protocol(msgspec.Struct, rename="camel"):
    min_reader_version: int = 1
    reader_features: list[str] | None = None


class Action(msgspec.Struct, rename="camel", gc=False):
    add: File | None = None
    remove: File | None = None
    cdc: File | None = None
    sidecar: File | None = None
    meta_data: Metadata | None = None
    protocol: Protocol | None = None
    commit_info: Any = None


_decode_lines = msgspec.json.Decoder(Action).decode_lines
# A checkpoint's `remove` rows are only tombstones, and its statistics are most of its size.
_CHECKPOINT_FIELDS = {
    "add": ["path", "partitionValues", "deletionVector"],
    "sidecar": ["path"],
    "metaData": ["id", "schemaString", "partitionColumns", "configuration"],
    "protocol": ["minReaderVersion", "readerFeatures"],
}


class MalformedLogError(TableError):
    def __init__(self, path: str, cause: str) -> None:
        super().__init__(
            f"{path} is half-written or malformed ({cause})",
            "If a writer is still at work, try again; otherwise repair or restore that file.",
        )


def read_json(storage: Storage, path: str) -> list[Action]:
    try:
        blocks = whole_lines(storage.chunks(path))
        actions = [action for block in blocks for action in _decode_lines(block)]
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise MalformedLogError(path, str(error)) from None
    if not actions:
        raise MalformedLogError(path, "it is empty")
    return actions


def read_checkpoint(storage: Storage, path: str, paths: Collection[str] | None) -> list[Action]:
    """A checkpoint or sidecar. Files other than `paths`, if they are given, may be left out."""
    if path.endswith(".json"):
        return [action for action in read_json(storage, path) if not action.remove]
    wanted = None if paths is None else pa.array(paths, pa.string())
    rows = []
    with storage.local_copy(path) as copy:
        try:
            for batch in _checkpoint_batches(copy):
                for name in _CHECKPOINT_FIELDS.keys() & set(batch.schema.names):
                    # Some writers leave an absent action as a struct of nulls.
                    first = pc.struct_field(batch[name], _CHECKPOINT_FIELDS[name][0])
                    only_some = name == "add" and wanted is not None
                    keep = pc.is_in(first, wanted) if only_some else first.is_valid()
                    rows += [{name: row} for row in batch[name].filter(keep).to_pylist()]
            return msgspec.convert(list(map(_without_blank_vector, rows)), list[Action])
        except Exception as error:
            raise MalformedLogError(path, describe_error(error)) from None


def _without_blank_vector(row: dict[str, Any]) -> dict[str, Any]:
    vector = row.get("add", {}).get("deletionVector")
    if vector and not vector.get("storageType"):
        del row["add"]["deletionVector"]
    return row


def _checkpoint_batches(path: str) -> Iterator[pa.RecordBatch]:
    try:
        file = pq.ParquetFile(path)
    except (OSError, pa.ArrowException):
        # pyarrow refuses the checkpoints of some older Spark writers; DuckDB reads them all.
        import duckdb

        with duckdb.connect(config={"autoinstall_known_extensions": False}) as db:
            # DuckDB takes a path as a pattern, and key=value folders in it as columns.
            literal = "".join(f"[{each}]" if each in "*?[" else each for each in path)
            rows = db.read_parquet(literal, hive_partitioning=False)
            rows = rows.project(
                ", ".join(f'"{each}"' for each in _CHECKPOINT_FIELDS if each in rows)
            )
            yield from pa.RecordBatchReader.from_stream(rows)
        return
    with file:
        columns = [f"{name}.{each}" for name, some in _CHECKPOINT_FIELDS.items() for each in some]
        yield from file.iter_batches(columns=columns, use_threads=False)
