"""The changed rows of an Iceberg table, from the manifests in which two snapshots differ."""

from tablewatch import PluginError

try:
    from tablewatch_iceberg._changes.reader import IcebergChangeReader
except ModuleNotFoundError as error:
    raise PluginError(
        f"reading Iceberg rows needs {error.name}", "Install tablewatch-iceberg[changes]."
    ) from None

__all__ = ["IcebergChangeReader"]
