"""Unity Catalog tables, with the Databricks provider's identity, asset and connection."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote, urlsplit

from tablewatch import ConfigError, Event, PluginError, Table
from tablewatch.plugin import hide_secrets
from tablewatch_airflow._compat import BaseHook
from tablewatch_airflow._connections import open_table
from tablewatch_airflow._operator import TableVersionProducerOperator

if TYPE_CHECKING:
    from airflow.providers.databricks.assets.databricks import UnityTableIdentity
    from airflow.providers.databricks.hooks.databricks_base import BaseDatabricksHook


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

    def _open_table(self) -> Table:
        route = {"warehouse": self.sql_warehouse_name or None, "http_path": self.http_path or None}
        return open_table(self.table, self.databricks_conn_id, options=route)

    def _extra(self, event: Event) -> dict[str, Any]:
        return super()._extra(event) | {
            "table_identity": asdict(self.unity_table),
            "delta_table_id": event.table_id,
            # The two differ only where a name has characters that a URL must escape.
            "dedup_id": self.unity_table.to_asset().uri + event.dedup_id.removeprefix(event.table),
        }


def table_options(
    conn_id: str, table_url: str, get_connection: Callable[[str], Any] = BaseHook.get_connection
) -> dict[str, Any]:
    """The `Table` options that sign in with a connection. No token is fetched yet."""
    try:
        from airflow.providers.databricks.hooks.databricks_base import BaseDatabricksHook
    except ImportError:
        raise PluginError(
            "a Databricks connection needs its provider",
            "Install apache-airflow-providers-databricks.",
            table_url,
        ) from None
    hook = BaseDatabricksHook(conn_id, caller="tablewatch")
    connection = hook.databricks_conn = get_connection(conn_id)
    hide_secrets({"password": connection.password, "extra": connection.extra_dejson})
    if connection.conn_type not in (None, "", "databricks", "generic") or not hook.host:
        raise ConfigError(
            f"the connection {conn_id!r} is not a Databricks connection with a host",
            "Use one of type databricks that names the table's workspace.",
            table_url,
        )
    strategy = _HookCredentials(hook)
    # With auth_type set, the SDK does not mind other credentials in the environment.
    config = {"host": _address(hook), "auth_type": strategy.auth_type()}
    return {"sdk_config": config | {"credentials_strategy": strategy}}


def _address(hook: BaseDatabricksHook) -> str:
    """As the provider's REST calls have it: the connection's schema field is the protocol."""
    connection = hook.databricks_conn
    protocol = "http" if connection.schema == "http" else "https"
    written = str(connection.extra_dejson.get("host") or connection.host)
    port = connection.port or urlsplit(written if "://" in written else f"//{written}").port
    return f"{protocol}://{urlsplit(f'//{hook.host}').hostname}" + (f":{port}" if port else "")


class _HookCredentials:
    """A credentials strategy of the SDK. The hook knows each kind of connection, and renews."""

    def __init__(self, hook: BaseDatabricksHook) -> None:
        self._hook = hook

    def auth_type(self) -> str:
        return "airflow"

    def __call__(self, config: object) -> Callable[[], dict[str, str]]:
        return self._headers

    def _headers(self) -> dict[str, str]:
        connection = self._hook.databricks_conn
        if token := self._hook._get_token():
            hide_secrets({"token": token})
            return {"Authorization": f"Bearer {token}", **self._hook._get_aad_headers()}
        if not connection.password:
            raise ConfigError(
                f"the connection {connection.conn_id!r} holds no credentials",
                "Put a token in its password field, or set up one of the provider's OAuth methods.",
            )
        if connection.login == "token":
            return {"Authorization": f"Bearer {connection.password}"}
        pair = base64.b64encode(f"{connection.login}:{connection.password}".encode()).decode()
        return {"Authorization": f"Basic {pair}"}
