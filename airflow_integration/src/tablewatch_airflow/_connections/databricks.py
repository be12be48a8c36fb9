"""Signs in to a workspace through the Databricks provider's hook."""

from __future__ import annotations

import base64
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from tablewatch import ConfigError, PluginError
from tablewatch.plugin import hide_secrets, install_advice
from tablewatch_airflow._airflow.internals import databricks_azure_headers, databricks_token

if TYPE_CHECKING:
    from airflow.providers.databricks.hooks.databricks_base import BaseDatabricksHook


def table_options(
    conn_id: str, table_url: str, get_connection: Callable[[str], Any]
) -> dict[str, Any]:
    """The `Table` options that sign in with a connection. No token is fetched yet."""
    try:
        from airflow.providers.databricks.hooks.databricks_base import BaseDatabricksHook
    except ImportError:
        raise PluginError(
            "a Databricks connection needs its provider",
            install_advice("apache-airflow-providers-databricks"),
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
        if token := databricks_token(self._hook):
            hide_secrets({"token": token})
            return {"Authorization": f"Bearer {token}", **databricks_azure_headers(self._hook)}
        if not connection.password:
            raise ConfigError(
                f"the connection {connection.conn_id!r} holds no credentials",
                "Put a token in its password field, or set up one of the provider's OAuth methods.",
            )
        if connection.login == "token":
            return {"Authorization": f"Bearer {connection.password}"}
        pair = base64.b64encode(f"{connection.login}:{connection.password}".encode()).decode()
        return {"Authorization": f"Basic {pair}"}
