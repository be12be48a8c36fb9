"""The Airflow plugin: template macros, the listener that reports watchers' events, and the page.

Every Airflow process loads this, so it imports the rest of the package only on use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.plugins_manager import AirflowPlugin
from jinja2 import pass_context

import tablewatch_airflow
from tablewatch_airflow._lineage.listener import LineageListener
from tablewatch_airflow._web import mount

if TYPE_CHECKING:
    from tablewatch import ChangeSet


@pass_context
def pinned_version(context: Any, asset: Any = None) -> str | None:
    """`{{ macros.tablewatch.pinned_version() }}`"""
    return tablewatch_airflow.pinned_version(asset, context)


@pass_context
def version_range(context: Any, asset: Any = None) -> ChangeSet:
    """`{{ macros.tablewatch.version_range().from_version }}`"""
    return tablewatch_airflow.version_range(asset, context)


class TablewatchPlugin(AirflowPlugin):
    name = "tablewatch"
    macros = [pinned_version, version_range]  # noqa: RUF012
    listeners = [LineageListener()]  # noqa: RUF012
    fastapi_apps = mount.apps()
    external_views = mount.views()
