"""Tables in a catalog that holds a pointer to their metadata file.

pyiceberg has no call that gives the pointer without loading the whole table, so each kind of
catalog is asked in its own way. Any other kind is loaded whole.
"""

from __future__ import annotations

from pyiceberg.catalog import Catalog

from tablewatch import Table, TableError
from tablewatch_iceberg._internals import POINTERS, Identifier
from tablewatch_iceberg._metadata.document import Document, check_size, unpack
from tablewatch_iceberg._sources.base import Known
from tablewatch_iceberg._sources.catalogs import catalog_errors
from tablewatch_iceberg._sources.files import Locator


class PointerSource:
    def __init__(self, table: Table, catalog: Catalog, identifier: Identifier) -> None:
        self._locate = Locator(table).locate
        self._catalog = catalog
        self._identifier = identifier
        self._pointer = POINTERS.get(type(catalog).__name__)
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
        storage, path = self._locate(location)
        content = bytearray()
        for chunk in storage.chunks(path):
            content += chunk
            check_size(location, len(content))
        return bytes(content)
