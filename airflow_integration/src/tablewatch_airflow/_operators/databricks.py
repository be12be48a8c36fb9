"""Unity Catalog tables, with the Databricks provider's identity and asset."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

from tablewatch import ConfigError, Event, Table
from tablewatch_airflow._connections.tables import open_table
from tablewatch_airflow._operators.producer import TableVersionProducerOperator

if TYPE_CHECKING:
    from airflow.providers.databricks.assets.databricks import UnityTableIdentity


class DatabricksDeltaTableVersionProducerOperator(TableVersionProducerOperator):
    """Publishes one asset event if a Unity Catalog table has a new data version.

    With neither `sql_warehouse_name` nor `http_path`, it reads the table's log with temporary
    credentials and starts no warehouse, even if the connection names one.

    :param unity_table: The table. Its host must be the connection's.
    :param databricks_conn_id: None leaves signing in to the Databricks SDK.
    :param sql_warehouse_name: The SQL warehouse to query, by name.
    :param http_path: The SQL warehouse to query, by its HTTP path.
    :param ignored_operations: If given, every commit fires but those with these names.
    :param outlets: By default, `[unity_table.to_asset()]`.

    The other arguments are those of `TableVersionProducerOperator`.
    """

    __module__ = "tablewatch_airflow._databricks"
    template_fields: Sequence[str] = (
        "databricks_conn_id",
        "sql_warehouse_name",
        "http_path",
        "checkpoint_key",
        "baseline_version",
    )

    _key_field: ClassVar[str] = "databricks_delta_checkpoint_key"

    def __init__(
        self,
        *,
        unity_table: UnityTableIdentity,
        databricks_conn_id: str | None = "databricks_default",
        sql_warehouse_name: str | None = None,
        http_path: str | None = None,
        baseline_version: str | int | None = None,
        max_history_rows: int = 1000,
        on_recreation: str = "publish",
        ignored_operations: Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        if not hasattr(unity_table, "to_asset"):
            raise ConfigError(
                f"unity_table is {unity_table!r}",
                "Give a UnityTableIdentity, from airflow.providers.databricks.assets.databricks.",
            )
        if sql_warehouse_name and http_path:
            raise ConfigError("both sql_warehouse_name and http_path are given", "Keep one.")
        parts = (unity_table.catalog, unity_table.schema, unity_table.table)
        path = "/".join(quote(part, safe="") for part in parts)
        # default_args arrive here too, and may hold a conn_id that is meant for other tasks.
        kwargs |= {"table": f"databricks://{unity_table.host}/{path}", "conn_id": None}
        kwargs["outlets"] = kwargs.get("outlets") or [unity_table.to_asset()]
        super().__init__(
            baseline_version=baseline_version,
            max_history_rows=max_history_rows,
            on_recreation=on_recreation,
            ignored_operations=ignored_operations,
            **kwargs,
        )
        self.unity_table = unity_table
        self.databricks_conn_id = databricks_conn_id
        self.sql_warehouse_name = sql_warehouse_name
        self.http_path = http_path

    def _connection_id(self) -> str | None:
        return self.databricks_conn_id

    def _route(self) -> dict[str, Any]:
        return {"warehouse": self.sql_warehouse_name or None, "http_path": self.http_path or None}

    def _open_table(self) -> Table:
        return open_table(self.table, self.databricks_conn_id, options=self._route())

    def _extra(self, event: Event) -> dict[str, Any]:
        return super()._extra(event) | {
            "table_identity": asdict(self.unity_table),
            "table_options": self._route(),
            "delta_table_id": event.table_id,
            # The two differ only where a name has characters that a URL must escape.
            "dedup_id": self.unity_table.to_asset().uri + event.dedup_id.removeprefix(event.table),
        }
