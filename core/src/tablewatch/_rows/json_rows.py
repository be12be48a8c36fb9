"""Rows as JSON, with nothing lost: what JSON has no exact form for becomes text."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tablewatch._model.text import printable

_encoder = msgspec.json.Encoder()
_NOT_FINITE = {math.inf: "Infinity", -math.inf: "-Infinity"}


def json_lines(batch: pa.RecordBatch) -> bytes:
    text = _encoder.encode_lines(json_rows(batch))
    if text.isascii() and b"\x7f" not in text:
        return text
    # JSON leaves some characters unescaped that terminals obey, or that readers split lines at.
    return "\n".join(map(printable, text.decode().split("\n"))).encode()


def json_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    return _records(batch.schema.names, batch.columns)


def _records(names: list[str], columns: list[pa.Array]) -> list[dict[str, Any]]:
    rows = zip(*map(spelled, columns), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def spelled(array: pa.Array) -> list[Any]:
    """What msgspec encodes as it should be; it writes bytes as base64, and a UUID as text."""
    type = array.type
    if types.is_dictionary(type):
        return spelled(array.dictionary_decode())
    if isinstance(type, pa.BaseExtensionType) and type != pa.uuid():
        return spelled(array.storage)
    if types.is_struct(type):
        records = _records([field.name for field in type], array.flatten())
        valid = array.is_valid().to_pylist()
        return [
            row if ok else None for row, ok in zip(records or [{}] * len(array), valid, strict=True)
        ]
    if types.is_nested(type):
        return _collections(array)
    if types.is_temporal(type):
        array = _iso_text(array)
    values: list[Any] = array.to_pylist()
    if types.is_decimal(type):
        return [None if each is None else f"{each:f}" for each in values]
    if types.is_floating(type) and pc.is_finite(array).false_count:
        return ["NaN" if each != each else _NOT_FINITE.get(each, each) for each in values]
    return values


def _collections(array: pa.Array) -> list[Any]:
    type = array.type
    build: Callable[[Iterable[Any]], Any] = list
    if types.is_map(type):
        array = array.cast(pa.list_(pa.struct([type.key_field, type.item_field])))
        items = iter(list(zip(*map(spelled, array.flatten().flatten()), strict=True)))
        # Only text can be the key of a JSON object; any other map is a list of pairs.
        if types.is_string(type.key_type) or types.is_large_string(type.key_type):
            build = dict
    else:
        items = iter(spelled(array.flatten()))
    lengths = pc.list_value_length(array).to_pylist()
    return [None if length is None else build(islice(items, length)) for length in lengths]


def _iso_text(array: pa.Array) -> pa.Array:
    """In Arrow, since Python's times have no nanoseconds and no years outside 1 to 9999."""
    if not types.is_timestamp(array.type):
        return array.cast(pa.string())
    text = pc.replace_substring(
        array.cast(pa.timestamp(array.type.unit)).cast(pa.string()), " ", "T"
    )
    return pc.binary_join_element_wise(text, "Z", "") if array.type.tz else text
