"""Unity Catalog tables, read through a SQL warehouse if one is named, and otherwise from storage.

The Databricks libraries take seconds to import, so they load only when a table is opened.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tablewatch import PluginError, Table
from tablewatch.plugin import HistoryReader, install_advice
from tablewatch_delta._databricks.classifier import classify_history_row
from tablewatch_delta._databricks.names import TableName
from tablewatch_delta._databricks.settings import Settings

if TYPE_CHECKING:
    from tablewatch.rows import ChangeReader

__all__ = ["classify_history_row", "discover", "normalize", "open_changes", "open_reader"]


def normalize(location: str) -> str:
    return TableName.parse(location).url


def open_reader(table: Table) -> HistoryReader:
    name, settings = _prepare(table.location, table.options)
    if settings.uses_warehouse:
        from tablewatch_delta._databricks.warehouse import Warehouse
        from tablewatch_delta._databricks.warehouse_reader import WarehouseReader

        return WarehouseReader(Warehouse(name.host, settings), name)
    from tablewatch_delta._databricks.storage_reader import StorageReader

    return StorageReader(name, settings, table.storage_options)


def open_changes(table: Table) -> ChangeReader:
    name, settings = _prepare(table.location, table.options)
    if settings.uses_warehouse:
        from tablewatch_delta._databricks.warehouse import Warehouse
        from tablewatch_delta._databricks.warehouse_changes import WarehouseChangeReader

        return WarehouseChangeReader(Warehouse(name.host, settings), name)
    from tablewatch_delta._changes import DeltaPlanner
    from tablewatch_delta._databricks.storage_reader import StorageReader

    return DeltaPlanner(StorageReader(name, settings, table.storage_options).storage())


def discover(pattern: str, options: Mapping[str, Any]) -> Iterator[str]:
    """The Delta tables that match a URL with wildcards in its schema and table."""
    name, settings = _prepare(pattern, options)
    from tablewatch_delta._databricks.catalog import Catalog

    return (each.url for each in Catalog(name.host, settings).matching(name))


def _prepare(location: str, options: Mapping[str, Any]) -> tuple[TableName, Settings]:
    name, settings = TableName.parse(location), Settings.parse(options)
    needed = ["databricks", "databricks.sdk"]
    if settings.uses_warehouse:
        needed.append("databricks.sql")
    if not all(map(find_spec, needed)):
        raise PluginError(
            "the Databricks libraries are not installed",
            install_advice("tablewatch-delta[databricks]"),
        )
    return name, settings
