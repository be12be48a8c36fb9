"""Airflow operators, watchers and sensors for tablewatch."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tablewatch_airflow._airflow.assets import table_asset
    from tablewatch_airflow._connections.tables import open_table
    from tablewatch_airflow._consumers.ranges import pinned_version, version_range, version_ranges
    from tablewatch_airflow._dataflows import ArrowDataflow, ChangeSetDataflow, Dataflow
    from tablewatch_airflow._operators.apply import TableApplyOperator
    from tablewatch_airflow._operators.databricks import DatabricksDeltaTableVersionProducerOperator
    from tablewatch_airflow._operators.freshness import TableFreshnessOperator
    from tablewatch_airflow._operators.producer import TableVersionProducerOperator
    from tablewatch_airflow._operators.sensor import TableVersionSensor
    from tablewatch_airflow._watchers.asset import watched_asset, watched_assets
    from tablewatch_airflow._watchers.iceberg import IcebergTableSnapshotTrigger
    from tablewatch_airflow._watchers.trigger import TableChangeTrigger

__all__ = [
    "ArrowDataflow",
    "ChangeSetDataflow",
    "DatabricksDeltaTableVersionProducerOperator",
    "Dataflow",
    "IcebergTableSnapshotTrigger",
    "TableApplyOperator",
    "TableChangeTrigger",
    "TableFreshnessOperator",
    "TableVersionProducerOperator",
    "TableVersionSensor",
    "open_table",
    "pinned_version",
    "table_asset",
    "version_range",
    "version_ranges",
    "watched_asset",
    "watched_assets",
]

# Every Airflow process imports this package as a provider, some while Airflow itself is still
# being imported. So each name is loaded on first use.
_MODULES = {
    "ArrowDataflow": "_dataflows",
    "ChangeSetDataflow": "_dataflows",
    "DatabricksDeltaTableVersionProducerOperator": "_operators.databricks",
    "Dataflow": "_dataflows",
    "IcebergTableSnapshotTrigger": "_watchers.iceberg",
    "TableApplyOperator": "_operators.apply",
    "TableChangeTrigger": "_watchers.trigger",
    "TableFreshnessOperator": "_operators.freshness",
    "TableVersionProducerOperator": "_operators.producer",
    "TableVersionSensor": "_operators.sensor",
    "open_table": "_connections.tables",
    "pinned_version": "_consumers.ranges",
    "table_asset": "_airflow.assets",
    "version_range": "_consumers.ranges",
    "version_ranges": "_consumers.ranges",
    "watched_asset": "_watchers.asset",
    "watched_assets": "_watchers.asset",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
