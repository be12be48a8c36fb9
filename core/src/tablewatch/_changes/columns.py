"""A change set's columns: the table's, then ours."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from tablewatch._changes.netting.net import Labelled
from tablewatch._rows.plan import marked_schema
from tablewatch.rows import Plan, Step

log = logging.getLogger("tablewatch")

CHANGE_TYPE = pa.field("_change_type", pa.string())
_COMMIT_VERSION = pa.field("_commit_version", pa.string())
_COMMIT_TIMESTAMP = pa.field("_commit_timestamp", pa.timestamp("us", "UTC"))


def stamps(step: Step | None) -> list[pa.Scalar]:
    """A rollback to the table without commits has no step."""
    version, timestamp = (step.version, step.timestamp) if step else (None, None)
    return [pa.scalar(version, _COMMIT_VERSION.type), pa.scalar(timestamp, _COMMIT_TIMESTAMP.type)]


def finished(
    labelled: Iterable[Labelled], ours: Sequence[pa.Scalar], schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """Add the change type to rows, and their commit's `stamps` if those are wanted."""
    for rows, types in labelled:
        arrays = [*rows.columns, types, *(pa.repeat(each, len(rows)) for each in ours)]
        yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def with_our_columns(plan: Plan, columns: pa.Schema, per_commit: bool, url: str) -> pa.Schema:
    """A table that stores another's changes has our names, and its columns then give way."""
    ours = [CHANGE_TYPE, _COMMIT_VERSION, _COMMIT_TIMESTAMP] if per_commit else [CHANGE_TYPE]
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
    return pa.schema([*fields, *ours], marked_schema(plan).metadata)
