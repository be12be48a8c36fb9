"""A target's Iceberg schema, from the Arrow schema that it is to have.

A field keeps its id, and all that its owner declared of it, wherever the specification allows its
new type as a promotion. Otherwise it is replaced by a field of the same name with a new id.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyarrow import types

from tablewatch import ConfigError
from tablewatch_iceberg._metadata.definition import Field, children

FIELD_ID = b"PARQUET:field_id"
_PRIMITIVES = {
    pa.binary(): "binary",
    pa.bool_(): "boolean",
    pa.date32(): "date",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.int8(): "int",
    pa.int16(): "int",
    pa.int32(): "int",
    pa.int64(): "long",
    pa.string(): "string",
    pa.time64("us"): "time",
    pa.timestamp("us"): "timestamp",
    pa.timestamp("us", "UTC"): "timestamptz",
}


def evolve(columns: Sequence[Field], wanted: pa.Schema, last_id: int) -> list[Field]:
    """The columns for `wanted`, given those that the table has and the last id that it gave out."""
    ids = itertools.count(last_id + 1)

    def numbered(type: Any) -> Any:
        if isinstance(type, str):
            return type
        if isinstance(type, list):
            return [numbered(each) for each in type]
        new = {key: next(ids) for key, value in type.items() if value is None}
        inner = {key: numbered(each) for key, each in type.items() if isinstance(each, dict | list)}
        return type | new | inner

    evolved: list[Field] = numbered(_merge_fields(columns, list(map(_column, wanted))))
    return evolved


def with_ids(schema: pa.Schema, columns: Sequence[Field]) -> pa.Schema:
    return pa.schema(_with_ids(schema, columns))


def leaves(fields: Sequence[Field], parent: tuple[str, ...] = ()) -> dict[tuple[str, ...], Field]:
    """The primitive columns and struct fields, by path."""
    found = {}
    for field in fields:
        path = (*parent, field["name"])
        if isinstance(field["type"], str):
            found[path] = field
        elif field["type"]["type"] == "struct":
            found |= leaves(field["type"]["fields"], path)
    return found


def walk(fields: Sequence[Field], parent: tuple[str, ...] = ()) -> Iterator[tuple[Any, Field]]:
    """Every field at any depth, with its path."""
    for field in fields:
        path = (*parent, field["name"])
        yield path, field
        yield from walk(children(field["type"]), path)


def name_mapping(stored: str | None, columns: Sequence[Field]) -> str:
    """It gives ids to files that have none. Those are older, so a name keeps its first id."""

    def extend(known: list[Any], fields: Sequence[Field]) -> list[Any]:
        for field in fields:
            entry = next((each for each in known if field["name"] in each["names"]), None)
            if entry is None:
                known.append(entry := {"names": [field["name"]], "field-id": field["id"]})
            if entry.get("field-id") == field["id"] and (inner := children(field["type"])):
                entry["fields"] = extend(entry.get("fields") or [], inner)
        return known

    return json.dumps(extend(json.loads(stored or "[]"), columns), separators=(",", ":"))


def decimal_digits(type: str) -> tuple[int, int] | None:
    """Precision and scale, if the type is a decimal."""
    match = re.fullmatch(r"decimal\(\s*(\d+)\s*,\s*(\d+)\s*\)", type)
    return (int(match[1]), int(match[2])) if match else None


def _column(column: pa.Field) -> Field:
    """A column as a field whose ids are all still None."""

    def field(each: pa.Field) -> Field:
        return {"id": None, "name": each.name, "required": False, "type": convert(each.type)}

    def convert(type: pa.DataType) -> Any:
        if types.is_struct(type):
            return {"type": "struct", "fields": list(map(field, type))}
        if types.is_map(type):
            key = {"type": "map", "key-id": None, "key": convert(type.key_type)}
            value = convert(type.item_type)
            return key | {"value-id": None, "value": value, "value-required": False}
        if types.is_list(type):
            item = {"element-id": None, "element": convert(type.value_type)}
            return {"type": "list", **item, "element-required": False}
        if types.is_decimal128(type):
            return f"decimal({type.precision}, {type.scale})"
        if type not in _PRIMITIVES:
            raise ConfigError(
                f"Iceberg has no type for the column {column.name!r}, which is {column.type}",
                "Leave it out with --except.",
            )
        return _PRIMITIVES[type]

    return field(column)


def _merge_fields(old: Sequence[Field], new: Sequence[Field]) -> list[Field]:
    known = {field["name"]: field for field in old}
    merged = {}
    for field in new:
        before = known.get(field["name"], {})
        type = before and _merge(before["type"], field["type"])
        comment = {"doc": before["doc"]} if "doc" in before else {}
        merged[field["name"]] = {**before, "type": type} if type else {**field, **comment}
    # The owner's order stands until there is a new field to place.
    return [merged[name] for name in (known if known.keys() == merged.keys() else merged)]


def _merge(old: Any, new: Any) -> Any:
    """The type that holds both under the old ids, or None."""
    if isinstance(old, str) and isinstance(new, str):
        return old if _promotes(new, old) else new if _promotes(old, new) else None
    if isinstance(old, str) or isinstance(new, str) or old["type"] != new["type"]:
        return None
    if old["type"] == "struct":
        return old | {"fields": _merge_fields(old["fields"], new["fields"])}
    parts = {each["name"]: _merge(old[each["name"]], each["type"]) for each in children(new)}
    return old | parts if all(parts.values()) else None


def _promotes(old: str, new: str) -> bool:
    if (before := decimal_digits(old)) and (after := decimal_digits(new)):
        return before[0] <= after[0] and before[1] == after[1]
    return old == new or (old, new) in (("int", "long"), ("float", "double"))


def _with_ids(fields: Iterable[pa.Field], numbered: Sequence[Field]) -> list[pa.Field]:
    by_name, found = {each["name"]: each for each in numbered}, []
    for field in fields:
        type, own = field.type, by_name[field.name]
        inner = children(own["type"])
        if types.is_struct(type):
            type = pa.struct(_with_ids(type, inner))
        elif types.is_map(type):
            parts = [type.key_field.with_name("key"), type.item_field.with_name("value")]
            type = pa.map_(*_with_ids(parts, inner))
        elif types.is_list(type):
            type = pa.list_(*_with_ids([type.value_field.with_name("element")], inner))
        found.append(field.with_type(type).with_metadata({FIELD_ID: str(own["id"])}))
    return found
