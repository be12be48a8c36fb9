"""Delta tables as targets of `apply`."""

from tablewatch import PluginError
from tablewatch.plugin import install_advice

try:
    from tablewatch_delta._target.writer import DeltaTarget
except ModuleNotFoundError as error:
    advice = install_advice("tablewatch-delta[changes]")
    raise PluginError(f"writing needs {error.name}", advice) from None

__all__ = ["DeltaTarget"]
