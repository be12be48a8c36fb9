"""A table's asset with its watcher. Airflow 2 can import this, and fails only on a call."""

from __future__ import annotations

import os
from typing import Any

from tablewatch_airflow._airflow.assets import table_asset
from tablewatch_airflow._airflow.compat import Asset


def watched_asset(
    table: str | os.PathLike[str], *, name: str | None = None, **trigger_arguments: Any
) -> Asset:
    """The asset of a table, with a watcher that publishes its new data versions.

    :param trigger_arguments: Those of `TableChangeTrigger`.
    """
    from tablewatch_airflow._watchers.trigger import TableChangeTrigger

    # Airflow merges equal triggers, so the name also keeps those of two assets apart.
    trigger_arguments.setdefault("checkpoint_key", name or "default")
    trigger = TableChangeTrigger(table, **trigger_arguments)

    from airflow.sdk import AssetWatcher

    return table_asset(table, name=name, watchers=[AssetWatcher("tablewatch", trigger)])
