"""The statistics of a target's files, from Parquet footers to `add` actions and back."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal
from functools import cached_property
from typing import Any

import msgspec

from tablewatch.targets import NewFile
from tablewatch_delta._log import Metadata
from tablewatch_delta._target.schema import Field, Path, struct_fields

# The protocol truncates times to milliseconds, so a true maximum may be that much greater.
_TICK = timedelta(milliseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Files are skipped by the columns that start with `__`, whose texts can share long prefixes.
_LONGEST_TEXT, _LONGEST_OWN_TEXT = 64, 200
# Other writers cut texts at 32 characters, and may write a decimal as a double.
_SHORTEST_CUT, _DOUBLE_DIGITS = 32, 15
_LAST_CHARACTER = "\U0010ffff"
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_DECODER = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal)


class _Count(msgspec.Struct, rename="camel"):
    num_records: int | None = None


def row_count(stats: str | None) -> int | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(stats or "{}", type=_Count).num_records
    return None


def indexed_columns(columns: Sequence[Field], metadata: Metadata) -> dict[Path, str]:
    """The type of each field for which the table wants statistics."""
    settings = metadata.configuration or {}
    stored = [each for each in columns if each["name"] not in (metadata.partition_columns or ())]
    found = {p: f["type"] for p, f in struct_fields(stored).items() if isinstance(f["type"], str)}
    count = str(settings.get("delta.dataSkippingNumIndexedCols", 32)).strip()
    wanted = set(list(found)[: int(count)] if count.isdecimal() else found)
    if (listed := settings.get("delta.dataSkippingStatsColumns")) is not None:
        names = tuple(f"{name.strip()}." for name in listed.lower().replace("`", "").split(","))
        wanted = {path for path in found if f"{'.'.join(path).lower()}.".startswith(names)}
    return {path: type for path, type in found.items() if path in wanted or path[0][:2] == "__"}


def write_stats(file: NewFile, indexed: Mapping[Path, str]) -> str:
    stats: dict[str, Any] = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    for path, (nulls, low, high) in file.statistics().items():
        if path not in indexed:
            continue
        _put(stats["nullCount"], path, nulls)
        longest = _LONGEST_OWN_TEXT if path[0].startswith("__") else _LONGEST_TEXT
        # Readers do not agree on how to spell a year outside 1 to 9999.
        with suppress(OverflowError):
            if low is not None and (bounds := _spelled(indexed[path], low, high, longest)):
                _put(stats["minValues"], path, bounds[0])
                _put(stats["maxValues"], path, bounds[1])
    return _ENCODER.encode({"numRecords": file.footer.num_rows} | stats).decode()


def loosened(stats: str | None) -> str:
    """The statistics of a file with a deletion vector, where a bound may be a deleted row's."""
    fields = msgspec.json.decode(stats or "{}", type=dict[str, msgspec.Raw])
    return _ENCODER.encode(fields | {"tightBounds": False}).decode()


def by_name(columns: Sequence[Field]) -> dict[str, tuple[Path, str]]:
    """A name with a dot in it can look like another column's field, and is then left out."""
    fields = struct_fields(columns)
    counts = Counter(map(".".join, fields))
    return {
        ".".join(path): (path, field["type"])
        for path, field in fields.items()
        if isinstance(field["type"], str) and counts[".".join(path)] == 1
    }


class Statistic(Mapping[str, Any]):
    """One statistic of a file's columns. Few are ever asked for, so each is decoded only then."""

    def __init__(
        self, fields: Mapping[str, tuple[Path, str]], stats: str | None, kind: str
    ) -> None:
        self._fields, self._stats, self._kind = fields, stats, kind

    @cached_property
    def _tree(self) -> Any:
        return _DECODER.decode(self._stats or "{}").get(self._kind)

    def __getitem__(self, name: str) -> Any:
        path, type = self._fields[name]
        try:
            value = self._tree
            for part in path:
                value = value[part]
            if self._kind == "nullCount":
                return int(value)
            return _bound(type, value, 1 if self._kind == "maxValues" else -1)
        except (ArithmeticError, TypeError, ValueError, msgspec.DecodeError):
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._fields if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _spelled(type: str, low: Any, high: Any, longest: int) -> tuple[Any, Any] | None:
    if type == "date":
        return _EPOCH.date() + timedelta(low), _EPOCH.date() + timedelta(high)
    if type.startswith("timestamp"):
        # Rounded outward, since not every reader allows for the truncation.
        times = (_EPOCH + timedelta(microseconds=each) for each in (low, high + 999))
        zone = "Z" if type == "timestamp" else ""
        first, last = (t.isoformat(timespec="milliseconds").replace("+00:00", zone) for t in times)
        return first, last
    if type == "string" and high[longest : longest + 1] != _LAST_CHARACTER:
        return low[:longest], high[:longest] + _LAST_CHARACTER * (len(high) > longest)
    if isinstance(low, float) and not (math.isfinite(low) and math.isfinite(high)):
        return None
    return None if type in ("binary", "string") else (low, high)


def _bound(type: str, value: Any, outward: int) -> Any:
    """A stored value as a sure bound. `outward` is 1 for a maximum and -1 for a minimum."""
    if type == "string" and isinstance(value, str):
        return value + _LAST_CHARACTER * (outward > 0 and len(value) >= _SHORTEST_CUT)
    if type == "date":
        return date.fromisoformat(value)
    if type.startswith("timestamp"):
        time = datetime.fromisoformat(value) + _TICK * (outward > 0)
        time = time.astimezone(UTC) if time.tzinfo else time
        return time.replace(tzinfo=UTC if type == "timestamp" else None)
    if type.startswith("decimal"):
        value, scale = Decimal(value), int(type.rstrip(")").rpartition(",")[2])
        if value.adjusted() + scale < _DOUBLE_DIGITS:
            return value
        return Context(prec=80).add(value, Decimal(outward).scaleb(value.adjusted() - 14))
    if type in ("float", "double") and not math.isnan(number := float(value)):
        # A float's shortest text is near its value as a double, and not equal to it.
        return number + outward * abs(number) * 1e-7 if type == "float" else number
    if isinstance(value, int):
        return value
    raise ValueError(value)


def _put(tree: dict[str, Any], path: Path, value: object) -> None:
    for name in path[:-1]:
        tree = tree.setdefault(name, {})
    tree[path[-1]] = value
