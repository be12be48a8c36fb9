"""Where a table's current metadata comes from: a folder, or a catalog."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from tablewatch import Table
from tablewatch_iceberg._metadata import Document


class Known(NamedTuple):
    """The location and tag of a document that was read before."""

    location: str
    tag: str


class Source(Protocol):
    @property
    def route(self) -> str: ...

    def current(self) -> Document: ...

    def changed(self, known: Known) -> Document | None:
        """The current document, or None if it is still the known one."""

    def earlier(self, current: Document, name: str) -> Document:
        """A file beside the current one. The addresses inside metadata are never followed."""

    def warnings(self) -> list[str]: ...


def open_source(table: Table) -> Source:
    if table.scheme == "iceberg":
        from tablewatch_iceberg._pointers import open_catalog_source

        return open_catalog_source(table)
    from tablewatch_iceberg._folder import FolderSource

    return FolderSource(table)


def current_metadata(table: Table) -> Document:
    """The metadata of a table that is named by folder, metadata file or catalog."""
    return open_source(table).current()
