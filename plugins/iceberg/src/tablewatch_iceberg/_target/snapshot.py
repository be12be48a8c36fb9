"""A target's files as manifest entries: reading their statistics, and writing a snapshot."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from pyiceberg import manifest, types
from pyiceberg.conversions import from_bytes, to_bytes
from pyiceberg.io import FileIO
from pyiceberg.manifest import ManifestEntry, ManifestEntryStatus
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import (
    Operation,
    Snapshot,
    SnapshotSummaryCollector,
    Summary,
    update_snapshot_summaries,
)
from pyiceberg.typedef import Record
from pyiceberg.utils import datetime as times

from tablewatch.targets import DataFile, NewFile

_TIMES: dict[type, Any] = {
    types.DateType: times.days_to_date,
    types.TimestampType: times.micros_to_timestamp,
    types.TimestamptzType: times.micros_to_timestamptz,
}


def described(location: str, file: manifest.DataFile, schema: Schema) -> DataFile:
    highs, nulls = {}, {}
    bounds, counts = file.upper_bounds or {}, file.null_value_counts or {}
    for path in schema.column_names:
        if not path.startswith("__"):
            continue
        field = schema.find_field(path)
        if field.field_id in counts:
            nulls[path] = counts[field.field_id]
        if field.field_id in bounds and isinstance(field.field_type, types.PrimitiveType):
            high: Any = from_bytes(field.field_type, bounds[field.field_id])
            with suppress(OverflowError):
                highs[path] = _TIMES.get(type(field.field_type), lambda same: same)(high)
    return DataFile(location, file.record_count, highs, nulls)


def write_snapshot(
    io: FileIO,
    metadata: TableMetadata,
    schema: Schema,
    *,
    add: Mapping[str, NewFile],
    entries: Mapping[str, ManifestEntry],
    remove: Collection[str],
    properties: Mapping[str, str],
) -> Snapshot:
    """All files go in one manifest, so that reading the table does not slow with each commit."""
    id, number, spec = metadata.new_snapshot_id(), metadata.next_sequence_number(), metadata.spec()
    parent = metadata.current_snapshot()
    parent_id = parent.snapshot_id if parent else None
    folder, name = f"{metadata.location.rstrip('/')}/metadata", uuid.uuid4()
    counts, manifests = SnapshotSummaryCollector(), []
    if add or entries:
        output = io.new_output(f"{folder}/{name}-m0.avro")
        with manifest.write_manifest(2, spec, schema, output, id, "deflate") as writer:
            for path, new in add.items():
                file = _data_file(path, new, metadata, schema)
                added = ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file)
                writer.add(added)
                counts.add_file(file, schema)
            for location, entry in entries.items():
                if location in remove:
                    writer.delete(entry)
                    counts.remove_file(entry.data_file, schema)
                else:
                    writer.existing(entry)
        manifests.append(writer.to_manifest_file())
    listing = f"{folder}/snap-{id}-0-{name}.avro"
    output = io.new_output(listing)
    with manifest.write_manifest_list(2, output, id, parent_id, number, "deflate") as lister:
        lister.add_manifests(manifests)
    operation = Operation.OVERWRITE if remove else Operation.APPEND
    summary = Summary(operation, **counts.build(), **properties, **{"engine-name": "tablewatch"})
    return Snapshot.model_validate(
        {
            "snapshot-id": id,
            "parent-snapshot-id": parent_id,
            "sequence-number": number,
            "manifest-list": listing,
            "summary": update_snapshot_summaries(summary, parent.summary if parent else None),
            "schema-id": schema.schema_id,
        }
    )


def _data_file(
    path: str, new: NewFile, metadata: TableMetadata, schema: Schema
) -> manifest.DataFile:
    nulls, lows, highs = {}, {}, {}
    for names, (count, low, high) in new.statistics().items():
        field = schema.find_field(".".join(names))
        nulls[field.field_id] = count
        if low is not None:
            lows[field.field_id] = to_bytes(field.field_type, low)
            highs[field.field_id] = to_bytes(field.field_type, high)
    return manifest.DataFile.from_args(
        content=manifest.DataFileContent.DATA,
        file_path=path,
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        file_size_in_bytes=new.size,
        spec_id=metadata.default_spec_id,
        record_count=new.footer.num_rows,
        null_value_counts=nulls,
        lower_bounds=lows,
        upper_bounds=highs,
    )
