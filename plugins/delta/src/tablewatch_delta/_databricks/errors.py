"""The errors of Unity Catalog tables, worded alike on both routes."""

from __future__ import annotations

from tablewatch import TableError, TableNotFoundError

USE_A_WAREHOUSE = "name a SQL warehouse (?warehouse=NAME), which costs money while it runs"


class DatabricksDeltaTableError(TableError):
    """A Unity Catalog table cannot be read. Its checkpoint stays where it was."""


class MissingTableError(DatabricksDeltaTableError, TableNotFoundError):
    """Unity Catalog has no such table."""


def missing() -> DatabricksDeltaTableError:
    return MissingTableError(
        "the table does not exist, or is hidden from these credentials",
        "Check the catalog, schema and table names. If it is being recreated, poll again.",
    )


def forbidden(cause: str) -> DatabricksDeltaTableError:
    return DatabricksDeltaTableError(
        f"these credentials lack the rights to read the table ({cause})",
        "Grant USE CATALOG on its catalog, USE SCHEMA on its schema and SELECT on the table.",
    )


def rejected(cause: str) -> DatabricksDeltaTableError:
    return DatabricksDeltaTableError(
        f"the workspace does not accept the credentials ({cause})",
        "Check that they have not expired, and that they are this workspace's.",
    )


def view() -> DatabricksDeltaTableError:
    return DatabricksDeltaTableError(
        "this is a view, which has no history", "Watch the Delta tables that it reads."
    )


def not_delta(format: str | None = None) -> DatabricksDeltaTableError:
    known = f" (its format is {format})" if format else ""
    return DatabricksDeltaTableError(
        f"this is not a Delta table{known}",
        "Convert it to Delta; watch an Iceberg table by its iceberg:// URL.",
    )


def keeps_changing() -> DatabricksDeltaTableError:
    return DatabricksDeltaTableError("the table was recreated while it was read", "Try again.")
