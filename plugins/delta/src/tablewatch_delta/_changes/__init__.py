"""Reads the changed rows of a Delta table, from its log and Parquet files."""

from tablewatch_delta._changes.reader import DeltaChangeReader

__all__ = ["DeltaChangeReader"]
