"""Tables in a REST catalog, which sends the metadata itself."""

from __future__ import annotations

import hashlib

from tablewatch import Table
from tablewatch_iceberg._internals import Identifier
from tablewatch_iceberg._metadata.document import Document
from tablewatch_iceberg._sources.base import Known
from tablewatch_iceberg._sources.catalogs import catalog_errors
from tablewatch_iceberg._sources.pointers import PointerSource
from tablewatch_iceberg._sources.rest_client import RestClient

_DIGEST = "sha256:"


class RestSource(PointerSource):
    def __init__(self, table: Table, client: RestClient, identifier: Identifier) -> None:
        super().__init__(table, client, identifier)
        self.route = "catalog (rest)"
        self._client = client
        self._has_etags = True

    def changed(self, known: Known) -> Document | None:
        # A server that compresses a reply changes its ETag, and then fails to recognize it. So
        # compression is accepted only from a catalog that is known to send none.
        by_digest = known.tag.startswith(_DIGEST)
        with catalog_errors(self._client.name):
            etag = None if by_digest else known.tag or None
            table, etag = self._client.load(self._identifier, etag, compressed=by_digest)
        if table is None:
            return None
        self._has_etags = bool(etag)
        location, content = table.metadata_location or "", bytes(table.metadata)
        tag = etag or _DIGEST + hashlib.sha256(content).hexdigest()[:32]
        return None if (location, tag) == known else Document(location, content, tag)

    def warnings(self) -> list[str]:
        if not self._has_etags:
            return ["the catalog sends no ETag, so each poll downloads the table's metadata"]
        return []
