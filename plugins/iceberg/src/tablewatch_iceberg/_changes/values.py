"""Iceberg's types and single values, in Arrow."""

from __future__ import annotations

import re
import uuid
from datetime import time
from decimal import Decimal
from typing import Any

import pyarrow as pa

from tablewatch import ChangeSetError
from tablewatch_iceberg._metadata.definition import Field, children

#: A variant is handed over in its binary encoding, as Spark hands it to Arrow.
VARIANT = pa.struct([("metadata", pa.binary()), ("value", pa.binary())])
_PRIMITIVES = {
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "double": pa.float64(),
    "float": pa.float32(),
    "geography": pa.binary(),
    "geometry": pa.binary(),
    "int": pa.int32(),
    "long": pa.int64(),
    "string": pa.string(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamp_ns": pa.timestamp("ns"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "timestamptz_ns": pa.timestamp("ns", "UTC"),
    "unknown": pa.null(),
    "uuid": pa.uuid(),
    "variant": VARIANT,
}


def arrow_field(field: Field) -> pa.Field:
    """Always nullable: a column that is required now may be missing from removed rows."""
    return pa.field(field["name"], arrow_type(field))


def arrow_type(field: Field) -> pa.DataType:
    type = field["type"]
    if not isinstance(type, str):
        if type["type"] == "struct":
            return pa.struct(map(arrow_field, children(type)))
        nested = pa.list_ if type["type"] == "list" else pa.map_
        return nested(*map(arrow_type, children(type)))
    if match := re.fullmatch(r"decimal\(\s*(\d+)\s*,\s*(\d+)\s*\)", type):
        return pa.decimal128(int(match[1]), int(match[2]))
    if match := re.fullmatch(r"fixed\[\s*(\d+)\s*\]", type):
        return pa.binary(int(match[1]))
    if (name := type.partition("(")[0]) not in _PRIMITIVES:
        raise ChangeSetError(
            f"column {field['name']} has the type {type}, which tablewatch cannot read",
            "Upgrade tablewatch, or read the rows with the table's own engine.",
        )
    return _PRIMITIVES[name]


def portable(value: Any) -> Any:
    """A value of `ContentFile.partition` in JSON types."""
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    return [str(value[0])] if isinstance(value, tuple) else value


def partition_value(field: Field, value: Any) -> pa.Array:
    """What `portable` gave, as an array of one."""
    type = arrow_type(field)
    if isinstance(value, dict):
        value = bytes.fromhex(value["hex"])
    elif isinstance(value, list):
        is_decimal = pa.types.is_decimal(type)
        value = Decimal(f"{value[0]}e-{type.scale}") if is_decimal else float(value[0])
    elif isinstance(value, str) and field["type"] == "uuid":
        value = uuid.UUID(value).bytes
    return pa.array([value], type)


def default_value(field: Field) -> pa.Array:
    """What a field holds in files that are older than it, as an array of one."""
    return from_json(field, [field.get("initial-default")])


def from_json(field: Field, values: list[Any]) -> pa.Array:
    type, parts = arrow_type(field), children(field["type"])
    if all(value is None for value in values):
        return pa.nulls(len(values), type)
    mask = pa.array([value is None for value in values])
    if pa.types.is_struct(type):
        arrays = [
            from_json(
                part,
                [(each or {}).get(str(part["id"]), part.get("initial-default")) for each in values],
            )
            for part in parts
        ]
        return pa.StructArray.from_arrays(arrays, fields=list(type), mask=mask)
    if parts:
        is_map = pa.types.is_map(type)
        columns: list[list[Any]]
        if is_map:
            columns = [[each[n] if each else [] for each in values] for n in ("keys", "values")]
        else:
            columns = [[each or [] for each in values]]
        offsets = [0]
        for items in columns[0]:
            offsets.append(offsets[-1] + len(items))
        arrays = [
            from_json(part, [item for items in column for item in items])
            for part, column in zip(parts, columns, strict=True)
        ]
        build = (pa.MapArray if is_map else pa.ListArray).from_arrays
        return build(pa.array(offsets, pa.int32()), *arrays, type=type, mask=mask)
    if pa.types.is_date(type) or pa.types.is_timestamp(type) or pa.types.is_decimal(type):
        return pa.array(values, pa.string()).cast(type)
    return pa.array([None if each is None else _parse(type, each) for each in values], type)


def _parse(type: pa.DataType, value: Any) -> Any:
    if type == pa.uuid():
        return uuid.UUID(value).bytes
    if pa.types.is_binary(type) or pa.types.is_fixed_size_binary(type):
        return bytes.fromhex(value)
    if pa.types.is_time(type):
        return time.fromisoformat(value)
    return float(value) if pa.types.is_floating(type) else value
