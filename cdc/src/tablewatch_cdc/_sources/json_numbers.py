"""Finds integers that Arrow's JSON reader has rounded, which it does without a word."""

from __future__ import annotations

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch_cdc._model.options import Options
from tablewatch_cdc._shape.columns import refusal
from tablewatch_cdc._shape.records import EXACT_FLOATS


def refuse_rounded_integers(line: int, block: bytes, table: pa.Table, options: Options) -> None:
    """An integer is read as a double if it is beyond 64 bits, or its column has a fraction."""
    suspects = [field for field in table.schema if _has_large_doubles(table[field.name])]
    for number, text in enumerate(block.split(b"\n") if suspects else (), line):
        try:
            record = json.loads(text.strip() or b"{}")
        except ValueError as error:  # Arrow also takes an object that spans lines.
            raise pa.ArrowInvalid(f"line {number}: {error}") from None
        for field in suspects:
            for value in _rounded(record.get(field.name), field.type):
                fault = f"is read as doubles, which would round {value}"
                cure = "Write such numbers as text, or use Parquet"
                raise refusal(fault, cure, field.name, options, f"line {number}: ")


def _has_large_doubles(column: pa.ChunkedArray) -> bool:
    if pa.types.is_struct(column.type):
        return any(map(_has_large_doubles, column.flatten()))
    if pa.types.is_list(column.type):
        return _has_large_doubles(pc.list_flatten(column))
    if not pa.types.is_floating(column.type):
        return False
    return bool((pc.max(pc.abs(column)).as_py() or 0) >= EXACT_FLOATS[pa.float64()])


def _rounded(value: object, type: pa.DataType) -> Iterator[int]:
    if isinstance(value, dict):
        for field in type:
            yield from _rounded(value.get(field.name), field.type)
    elif isinstance(value, list):
        for item in value:
            yield from _rounded(item, type.value_type)
    elif isinstance(value, int) and pa.types.is_floating(type) and float(value) != value:
        yield value
