"""Delta tables as targets.

deltalake reads the snapshot and writes checkpoints. The commit file is written here, because
deltalake cannot change files, schema and properties in one commit, and the state is a property so
that it outlives the log's cleanup.
"""

from __future__ import annotations

import json
import logging
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, Literal, NamedTuple
from urllib.parse import quote, unquote

from tablewatch import ConfigError, PluginError, Table, TableError
from tablewatch.plugin import describe_error
from tablewatch.targets import DataFile, Folder, NewFile, Snapshot, TargetWriter
from tablewatch_delta._log import LOG

try:
    import pyarrow as pa
    from deltalake import DeltaTable, Schema
    from deltalake.exceptions import TableNotFoundError
except ImportError as error:
    raise PluginError(f"writing needs {error.name}", "Install tablewatch-delta[changes].") from None

from tablewatch_delta._target.stats import read_stats, write_stats

log = logging.getLogger("tablewatch")

_STATE = "tablewatch.apply"
# VACUUM passes over folders whose names start with an underscore.
_AUXILIARY = "_tablewatch_aux"
_CHECKPOINT_INTERVAL = 10
# None of these asks more of a writer, unless a property in `_obstacle` turns it on.
_HARMLESS = {
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "domainMetadata",
    "invariants",
    "timestampNtz",
    "vacuumProtocolCheck",
}


class _Head(NamedTuple):
    table: DeltaTable
    #: Each file's path as the log spells it, and its size, by location.
    paths: Mapping[str, tuple[str, int]]


class DeltaTarget(TargetWriter):
    def __init__(self, table: Table) -> None:
        if table.scheme == "databricks":
            raise ConfigError(
                "a target cannot be named through Databricks", "Give the path of a folder."
            )
        self._table = table
        self._folder = Folder(table.storage)
        if unquote(self._folder.location) != self._folder.location:
            raise ConfigError(
                "deltalake cannot open a folder with a % escape in its path", "Name another target."
            )

    def read(self) -> Snapshot | None:
        if not self._table.storage.has_folder(LOG):
            return None
        try:
            table = DeltaTable(self._table.location, storage_options=self._options())
        except TableNotFoundError:
            return None
        version, state = str(table.version()), table.metadata().configuration.get(_STATE)
        if state is None:
            return Snapshot(version, None)
        if obstacle := _obstacle(table):
            raise TableError(
                f"the target now uses {obstacle}, which tablewatch cannot write",
                "Restore the version before that, or apply to a new target.",
            )
        root, files, paths = self._folder.location, [], {}
        adds = pa.RecordBatchReader.from_stream(table.get_add_actions(flatten=True)).read_all()
        for path, size, rows, highs, nulls in read_stats(adds):
            location = f"{root}/{unquote(path)}"
            files.append(DataFile(location, rows, highs, nulls))
            paths[location] = path, size
        columns = [field.name for field in table.schema().fields]
        return Snapshot(version, state, columns, files, root, _Head(table, paths))

    def file_schema(self, base: Snapshot | None, schema: pa.Schema) -> pa.Schema:
        for field in schema:
            try:
                Schema.from_arrow(pa.schema([field]))
            except Exception:
                raise ConfigError(
                    f"Delta has no type for the column {field.name!r}, which is {field.type}",
                    "Leave it out with --except.",
                ) from None
        return schema

    def commit(
        self,
        base: Snapshot | None,
        schema: pa.Schema,
        state: str,
        add: Sequence[NewFile] = (),
        remove: Sequence[DataFile] = (),
    ) -> str:
        head: _Head | None = base.details if base else None
        version = head.table.version() + 1 if head else 0
        now = time.time_ns() // 1_000_000
        info: dict[str, Any] = {
            "timestamp": now,
            "operation": "MERGE" if head else "CREATE TABLE",
            "operationParameters": {},
            "engineInfo": "tablewatch",
            "txnId": str(uuid.uuid4()),
        }
        actions = [{"commitInfo": info}, *_definition(head, schema, state, now)]
        for old in remove:
            assert head
            path, size = head.paths[old.location]
            fields = {"path": path, "size": size, "partitionValues": {}, "dataChange": True}
            actions.append(
                {"remove": fields | {"deletionTimestamp": now, "extendedFileMetadata": True}}
            )
        for new in add:
            path = quote(new.location.removeprefix(f"{self._folder.location}/"))
            fields = {"path": path, "size": new.size, "partitionValues": {}, "dataChange": True}
            stats = write_stats(new.footer, schema)
            actions.append({"add": fields | {"modificationTime": now, "stats": stats}})
        text = "".join(json.dumps(action, separators=(",", ":")) + "\n" for action in actions)
        self._folder.put(f"{self._folder.location}/{LOG}/{version:020}.json", text.encode())
        if head and version % _CHECKPOINT_INTERVAL == 0:
            self._checkpoint(head.table, version)
        return str(version)

    def auxiliary(self) -> DeltaTarget:
        table = self._table
        url = f"{table.location}/{_AUXILIARY}"
        return DeltaTarget(Table(url, storage_options=table.storage_options, plugins=table.plugins))

    def open(self, location: str, mode: Literal["rb", "wb"]) -> AbstractContextManager[BinaryIO]:
        return self._folder.open(location, mode)

    def delete(self, location: str) -> None:
        self._folder.delete(location)

    def _checkpoint(self, table: DeltaTable, version: int) -> None:
        try:
            table.load_as_version(version)
            table.create_checkpoint()
            table.cleanup_metadata()
        except Exception as error:
            # The commit stands, and the next checkpoint makes up for this one.
            log.warning("%s: no log checkpoint: %s", self._table.url, describe_error(error))

    def _options(self) -> dict[str, str]:
        given = self._table.storage_options.items()
        options = {name: str(value) for name, value in given if isinstance(value, str | int)}
        return options if self._table.scheme == "file" else {"allow_http": "true"} | options


def _obstacle(table: DeltaTable) -> str | None:
    protocol, metadata = table.protocol(), table.metadata()
    if unknown := set(protocol.writer_features or ()) - _HARMLESS:
        return f"the table feature {min(unknown)}"
    if protocol.min_writer_version in (5, 6):
        return f"writer version {protocol.min_writer_version}"
    for name, value in metadata.configuration.items():
        if name.startswith("delta.constraints.") or (name, value) == ("delta.appendOnly", "true"):
            return f"the property {name}"
    return "partitions" if metadata.partition_columns else None


def _definition(head: _Head | None, schema: pa.Schema, state: str, now: int) -> list[Any]:
    """The `metaData` action, after a `protocol` action if one is needed."""
    columns = json.loads(Schema.from_arrow(schema).to_json())
    metadata: dict[str, Any] = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "partitionColumns": [],
        "createdTime": now,
        # Files are skipped by their last columns, and by default only 32 have statistics.
        "configuration": {"delta.dataSkippingNumIndexedCols": "-1"},
    }
    if head:
        old = head.table.metadata()
        metadata |= {"id": old.id, "name": old.name, "description": old.description}
        metadata |= {"createdTime": old.created_time, "configuration": old.configuration}
        comments = {field.name: field.metadata for field in head.table.schema().fields}
        for field in columns["fields"]:
            field["metadata"] = comments.get(field["name"], {})
    metadata["configuration"] = metadata["configuration"] | {_STATE: state}
    metadata["schemaString"] = json.dumps(columns, separators=(",", ":"))
    protocol = _protocol(head, '"timestamp_ntz"' in metadata["schemaString"])
    return [*([{"protocol": protocol}] if protocol else []), {"metaData": metadata}]


def _protocol(head: _Head | None, local_times: bool) -> dict[str, Any] | None:
    if not local_times:
        return None if head else {"minReaderVersion": 1, "minWriterVersion": 2}
    readers, writers = {"timestampNtz"}, {"timestampNtz"}
    if head:
        old = head.table.protocol()
        if "timestampNtz" in (old.writer_features or ()):
            return None
        readers.update(old.reader_features or ())
        writers.update(old.writer_features or ())
        if old.min_writer_version == 4:
            writers.add("changeDataFeed")
    return {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": sorted(readers),
        "writerFeatures": sorted(writers),
    }
