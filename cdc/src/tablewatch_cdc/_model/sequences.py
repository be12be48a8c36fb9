"""Single values of a sequence column: as Python has them, and as the state stores them."""

from __future__ import annotations

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_text(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def from_text(text: str, type: pa.DataType) -> Any:
    for fits, parse in [
        (pa.types.is_binary, bytes.fromhex),
        (pa.types.is_integer, int),
        (pa.types.is_floating, float),
        (pa.types.is_decimal, Decimal),
        (pa.types.is_timestamp, datetime.fromisoformat),
        (pa.types.is_date, date.fromisoformat),
    ]:
        if fits(type):
            return parse(text)  # type: ignore[operator]
    return text


def earlier(value: Any, limit: timedelta | Decimal, type: pa.DataType) -> Any:
    """The lowest value that is within `limit` of `value`; None if every value is."""
    if isinstance(limit, timedelta):
        try:
            return value - limit
        except OverflowError:
            return None
    if pa.types.is_floating(type):
        return value - float(limit)
    if pa.types.is_integer(type):
        lowest = value - math.floor(limit)
        return lowest if lowest > -(2 ** (type.bit_width - 1)) else None
    # In whole units, since Decimal's own arithmetic rounds to 28 digits.
    top, bottom = value.as_integer_ratio()
    units = top * 10**type.scale // bottom - math.floor(limit * 10**type.scale)
    return Decimal(f"{units}E-{type.scale}") if units > -(10**type.precision) else None
