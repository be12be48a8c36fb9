"""A target whose metadata a catalog commits.

pyiceberg's transactions are not used, because after a conflict they try again on the new head,
and this commit must fail instead.
"""

from __future__ import annotations

import uuid
from typing import Any

import msgspec
from pyiceberg import exceptions
from pyiceberg.io import FileIO
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import update as models
from pyiceberg.table.snapshots import Snapshot

from tablewatch import Table
from tablewatch.plugin import Storage, open_storage
from tablewatch.targets import CommitConflictError
from tablewatch_iceberg._metadata.names import join_name, split_name
from tablewatch_iceberg._metadata.places import is_on_disk
from tablewatch_iceberg._sources.access import CatalogAccess
from tablewatch_iceberg._sources.catalogs import open_catalog
from tablewatch_iceberg._target.files import TargetFiles
from tablewatch_iceberg._target.homes import AUXILIARY, Home
from tablewatch_iceberg._target.metadata import TargetMetadata, Update

# Type checkers know these models' fields only by their aliases, such as "schema-id".
rest: Any = models


class CatalogHome(Home):
    def __init__(self, table: Table) -> None:
        self._table = table
        self._catalog, self._identifier = open_catalog(table)
        self._access = CatalogAccess(table)
        self.files = TargetFiles(self._reach)

    def load(self) -> TargetMetadata | None:
        try:
            loaded = self._catalog.load_table(self._identifier)
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            return None
        text = loaded.metadata.model_dump_json(exclude_none=True)
        return TargetMetadata(msgspec.json.decode(text), loaded)

    def create(self, metadata: TargetMetadata) -> None:
        if not self._catalog.namespace_exists(self._identifier[:-1]):
            self._catalog.create_namespace_if_not_exists(self._identifier[:-1])
        try:
            self._catalog.create_table(
                self._identifier,
                Schema.model_validate(metadata.schema),
                partition_spec=PartitionSpec.model_validate(metadata.spec),
                properties=metadata.properties | {"format-version": "2"},
            )
        except exceptions.TableAlreadyExistsError:
            raise CommitConflictError from None

    def commit(self, base: TargetMetadata, update: Update) -> list[str]:
        snapshot = Snapshot.model_validate(update.snapshot)
        requirements = (
            rest.AssertTableUUID(uuid=uuid.UUID(base.json["table-uuid"])),
            rest.AssertRefSnapshotId(ref="main", snapshot_id=snapshot.parent_snapshot_id),
            rest.AssertCurrentSchemaId(current_schema_id=base.schema["schema-id"]),
            rest.AssertDefaultSpecId(default_spec_id=base.spec["spec-id"]),
        )
        updates = []
        if update.schema:
            updates.append(rest.AddSchemaUpdate(schema=Schema.model_validate(update.schema)))
            updates.append(rest.SetCurrentSchemaUpdate(schema_id=-1))
        main = (base.json.get("refs") or {}).get("main", {})
        main = main | {"ref-name": "main", "type": "branch", "snapshot-id": snapshot.snapshot_id}
        updates += [
            rest.AddSnapshotUpdate(snapshot=snapshot),
            rest.SetSnapshotRefUpdate.model_validate(main),
            rest.SetPropertiesUpdate(updates=dict(update.properties)),
        ]
        if update.expired:
            updates.append(rest.RemoveSnapshotsUpdate(snapshot_ids=list(update.expired)))
        try:
            response = self._catalog.commit_table(base.origin, requirements, tuple(updates))
        except exceptions.CommitFailedException:
            # A request that is retried after its answer was lost fails against its own commit.
            if (now := self.load()) and snapshot.snapshot_id in now.snapshots:
                return []
            raise CommitConflictError from None
        except ValueError:
            # pyiceberg's own catalogs say this of a snapshot that another writer has just expired.
            left = now.snapshots.keys() if (now := self.load()) else update.expired
            if not update.expired <= left and snapshot.snapshot_id not in left:
                raise CommitConflictError from None
            raise
        named = {each.metadata_file for each in response.metadata.metadata_log}
        earlier = (each["metadata-file"] for each in base.json.get("metadata-log", ()))
        return [path for path in earlier if path not in named]

    def auxiliary(self) -> CatalogHome:
        table = self._table
        catalog, (*namespace, name) = split_name(table.location)
        url = join_name(catalog, (*namespace, name + AUXILIARY))
        options, plugins = table.options, table.plugins
        return CatalogHome(
            Table(url, options=options, storage_options=table.storage_options, plugins=plugins)
        )

    def _reach(self, path: str) -> Storage | FileIO:
        return open_storage("/") if is_on_disk(path) else self._access.reach(path)
