"""The changed rows of an Iceberg table, from the manifests in which two snapshots differ."""

from tablewatch import PluginError
from tablewatch.plugin import install_advice

try:
    from tablewatch_iceberg._changes.planner import IcebergPlanner
except ModuleNotFoundError as error:
    raise PluginError(
        f"reading Iceberg rows needs {error.name}", install_advice("tablewatch-iceberg[changes]")
    ) from None

__all__ = ["IcebergPlanner"]
