"""Delta tables as targets of `apply`."""

from tablewatch_delta._target.writer import DeltaTarget

__all__ = ["DeltaTarget"]
