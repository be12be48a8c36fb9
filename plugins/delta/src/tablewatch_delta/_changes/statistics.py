"""What the log says of a file's rows: their number, partition and bounds.

Statistics are optional and some writers' are not valid, so whatever cannot be read is unknown.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import types

from tablewatch.rows import json_values
from tablewatch_delta._changes.layout import Column, Layout
from tablewatch_delta._changes.matching import Match, match_columns
from tablewatch_delta._changes.projection import partition_value
from tablewatch_delta._changes.reads import Read
from tablewatch_delta._log import File

_UNREADABLE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    msgspec.DecodeError,
    pa.ArrowException,
)
# PROTOCOL.md, "Per-file Statistics": times are cut down to this, and texts to a prefix.
_MILLISECOND = timedelta(milliseconds=1)
# delta-rs writes a decimal as a double, which is exact to this many digits.
_DOUBLE_DIGITS = 15


class _Count(msgspec.Struct, rename="camel", gc=False):
    num_records: int | None = None


_decode_count = msgspec.json.Decoder(_Count).decode
_decode_stats = msgspec.json.Decoder(float_hook=Decimal).decode


def net_rows(read: Read) -> int | None:
    """The rows that enter by a data file, less those that leave."""
    file = read.file
    if read.was:
        return _deleted(read.was) - _deleted(file)
    with suppress(*_UNREADABLE):
        stats = _decode_count(file.stats) if file.stats else _Count(file.stats_parsed["numRecords"])
        if read.side and stats.num_records is not None:
            return read.side * (stats.num_records - _deleted(file))
    return None


def row_count(read: Read) -> int | None:
    # Two vectors may each hold rows that the other lacks.
    net = net_rows(read) if len(read.sides) == 1 else None
    return None if net is None else abs(net)


def _deleted(file: File) -> int:
    return file.deletion_vector.cardinality if file.deletion_vector else 0


class Statistics:
    """For the files of one layout, in the names and types of the result."""

    def __init__(self, layout: Layout, target: Layout, bounded: Collection[str]) -> None:
        matches = match_columns(layout, target)
        self._prefix_length = layout.prefix_length
        self._partitioned = {
            match.target.name: (match.source, match.target.type)
            for match in matches
            if match.source and match.source.name.lower() in layout.partition_columns
        }
        # Of two columns with one name, the less deeply nested wins.
        found = sorted(_leaves(matches), key=lambda path: -len(path))
        named = {".".join(match.target.name for match in path): path for path in found}
        self._bounded = {name: named[name] for name in bounded if name in named}
        self._partitions: dict[object, dict[str, Any] | None] = {}

    def partition(self, file: File) -> dict[str, Any] | None:
        key = tuple((file.partition_values or {}).items())
        if key not in self._partitions:
            self._partitions[key], texts = None, {name.lower(): text for name, text in key}
            with suppress(*_UNREADABLE):
                self._partitions[key] = {
                    name: _spelled(
                        partition_value(texts[column.physical_name.lower()], column.type).cast(type)
                    )
                    for name, (column, type) in self._partitioned.items()
                }
        return self._partitions[key]

    def bounds(self, file: File) -> dict[str, tuple[Any, Any]]:
        found: dict[str, tuple[Any, Any]] = {}
        stats = file.stats_parsed
        if self._bounded and file.stats:
            with suppress(*_UNREADABLE):
                stats = _decode_stats(file.stats)
        for name, path in self._bounded.items():
            sources = [match.source for match in path if match.source]
            with suppress(*_UNREADABLE):
                if name in self._partitioned:
                    found[name] = ((self.partition(file) or {})[name],) * 2
                elif len(sources) < len(path) or _is_all_null(stats, sources):
                    found[name] = None, None
                elif both := self._widened(stats, sources):
                    low, high = (_spelled(each.cast(path[-1].target.type)) for each in both)
                    found[name] = low, high
        return found

    def _widened(self, stats: Any, sources: list[Column]) -> tuple[pa.Scalar, pa.Scalar] | None:
        low, high = (_look_up(stats, kind, sources) for kind in ("minValues", "maxValues"))
        type = sources[-1].type
        if low is None or high is None or not _has_bounds(type):
            return None
        if type == pa.string():
            if len(high.encode()) >= self._prefix_length:
                # It may have been cut, and its last character may be a writer's marker of that.
                high = high[: min(self._prefix_length, len(high) - 1)] + chr(sys.maxunicode)
            return pa.scalar(low, type), pa.scalar(high, type)
        if types.is_timestamp(type):
            low, high = (datetime.fromisoformat(str(each)) for each in (low, high))
            # Before 1970, cutting towards zero moves a time forward.
            low -= _MILLISECOND * (low.year < 1970)
            return pa.scalar(low, type), pa.scalar(high + _MILLISECOND, type)
        return pa.scalar(str(low)).cast(type), pa.scalar(str(high)).cast(type)


def _look_up(stats: Any, kind: str, path: list[Column]) -> Any:
    for name in (kind, *(column.physical_name for column in path)):
        stats = (stats or {}).get(name)
    return stats


def _is_all_null(stats: Any, path: list[Column]) -> bool:
    # Neither a count that is missing nor two zeros prove it.
    nulls = _look_up(stats, "nullCount", path)
    has_value = _look_up(stats, "minValues", path) is not None
    return bool(nulls) and nulls == stats["numRecords"] and not has_value


def _spelled(value: pa.Scalar) -> Any:
    return json_values(pa.repeat(value, 1))[0]


def _has_bounds(type: pa.DataType) -> bool:
    """Not floats: statistics pass over NaN, which SQL sorts above every number."""
    if types.is_decimal(type):
        return bool(type.precision <= _DOUBLE_DIGITS)
    return type in (pa.string(), pa.bool_()) or types.is_integer(type) or types.is_temporal(type)


def _leaves(matches: Sequence[Match]) -> Iterator[tuple[Match, ...]]:
    for match in matches:
        if not match.children:
            yield (match,)
        elif types.is_struct(match.target.type):
            yield from ((match, *path) for path in _leaves(match.children))
