"""Reads a change set: asks the format for differences, nets them and adds our columns."""

from __future__ import annotations

import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tablewatch._changes.netting import label, net
from tablewatch._model.errors import ChangeSetError, ConfigError
from tablewatch._watching.table import Table
from tablewatch.rows import ChangeReader, Difference, Side, Step

if TYPE_CHECKING:
    from tablewatch._changes.change_set import ChangeSet

log = logging.getLogger("tablewatch")

#: Told how many rows were just read from the format, and how many it expects in all.
Progress = Callable[[int, int | None], None]

_CHANGE_TYPE = pa.field("_change_type", pa.string())
_COMMIT_VERSION = pa.field("_commit_version", pa.string())
_COMMIT_TIMESTAMP = pa.field("_commit_timestamp", pa.timestamp("us", "UTC"))


def read_changes(
    changes: ChangeSet,
    table: Table,
    key: Sequence[str],
    per_commit: bool,
    progress: Progress | None = None,
) -> pa.RecordBatchReader:
    """Plan now, so that most errors come before any row. The stream closes `table`."""
    stream = _schema_then_batches(changes, table, key, per_commit, progress)
    return pa.RecordBatchReader.from_batches(next(stream), stream)


def no_changes() -> pa.RecordBatchReader:
    """For when there is not even a table to take the columns from."""
    return pa.RecordBatchReader.from_batches(pa.schema([_CHANGE_TYPE]), [])


def _schema_then_batches(
    changes: ChangeSet,
    table: Table,
    key: Sequence[str],
    per_commit: bool,
    progress: Progress | None,
) -> Generator[Any, None, None]:
    # Once started, a generator also cleans up when its reader is dropped half read.
    with table, table.named_errors(), closing(_open_reader(table)) as reader:
        start, end = changes.from_version, changes.to_version

        def difference(previous: str | None, version: str | None) -> Difference:
            found = reader.difference(previous, version, end)
            _check_id(changes, found)
            return found

        parts: Iterable[tuple[Difference, Step | None]]
        if per_commit and end is not None:
            columns = difference(end, end).schema
            steps = [] if start == end else list(reader.steps(start, end))
            parts = ((difference(step.previous, step.version), step) for step in steps)
        else:
            whole = difference(start, end)
            columns, parts = whole.schema, [(whole, None)]

        key_numbers = list(dict.fromkeys(_column_number(columns, name) for name in key))
        ours = [_CHANGE_TYPE, _COMMIT_VERSION, _COMMIT_TIMESTAMP] if per_commit else [_CHANGE_TYPE]
        schema = _with_our_columns(columns, ours, table.url)
        yield schema

        for part, step in parts:
            batches = _conformed(part, columns, progress, None if step else part.rows)
            labelled = (
                (label(side, batch) for side, batch in batches)
                if part.one_sided
                else net(batches, columns, key_numbers)
            )
            stamps = _stamps(step) if per_commit else []
            for rows, types in labelled:
                arrays = [*rows.columns, types, *(pa.repeat(each, len(rows)) for each in stamps)]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _stamps(step: Step | None) -> list[pa.Scalar]:
    """A rollback to the table without commits has no step."""
    version, timestamp = (step.version, step.timestamp) if step else (None, None)
    return [pa.scalar(version, _COMMIT_VERSION.type), pa.scalar(timestamp, _COMMIT_TIMESTAMP.type)]


def _open_reader(table: Table) -> ChangeReader:
    openers = table.plugins.parts("change_reader")
    if table.format not in openers:
        table.plugins.part("history_reader", table.format)  # Says what to install, if it is that.
        raise ChangeSetError(
            f"the {table.format} plugin watches tables but reads no rows",
            "Read them with the format's own engine, using the versions in the event.",
        )
    reader: ChangeReader = openers[table.format].open(table)
    return reader


def _check_id(changes: ChangeSet, found: Difference) -> None:
    if changes.table_id and found.table_id and changes.table_id != found.table_id:
        raise ChangeSetError(
            f"the table was recreated (its id was {changes.table_id}, and is {found.table_id})",
            "Reload the whole table as it is now: `tablewatch changes TABLE --full`, "
            "or `ChangeSet.between(table, None)`.",
        )


def _column_number(columns: pa.Schema, name: str) -> int:
    names: list[str] = columns.names
    if name in names:
        return names.index(name)
    alike = [number for number, each in enumerate(names) if each.lower() == name.lower()]
    if len(alike) != 1:
        raise ConfigError(
            f"there is no key column {name!r}", f"Use one of: {', '.join(names)[:1000]}."
        )
    return alike[0]


def _with_our_columns(columns: pa.Schema, ours: list[pa.Field], url: str) -> pa.Schema:
    """A table that stores another's changes has our names, and its columns then give way."""
    reserved = {field.name for field in ours}
    taken = {name.lower() for name in columns.names}
    fields = []
    for field in columns:
        name = field.name
        if name.lower() in reserved:
            while name.lower() in taken:
                name = f"_source{name}"
            taken.add(name.lower())
            log.warning("%s: its column %s is given as %s.", url, field.name, name)
        fields.append(field.with_name(name))
    return pa.schema([*fields, *ours], columns.metadata)


def _conformed(
    part: Difference, columns: pa.Schema, progress: Progress | None, total: int | None
) -> Iterator[tuple[Side, pa.RecordBatch]]:
    for side, batch in part.batches:
        if progress:
            progress(len(batch), total)
        if len(batch) and batch.schema.equals(columns):
            yield side, batch
        elif len(batch):
            arrays = [
                array.cast(to) for array, to in zip(batch.columns, columns.types, strict=True)
            ]
            yield side, pa.RecordBatch.from_arrays(arrays, schema=columns)
