"""Delta Lake and Databricks tables for tablewatch."""

from tablewatch_delta._databricks.errors import DatabricksDeltaTableError

__all__ = ["DatabricksDeltaTableError"]
