"""Tables as Airflow assets."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from tablewatch import Table, TablewatchError
from tablewatch_airflow._compat import AIRFLOW_3, Asset


def table_asset(table: str | os.PathLike[str], *, name: str | None = None, **fields: Any) -> Asset:
    """The asset of a table (a `Dataset` on Airflow 2). All spellings of a table give the same.

    :param name: The asset's name, by default the table's URL. Airflow 2 has no names.
    :param fields: Further arguments of `Asset`, such as `group` and `extra`.
    """
    url = Table(table).url
    return Asset(name=name or url, uri=url, **fields) if AIRFLOW_3 else Asset(uri=url, **fields)


def watched_asset(
    table: str | os.PathLike[str], *, name: str | None = None, **trigger_arguments: Any
) -> Asset:
    """The asset of a table, with a watcher that publishes its new data versions.

    :param trigger_arguments: Those of `TableChangeTrigger`.
    """
    from tablewatch_airflow._watcher import TableChangeTrigger

    # Airflow merges equal triggers, so the name also keeps those of two assets apart.
    trigger_arguments.setdefault("checkpoint_key", name or "default")
    trigger = TableChangeTrigger(table, **trigger_arguments)

    from airflow.sdk import AssetWatcher

    return table_asset(table, name=name, watchers=[AssetWatcher("tablewatch", trigger)])


def assets_among(lets: Iterable[object]) -> list[Asset]:
    """The assets among a task's inlets or outlets, which may hold aliases and other things."""
    return [each for each in lets if isinstance(each, Asset)]


def find_asset(table: str, assets: Iterable[Asset]) -> Asset | None:
    """The asset whose URI is a spelling of the table."""
    wanted = table_asset(table).uri
    return next((each for each in assets if _spells(each.uri, wanted)), None)


def _spells(uri: str, wanted: str) -> bool:
    try:
        return uri == wanted or table_asset(uri).uri == wanted
    except (TablewatchError, ValueError):
        return False
