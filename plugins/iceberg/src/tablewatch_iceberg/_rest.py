"""Tables in a REST catalog, through pyiceberg's session: its TLS, signing and tokens."""

from __future__ import annotations

import hashlib
from functools import partial
from typing import Any

import msgspec
from pyiceberg.catalog.rest import Endpoints, RestCatalog
from pyiceberg.catalog.rest.response import _handle_non_200_response
from pyiceberg.exceptions import NoSuchTableError
from requests import HTTPError, Response, Session

from tablewatch import Table
from tablewatch.plugin import hide_secrets
from tablewatch_iceberg._catalogs import catalog_errors
from tablewatch_iceberg._metadata import DamagedError, Document, check_size
from tablewatch_iceberg._pointers import PointerSource
from tablewatch_iceberg._source import Known

# Seconds to connect, and seconds of silence.
_TIMEOUT = (10, 60)
_TOKEN_EXPIRED = (401, 419)
_DIGEST = "sha256:"


class RestClient(RestCatalog):
    """pyiceberg's client, which by itself waits for ever on a silent server."""

    def _config_headers(self, session: Session) -> None:
        # The one step that sees a new session before its first request, which may be for a token.
        super()._config_headers(session)
        session.request = partial(session.request, timeout=_TIMEOUT)  # type: ignore[method-assign]


class _Credential(msgspec.Struct):
    prefix: str
    config: dict[str, str]


class _Reply(msgspec.Struct, rename="kebab"):
    metadata: msgspec.Raw
    metadata_location: str | None = None
    config: dict[str, str] | None = None
    storage_credentials: list[_Credential] | None = None


class RestSource(PointerSource):
    def __init__(self, table: Table, catalog: Any, identifier: tuple[str, ...]) -> None:
        super().__init__(table, catalog, identifier)
        self.route = "catalog (rest)"
        self._client: RestClient = catalog
        self._has_etags = True

    def current(self) -> Document:
        with catalog_errors(self._client.name):
            return self._document(self._get({}))

    def changed(self, known: Known) -> Document | None:
        etag = None if known.tag.startswith(_DIGEST) else known.tag or None
        with catalog_errors(self._client.name):
            # A poll reads no file, so the server need not make credentials for it.
            response = self._get({"If-None-Match": etag, "X-Iceberg-Access-Delegation": None})
            if etag and response.status_code == 304:
                return None
            document = self._document(response)
        return None if (document.location, document.tag) == known else document

    def warnings(self) -> list[str]:
        if not self._has_etags:
            return ["the catalog sends no ETag, so each poll downloads the table's metadata"]
        return []

    def _get(self, headers: dict[str, Any]) -> Response:
        client = self._client
        url = client.url(
            Endpoints.load_table, **client._split_identifier_for_path(self._identifier)
        )
        # Whatever snapshot-loading-mode says, ancestry needs all snapshots: the default.
        response = client._session.get(url, headers=headers, stream=True)
        if response.status_code in _TOKEN_EXPIRED:
            response.close()
            client._refresh_token()
            response = client._session.get(url, headers=headers, stream=True)
        if response.status_code == 304:
            response.content  # noqa: B018  Reading to the end hands the connection back.
        try:
            response.raise_for_status()
        except HTTPError as error:
            _handle_non_200_response(error, {404: NoSuchTableError})
        return response

    def _document(self, response: Response) -> Document:
        body = bytearray()
        with response:
            for chunk in response.iter_content(1 << 20):
                body += chunk
                check_size("the catalog's reply", len(body))
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            raise DamagedError("that the catalog sent", error) from None
        location, content = reply.metadata_location or "", bytes(reply.metadata)
        config = reply.config or {}
        for each in sorted(reply.storage_credentials or (), key=lambda each: len(each.prefix)):
            if location.startswith(each.prefix):
                config = {**(reply.config or {}), **each.config}
        hide_secrets(config)
        etag = response.headers.get("ETag")
        self._has_etags = bool(etag)
        tag = etag or _DIGEST + hashlib.sha256(content).hexdigest()[:32]
        return Document(location, content, tag, config)
