"""The `TargetWriter` of Iceberg."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, BinaryIO, Literal, TypeVar

import pyarrow as pa

from tablewatch import ConfigError, Table, TableError
from tablewatch.plugin import describe_error
from tablewatch.targets import (
    CommitConflictError,
    DataFile,
    Edit,
    NewFile,
    Rules,
    Snapshot,
    TargetWriter,
)
from tablewatch_iceberg._target import rules
from tablewatch_iceberg._target.arranging import arrange
from tablewatch_iceberg._target.contents import Contents
from tablewatch_iceberg._target.expiry import expire
from tablewatch_iceberg._target.files import location_of
from tablewatch_iceberg._target.homes import FolderHome, Home
from tablewatch_iceberg._target.metadata import TargetMetadata, Update, new_metadata
from tablewatch_iceberg._target.schema import evolve, name_mapping, with_ids
from tablewatch_iceberg._target.snapshot import NewSnapshot
from tablewatch_iceberg._target.state import MARK, MOVED, RECORD, Record, find_record, foreign_rows

log = logging.getLogger("tablewatch")

_T = TypeVar("_T")
_NAMES = "schema.name-mapping.default"
_DELETE_OLD = "write.metadata.delete-after-commit.enabled"


class IcebergTarget(TargetWriter):
    def __init__(self, table: Table, home: Home | None = None) -> None:
        if table.options.get("branch", "main") != "main":
            raise TableError("a target cannot be a branch", "Leave the branch out.")
        if home is None and table.scheme == "iceberg":
            from tablewatch_iceberg._target.catalog import CatalogHome

            home = CatalogHome(table)
        self._table, self._home = table, home or FolderHome(table)
        self._files = self._home.files

    def read(self) -> Snapshot | None:
        metadata = self._home.load()
        if metadata is None:
            return None
        version = str(metadata.head["snapshot-id"]) if metadata.head else None
        record, since = find_record(metadata, self._files)
        if record is None:
            return Snapshot(version, None)
        rules.check_table(metadata, record.schema_id)
        contents = Contents(metadata, record, self._files)

        def foreign() -> list[str]:
            rows = sum(file.rows - file.deleted for file in contents.described)
            untouched = contents.data.keys() - contents.deletes.keys()
            adders = {contents.data[at].snapshot_id for at in untouched}
            return foreign_rows(metadata, record, since, rows, adders)

        return Snapshot(
            version,
            record.state,
            columns=[column["name"] for column in metadata.schema["fields"]],
            files=_Lazy(lambda: contents.described),
            folder=location_of(metadata.folder("data")),
            details=contents,
            partition_by=_partition_by(metadata),
            foreign=_Lazy(foreign) if since else (),
        )

    def file_schema(self, base: Snapshot | None, schema: pa.Schema) -> pa.Schema:
        columns = _evolved(base.details.metadata, schema).schema["fields"] if base else None
        return with_ids(schema, columns or evolve([], schema, 0))

    def rules(self, base: Snapshot | None, edit: Edit) -> Rules:
        if base is None:
            rules.check_partitions(evolve([], edit.schema, 0), edit.partition_by)
            return Rules()
        if edit.partition_by and tuple(edit.partition_by) != base.partition_by:
            raise ConfigError(
                f"the target is partitioned by {', '.join(base.partition_by) or 'nothing'}",
                "Give the same --partition-by as before, or apply to a new target.",
            )
        contents: Contents = base.details
        contents.entries  # noqa: B018  This refuses files that cannot be written with.
        columns = _evolved(contents.metadata, edit.schema).schema["fields"]
        rules.check_evolution(contents.metadata, columns)
        return Rules(required=rules.required_paths(columns))

    def commit(
        self,
        base: Snapshot | None,
        schema: pa.Schema,
        state: str,
        add: Sequence[NewFile] = (),
        remove: Sequence[DataFile] = (),
    ) -> str | None:
        edit = Edit(schema, state, add, remove)
        # An engine that calls this knows nothing of these, and would write wrong rows.
        unknown = [f"the required field {'.'.join(p)!r}" for p in self.rules(base, edit).required]
        if base and (base.partition_by or base.details.deletes):
            unknown.append("partitions or delete files")
        if unknown:
            raise TableError(f"the target now has {unknown[0]}", "Upgrade tablewatch-cdc.")
        return self.submit(base, edit)

    def submit(self, base: Snapshot | None, edit: Edit) -> str | None:
        self.rules(base, edit)
        if base is None:
            record = Record(edit.state, rows=0)
            properties = {MARK: MOVED, RECORD: record.encode(), _DELETE_OLD: "true"}
            self._home.create(
                new_metadata(evolve([], edit.schema, 0), edit.partition_by, properties)
            )
            return None
        contents: Contents = base.details
        before = contents.metadata
        after = _evolved(before, edit.schema)
        replaced = rules.check_evolution(before, after.schema["fields"])
        if replaced and len(edit.remove) < len(contents.data):
            raise TableError(
                f"another writer changed the type of {replaced[0]!r}",
                "Undo that, or apply to a new target.",
            )
        add = [arrange(file, edit.schema, after, self._files) for file in edit.add]
        given, used = {file.location for file in edit.add}, {file.location for file, _ in add}
        snapshot = NewSnapshot(contents, after, edit, add)
        self._files.write(snapshot.files)
        expired, unused = expire(before, snapshot.json["timestamp-ms"])
        properties = {
            MARK: MOVED,
            RECORD: snapshot.record.encode(),
            _NAMES: name_mapping(before.properties.get(_NAMES), after.schema["fields"]),
            _DELETE_OLD: before.properties.get(_DELETE_OLD, "true"),
        }
        changed = {
            name: new for name, new in properties.items() if before.properties.get(name) != new
        }
        schema = None if after is before else after.schema
        try:
            superseded = self._home.commit(before, Update(snapshot.json, schema, changed, expired))
        except CommitConflictError:
            self._discard([*snapshot.files, *used - given])
            raise
        superseded *= properties[_DELETE_OLD].strip().lower() == "true"
        self._discard([*superseded, *unused, *given - used])
        return str(snapshot.json["snapshot-id"])

    def deleted_rows(self, base: Snapshot, files: Sequence[DataFile]) -> Mapping[str, pa.Array]:
        contents: Contents = base.details
        return contents.positions([file.location for file in files])

    def auxiliary(self) -> IcebergTarget:
        return IcebergTarget(self._table, self._home.auxiliary())

    def open(self, location: str, mode: Literal["rb", "wb"]) -> AbstractContextManager[BinaryIO]:
        return self._files.open(location, mode)

    def delete(self, location: str) -> None:
        self._files.delete(location)

    def _discard(self, paths: list[str]) -> None:
        try:
            self._files.delete(*paths)
        except Exception as error:
            # No snapshot names them, so they only take up room.
            log.warning("%s: unused files stay: %s", self._table.url, describe_error(error))


class _Lazy(Sequence[_T]):
    def __init__(self, make: Callable[[], list[_T]]) -> None:
        self._items = cache(make)

    def __getitem__(self, index: Any) -> Any:
        return self._items()[index]

    def __iter__(self) -> Iterator[_T]:
        return iter(self._items())

    def __len__(self) -> int:
        return len(self._items())


def _partition_by(metadata: TargetMetadata) -> tuple[str, ...]:
    return tuple(column["name"] for column in metadata.partition_columns(metadata.spec))


def _evolved(metadata: TargetMetadata, schema: pa.Schema) -> TargetMetadata:
    columns = evolve(metadata.schema["fields"], schema, metadata.json["last-column-id"])
    if columns == metadata.schema["fields"]:
        return metadata
    id = max(each["schema-id"] for each in metadata.json["schemas"]) + 1
    return metadata.with_schema(metadata.schema | {"schema-id": id, "fields": columns})
