"""Where a target's metadata is committed: in a catalog, or in the table's own folder."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, Self

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog
from pyiceberg.io import FileIO, InputFile, OutputFile
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.schema import Schema
from pyiceberg.table import Table as CatalogTable
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import TableRequirement, TableUpdate, update_table_metadata

from tablewatch import Table, TableError, TableNotFoundError
from tablewatch.targets import CommitConflictError, Folder
from tablewatch_iceberg._sources.catalogs import open_catalog
from tablewatch_iceberg._sources.opening import current_metadata

# Iceberg's removal of orphan files passes over folders whose names start with an underscore.
_AUXILIARY = "_tablewatch_aux"
_HINT = "metadata/version-hint.text"


class Home(ABC):
    #: Set by `load`.
    io: FileIO

    @abstractmethod
    def load(self) -> TableMetadata | None: ...

    @abstractmethod
    def create(self, schema: Schema, properties: dict[str, str]) -> None: ...

    @abstractmethod
    def commit(
        self, requirements: tuple[TableRequirement, ...], updates: tuple[TableUpdate, ...]
    ) -> None:
        """Commit on top of what `load` last gave."""

    @abstractmethod
    def auxiliary(self) -> Home: ...


class CatalogHome(Home):
    _table: CatalogTable

    def __init__(self, catalog: Catalog, identifier: tuple[str, ...]) -> None:
        self._catalog, self._identifier = catalog, identifier

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls(*open_catalog(table))

    def load(self) -> TableMetadata | None:
        try:
            self._table = self._catalog.load_table(self._identifier)
        except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError):
            return None
        self.io = self._table.io
        return self._table.metadata

    def create(self, schema: Schema, properties: dict[str, str]) -> None:
        if not self._catalog.namespace_exists(self._identifier[:-1]):
            self._catalog.create_namespace_if_not_exists(self._identifier[:-1])
        try:
            self._catalog.create_table(self._identifier, schema, properties=properties)
        except exceptions.TableAlreadyExistsError:
            raise CommitConflictError from None

    def commit(
        self, requirements: tuple[TableRequirement, ...], updates: tuple[TableUpdate, ...]
    ) -> None:
        try:
            self._catalog.commit_table(self._table, requirements, updates)
        except exceptions.CommitFailedException:
            # A request that is retried after its answer was lost fails against its own commit.
            ours = {getattr(each, "snapshot_id", None) for each in updates}
            now = self.load()
            if not (now and any(each.snapshot_id in ours for each in now.snapshots)):
                raise CommitConflictError from None

    def auxiliary(self) -> CatalogHome:
        *namespace, name = self._identifier
        return CatalogHome(self._catalog, (*namespace, name + _AUXILIARY))


class FolderHome(Home):
    """Iceberg's file-system layout: whoever creates `v<N>.metadata.json` has committed."""

    _metadata: TableMetadata

    def __init__(self, table: Table) -> None:
        self._table, self._folder, self._number = table, Folder(table.storage), 0
        self.io = _FolderIO(self._folder)

    @classmethod
    def of(cls, table: Table) -> Self:
        return cls(table)

    def load(self) -> TableMetadata | None:
        try:
            document = current_metadata(self._table)
        except TableNotFoundError:
            return None
        self._metadata = metadata = TableMetadataUtil.parse_raw(document.content.decode())
        if not any(name.startswith("tablewatch.") for name in metadata.properties):
            return metadata
        number = re.search(r"/v(\d+)\.metadata\.json$", document.location)
        if number is None or document.location.rsplit("/", 2)[0] != self._table.location:
            raise TableError(
                "the target cannot be written by this path",
                "Name its folder, or iceberg://<catalog>/<namespace>.<table> if it has a catalog.",
            )
        if _place(metadata.location) != _place(self._folder.location):
            raise TableError(
                f"the target was made at {metadata.location}, and Iceberg's paths are absolute",
                "Move it back, or apply to a new target.",
            )
        self._number = int(number[1])
        # A run may have died before it wrote the hint, and some readers look no further.
        hint = b""
        with suppress(FileNotFoundError):
            hint = self._table.storage.read(_HINT)
        if not hint.strip().isdigit() or int(hint) < self._number:
            self._write_hint(self._number)
        return metadata

    def create(self, schema: Schema, properties: dict[str, str]) -> None:
        unordered = UNPARTITIONED_PARTITION_SPEC, UNSORTED_SORT_ORDER
        self._put(1, new_table_metadata(schema, *unordered, self._folder.location, properties))

    def commit(
        self, requirements: tuple[TableRequirement, ...], updates: tuple[TableUpdate, ...]
    ) -> None:
        previous = f"{self._folder.location}/{_name(self._number)}"
        metadata = update_table_metadata(self._metadata, updates, metadata_location=previous)
        self._put(self._number + 1, metadata)

    def auxiliary(self) -> FolderHome:
        table = self._table
        url = f"{table.location}/{_AUXILIARY}"
        return FolderHome(Table(url, storage_options=table.storage_options, plugins=table.plugins))

    def _put(self, number: int, metadata: TableMetadata) -> None:
        content = metadata.model_dump_json(exclude_none=True).encode()
        self._folder.put(f"{self._folder.location}/{_name(number)}", content)
        self._write_hint(number)

    def _write_hint(self, number: int) -> None:
        self._folder.put(f"{self._folder.location}/{_HINT}", str(number).encode(), replace=True)
        # This may have overwritten a later commit's hint.
        if self._table.storage.stat(_name(number + 1)):
            self._write_hint(number + 1)


class _FolderIO(FileIO):
    """Reaches files with the table's own storage options, where pyiceberg would need its own."""

    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self._folder = folder

    def new_input(self, location: str) -> _File:
        return _File(location, self._folder)

    def new_output(self, location: str) -> _File:
        return _File(location, self._folder)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        self._folder.delete(location if isinstance(location, str) else location.location)


class _File(InputFile, OutputFile):
    def __init__(self, location: str, folder: Folder) -> None:
        super().__init__(location)
        self._folder, self._path = folder, re.sub("^file:/+", "/", location)

    def __len__(self) -> int:
        with self._folder.open(self._path, "rb") as file:
            return file.seek(0, os.SEEK_END)

    def exists(self) -> bool:
        with suppress(FileNotFoundError), self._folder.open(self._path, "rb"):
            return True
        return False

    def open(self, seekable: bool = True) -> Any:
        return self._folder.open(self._path, "rb")

    def create(self, overwrite: bool = False) -> Any:
        return self._folder.open(self._path, "wb")

    def to_input_file(self) -> _File:
        return self


def _name(number: int) -> str:
    return f"metadata/v{number}.metadata.json"


def _place(location: str) -> str:
    path = re.sub("^file:/+", "/", location)
    return path.partition("://")[2].rstrip("/") or os.path.realpath(path)
