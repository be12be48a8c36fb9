"""A target's Delta schema, from the Arrow schema that it is to have."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import types

from tablewatch import ConfigError
from tablewatch_delta._log import Metadata

#: As `schemaString` has it: name, type, nullable and metadata.
Field = dict[str, Any]
Path = tuple[str, ...]

_PRIMITIVES = {
    pa.binary(): "binary",
    pa.bool_(): "boolean",
    pa.date32(): "date",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.int8(): "byte",
    pa.int16(): "short",
    pa.int32(): "integer",
    pa.int64(): "long",
    pa.string(): "string",
    pa.timestamp("us"): "timestamp_ntz",
    pa.timestamp("us", "UTC"): "timestamp",
}
_PARTS = {"array": ["elementType"], "map": ["keyType", "valueType"]}


def columns_of(metadata: Metadata) -> list[Field]:
    return list(msgspec.json.decode(metadata.schema_string or "{}").get("fields", ()))


def evolve(columns: Sequence[Field], wanted: pa.Schema) -> list[Field]:
    """The columns for `wanted`, with all that the table's owner declared of those that it has."""
    return _merge_fields(columns, list(map(_column, wanted)))


def walk(fields: Sequence[Field], parent: Path = ()) -> Iterator[tuple[Path, Field]]:
    """Every field at any depth. The parts of a list or map count as fields."""
    for field in fields:
        path, type = (*parent, field["name"]), field["type"]
        yield path, field
        if isinstance(type, dict):
            nullable = type.get("containsNull", type.get("valueContainsNull"))
            parts = [
                {"name": part, "type": type[part], "nullable": nullable or part == "keyType"}
                for part in _PARTS.get(type["type"], ())
            ]
            yield from walk(type.get("fields", parts), path)


def struct_fields(fields: Sequence[Field], parent: Path = ()) -> dict[Path, Field]:
    """The fields that are inside no list or map."""
    found = {}
    for field in fields:
        path = (*parent, field["name"])
        found[path] = field
        if isinstance(field["type"], dict):
            found |= struct_fields(field["type"].get("fields", ()), path)
    return found


def type_marks(columns: Sequence[Field]) -> dict[str, int]:
    """For each column a number that moves with its type, but not with comments or rules."""

    def mark(column: Field) -> int:
        types = [(path, each["type"]) for path, each in walk([column])]
        leaves = sorted(
            (path, type.replace(" ", "")) for path, type in types if isinstance(type, str)
        )
        return zlib.crc32(msgspec.json.encode(leaves))

    return {column["name"]: mark(column) for column in columns}


def _column(column: pa.Field) -> Field:
    def field(each: pa.Field) -> Field:
        return {"name": each.name, "type": convert(each.type), "nullable": True, "metadata": {}}

    def convert(type: pa.DataType) -> Any:
        if types.is_struct(type):
            return {"type": "struct", "fields": list(map(field, type))}
        if types.is_map(type):
            parts = {"keyType": convert(type.key_type), "valueType": convert(type.item_type)}
            return {"type": "map", **parts, "valueContainsNull": True}
        if types.is_list(type):
            return {"type": "array", "elementType": convert(type.value_type), "containsNull": True}
        if types.is_decimal128(type):
            return f"decimal({type.precision},{type.scale})"
        if type not in _PRIMITIVES:
            raise ConfigError(
                f"Delta has no type for the column {column.name!r}, which is {column.type}",
                "Leave it out with --except.",
            )
        return _PRIMITIVES[type]

    return field(column)


def _merge_fields(old: Sequence[Field], new: Sequence[Field]) -> list[Field]:
    known, merged = {field["name"]: field for field in old}, {}
    for field in new:
        before = known.get(field["name"], field)
        merged[field["name"]] = before | {"type": _merge(before["type"], field["type"])}
    # The owner's order stands until there is a new field to place.
    return [merged[name] for name in (known if known.keys() == merged.keys() else merged)]


def _merge(old: Any, new: Any) -> Any:
    if isinstance(old, str) or isinstance(new, str) or old["type"] != new["type"]:
        return new
    if old["type"] == "struct":
        return old | {"fields": _merge_fields(old["fields"], new["fields"])}
    return old | {part: _merge(old[part], new[part]) for part in _PARTS[old["type"]]}
