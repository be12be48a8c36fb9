"""Writes an engine's new file again if it lacks field ids, or the table's sort order."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tablewatch.targets import NewFile
from tablewatch_iceberg._target.files import TargetFiles
from tablewatch_iceberg._target.metadata import Json, TargetMetadata
from tablewatch_iceberg._target.schema import FIELD_ID, with_ids


def arrange(
    file: NewFile, schema: pa.Schema, metadata: TargetMetadata, files: TargetFiles
) -> tuple[NewFile, int | None]:
    """The file to commit, and the id of the order that its rows are in."""
    numbered, order = with_ids(schema, metadata.schema["fields"]), metadata.sort_order
    if not order["fields"] and _ids(file.footer.schema.to_arrow_schema()) == _ids(numbered):
        return file, None
    files.sizes[file.location] = file.size
    rows = pq.ParquetFile(pa.BufferReader(files.read(file.location))).read().cast(numbered)
    if order["fields"]:
        rows = _sorted(rows, order["fields"], metadata)
    location, sink = (
        f"{file.location.rpartition('/')[0]}/part-{uuid.uuid4()}.parquet",
        pa.BufferOutputStream(),
    )
    # The specification has small decimals stored as integers.
    pq.write_table(rows, sink, store_decimal_as_integer=True)
    content = sink.getvalue()
    files.write({location: content})
    footer = pq.read_metadata(pa.BufferReader(content))
    new = replace(file, location=location, size=len(content), footer=footer)
    return new, order["order-id"] if order["fields"] else None


def _sorted(rows: pa.Table, fields: list[Json], metadata: TargetMetadata) -> pa.Table:
    keys: dict[tuple[str, str], pa.ChunkedArray] = {}
    for number, field in enumerate(fields):
        (name, *inner), source = metadata.fields[field["source-id"]]
        values = pc.struct_field(rows[name], inner) if inner else rows[name]
        if field["transform"] != "identity":
            values = _transformed(values, field["transform"], source["type"])
        direction = "ascending" if field["direction"] == "asc" else "descending"
        nulls = "descending" if field["null-order"] == "nulls-first" else "ascending"
        keys[f"null{number}", nulls] = values.is_null()
        if pa.types.is_floating(values.type):  # To Iceberg, NaN is the greatest number.
            keys[f"nan{number}", direction] = values.is_nan()
        keys[f"value{number}", direction] = values
    table = pa.Table.from_arrays(list(keys.values()), [name for name, _ in keys])
    return rows.take(pc.sort_indices(table, list(keys)))


def _transformed(values: pa.ChunkedArray, transform: str, type: str) -> pa.Array:
    from pyiceberg.transforms import parse_transform
    from pyiceberg.types import NestedField

    source = NestedField.model_validate({"id": 1, "name": "source", "type": type}).field_type
    apply: Any = parse_transform(transform).transform(source)
    if pa.types.is_temporal(values.type):
        values = values.cast(pa.int32() if type == "date" else pa.int64())
    return pa.array(map(apply, values.to_pylist()))


def _ids(fields: Iterable[pa.Field]) -> list[bytes | None]:
    found = []
    for field in fields:
        type = field.type
        inner = [type.field(index) for index in range(type.num_fields)]
        inner = [type.key_field, type.item_field] if pa.types.is_map(type) else inner
        found += [(field.metadata or {}).get(FIELD_ID), *_ids(inner)]
    return found
