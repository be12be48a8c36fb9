"""The statistics of a target's files, from Parquet footers to `add` actions and back."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

# The protocol truncates times to milliseconds, so a true maximum may be that much greater.
_TICK = timedelta(milliseconds=1)
# A footer may hold only the start of a longer text.
_LONGEST_TEXT = 48
_ENCODER = msgspec.json.Encoder(decimal_format="number")


def write_stats(footer: pq.FileMetaData, schema: pa.Schema) -> str:
    stats: dict[str, Any] = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    places = [footer.schema.column(index).path for index in range(footer.num_columns)]
    for path, type in _leaves(schema, ()):
        # A name with a dot in it can look like another column's field.
        if places.count(".".join(path)) != 1:
            continue
        chunks = [group.column(places.index(".".join(path))) for group in groups]
        found = [chunk.statistics for chunk in chunks]
        if not all(each is not None and each.has_null_count for each in found):
            continue
        _put(stats["nullCount"], path, sum(each.null_count for each in found))
        filled = [
            each
            for each, group in zip(found, groups, strict=True)
            if each.null_count < group.num_rows
        ]
        # Python's dates end at the years 1 and 9999.
        with suppress(OverflowError, ValueError):
            if bounds := _bounds(filled, type):
                _put(stats["minValues"], path, bounds[0])
                _put(stats["maxValues"], path, bounds[1])
    return _ENCODER.encode({"numRecords": footer.num_rows} | stats).decode()


def read_stats(adds: pa.Table) -> Iterator[tuple[str, int, int, dict[str, Any], dict[str, int]]]:
    """Path, size, rows, highs and nulls of each file in deltalake's flattened add actions."""
    used = [name for name in adds.column_names if name.startswith(("max.__", "null_count.__"))]
    for add in adds.select(["path", "size_bytes", "num_records", *used]).to_pylist():
        found: dict[str, dict[str, Any]] = {"max": {}, "null_count": {}}
        for name in used:
            kind, _, path = name.partition(".")
            if (value := add[name]) is not None:
                with suppress(OverflowError):
                    found[kind][path] = value + _TICK if isinstance(value, datetime) else value
        rows = add["num_records"]
        # Without a count a file must pass for neither small nor all null.
        rows = 2**62 if rows is None else rows
        yield add["path"], add["size_bytes"], rows, found["max"], found["null_count"]


def _leaves(fields: Any, parent: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*parent, field.name))
        elif not pa.types.is_nested(field.type):
            yield (*parent, field.name), field.type


def _bounds(chunks: list[Any], type: pa.DataType) -> tuple[Any, Any] | None:
    if pa.types.is_binary(type) or not chunks or not all(each.has_min_max for each in chunks):
        return None
    values = [value for each in chunks for value in (each.min, each.max)]
    if pa.types.is_floating(type) and not all(map(math.isfinite, values)):
        return None
    if pa.types.is_string(type) and max(map(len, values)) > _LONGEST_TEXT:
        return None
    low, high = min(values), max(values)
    if pa.types.is_timestamp(type):
        # Rounded outward, since not every reader allows for the truncation.
        return _time(low, type), _time(high + _TICK - timedelta(microseconds=1), type)
    return low, high


def _time(value: datetime, type: pa.DataType) -> str:
    if type.tz:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return value.isoformat(timespec="milliseconds") + ("Z" if type.tz else "")


def _put(tree: dict[str, Any], path: tuple[str, ...], value: object) -> None:
    for name in path[:-1]:
        tree = tree.setdefault(name, {})
    tree[path[-1]] = value
