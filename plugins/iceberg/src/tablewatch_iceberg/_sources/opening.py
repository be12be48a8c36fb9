"""Picks the source for a table's name. pyiceberg is imported only for a catalog."""

from __future__ import annotations

from tablewatch import Table
from tablewatch_iceberg._metadata.document import Document
from tablewatch_iceberg._sources.base import MetadataSource
from tablewatch_iceberg._sources.folder import FolderSource


def open_source(table: Table) -> MetadataSource:
    if table.scheme != "iceberg":
        return FolderSource(table)
    from tablewatch_iceberg._sources.catalogs import open_catalog
    from tablewatch_iceberg._sources.pointers import PointerSource
    from tablewatch_iceberg._sources.rest import RestSource
    from tablewatch_iceberg._sources.rest_client import RestClient

    catalog, identifier = open_catalog(table, read_only=True)
    if isinstance(catalog, RestClient):
        return RestSource(table, catalog, identifier)
    return PointerSource(table, catalog, identifier)


def current_metadata(table: Table) -> Document:
    """The metadata of a table that is named by folder, metadata file or catalog."""
    return open_source(table).current()
