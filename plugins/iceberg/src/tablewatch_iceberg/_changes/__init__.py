"""The changed rows of an Iceberg table, from the manifests in which two snapshots differ."""

from tablewatch_iceberg._changes.reader import IcebergChangeReader

__all__ = ["IcebergChangeReader"]
