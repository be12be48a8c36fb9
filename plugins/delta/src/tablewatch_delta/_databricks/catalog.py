"""What Unity Catalog says of a table over REST, which needs no compute."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import msgspec
from databricks.sdk.errors import BadRequest, NotFound, PermissionDenied
from databricks.sdk.errors.base import DatabricksError

from tablewatch import ConfigError
from tablewatch_delta._databricks import errors
from tablewatch_delta._databricks.errors import USE_A_WAREHOUSE, DatabricksDeltaTableError
from tablewatch_delta._databricks.names import TableName
from tablewatch_delta._databricks.settings import Settings
from tablewatch_delta._databricks.workspace import Workspace, cause, is_bad_token

_API = "/api/2.1/unity-catalog"
_DATABRICKS_CREDENTIALS = "/api/2.0/unity-catalog/temporary-table-credentials"
_OPEN_SOURCE_CREDENTIALS = f"{_API}/temporary-table-credentials"


class CatalogEntry(msgspec.Struct):
    #: The catalog's id for the table, which is not the id in its log.
    table_id: str = ""
    table_type: str = ""
    data_source_format: str | None = None
    storage_location: str | None = None
    name: str = ""
    properties: dict[str, Any] | None = None

    @property
    def is_view(self) -> bool:
        return self.table_type.endswith("VIEW")

    @property
    def is_delta(self) -> bool:
        # A streaming table may name no format.
        return (self.data_source_format or "DELTA") in ("DELTA", "DELTASHARING")


class StagedCommit(msgspec.Struct, frozen=True, rename="kebab"):
    version: int
    file_name: str
    file_size: int
    file_modification_timestamp: int


class _Identity(msgspec.Struct, frozen=True, rename="kebab"):
    table_uuid: str


class Ratified(msgspec.Struct, frozen=True, rename="kebab"):
    """The reply to "Load a Table" in Unity Catalog's ManagedTablesSpec.md."""

    metadata: _Identity
    latest_table_version: int
    commits: tuple[StagedCommit, ...] = ()


class Catalog:
    """Replies are decoded here: the SDK's classes drop a format or type that they do not know."""

    def __init__(self, host: str, settings: Settings) -> None:
        self._workspace = Workspace.of(host, settings)

    def look_up(self, name: TableName) -> CatalogEntry:
        with self._workspace.rest_errors():
            try:
                reply = self._call("GET", f"{_API}/tables/{'.'.join(name.in_path)}")
            except NotFound:
                raise errors.missing() from None
        entry = msgspec.convert(reply, CatalogEntry)
        if entry.is_view:
            raise errors.view()
        if not entry.is_delta:
            raise errors.not_delta(entry.data_source_format)
        return entry

    def read_credentials(self, table_id: str) -> dict[str, Any]:
        body = {"table_id": table_id, "operation": "READ"}
        with self._workspace.rest_errors():
            try:
                try:
                    return self._call("POST", _DATABRICKS_CREDENTIALS, body=body)
                except NotFound as error:
                    # If the other path is missing too, the first answer is the one to explain.
                    with suppress(NotFound):
                        return self._call("POST", _OPEN_SOURCE_CREDENTIALS, body=body)
                    raise error
            except PermissionDenied as error:
                if is_bad_token(str(error)):
                    raise
                raise DatabricksDeltaTableError(
                    f"Unity Catalog gives no temporary credentials for it ({cause(error)})",
                    "Turn on the metastore's external data access and grant EXTERNAL USE SCHEMA "
                    f"on the schema, which ownership does not include; or {USE_A_WAREHOUSE}.",
                ) from None
            except (BadRequest, NotFound) as error:
                raise DatabricksDeltaTableError(
                    f"Unity Catalog does not let it be read from storage ({cause(error)})",
                    "That needs the metastore's external data access, and a table without row "
                    f"filters or column masks. Otherwise {USE_A_WAREHOUSE}.",
                ) from None

    def ratified(self, name: TableName) -> Ratified | str:
        """The commits of a catalog-managed table, or why the catalog does not give them."""
        path = "{}/delta/v1/catalogs/{}/schemas/{}/tables/{}".format(_API, *name.in_path)
        with self._workspace.rest_errors():
            try:
                return msgspec.convert(self._call("GET", path), Ratified)
            except (DatabricksError, msgspec.ValidationError) as error:
                return cause(error)

    @cached_property
    def region(self) -> str | None:
        """The metastore's, which is where its buckets usually are."""
        with self._workspace.rest_errors(), suppress(DatabricksError):
            return self._call("GET", f"{_API}/metastore_summary").get("region")
        return None

    def matching(self, pattern: TableName) -> Iterator[TableName]:
        if _has_wildcard(pattern.catalog):
            raise ConfigError("the catalog's name has a wildcard", "Give one URL for each catalog.")
        schemas = [pattern.schema]
        if _has_wildcard(pattern.schema):
            names = (each["name"] for each in self._list("schemas", catalog_name=pattern.catalog))
            schemas = [each for each in names if fnmatchcase(each, pattern.schema)]
        for schema in (each for each in schemas if each != "information_schema"):
            tables = self._list(
                "tables", catalog_name=pattern.catalog, schema_name=schema, omit_columns=True
            )
            for entry in msgspec.convert(tables, list[CatalogEntry]):
                if entry.is_delta and not entry.is_view and fnmatchcase(entry.name, pattern.table):
                    yield pattern._replace(schema=schema, table=entry.name)

    def _list(self, what: str, **query: object) -> list[dict[str, Any]]:
        # Zero asks for pages of the server's size.
        found, query = [], {**query, "max_results": 0}
        while True:
            with self._workspace.rest_errors():
                page = self._call("GET", f"{_API}/{what}", query=query)
            found += page.get(what, [])
            if not page.get("next_page_token"):
                return found
            query["page_token"] = page["next_page_token"]

    def _call(self, method: str, path: str, **request: Any) -> dict[str, Any]:
        headers = {"Accept": "application/json"}
        if workspace := getattr(self._workspace.config, "workspace_id", None):
            headers["X-Databricks-Workspace-Id"] = workspace
        reply = self._workspace.client.do(method, path, headers=headers, **request)
        return msgspec.convert(reply, dict[str, Any])


def _has_wildcard(name: str) -> bool:
    return any(each in name for each in "*?[")
