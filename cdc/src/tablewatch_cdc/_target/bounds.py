"""What a file's statistics say about the rows that it can hold. A missing one rules nothing out."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tablewatch.targets import DataFile
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.values import plain

# Keys are looked up one by one if there are no more than this, and enough files to be worth it.
_MOST_KEYS, _FEWEST_FILES = 10_000, 5


def span(file: DataFile, path: str, type: pa.DataType) -> tuple[Any, Any]:
    """The lowest and highest value of a column, each None if it is unknown."""
    return plain(file.lows.get(path), type), plain(file.highs.get(path), type)


def reaches(file: DataFile, path: str, low: Any, type: pa.DataType) -> bool:
    """Whether the file may hold a value of `low` or more in a column."""
    high = file.highs.get(path)
    return high is None or bool(plain(high, type) >= low)


def holding(
    engine: Engine, files: Sequence[DataFile], keys: Sequence[pa.Field], rows: Relation
) -> list[DataFile]:
    """The files that may have one of the keys of some rows."""
    if not files:
        return []
    names = [engine.dialect.quote(field.name) for field in keys]
    figures = ", ".join(f"min({name}), max({name}), count({name})" for name in names)
    count, *found = engine.rows(select(f"count(*), {figures}", rows))[0]
    for index, field in enumerate(keys):
        low, high, filled = found[3 * index : 3 * index + 3]
        files = [
            file
            for file in files
            if (filled and _meets(file, field, low, high))
            or (filled < count and _meets(file, field, None, None))
        ]
    if not 1 < count <= _MOST_KEYS or len(files) < _FEWEST_FILES or found[2] < count:
        return list(files)
    wanted = sorted(engine.rows(select(", ".join(names), rows)), key=lambda key: key[0])

    def has_one(file: DataFile) -> bool:
        low, high = span(file, keys[0].name, keys[0].type)
        start = 0 if low is None else bisect_left(wanted, low, key=lambda key: key[0])
        for index in range(start, len(wanted)):
            first, *others = wanted[index]
            if high is not None and first > high:
                break
            if all(_meets(file, f, v, v) for f, v in zip(keys[1:], others, strict=True)):
                return True
        return False

    return list(filter(has_one, files))


def _meets(file: DataFile, field: pa.Field, low: Any, high: Any) -> bool:
    """Whether it may hold a value from `low` to `high`; for None, a null."""
    if low is None:
        return file.nulls.get(field.name) != 0
    first, last = span(file, field.name, field.type)
    return (first is None or first <= high) and (last is None or last >= low)
