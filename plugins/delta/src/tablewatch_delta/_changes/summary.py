"""What a change touched, from the file actions of the commits that changed data."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from tablewatch import ChangeSetError
from tablewatch.rows import Plan, Side, Split, Summary
from tablewatch_delta._changes.layout import Column, Layout
from tablewatch_delta._changes.reads import Read
from tablewatch_delta._changes.splits import Splitter
from tablewatch_delta._changes.statistics import net_rows
from tablewatch_delta._log.folder import Folder


def summarize(
    changed: Sequence[Read],
    touched: Sequence[Read],
    layouts: tuple[Layout | None, Layout | None],
    folder: Folder,
    by: Collection[str],
) -> Summary:
    """`changed` are the files that came or went, and `touched` those whose rows may differ.

    `layouts` are those of the start and the end; None is the table without rows.
    """
    old, new = layouts
    target = new or old
    assert target is not None
    fields = dict(_fields(target.columns, ""))
    # A column's own name wins over a field's path that is spelled alike.
    fields |= {column.name: column.type for column in target.columns}
    asked = {name.lower() for name in by}
    bounded = [name for name in fields if name.lower() in asked]
    splits = [Split((), tuple(Side))]
    # Old rows that do not fit the new columns leave the partitions and bounds unknown.
    with suppress(ChangeSetError):
        splits, _ = Splitter(target, folder, bounded).split(touched)
    counts = list(map(net_rows, changed))
    return replace(
        Summary.of(Plan(target.table_id, pa.schema(fields), splits), by),
        net_rows=None if None in counts else sum(filter(None, counts)),
        # A file with a new deletion vector is removed and added, as the log has it.
        files_added=sum(read.side is Side.ADDED for read in changed),
        files_removed=sum(read.side is Side.REMOVED or bool(read.was) for read in changed),
        columns=(_by_identity(old), _by_identity(new)),
    )


def _fields(columns: Iterable[Column], path: str) -> Iterator[tuple[str, pa.DataType]]:
    for column in columns:
        yield path + column.name, column.type
        if pa.types.is_struct(column.type):
            yield from _fields(column.children, f"{path}{column.name}.")


def _by_identity(layout: Layout | None) -> dict[object, tuple[str, object]]:
    columns = layout.columns if layout else ()
    return {column.physical_name.lower(): (column.name, column.type) for column in columns}
