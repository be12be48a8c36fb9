"""Every private name of pyiceberg that the plugin uses. A test checks that they all exist."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import Any

from pyiceberg.catalog import Catalog
from pyiceberg.catalog.rest import Endpoints, RestCatalog
from pyiceberg.catalog.rest.response import _handle_non_200_response
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.io import FileIO
from requests import HTTPError, Response, Session

Identifier = tuple[str, ...]

_SQL = (
    "SELECT metadata_location FROM iceberg_tables "
    "WHERE catalog_name = :catalog AND table_namespace = :namespace AND table_name = :name"
)
# A Thrift client is one connection, and serves one call at a time.
_hive_lock = threading.Lock()


class OpenRestCatalog(RestCatalog):
    """pyiceberg's REST client, with its session within a subclass's reach."""

    def prepare(self, session: Session) -> None:
        """Adjust a new session before its first request, which may be for a token."""

    def sign_in(self, session: Session) -> None:
        """Adjust the authentication that pyiceberg has given a new session."""

    @property
    def session(self) -> Session:
        return self._session

    def renew_token(self) -> None:
        self._refresh_token()

    def table_url(self, identifier: Identifier) -> str:
        return self.url(Endpoints.load_table, **self._split_identifier_for_path(identifier))

    def _config_headers(self, session: Session) -> None:
        super()._config_headers(session)
        self.prepare(session)

    def _create_session(self) -> Session:
        session = super()._create_session()
        self.sign_in(session)
        return session


def check_reply(response: Response, errors: dict[int, type[Exception]]) -> None:
    """Raise pyiceberg's exception for a failed request, or the one in `errors` for its status."""
    try:
        response.raise_for_status()
    except HTTPError as error:
        _handle_non_200_response(error, errors)


def load_file_io(catalog: Catalog, config: Mapping[str, str], url: str) -> FileIO:
    return catalog._load_file_io(dict(config), url)


def _sql(catalog: Any, identifier: Identifier) -> Any:
    from sqlalchemy import text

    names = {"catalog": catalog.name, "namespace": ".".join(identifier[:-1])}
    with catalog.engine.connect() as connection:
        row = connection.execute(text(_SQL), {**names, "name": identifier[-1]}).first()
    if row is None:
        raise NoSuchTableError
    return row[0]


def _glue(catalog: Any, identifier: Identifier) -> Any:
    names = catalog.identifier_to_database_and_table(identifier, NoSuchTableError)
    return catalog._get_glue_table(*names).get("Parameters", {}).get("metadata_location")


def _hive(catalog: Any, identifier: Identifier) -> Any:
    names = catalog.identifier_to_database_and_table(identifier, NoSuchTableError)
    with _hive_lock, catalog._client as client:
        return (catalog._get_hive_table(client, *names).parameters or {}).get("metadata_location")


def _dynamodb(catalog: Any, identifier: Identifier) -> Any:
    names = catalog.identifier_to_database_and_table(identifier, NoSuchTableError)
    return catalog._get_iceberg_table_item(*names).get("p.metadata_location", {}).get("S")


#: How each kind of catalog gives a table's metadata location without loading the table. They go
#: by name, since importing a catalog's class takes its extra.
POINTERS: dict[str, Callable[[Any, Identifier], str | None]] = {
    "DynamoDbCatalog": _dynamodb,
    "GlueCatalog": _glue,
    "HiveCatalog": _hive,
    "InMemoryCatalog": _sql,
    "SqlCatalog": _sql,
}
