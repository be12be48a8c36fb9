"""The column types that a target can have, and how they widen as the source changes.

A column of Arrow's null type has had no value yet. It is stored as text until it gets one.
"""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa
from pyarrow import types

INSTANT, LOCAL_TIME = pa.timestamp("us", "UTC"), pa.timestamp("us")
_DEEPEST = 32
_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}
_SIGNED = {8: pa.int16(), 16: pa.int32(), 32: pa.int64(), 64: pa.decimal128(20, 0)}


def canonical(type: pa.DataType) -> pa.DataType:
    """The one type that stands for all of Arrow's spellings. Raises TypeError if there is none."""
    return _mapped(type, _canonical_leaf)


def stored(type: pa.DataType) -> pa.DataType:
    """The type that files have."""

    def leaf(type: pa.DataType) -> pa.DataType:
        if types.is_struct(type):
            # Parquet has no struct without fields.
            return pa.struct([("_", pa.string())])
        return pa.string() if types.is_null(type) else type

    return _mapped(type, leaf)


def stored_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([(field.name, stored(field.type)) for field in schema])


def widen(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    """The type that holds the values of both. Raises TypeError if there is none."""
    if old == new or types.is_null(new):
        return old
    if types.is_null(old):
        return new
    if types.is_struct(old) and types.is_struct(new):
        fields = {field.name.lower(): field for field in old}
        for field in new:
            known = fields.setdefault(field.name.lower(), field)
            fields[field.name.lower()] = known.with_type(widen(known.type, field.type))
        return pa.struct(fields.values())
    if types.is_list(old) and types.is_list(new):
        return pa.list_(widen(old.value_type, new.value_type))
    if types.is_map(old) and types.is_map(new):
        return pa.map_(widen(old.key_type, new.key_type), widen(old.item_type, new.item_type))
    if {old, new} == {pa.date32(), LOCAL_TIME}:
        return LOCAL_TIME
    if types.is_integer(old) and types.is_integer(new):
        return max(old, new, key=lambda type: type.bit_width)
    if all(types.is_integer(each) or types.is_floating(each) for each in (old, new)):
        return pa.float64()
    if all(types.is_integer(each) or types.is_decimal(each) for each in (old, new)):
        whole, scale = map(max, zip(_digits(old), _digits(new), strict=True))
        if whole + scale <= 38:
            return pa.decimal128(whole + scale, scale)
    raise TypeError(new)


def overlaid(
    type: pa.DataType, known: pa.DataType, leaf: Callable[[pa.DataType, pa.DataType], pa.DataType]
) -> pa.DataType:
    """Replace each leaf, in order, given the type that `known` has in its place or else null."""

    def inner(child: pa.DataType, role: str) -> pa.DataType:
        return overlaid(child, getattr(known, role, pa.null()), leaf)

    if types.is_struct(type):
        return pa.struct([(f.name, overlaid(f.type, type_of(known, f.name), leaf)) for f in type])
    if types.is_map(type):
        return pa.map_(inner(type.key_type, "key_type"), inner(type.item_type, "item_type"))
    if types.is_list(type) or types.is_large_list(type) or types.is_fixed_size_list(type):
        return pa.list_(inner(type.value_type, "value_type"))
    return leaf(type, known)


def type_of(parent: pa.DataType | pa.Schema, name: str) -> pa.DataType:
    """The type of a column or field, named in any letter case; null if there is none."""
    fields = parent if isinstance(parent, pa.Schema | pa.StructType) else ()
    return next((each.type for each in fields if each.name.lower() == name.lower()), pa.null())


def entry_type(map: pa.MapType) -> pa.StructType:
    return pa.struct([("key", map.key_type), ("value", map.item_type)])


def is_moment(type: pa.DataType) -> bool:
    return bool(types.is_date(type) or types.is_timestamp(type))


def is_number(type: pa.DataType) -> bool:
    return bool(types.is_integer(type) or types.is_floating(type) or types.is_decimal(type))


def _digits(type: pa.DataType) -> tuple[int, int]:
    if types.is_integer(type):
        return _DIGITS[type.bit_width], 0
    return type.precision - type.scale, type.scale


def _mapped(
    type: pa.DataType, leaf: Callable[[pa.DataType], pa.DataType], depth: int = 0
) -> pa.DataType:
    if depth > _DEEPEST:
        raise TypeError(type)

    def inner(child: pa.DataType) -> pa.DataType:
        return _mapped(child, leaf, depth + 1)

    if isinstance(type, pa.BaseExtensionType):
        return inner(type.storage_type)
    if types.is_dictionary(type):
        return inner(type.value_type)
    if types.is_struct(type) and type.num_fields:
        return pa.struct([(field.name, inner(field.type)) for field in type])
    if types.is_map(type):
        return pa.map_(inner(type.key_type), inner(type.item_type))
    if types.is_list(type) or types.is_large_list(type) or types.is_fixed_size_list(type):
        return pa.list_(inner(type.value_type))
    return leaf(type)


def _canonical_leaf(type: pa.DataType) -> pa.DataType:
    if type in (pa.large_string(), pa.string_view()):
        return pa.string()
    if type in (pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(type):
        return pa.binary()
    if types.is_unsigned_integer(type):
        return _SIGNED[type.bit_width]
    if types.is_decimal(type) and 0 <= type.scale <= type.precision <= 38:
        return pa.decimal128(type.precision, type.scale)
    if types.is_timestamp(type):
        return pa.timestamp("us", "UTC" if type.tz else None)
    if types.is_date(type):
        return pa.date32()
    if types.is_time(type):
        return pa.time64("us")
    if types.is_floating(type):
        return pa.float32() if type.bit_width <= 32 else type
    plain = (pa.null(), pa.bool_(), pa.string(), pa.binary(), pa.struct([]))
    if types.is_integer(type) or type in plain:
        return type
    raise TypeError(type)


def pruned(type: pa.DataType, path: str, keeps: Callable[[str], bool]) -> pa.DataType:
    """The type of a column or field, with only some of its fields."""
    if not types.is_struct(type):
        return type
    inner = {f"{path}.{field.name}": field for field in type}
    return pa.struct(f.with_type(pruned(f.type, at, keeps)) for at, f in inner.items() if keeps(at))
