"""The route without a warehouse: the catalog says where the table is, and its log is read."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from tablewatch import TableError, TableNotFoundError
from tablewatch.plugin import Description, History, HistoryReader, Position, Storage
from tablewatch_delta._databricks import errors
from tablewatch_delta._databricks.catalog import Catalog, CatalogEntry
from tablewatch_delta._databricks.credentials import TableCredentials
from tablewatch_delta._databricks.errors import USE_A_WAREHOUSE, DatabricksDeltaTableError
from tablewatch_delta._databricks.names import TableName
from tablewatch_delta._databricks.ratified import RatifiedStorage
from tablewatch_delta._databricks.settings import Settings
from tablewatch_delta._history.reader import LogReader


class _Log(LogReader):
    def __init__(self, storage: Storage) -> None:
        super().__init__(storage, storage.url)
        self.storage = storage

    def _warn_of_lag(self) -> None:
        """The catalog is asked, so the log cannot lag."""


class StorageReader(HistoryReader):
    def __init__(self, name: TableName, settings: Settings, options: Mapping[str, Any]) -> None:
        self._name = name
        self._catalog = Catalog(name.host, settings)
        self._options = options
        # By the catalog's id and location: a table that is recreated needs other credentials.
        self._opened: dict[tuple[str, str | None], tuple[TableCredentials, _Log]] = {}

    def read(self, since: Position | None) -> History:
        log, history = self._read(since)
        if history.head.location == log.storage.url:
            return history
        return replace(history, head=replace(history.head, location=log.storage.url))

    def locate(self, version: str) -> Position | None:
        return self._read(None)[0].locate(version)

    def locate_time(self, time: datetime) -> Position:
        return self._read(None)[0].locate_time(time)

    def describe(self) -> Description:
        description = self._read(None)[0].describe()
        return replace(description, route="Unity Catalog and storage", warnings=())

    def storage(self) -> Storage:
        """The table's folder, with every commit that the catalog has accepted by now."""
        return self._read(None)[0].storage

    def _read(self, since: Position | None) -> tuple[_Log, History]:
        # Looked up at every poll, because a dropped table's files stay, and would look idle.
        entry = self._catalog.look_up(self._name)
        key = (entry.table_id, entry.storage_location)
        if opened := self._opened.pop(key, None):
            try:
                return self._read_log(entry, *opened, since)
            except DatabricksDeltaTableError:
                raise
            except TableError:
                # The credentials may have been revoked; new ones are tried once.
                pass
        credentials = TableCredentials(self._catalog, entry)
        log = _Log(credentials.open_storage(self._options))
        try:
            return self._read_log(entry, credentials, log, since)
        except TableNotFoundError as error:
            raise errors.MissingTableError(error.problem, error.advice) from None

    def _read_log(
        self, entry: CatalogEntry, credentials: TableCredentials, log: _Log, since: Position | None
    ) -> tuple[_Log, History]:
        self._opened = {(entry.table_id, entry.storage_location): (credentials, log)}
        # Renewed here, where a refusal can be explained, rather than in the middle of a request.
        credentials()
        # The commit that makes a table catalog-managed is always published, so the log tells.
        published = None if _is_managed(since) else log.read(since)
        if published and not _is_managed(published.head):
            return log, published

        ratified = self._catalog.ratified(self._name)
        if isinstance(ratified, str):
            # The table may have left the catalog's hands since the checkpoint.
            published = published or log.read(since)
            if not _is_managed(published.head):
                return log, published
            raise DatabricksDeltaTableError(
                "the table is catalog-managed, so its log may lag, and the catalog does not give "
                f"its latest version ({ratified})",
                f"Allow external access to catalog-managed tables, or {USE_A_WAREHOUSE}.",
            )
        if ratified.metadata.table_uuid != entry.table_id:
            raise errors.keeps_changing()
        log = _Log(RatifiedStorage(log.storage, ratified))
        history = log.read(since)
        if history.head.version != str(ratified.latest_table_version):
            raise DatabricksDeltaTableError(
                f"its log is at version {history.head.version}, but the catalog is at "
                f"{ratified.latest_table_version}",
                f"Try again, or {USE_A_WAREHOUSE}.",
            )
        return log, history


def _is_managed(position: Position | None) -> bool:
    return bool(position and position.state.get("catalog_managed"))
