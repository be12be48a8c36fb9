"""Finds integers that Arrow's JSON reader has rounded, which it does without a word."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch_cdc._model.errors import ApplyError

# From here on, doubles have no room for every whole number.
_EXACT = float(2**53)


def refuse_rounded_integers(path: str, table: pa.Table, url: str) -> None:
    """An integer is read as a double if it is beyond 64 bits, or its column has a fraction."""
    suspects = [field for field in table.schema if _has_large_doubles(table[field.name])]
    if not suspects:
        return
    with io.BufferedReader(pa.input_stream(path)) as lines:
        for number, line in enumerate(lines, 1):
            try:
                record = json.loads(line.removeprefix(codecs.BOM_UTF8).strip() or b"{}")
            except ValueError as error:  # Arrow also takes an object that spans lines.
                raise pa.ArrowInvalid(f"line {number}: {error}") from None
            for field in suspects:
                for value in _rounded(record.get(field.name), field.type):
                    raise ApplyError(
                        f"line {number}: the column {field.name!r} is read as doubles, "
                        f"which would round {value}",
                        "Nothing was written. Write such numbers as text, or use Parquet.",
                        url,
                    )


def _has_large_doubles(column: pa.ChunkedArray) -> bool:
    if pa.types.is_struct(column.type):
        return any(map(_has_large_doubles, column.flatten()))
    if pa.types.is_list(column.type):
        return _has_large_doubles(pc.list_flatten(column))
    return pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= _EXACT


def _rounded(value: object, type: pa.DataType) -> Iterator[int]:
    if isinstance(value, dict):
        for field in type:
            yield from _rounded(value.get(field.name), field.type)
    elif isinstance(value, list):
        for item in value:
            yield from _rounded(item, type.value_type)
    elif isinstance(value, int) and pa.types.is_floating(type) and float(value) != value:
        yield value
