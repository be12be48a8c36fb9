"""Single values of a key or sequence column: as Python compares them, and as the state has them.

Python's dates end at the years 1 and 9999, and a table's do not. So a date is a number of days
since 1970 here, and a timestamp a number of microseconds.
"""

from __future__ import annotations

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

DAY = 86_400_000_000
#: What ends the text of a date or timestamp that ISO 8601 cannot spell.
FAR_UNITS = (" days", " microseconds")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)


def microseconds(moment: date) -> int:
    if not isinstance(moment, datetime):
        return (moment - _EPOCH.date()).days * DAY
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _TICK


def parse_time(text: str) -> int | None:
    """The microseconds since 1970 of a date or time in ISO 8601; in UTC if it has no zone."""
    try:
        return microseconds(datetime.fromisoformat(text.strip()))
    except ValueError:
        return None


def plain(value: Any, type: pa.DataType) -> Any:
    """A value that a format gave, from when the column had this type or a narrower one."""
    if isinstance(value, date):
        return microseconds(value) // (DAY if pa.types.is_date(type) else 1)
    return value


def to_text(value: Any, type: pa.DataType) -> str:
    try:
        if pa.types.is_date(type):
            return str(_EPOCH.date() + timedelta(value))
        if pa.types.is_timestamp(type):
            return str((_EPOCH + value * _TICK).replace(tzinfo=UTC if type.tz else None))
    except OverflowError:
        return f"{value}{FAR_UNITS[pa.types.is_timestamp(type)]}"
    return value.hex() if isinstance(value, bytes) else str(value)


def from_text(text: str, type: pa.DataType) -> Any:
    """The text may be from before the column was widened."""
    if pa.types.is_temporal(type):
        if not text.endswith(FAR_UNITS):
            return plain(datetime.fromisoformat(text), type)
        widened = text.endswith(FAR_UNITS[0]) and pa.types.is_timestamp(type)
        return int(text.split()[0]) * (DAY if widened else 1)
    for fits, parse in [
        (pa.types.is_binary, bytes.fromhex),
        (pa.types.is_integer, int),
        (pa.types.is_floating, float),
        (pa.types.is_decimal, Decimal),
    ]:
        if fits(type):
            return parse(text)  # type: ignore[operator]
    return text


def earlier(value: Any, limit: timedelta | Decimal, type: pa.DataType) -> Any:
    """The lowest value that is within `limit` of `value`; None if every value is."""
    if isinstance(limit, timedelta):
        if pa.types.is_string(type):
            # The sort key of a time in text is a count of nanoseconds, padded with zeros.
            nanos = int(value) - limit // _TICK * 1000 if value.isdigit() else 0
            return str(nanos).zfill(len(value)) if nanos > 0 else None
        limit = Decimal(limit.days if pa.types.is_date(type) else limit // _TICK)
    if pa.types.is_floating(type):
        return value - float(limit)
    if not pa.types.is_decimal(type):
        lowest = value - math.floor(limit)
        return lowest if lowest > -(2 ** (type.bit_width - 1)) else None
    # In whole units, since Decimal's own arithmetic rounds to 28 digits.
    top, bottom = value.as_integer_ratio()
    units = top * 10**type.scale // bottom - math.floor(limit * 10**type.scale)
    return Decimal(f"{units}E-{type.scale}") if units > -(10**type.precision) else None
