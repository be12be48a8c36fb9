"""A table's types in Arrow, and the rows of an older file in those types."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from tablewatch import ChangeSetError
from tablewatch.rows import ParquetScan

_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_TYPES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
    "date": pa.date32(),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
    **{f"timestamp-{name}": pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{f"local-timestamp-{name}": pa.timestamp(unit) for name, unit in _UNITS.items()},
}


def arrow_schema(types: Mapping[str, Any]) -> pa.Schema:
    return pa.schema([(name, _arrow_type(name, type)) for name, type in types.items()])


def scan_as(
    scan: ParquetScan, schema: pa.Schema, old_names: Mapping[str, str | None]
) -> Iterator[pa.RecordBatch]:
    """A file's rows with these columns. One that it lacks is null; as in Hudi, case is ignored."""
    own = {name.lower(): name for name in scan.schema.names}
    own |= {name: name for name in scan.schema.names}
    wanted = (old_names.get(name, name) or "" for name in schema.names)
    names = [own.get(name) or own.get(name.lower()) for name in wanted]
    for _, batch in scan.batches(set(filter(None, names))):
        arrays = [
            _widened(batch[name], type) if name else pa.nulls(len(batch), type)
            for name, type in zip(names, schema.types, strict=True)
        ]
        yield pa.record_batch(arrays, schema=schema)


def _widened(array: pa.Array, type: pa.DataType) -> pa.Array:
    if array.type == pa.float32() and type == pa.float64():
        # By way of text, as when Hudi rewrites the row, which would otherwise seem to change.
        array = array.cast(pa.string())
    return array.cast(type, safe=not pa.types.is_floating(type))


def _arrow_type(column: str, type: Any) -> pa.DataType:
    match type:
        case str() if type in _TYPES:
            return _TYPES[type]
        case ["decimal", precision, scale]:
            return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
        case ["fixed", size]:
            return pa.binary(size)
        case ["array", items]:
            return pa.list_(_arrow_type(column, items))
        case ["map", values]:
            return pa.map_(pa.string(), _arrow_type(column, values))
        case ["record", fields]:
            return pa.struct([(name, _arrow_type(column, each)) for name, each in fields.items()])
    raise ChangeSetError(
        f"its column {column} has a union of types, or a type that holds itself",
        "Read this table with Hudi's own engine.",
    )
