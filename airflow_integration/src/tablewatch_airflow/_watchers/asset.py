"""Tables' assets with their watchers. Airflow 2 can import this, and fails only on a call."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from tablewatch import ConfigError
from tablewatch.plugin import is_pattern, parse_duration
from tablewatch_airflow._airflow.assets import declared_table, table_asset
from tablewatch_airflow._airflow.compat import Asset
from tablewatch_airflow._watchers.listing import Search, tables_matching


def watched_asset(
    table: str | os.PathLike[str], *, name: str | None = None, **trigger_arguments: Any
) -> Asset:
    """The asset of a table, with a watcher that publishes its new data versions.

    :param trigger_arguments: Those of `TableChangeTrigger`, and of `table_asset`.
    """
    from tablewatch_airflow._watchers.trigger import TableChangeTrigger

    if is_pattern(os.fspath(table)):
        raise ConfigError("this is a pattern", "Use watched_assets.", declared_table(table).url)
    of_asset = inspect.signature(Asset).parameters.keys() & trigger_arguments.keys()
    fields = {each: trigger_arguments.pop(each) for each in of_asset}
    # Airflow merges equal triggers, so the name also keeps those of two assets apart.
    trigger_arguments.setdefault("checkpoint_key", name or "default")
    trigger = TableChangeTrigger(table, **trigger_arguments)

    from airflow.sdk import AssetWatcher

    fields["watchers"] = [AssetWatcher("tablewatch", trigger), *fields.get("watchers", ())]
    return table_asset(table, name=name, **fields)


def watched_assets(
    pattern: str | os.PathLike[str],
    *,
    exclude: str | Iterable[str] = (),
    refresh: timedelta | float | str = "10m",
    **arguments: Any,
) -> list[Asset]:
    """A `watched_asset` for each table that matches, such as `s3://lake/sales/*`.

    :param exclude: Patterns of tables to leave out.
    :param refresh: How long a list of the tables serves before they are listed again.
    :param arguments: Those of `watched_asset`, except `name`.
    """
    url = declared_table(pattern).url
    if not is_pattern(os.fspath(pattern)):
        raise ConfigError("this is no pattern, since it has no *", "Use watched_asset.", url)
    if "name" in arguments:
        raise ConfigError("several assets cannot share a name", "Leave name out.", url)
    search = Search(
        os.fspath(pattern),
        arguments.get("conn_id"),
        arguments.get("format"),
        (exclude,) if isinstance(exclude, str) else tuple(sorted(exclude)),
    )
    tables = tables_matching(search, parse_duration(refresh))
    return [watched_asset(table, **arguments) for table in tables]
