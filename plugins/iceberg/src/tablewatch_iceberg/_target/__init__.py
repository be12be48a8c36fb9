"""Iceberg tables as targets of `apply`."""

from tablewatch_iceberg._target.writer import IcebergTarget

__all__ = ["IcebergTarget"]
