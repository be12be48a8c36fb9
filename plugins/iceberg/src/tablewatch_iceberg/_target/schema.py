"""A target's Iceberg schema, from the Arrow schema that it is to have."""

from __future__ import annotations

import itertools

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.schema import Schema, assign_fresh_schema_ids
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.types import NestedField


def evolved_schema(metadata: TableMetadata | None, wanted: pa.Schema) -> Schema:
    """A column keeps its id unless its type changes, when all files are written again anyway."""
    fields = Catalog._convert_schema_if_needed(wanted).fields
    if metadata is None:
        return assign_fresh_schema_ids(Schema(*fields))
    current = metadata.schema()
    known = {field.name: field for field in current.fields}
    ids = itertools.count(metadata.last_column_id + 1)

    def numbered(field: NestedField) -> NestedField:
        old = known.get(field.name)
        if old and _shape(old) == _shape(field):
            return old
        return assign_fresh_schema_ids(Schema(field), lambda: next(ids)).fields[0]

    fields = tuple(map(numbered, fields))
    if fields == current.fields:
        return current
    return Schema(*fields, schema_id=max(each.schema_id for each in metadata.schemas) + 1)


def _shape(field: NestedField) -> str:
    return assign_fresh_schema_ids(Schema(field)).fields[0].field_type.model_dump_json()
