"""Turns a column of any type into integers or bytes that are equal exactly when its values are.

Arrow cannot group by nested values, and Arrow and DuckDB disagree about NaN and zero. With this
both net by one rule: NaN equals NaN, 0.0 equals -0.0, and the order of a map's entries is nothing.
"""

from __future__ import annotations

import math

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

_BYTES = pa.large_binary()
_INTEGERS = {8: pa.int8(), 16: pa.int16(), 32: pa.int32(), 64: pa.int64()}


def comparable(values: pa.Array) -> pa.Array:
    type = values.type
    if isinstance(type, pa.BaseExtensionType):
        return comparable(values.storage)
    if types.is_dictionary(type):
        return comparable(values.dictionary_decode())
    if types.is_null(type) or types.is_boolean(type):
        return values.cast(pa.int8())
    if types.is_floating(type):
        unsigned_zero = pc.add(values.cast(pa.float64()), 0.0)
        return pc.if_else(pc.is_nan(unsigned_zero), math.nan, unsigned_zero).view(pa.int64())
    if types.is_struct(type):
        fields = _join(*map(_framed, values.flatten()), pa.repeat(b"", len(values)).cast(_BYTES))
        return _with_nulls_of(values, fields)
    if types.is_map(type):
        entry = pa.struct([type.key_field, type.item_field])
        return _list_bytes(values.cast(pa.list_(entry)), ordered=False)
    if types.is_nested(type):
        return _list_bytes(values, ordered=True)
    if types.is_primitive(type) or types.is_decimal(type) or types.is_fixed_size_binary(type):
        return values.view(_INTEGERS.get(type.bit_width) or pa.binary(type.byte_width))
    # Arrow groups by the small kind several times faster.
    return values.cast(pa.binary())


def _list_bytes(lists: pa.Array, ordered: bool) -> pa.Array:
    lengths = pc.list_value_length(lists).cast(pa.int64()).fill_null(0)
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), pc.cumulative_sum(lengths)])
    items = _framed(lists.flatten())
    if not ordered:
        owners = pc.list_parent_indices(pa.LargeListArray.from_arrays(offsets, items))
        both = pa.record_batch([owners, items], ["owner", "item"])
        items = both.sort_by([("owner", "ascending"), ("item", "ascending")]).column("item")
    joined = pc.binary_join(pa.LargeListArray.from_arrays(offsets, items), pa.scalar(b"", _BYTES))
    return _with_nulls_of(lists, joined)


def _framed(values: pa.Array) -> pa.Array:
    """Each value as `<length>:<bytes>`, or `-` for null, so that a run of them reads one way."""
    body = comparable(values)
    body = _digits(body) if types.is_integer(body.type) else body.cast(_BYTES)
    return _join(_digits(pc.binary_length(body)), pa.scalar(b":", _BYTES), body).fill_null(b"-")


def _digits(integers: pa.Array) -> pa.Array:
    return integers.cast(pa.large_string()).cast(_BYTES)


def _join(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", _BYTES))


def _with_nulls_of(values: pa.Array, encoded: pa.Array) -> pa.Array:
    return pc.if_else(values.is_valid(), encoded, pa.scalar(None, _BYTES)).cast(pa.binary())
