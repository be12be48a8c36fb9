"""Reads the connector's errors, which have generic classes and name their cause in the text."""

from __future__ import annotations

import re

from databricks.sql.exc import Error, RequestError, ServerOperationError
from urllib3.exceptions import HTTPError

from tablewatch import ChangeSetError, TableError
from tablewatch.plugin import describe_error
from tablewatch.rows import RELOAD
from tablewatch_delta._databricks import errors
from tablewatch_delta._databricks.errors import DatabricksDeltaTableError
from tablewatch_delta._databricks.workspace import is_bad_token

# SQLSTATE will not do: 42P01 stands for both "missing" and "not Delta".
_ERROR_CLASS = re.compile(r"\[([A-Z][A-Z0-9_]+)(?:\.[A-Z0-9_.]+)?\]|^([A-Z]+_[A-Z_]+):")
_MISSING = {
    "CATALOG_NOT_FOUND",
    "DELTA_PATH_DOES_NOT_EXIST",
    "DELTA_TABLE_NOT_FOUND",
    "NO_SUCH_CATALOG_EXCEPTION",
    "SCHEMA_NOT_FOUND",
    "TABLE_OR_VIEW_NOT_FOUND",
}
_VIEW = {
    "DELTA_CANNOT_DESCRIBE_VIEW_HISTORY",
    "DELTA_UNSUPPORTED_DESCRIBE_DETAIL_VIEW",
    "EXPECT_TABLE_NOT_VIEW",
}
_NOT_DELTA = {"DELTA_MISSING_DELTA_TABLE", "DELTA_ONLY_OPERATION", "DELTA_TABLE_ONLY_OPERATION"}
_FORBIDDEN = {"INSUFFICIENT_PERMISSIONS", "PERMISSION_DENIED", "UNAUTHORIZED_ACCESS"}
# Older runtimes, and some checks of newer ones, name no class.
_UNNAMED = {
    "table or view not found": "TABLE_OR_VIEW_NOT_FOUND",
    "is a view": "EXPECT_TABLE_NOT_VIEW",
    "only supported for delta tables": "DELTA_ONLY_OPERATION",
    "is not a delta table": "DELTA_MISSING_DELTA_TABLE",
    "user does not have": "INSUFFICIENT_PERMISSIONS",
}
_EXPIRED = "a version of the range has expired"
_VACUUMED = "files of the range have been vacuumed"
_SCHEMA = "the change feed cannot span the range's change of schema"
_LOST_ROWS = {
    "DELTA_CHANGE_DATA_FEED_INCOMPATIBLE_DATA_SCHEMA": _SCHEMA,
    "DELTA_CHANGE_DATA_FEED_INCOMPATIBLE_SCHEMA_CHANGE": _SCHEMA,
    "DELTA_CHANGE_DATA_FILE_NOT_FOUND": _VACUUMED,
    "DELTA_FILE_NOT_FOUND_DETAILED": _VACUUMED,
    "DELTA_TRUNCATED_TRANSACTION_LOG": _EXPIRED,
    "DELTA_UNSUPPORTED_TIME_TRAVEL_BEYOND_DELETED_FILE_RETENTION_DURATION": _EXPIRED,
    "DELTA_VERSION_NOT_FOUND": _EXPIRED,
    "FAILED_READ_FILE": "a file of the range cannot be read, and may have been vacuumed",
}
_FEED_OFF = {"DELTA_CHANGE_TABLE_FEED_DISABLED", "DELTA_MISSING_CHANGE_DATA"}
_NOT_READY = re.compile(
    r"invalid (?:session|operation)handle|not ready|is starting|temporarily.unavailable"
    r"|unexpectedly closed",
    re.IGNORECASE,
)
_FINAL_STATUS = {400, 401, 403, 404, 501}


def is_transient(error: Exception) -> bool:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return False
    if isinstance(error, RequestError):
        # It holds the cause, which is a ValueError if a token cannot be had or sent.
        if isinstance(error.args[-1], ValueError):
            return False
        return _status(error) not in _FINAL_STATUS or bool(_NOT_READY.search(str(error)))
    if isinstance(error, Error):
        named = _error_class(error) not in (None, "TEMPORARILY_UNAVAILABLE", "INVALID_STATE")
        return not named and bool(_NOT_READY.search(str(error)))
    return isinstance(error, OSError | EOFError | HTTPError)


def reason(error: Exception) -> str:
    status, cause = _status(error), error.args[-1] if isinstance(error, RequestError) else None
    text = describe_error(cause if isinstance(cause, ValueError) else error).rstrip(".: ")
    return f"HTTP {status}, {text}" if status and status != 200 else text


def explain(error: Exception, warehouse: str) -> TableError:
    name, status = _error_class(error), _status(error)
    if name in _MISSING:
        return errors.missing()
    if name in _VIEW:
        return errors.view()
    if name in _NOT_DELTA:
        return errors.not_delta()
    if name in _FORBIDDEN and isinstance(error, ServerOperationError):
        return errors.forbidden(reason(error))
    if name == "STREAMING_TABLE_OPERATION_NOT_ALLOWED":
        return DatabricksDeltaTableError(
            "this warehouse does not show the history of a streaming table",
            "Leave the warehouse out to read its log, or watch its source.",
        )
    if name in _FEED_OFF:
        return ChangeSetError(
            "the change feed was off for some of the range, and a warehouse gives changes only "
            "from it (set delta.enableChangeDataFeed, or leave the warehouse out)",
            RELOAD,
        )
    if name in _LOST_ROWS:
        return ChangeSetError(f"{_LOST_ROWS[name]} ({name})", RELOAD)
    if status == 401 or is_bad_token(str(error)):
        return errors.rejected(reason(error))
    if status in (403, 404):
        return DatabricksDeltaTableError(
            f"the warehouse {warehouse} cannot be used ({reason(error)})",
            "Check that it exists, that the credentials are valid, and that they have CAN USE.",
        )
    if isinstance(error, HTTPError):
        return DatabricksDeltaTableError(
            f"the warehouse {warehouse} cannot be reached ({reason(error)})",
            "Behind a proxy with its own certificate, set REQUESTS_CA_BUNDLE.",
        )
    return DatabricksDeltaTableError(
        f"the query failed on the warehouse {warehouse} ({reason(error)})",
        "Try again; if it persists, look at the warehouse's query history.",
    )


def _error_class(error: Exception) -> str | None:
    if match := _ERROR_CLASS.search(str(error)):
        return match[1] or match[2]
    return next((name for text, name in _UNNAMED.items() if text in str(error).lower()), None)


def _status(error: Exception) -> int | None:
    status: int | None = error.context.get("http-code") if isinstance(error, Error) else None
    return status
