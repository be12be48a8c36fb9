"""Iceberg tables as targets.

pyiceberg writes the manifests and metadata. Its transactions are not used, because after a
conflict they try again on the new head, and this commit must fail instead.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, BinaryIO, Literal, NamedTuple, cast

from pyiceberg.table import update as models

from tablewatch import PluginError, Table, TableError
from tablewatch.targets import DataFile, NewFile, Snapshot, TargetWriter

try:
    import pyarrow as pa
except ImportError:
    raise PluginError("writing needs pyarrow", "Install tablewatch-iceberg[changes].") from None

from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestEntry
from pyiceberg.schema import sanitize_column_names
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.name_mapping import create_mapping_from_schema
from pyiceberg.table.snapshots import ancestors_of

from tablewatch_iceberg._target.homes import CatalogHome, FolderHome, Home
from tablewatch_iceberg._target.schema import evolved_schema
from tablewatch_iceberg._target.snapshot import described, write_snapshot

# Type checkers know these models' fields only by their aliases, such as "schema-id".
update: Any = models

_STATE = "tablewatch.apply"
# Spark's files carry no field ids, so readers find their columns by name.
_NAMES = "schema.name-mapping.default"


class _Head(NamedTuple):
    metadata: TableMetadata
    #: By location.
    entries: dict[str, ManifestEntry]


class IcebergTarget(TargetWriter):
    def __init__(self, table: Table, home: Home | None = None) -> None:
        if table.options.get("branch", "main") != "main":
            raise TableError("a target cannot be a branch", "Leave the branch out.")
        self._table = table
        self._home = home or (CatalogHome if table.scheme == "iceberg" else FolderHome).of(table)

    def read(self) -> Snapshot | None:
        metadata = self._home.load()
        if metadata is None:
            return None
        head = metadata.current_snapshot()
        version = str(head.snapshot_id) if head else None
        # A rollback leaves properties alone, and expiry takes summaries away: each needs the other.
        states = (each.summary[_STATE] for each in ancestors_of(head, metadata) if each.summary)
        state = next(filter(None, states), metadata.properties.get(_STATE))
        if state is None:
            return Snapshot(version, None)
        entries = {
            _location(entry.data_file.file_path): entry
            for manifest in (head.manifests(self._home.io) if head else ())
            for entry in manifest.fetch_manifest_entry(self._home.io)
        }
        if obstacle := _obstacle(metadata, list(entries.values())):
            raise TableError(
                f"the target now has {obstacle}, which tablewatch cannot write",
                "Roll it back to before that, or apply to a new target.",
            )
        schema = metadata.schema()
        files = [described(place, entry.data_file, schema) for place, entry in entries.items()]
        folder = f"{_location(metadata.location).rstrip('/')}/data"
        columns = [field.name for field in schema.fields]
        return Snapshot(version, state, columns, files, folder, _Head(metadata, entries))

    def file_schema(self, base: Snapshot | None, schema: pa.Schema) -> pa.Schema:
        numbered = schema_to_pyarrow(
            evolved_schema(base.details.metadata if base else None, schema)
        )
        return pa.schema(map(_with_ids, schema, numbered))

    def commit(
        self,
        base: Snapshot | None,
        schema: pa.Schema,
        state: str,
        add: Sequence[NewFile] = (),
        remove: Sequence[DataFile] = (),
    ) -> str | None:
        if base is None:
            self._home.create(evolved_schema(None, schema), {_STATE: state, "format-version": "2"})
            return None
        metadata, entries = cast(_Head, base.details)
        columns = evolved_schema(metadata, schema)
        renumbered = [each for each in metadata.schema().fields if each not in columns.fields]
        if renumbered and len(remove) < len(entries):
            raise TableError(
                f"another writer changed the type of {renumbered[0].name!r}",
                "Undo that, or apply to a new target.",
            )
        updates: list[Any] = []
        if columns.schema_id != metadata.current_schema_id:
            updates += [
                update.AddSchemaUpdate(schema=columns),
                update.SetCurrentSchemaUpdate(schema_id=-1),
            ]
        scheme = "file://" if metadata.location.startswith("file:") else ""
        snapshot = write_snapshot(
            self._home.io,
            metadata,
            columns,
            add={scheme + file.location: file for file in add},
            entries=entries,
            remove={file.location for file in remove},
            properties={_STATE: state},
        )
        names = create_mapping_from_schema(columns).model_dump_json()
        updates += [
            update.AddSnapshotUpdate(snapshot=snapshot),
            update.SetSnapshotRefUpdate(
                ref_name="main", type="branch", snapshot_id=snapshot.snapshot_id
            ),
            update.SetPropertiesUpdate(updates={_STATE: state, _NAMES: names}),
        ]
        requirements = (
            update.AssertTableUUID(uuid=uuid.UUID(str(metadata.table_uuid))),
            update.AssertRefSnapshotId(ref="main", snapshot_id=snapshot.parent_snapshot_id),
            update.AssertCurrentSchemaId(current_schema_id=metadata.current_schema_id),
        )
        self._home.commit(requirements, tuple(updates))
        return str(snapshot.snapshot_id)

    def auxiliary(self) -> IcebergTarget:
        return IcebergTarget(self._table, self._home.auxiliary())

    def open(self, location: str, mode: Literal["rb", "wb"]) -> AbstractContextManager[BinaryIO]:
        io = self._home.io
        stream = io.new_input(location).open() if mode == "rb" else io.new_output(location).create()
        return closing(cast(BinaryIO, stream))

    def delete(self, location: str) -> None:
        self._home.io.delete(location)


def _location(path: str) -> str:
    """Iceberg's file URLs are paths with a prefix: nothing in them is escaped."""
    return "/" + path.removeprefix("file:").lstrip("/") if path.startswith("file:") else path


def _obstacle(metadata: TableMetadata, entries: list[ManifestEntry]) -> str | None:
    files = [entry.data_file for entry in entries]
    if metadata.format_version != 2:
        return f"format version {metadata.format_version}"
    if any(spec.fields for spec in metadata.partition_specs):
        return "partitions"
    if any(file.content != DataFileContent.DATA for file in files):
        return "delete files"
    if any(file.file_format != FileFormat.PARQUET for file in files):
        return "files that are not Parquet"
    # Engines find columns by name, and Iceberg's own writers respell some names in their files.
    foreign = any(not file.file_path.rpartition("/")[2].startswith("part-") for file in files)
    if foreign and sanitize_column_names(metadata.schema()) != metadata.schema():
        return "another writer's files, with respelled column names"
    return None


def _with_ids(field: pa.Field, numbered: pa.Field) -> pa.Field:
    type, other = field.type, numbered.type
    if pa.types.is_struct(type):
        type = pa.struct(map(_with_ids, type, other))
    elif pa.types.is_map(type):
        key, item = type.key_field, type.item_field
        type = pa.map_(_with_ids(key, other.key_field), _with_ids(item, other.item_field))
    elif pa.types.is_list(type):
        type = pa.list_(_with_ids(type.value_field, other.value_field))
    return field.with_type(type).with_metadata(numbered.metadata)
