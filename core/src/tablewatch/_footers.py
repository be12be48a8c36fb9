"""The statistics of a Parquet file, gathered from those of its row groups."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

Path = tuple[str, ...]


def footer_statistics(footer: pq.FileMetaData) -> dict[Path, tuple[int, Any, Any]]:
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    found = {}
    for index, (path, type) in enumerate(_leaves(footer.schema.to_arrow_schema(), ())):
        if path is None:
            continue
        chunks = [group.column(index).statistics for group in groups if group.num_rows]
        if all(each is not None and each.has_null_count for each in chunks):
            bounds = _bounds([each for each in chunks if each.num_values], type)
            found[path] = sum(each.null_count for each in chunks), *bounds
    return found


def _leaves(fields: Iterable[pa.Field], parent: Path | None) -> Iterator[tuple[Path | None, Any]]:
    """Parquet's columns, in its order. Those inside a list or a map have no path."""
    from pyarrow import types

    for field in fields:
        type, path = field.type, None if parent is None else (*parent, field.name)
        if types.is_nested(type):
            children = map(type.field, range(type.num_fields))
            yield from _leaves(children, path if types.is_struct(type) else None)
        else:
            yield path, type


def _bounds(chunks: list[Any], type: pa.DataType) -> tuple[Any, Any]:
    from pyarrow import types

    if not chunks or not all(each.has_min_max for each in chunks):
        return None, None
    values = [value for each in chunks for value in (each.min_raw, each.max_raw)]
    if types.is_decimal(type):
        whole = [int.from_bytes(v, signed=True) if isinstance(v, bytes) else v for v in values]
        values = [Decimal(f"{each}e-{type.scale}") for each in whole]
    elif getattr(type, "unit", "us") != "us" or any(each != each for each in values):
        return None, None
    elif types.is_string(type) or types.is_large_string(type):
        try:
            values = [each.decode() for each in values]
        except UnicodeDecodeError:  # The writer cut a long text inside a character.
            return None, None
    return min(values), max(values)
