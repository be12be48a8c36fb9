"""Reads a snapshot's manifests whole, and writes them again in format version 2."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import fastavro

from tablewatch_iceberg._metadata.avro import AvroFile
from tablewatch_iceberg._metadata.definition import Field
from tablewatch_iceberg._target.metadata import Json
from tablewatch_iceberg._target.schema import decimal_digits
from tablewatch_iceberg._target.stats import from_bytes, to_bytes

EXISTING, ADDED, DELETED = range(3)
_STATUSES = {ADDED: "added", EXISTING: "existing", DELETED: "deleted"}
_PARTITION_TYPES = {
    "date": {"type": "int", "logicalType": "date"},
    "timestamp": {"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": False},
    "timestamptz": {"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": True},
}


@dataclass(frozen=True)
class Entry:
    """A data or delete file, with the snapshot that added it and its sequence numbers."""

    #: The manifest's `data_file`.
    file: Json
    spec_id: int
    #: A date or time is a number here.
    partition: tuple[Any, ...]
    snapshot_id: int
    sequence: int
    file_sequence: int


def read_entries(manifest: Json, content: bytes, partition_types: Sequence[str]) -> list[Entry]:
    """The live entries of one record of a manifest list."""
    entries = []
    for record in AvroFile(manifest["manifest_path"], content):
        if record["status"] == DELETED:
            continue
        file = record["data_file"]
        values = zip(file["partition"].values(), partition_types, strict=True)
        partition = [from_bytes(type, v) if isinstance(v, bytes) else v for v, type in values]
        numbers = [record.get(f"{each}sequence_number") for each in ("", "file_")]
        entries.append(
            Entry(
                file,
                manifest["partition_spec_id"],
                tuple(partition),
                record["snapshot_id"] or manifest["added_snapshot_id"],
                *(manifest["sequence_number"] if each is None else each for each in numbers),
            )
        )
    return entries


def write_manifest(
    path: str,
    entries: Sequence[tuple[int, Entry]],
    snapshot: Json,
    schema: Json,
    spec: Json,
    partition_types: Sequence[str],
) -> tuple[bytes, Json]:
    """Entries of one content and spec, each with its status, as a file and its list's record."""
    parts = list(map(_partition_field, spec["fields"], partition_types))
    id, sequence = snapshot["snapshot-id"], snapshot["sequence-number"]
    records = []
    for status, entry in entries:
        values = zip(parts, partition_types, entry.partition, strict=True)
        partition = {part["name"]: _stored(type, value) for part, type, value in values}
        # A new entry inherits its sequence numbers from the list.
        numbers = (None, None) if status == ADDED else (entry.sequence, entry.file_sequence)
        records.append(
            {
                "status": status,
                "snapshot_id": entry.snapshot_id if status == EXISTING else id,
                "sequence_number": numbers[0],
                "file_sequence_number": numbers[1],
                "data_file": entry.file | {"partition": partition},
            }
        )
    holds_deletes = bool(entries[0][1].file["content"])
    header = {
        "schema": json.dumps(schema),
        "schema-id": schema["schema-id"],
        "partition-spec": json.dumps(spec["fields"]),
        "partition-spec-id": spec["spec-id"],
        "content": "deletes" if holds_deletes else "data",
    }
    content = _avro(_entry_schema(parts), records, header)
    live = [entry.sequence for status, entry in entries if status != DELETED]
    columns = zip(*(entry.partition for _, entry in entries), strict=True)
    listed = {
        "manifest_path": path,
        "manifest_length": len(content),
        "partition_spec_id": spec["spec-id"],
        "content": int(holds_deletes),
        "sequence_number": sequence,
        "min_sequence_number": min(live, default=sequence),
        "added_snapshot_id": id,
        "partitions": list(map(_partition_summary, partition_types, columns)),
    }
    for status, name in _STATUSES.items():
        rows = [entry.file["record_count"] for each, entry in entries if each == status]
        listed |= {f"{name}_files_count": len(rows), f"{name}_rows_count": sum(rows)}
    return content, listed


def write_manifest_list(manifests: list[Json], snapshot: Json, more: Mapping[str, str]) -> bytes:
    keys = ("snapshot-id", "parent-snapshot-id", "sequence-number")
    return _avro(_LIST, manifests, {key: snapshot.get(key, "null") for key in keys} | dict(more))


def avro_name(name: str) -> str:
    """How Iceberg's own writers spell a name in Avro, and in Parquet too."""
    spelled = re.sub(r"\W", lambda match: f"_x{ord(match[0]):X}", name)
    return f"_{spelled}" if name[:1].isdigit() else spelled


def _avro(schema: Json, records: list[Json], header: Json) -> bytes:
    file = io.BytesIO()
    texts = {key: str(value) for key, value in header.items()} | {"format-version": "2"}
    fastavro.writer(file, schema, records, "deflate", metadata=texts)
    return file.getvalue()


def _partition_summary(type: str, values: Sequence[Any]) -> Json:
    known = [value for value in values if value is not None]
    low, high = (to_bytes(type, pick(known)) if known else None for pick in (min, max))
    nulls = len(known) < len(values)
    return {"contains_null": nulls, "contains_nan": False, "lower_bound": low, "upper_bound": high}


def _decimal_width(precision: int) -> int:
    return int(10**precision - 1).bit_length() // 8 + 1


def _stored(type: str, value: Any) -> Any:
    digits = decimal_digits(type)
    return (
        to_bytes(type, value, _decimal_width(digits[0])) if digits and value is not None else value
    )


def _partition_field(field: Field, type: str) -> Json:
    stored: Any = _PARTITION_TYPES.get(type, type)
    if digits := decimal_digits(type):
        stored = {"type": "fixed", "name": f"decimal_{field['field-id']}", "logicalType": "decimal"}
        stored |= {"size": _decimal_width(digits[0]), "precision": digits[0], "scale": digits[1]}
    return _optional(field["field-id"], avro_name(field["name"]), stored)


def _required(id: int, name: str, type: Any) -> Json:
    return {"name": name, "type": type, "field-id": id}


def _optional(id: int, name: str, type: Any) -> Json:
    return _required(id, name, ["null", type]) | {"default": None}


def _record(name: str, *fields: Json) -> Json:
    return {"type": "record", "name": name, "fields": list(fields)}


def _array(id: int, items: Any) -> Json:
    return {"type": "array", "items": items, "element-id": id}


def _map(id: int, type: str) -> Json:
    pair = _required(id, "key", "int"), _required(id + 1, "value", type)
    return {"type": "array", "logicalType": "map", "items": _record(f"k{id}_v{id + 1}", *pair)}


def _entry_schema(partition: list[Json]) -> Json:
    file = _record(
        "r2",
        _required(134, "content", "int"),
        _required(100, "file_path", "string"),
        _required(101, "file_format", "string"),
        _required(102, "partition", _record("r102", *partition)),
        _required(103, "record_count", "long"),
        _required(104, "file_size_in_bytes", "long"),
        _optional(108, "column_sizes", _map(117, "long")),
        _optional(109, "value_counts", _map(119, "long")),
        _optional(110, "null_value_counts", _map(121, "long")),
        _optional(137, "nan_value_counts", _map(138, "long")),
        _optional(125, "lower_bounds", _map(126, "bytes")),
        _optional(128, "upper_bounds", _map(129, "bytes")),
        _optional(132, "split_offsets", _array(133, "long")),
        _optional(140, "sort_order_id", "int"),
        _optional(143, "referenced_data_file", "string"),
    )
    return _record(
        "manifest_entry",
        _required(0, "status", "int"),
        _optional(1, "snapshot_id", "long"),
        _optional(3, "sequence_number", "long"),
        _optional(4, "file_sequence_number", "long"),
        _required(2, "data_file", file),
    )


_SUMMARY = _record(
    "r508",
    _required(509, "contains_null", "boolean"),
    _optional(518, "contains_nan", "boolean"),
    _optional(510, "lower_bound", "bytes"),
    _optional(511, "upper_bound", "bytes"),
)
_LIST = _record(
    "manifest_file",
    _required(500, "manifest_path", "string"),
    _required(501, "manifest_length", "long"),
    _required(502, "partition_spec_id", "int"),
    _required(517, "content", "int"),
    _required(515, "sequence_number", "long"),
    _required(516, "min_sequence_number", "long"),
    _required(503, "added_snapshot_id", "long"),
    _required(504, "added_files_count", "int"),
    _required(505, "existing_files_count", "int"),
    _required(506, "deleted_files_count", "int"),
    _required(512, "added_rows_count", "long"),
    _required(513, "existing_rows_count", "long"),
    _required(514, "deleted_rows_count", "long"),
    _optional(507, "partitions", _array(508, _SUMMARY)),
)
