"""Iceberg tables as targets of `apply`."""

from tablewatch import PluginError
from tablewatch.plugin import install_advice

try:
    from tablewatch_iceberg._target.writer import IcebergTarget
except ModuleNotFoundError as error:
    advice = install_advice("tablewatch-iceberg[changes]")
    raise PluginError(f"writing needs {error.name}", advice) from None

__all__ = ["IcebergTarget"]
