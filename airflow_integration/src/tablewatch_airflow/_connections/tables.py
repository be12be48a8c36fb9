"""From a table's name and an Airflow connection to a `Table` that can read it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from tablewatch import ConfigError, Table, TableError
from tablewatch.plugin import hide_secrets
from tablewatch_airflow._airflow.compat import AirflowNotFoundException, BaseHook
from tablewatch_airflow._connections.clouds import aws_options, azure_options, google_options
from tablewatch_airflow._connections.databricks import table_options

_AZURE = (("wasb", "adls", "azure"), azure_options)
# By scheme: the connection types that fit, and what makes storage options of one.
_STORAGE = {
    "s3": (("aws", "s3"), aws_options),
    "gs": (("google_cloud_platform",), google_options),
    "abfss": _AZURE,
    "az": _AZURE,
}


def open_table(
    table: str | os.PathLike[str],
    conn_id: str | None = None,
    *,
    format: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Table:
    """A table with a connection's credentials. Call it in a task, never while a DAG is parsed.

    Without a connection, credentials come from the environment. The table's `storage_options`
    and `options` are what `ChangeSet.read` takes.
    """
    return connect(os.fspath(table), conn_id, format, options, find_connection)


def find_connection(conn_id: str) -> Any:
    try:
        return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        # No ConfigError: Airflow says the same when its API server cannot be reached.
        raise TableError(
            f"the Airflow connection {conn_id!r} is not defined", "Create it, or correct conn_id."
        ) from None


def connect(
    table: str,
    conn_id: str | None,
    format: str | None,
    options: Mapping[str, Any] | None,
    get_connection: Callable[[str], Any],
) -> Table:
    bare = Table(table, format=format, options=options)
    if not conn_id:
        return bare
    storage_options, found = {}, {}
    with bare.named_errors():
        if bare.scheme == "databricks":
            found = table_options(conn_id, table, get_connection)
        elif bare.scheme == "iceberg":
            found = {"catalog": _catalog(_fitting(get_connection(conn_id), ("iceberg",)))}
        elif bare.scheme in _STORAGE:
            types, convert = _STORAGE[bare.scheme]
            connection = _fitting(get_connection(conn_id), types)
            storage_options = convert(connection, _extra(connection))
        else:
            raise ConfigError(f"a {bare.scheme} table takes no connection", "Leave conn_id out.")
    return Table(
        table,
        format=format,
        storage_options={name: value for name, value in storage_options.items() if value},
        options={**found, **(options or {})},
    )


def _fitting(connection: Any, types: tuple[str, ...]) -> Any:
    hide_secrets({"password": connection.password, "extra": connection.extra_dejson})
    if connection.conn_type and connection.conn_type not in types:
        raise ConfigError(
            f"the connection {connection.conn_id!r} is of type {connection.conn_type}",
            f"Use one of type {' or '.join(types)}.",
        )
    return connection


def _extra(connection: Any) -> dict[str, Any]:
    # Older forms stored each field as extra__<type>__<name>, and blank fields as "".
    prefix = f"extra__{connection.conn_type}__"
    fields = connection.extra_dejson.items()
    return {name.removeprefix(prefix): value for name, value in fields if value}


def _catalog(connection: Any) -> dict[str, Any]:
    """pyiceberg's properties, laid out as the Iceberg provider's connection has them."""
    properties = {"type": "rest", **connection.extra_dejson}
    if connection.host:
        properties["uri"] = connection.host.rstrip("/")
    if properties["type"] == "rest" and connection.login and connection.password:
        properties["credential"] = f"{connection.login}:{connection.password}"
    return properties
