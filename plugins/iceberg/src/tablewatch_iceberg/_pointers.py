"""Tables in a catalog that holds a pointer to their metadata file.

pyiceberg has no call that gives the pointer without loading the whole table, so each kind of
catalog is asked here in its own way. Any other kind is loaded whole.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import NoSuchTableError

from tablewatch import Table, TableError
from tablewatch.plugin import open_storage
from tablewatch_iceberg._catalogs import catalog_errors, open_catalog
from tablewatch_iceberg._metadata import MAX_BYTES, Document, check_size, unpack
from tablewatch_iceberg._source import Known, Source

_Identifier = tuple[str, ...]
_FILE_PROPERTIES = ("s3.", "gcs.", "adls.", "client.", "py-io-impl")
_OBJECT_STORES = ("s3", "s3a", "s3n", "gs", "abfs", "abfss")
_SQL = (
    "SELECT metadata_location FROM iceberg_tables "
    "WHERE catalog_name = :catalog AND table_namespace = :namespace AND table_name = :name"
)
# A Thrift client is one connection, and serves one call at a time.
_hive_lock = threading.Lock()


def open_catalog_source(table: Table) -> Source:
    catalog, identifier = open_catalog(table, read_only=True)
    if type(catalog).__name__ == "RestClient":
        from tablewatch_iceberg._rest import RestSource

        return RestSource(table, catalog, identifier)
    return PointerSource(table, catalog, identifier)


class PointerSource:
    def __init__(self, table: Table, catalog: Catalog, identifier: _Identifier) -> None:
        self._storage_options = table.storage_options
        self._catalog = catalog
        self._identifier = identifier
        # By name, since importing a catalog's class takes its extra.
        self._pointer = _POINTERS.get(type(catalog).__name__)
        self.route = f"catalog ({type(catalog).__name__.removesuffix('Catalog').lower()})"

    def current(self) -> Document:
        document = self.changed(Known("", ""))
        assert document is not None
        return document

    def changed(self, known: Known) -> Document | None:
        with catalog_errors(self._catalog.name):
            if self._pointer is None:
                table = self._catalog.load_table(self._identifier)
                if table.metadata_location == known.location:
                    return None
                return Document(table.metadata_location, table.metadata.model_dump_json().encode())
            location = self._pointer(self._catalog, self._identifier)
            if not location:
                raise TableError("it is not an Iceberg table", "Watch it by its path instead.")
            return None if location == known.location else self._read(location)

    def earlier(self, current: Document, name: str) -> Document:
        with catalog_errors(self._catalog.name):
            return self._read(f"{current.location.rpartition('/')[0]}/{name}")

    def warnings(self) -> list[str]:
        if self._pointer is None:
            return ["this kind of catalog has no cheap look-up, so each poll loads the table"]
        return []

    def _read(self, location: str) -> Document:
        try:
            return Document(location, unpack(location, self._bytes(location)))
        except FileNotFoundError:
            raise TableError(
                f"its catalog points at {location}, which is missing",
                "Restore the file, or register the table again.",
            ) from None

    def _bytes(self, location: str) -> bytes:
        """Through pyiceberg if the catalog has settings for files; core's storage is lighter."""
        scheme, _, rest = location.partition(":")
        if scheme == "file" or not rest:
            # Iceberg's locations are not URL-encoded.
            location = "/" + rest.lstrip("/") if rest.startswith("/") else rest or location
        elif scheme not in _OBJECT_STORES or (
            not self._storage_options
            and any(name.startswith(_FILE_PROPERTIES) for name in self._catalog.properties)
        ):
            with self._catalog._load_file_io(location=location).new_input(location).open() as file:
                return file.read(MAX_BYTES + 1)
        folder, _, name = location.rpartition("/")
        storage = open_storage(folder, self._storage_options)
        if info := storage.stat(name):
            check_size(name, info.size)
        return storage.read(name)


def _sql(catalog: Any, identifier: _Identifier) -> Any:
    from sqlalchemy import text

    names = {"catalog": catalog.name, "namespace": ".".join(identifier[:-1])}
    with catalog.engine.connect() as connection:
        row = connection.execute(text(_SQL), {**names, "name": identifier[-1]}).first()
    if row is None:
        raise NoSuchTableError
    return row[0]


def _glue(catalog: Any, identifier: _Identifier) -> Any:
    names = catalog.identifier_to_database_and_table(identifier, NoSuchTableError)
    return catalog._get_glue_table(*names).get("Parameters", {}).get("metadata_location")


def _hive(catalog: Any, identifier: _Identifier) -> Any:
    names = catalog.identifier_to_database_and_table(identifier, NoSuchTableError)
    with _hive_lock, catalog._client as client:
        return (catalog._get_hive_table(client, *names).parameters or {}).get("metadata_location")


def _dynamodb(catalog: Any, identifier: _Identifier) -> Any:
    names = catalog.identifier_to_database_and_table(identifier, NoSuchTableError)
    return catalog._get_iceberg_table_item(*names).get("p.metadata_location", {}).get("S")


_POINTERS: dict[str, Callable[[Any, _Identifier], Any]] = {
    "DynamoDbCatalog": _dynamodb,
    "GlueCatalog": _glue,
    "HiveCatalog": _hive,
    "InMemoryCatalog": _sql,
    "SqlCatalog": _sql,
}
