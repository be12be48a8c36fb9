"""A REST catalog's client. TLS, signing and the catalog's configuration are pyiceberg's."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote

import msgspec
from pyiceberg.catalog.rest import Endpoints
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from requests import Response, Session

from tablewatch.plugin import hide_secrets
from tablewatch_iceberg._internals import Identifier, OpenRestCatalog, check_reply
from tablewatch_iceberg._metadata.document import DamagedError, check_size
from tablewatch_iceberg._sources.http import ClientCredentials, Pacer

_DELEGATION = "X-Iceberg-Access-Delegation"
_TOKEN_EXPIRED = (401, 419)
#: How catalogs say that they cannot vend credentials, or not to this user.
_NOT_VENDED = (400, 403, 406, 422, 501)


class _Credential(msgspec.Struct):
    prefix: str
    config: dict[str, str]


class LoadedTable(msgspec.Struct, rename="kebab"):
    metadata: msgspec.Raw
    metadata_location: str | None = None
    config: dict[str, str] | None = None
    storage_credentials: list[_Credential] | None = None


class RestClient(OpenRestCatalog):
    def __init__(self, name: str, properties: Mapping[str, Any], read_only: bool) -> None:
        self._read_only = read_only
        self._pacer = Pacer()
        self._oauth: ClientCredentials | None = None
        self._delegation: str | bytes | None = None
        super().__init__(name, **properties)

    def prepare(self, session: Session) -> None:
        session.request = partial(self._pacer.request, session.request)  # type: ignore[method-assign]
        self._delegation = session.headers.get(_DELEGATION)
        if self._read_only:
            # Only `file_settings` asks for credentials: a catalog may be unable to make them.
            session.headers.pop(_DELEGATION, None)

    def sign_in(self, session: Session) -> None:
        auth: Any = self.properties.get("auth") or {}
        if auth.get("type") == "oauth2":
            session.auth = self._oauth = self._oauth or ClientCredentials(auth["oauth2"])

    def renew_token(self) -> None:
        if self._oauth:
            self._oauth.forget()
        else:
            super().renew_token()

    def load(
        self, identifier: Identifier, etag: str | None, compressed: bool
    ) -> tuple[LoadedTable | None, str | None]:
        """The table and its ETag; no table if it still has `etag`."""
        headers = {"If-None-Match": etag} | ({} if compressed else {"Accept-Encoding": "identity"})
        # Whatever snapshot-loading-mode says, ancestry needs all snapshots: the default.
        response = self._get(self.table_url(identifier), headers=headers)
        if etag and response.status_code == 304:
            response.content  # noqa: B018  Reading to the end hands the connection back.
            return None, etag
        return _loaded(response), response.headers.get("ETag")

    def file_settings(self, identifier: Identifier) -> dict[str, dict[str, str]]:
        """The properties for a table's files, with vended credentials, by the files' prefix."""
        get = partial(self._get, self.table_url(identifier), params={"snapshots": "refs"})
        response = get(headers={_DELEGATION: self._delegation})
        if response.status_code in _NOT_VENDED:
            response.close()
            response = get(headers={_DELEGATION: None})
        table = _loaded(response)
        config = table.config or {}
        settings = {each.prefix: config | each.config for each in table.storage_credentials or ()}
        # As in pyiceberg, those for the metadata also serve files that no prefix covers.
        own = [each for each in settings if (table.metadata_location or "").startswith(each)]
        settings[""] = settings[max(own, key=len)] if own else config
        hide_secrets(settings)
        return settings

    def namespaces(self, parent: Identifier) -> list[Identifier]:
        """pyiceberg's own listing escapes the parent's name twice."""
        separator = unquote(self.properties.get("namespace-separator", "\x1f"))
        query = {
            "parent": separator.join(parent) or None,
            "pageSize": self.properties.get("rest-page-size"),
        }
        found: list[Identifier] = []
        while True:
            response = self._get(self.url(Endpoints.list_namespaces), params=query)
            check_reply(response, {404: NoSuchNamespaceError})
            page = response.json()
            found += map(tuple, page.get("namespaces") or ())
            query["pageToken"] = page.get("next-page-token")
            if not query["pageToken"]:
                return found

    def _get(self, url: str, **options: Any) -> Response:
        response = self.session.get(url, stream=True, **options)
        if response.status_code in _TOKEN_EXPIRED:
            response.close()
            self.renew_token()
            response = self.session.get(url, stream=True, **options)
        return response


def _loaded(response: Response) -> LoadedTable:
    body = bytearray()
    with response:
        check_reply(response, {404: NoSuchTableError})
        for chunk in response.iter_content(1 << 20):
            body += chunk
            check_size("the catalog's reply", len(body))
    try:
        return msgspec.json.decode(body, type=LoadedTable)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise DamagedError("that the catalog sent", error) from None
