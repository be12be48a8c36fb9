"""DESCRIBE DETAIL and DESCRIBE HISTORY, as a table's id and its commits."""

from __future__ import annotations

import hashlib
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from tablewatch.plugin import Commit, Position
from tablewatch_delta._databricks import errors
from tablewatch_delta._databricks.classifier import added_by_history_row
from tablewatch_delta._databricks.errors import DatabricksDeltaTableError
from tablewatch_delta._databricks.names import TableName
from tablewatch_delta._log.actions import writers

if TYPE_CHECKING:
    from tablewatch_delta._databricks.warehouse import Warehouse


class Detail(msgspec.Struct):
    id: str
    location: str | None
    properties: dict[str, Any]
    features: tuple[str, ...]


def describe_detail(warehouse: Warehouse, name: TableName) -> Detail:
    row = _rows(warehouse, f"DESCRIBE DETAIL {name.identifier}", "format", "id")[0]
    if str(row["format"]).lower() != "delta" or not row["id"]:
        raise errors.not_delta(row["format"])
    features = tuple(sorted(_decoded(row.get("tableFeatures")) or ()))
    return Detail(str(row["id"]), row.get("location"), _mapping(row.get("properties")), features)


def describe_history(
    warehouse: Warehouse, name: TableName, table_id: str | None, limit: int
) -> dict[int, Commit]:
    """The newest commits, by version. They carry `table_id`, which the caller must confirm."""
    statement = f"DESCRIBE HISTORY {name.identifier} LIMIT {limit:d}"
    rows = _rows(warehouse, statement, "version", "operation")
    return {int(row["version"]): _commit(row, table_id) for row in rows}


def _rows(warehouse: Warehouse, statement: str, *columns: str) -> list[dict[str, Any]]:
    rows = warehouse.rows(statement)
    if not rows or not rows[0].keys() >= set(columns):
        raise DatabricksDeltaTableError(
            f"{statement} gave no row with {' and '.join(columns)}",
            "Check that this is a Delta table, and that its log has not been deleted.",
        )
    return rows


def _commit(row: dict[str, Any], table_id: str | None) -> Commit:
    maps = ("operationParameters", "operationMetrics", "job")
    info = row | {name: _mapping(row.get(name)) for name in maps}
    time, note = _time(row.get("timestamp")), row.get("userMetadata")
    # Not the timestamp: it is the log file's, which moves when the file is copied.
    marks = [row["operation"], row.get("readVersion"), info["operationMetrics"]]
    digest = hashlib.sha256(msgspec.json.encode(marks, order="sorted")).hexdigest()
    state = {"time": int(time.timestamp())} if time else {}
    commit = Commit(
        Position(table_id, str(int(row["version"])), f"history:{digest[:24]}", state),
        operation=row["operation"],
        timestamp=time,
        details={"commit_info": info},
        writers=writers(info),
        user_metadata=(note,) if isinstance(note, str) else (),
    )
    added = added_by_history_row(commit)
    return replace(commit, net_rows=added[1]) if added else commit


def _decoded(value: Any) -> Any:
    """Without Arrow, the connector gives maps, arrays and structs as JSON."""
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except msgspec.DecodeError:
        return None


def _mapping(value: Any) -> dict[str, Any]:
    # Arrow gives a map as a list of pairs.
    return dict(_decoded(value) or {})


def _time(value: datetime | str | None) -> datetime | None:
    time = datetime.fromisoformat(value) if isinstance(value, str) else value
    if time is None:
        return None
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
