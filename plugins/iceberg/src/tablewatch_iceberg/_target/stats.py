"""The statistics of a target's files, from Parquet footers to manifests and back."""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from tablewatch.targets import NewFile
from tablewatch_iceberg._metadata.definition import Field
from tablewatch_iceberg._target.schema import decimal_digits, leaves

_MODE = "write.metadata.metrics"
# Iceberg's own default of 16 characters cannot tell keys or sequences with a long prefix apart.
_DEFAULT_MODE, _OWN_MODE = "truncate(64)", "full"
_PACKED = {"boolean": "<?", "date": "<i", "double": "<d", "float": "<f", "int": "<i"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TIMES: dict[str, Callable[[int], Any]] = {
    "date": lambda days: date(1970, 1, 1) + timedelta(days),
    "time": lambda micros: (_EPOCH + timedelta(microseconds=micros)).time(),
    "timestamp": lambda micros: _EPOCH.replace(tzinfo=None) + timedelta(microseconds=micros),
    "timestamptz": lambda micros: _EPOCH + timedelta(microseconds=micros),
}


def metrics(file: NewFile, columns: Sequence[Field], properties: Mapping[str, str]) -> Any:
    """The fields of a manifest entry that hold statistics, as far as the table wants them."""
    fields = leaves(columns)
    values, nulls, lows, highs = {}, {}, {}, {}
    for path, (count, low, high) in file.statistics().items():
        id, type = fields[path]["id"], fields[path]["type"]
        default = properties.get(f"{_MODE}.default", _DEFAULT_MODE)
        default = _OWN_MODE if path[0].startswith("__") else default
        mode = properties.get(f"{_MODE}.column.{'.'.join(path)}", default).strip().lower()
        if mode == "none":
            continue
        values[id], nulls[id] = file.footer.num_rows, count
        if mode == "counts" or low is None:
            continue
        if isinstance(low, str | bytes) and (length := re.fullmatch(r"truncate\((\d+)\)", mode)):
            low, high = low[: int(length[1])], _above(high, int(length[1]))
        lows[id] = to_bytes(type, low)
        if high is not None:
            highs[id] = to_bytes(type, high)
    names = ("value_counts", "null_value_counts", "lower_bounds", "upper_bounds")
    return dict(zip(names, map(pairs, (values, nulls, lows, highs)), strict=True))


def pairs(by_id: Mapping[int, Any]) -> list[dict[str, Any]]:
    """Avro's maps have only text keys, so Iceberg stores a list."""
    return [{"key": id, "value": value} for id, value in by_id.items()]


def by_name(columns: Sequence[Field]) -> dict[str, Field]:
    """A name with a dot in it can look like another column's field, and is then left out."""
    found = [(".".join(path), field) for path, field in leaves(columns).items()]
    counts = Counter(name for name, _ in found)
    return {name: field for name, field in found if counts[name] == 1}


class Statistic(Mapping[str, Any]):
    """One statistic of a file's columns. Few are ever asked for, so each is decoded only then."""

    def __init__(self, fields: Mapping[str, Field], stored: list[Any] | None) -> None:
        self._fields, self._stored = fields, stored or ()

    def __getitem__(self, name: str) -> Any:
        field = self._fields[name]
        for pair in self._stored:
            if pair["key"] == field["id"]:
                if not isinstance(pair["value"], bytes):
                    return pair["value"]
                value = from_bytes(field["type"], pair["value"])
                try:
                    return _TIMES[field["type"]](value) if field["type"] in _TIMES else value
                except OverflowError:  # Python's dates end at the years 1 and 9999.
                    break
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._fields if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def to_bytes(type: str, value: Any, width: int | None = None) -> bytes:
    """The specification's "Binary single-value serialization". A decimal can be given a width."""
    if digits := decimal_digits(type):
        whole = int(format(value, f".{digits[1]}f").replace(".", ""))
        fewest = (whole if whole >= 0 else ~whole).bit_length() // 8 + 1
        return whole.to_bytes(width or fewest, signed=True)
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    return struct.pack(_PACKED.get(type, "<q"), value)


def from_bytes(type: str, data: bytes) -> Any:
    if digits := decimal_digits(type):
        return Decimal(f"{int.from_bytes(data, signed=True)}e-{digits[1]}")
    # A bound keeps its width when the column is promoted.
    if type in ("float", "double"):
        return struct.unpack("<f" if len(data) == 4 else "<d", data)[0]
    if type in ("int", "long", *_TIMES):
        return int.from_bytes(data, "little", signed=True)
    if type == "boolean":
        return any(data)
    return data.decode() if type == "string" else data


def _above(value: Any, length: int) -> Any:
    """A value of at most that length which is no smaller, if there is one."""
    if len(value) <= length:
        return value
    is_text = isinstance(value, str)
    for end in reversed(range(length)):
        following = (ord(value[end]) if is_text else value[end]) + 1
        # Surrogates, which start at D800, have no UTF-8.
        if following < (0xD800 if is_text else 0x100):
            return value[:end] + (chr(following) if is_text else bytes([following]))
    return None
