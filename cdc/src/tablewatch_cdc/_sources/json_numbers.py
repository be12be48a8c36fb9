"""Numbers in JSON that do not fit: integers that Arrow rounds, and those too big for a decimal."""

from __future__ import annotations

import json
import math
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


def with_room(known: pa.DataType, values: pa.Array | pa.ChunkedArray) -> pa.DataType:
    """The type, with as many whole digits in each decimal as these values need."""
    types, type = pa.types, values.type
    if types.is_struct(known) and types.is_struct(type):
        children = dict(zip((f.name.lower() for f in type), values.flatten(), strict=True))
        absent = pa.nulls(0)
        return pa.struct(
            [(f.name, with_room(f.type, children.get(f.name.lower(), absent))) for f in known]
        )
    if types.is_list(known) and types.is_list(type):
        return pa.list_(with_room(known.value_type, pc.list_flatten(values)))
    if types.is_decimal(known) and (types.is_integer(type) or types.is_floating(type)):
        largest = max(abs(each or 0) for each in pc.min_max(values).as_py().values())
        if math.isfinite(largest) and largest >= 10 ** (known.precision - known.scale):
            return pa.decimal128(min(len(str(int(largest))) + known.scale, 38), known.scale)
    return known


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
