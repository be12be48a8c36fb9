"""Tables as Airflow assets."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

from tablewatch import ConfigError, Table, TablewatchError
from tablewatch_airflow._airflow.compat import AIRFLOW_3, Asset


def table_asset(table: str | os.PathLike[str], *, name: str | None = None, **fields: Any) -> Asset:
    """The asset of a table (a `Dataset` on Airflow 2). All spellings of a table give the same.

    :param name: The asset's name, by default the table's URL. Airflow 2 has no names.
    :param fields: Further arguments of `Asset`, such as `group` and `extra`.
    """
    url = declared_table(table).url
    return Asset(name=name or url, uri=url, **fields) if AIRFLOW_3 else Asset(uri=url, **fields)


def assets_among(lets: Iterable[object]) -> list[Asset]:
    """The assets among a task's inlets or outlets, which may hold aliases and other things."""
    return [each for each in lets if isinstance(each, Asset)]


def scheduling_assets(dag: Any) -> list[Any]:
    """What a DAG's schedule names: assets, and any aliases and references."""

    def leaves(condition: Any) -> list[Any]:
        if not hasattr(condition, "objects"):
            return [condition]
        return [leaf for each in condition.objects for leaf in leaves(each)]

    name = "asset_condition" if AIRFLOW_3 else "dataset_condition"
    condition = getattr(getattr(dag, "timetable", None), name, None)
    return leaves(condition) if condition else []


def find_asset(table: str, assets: Iterable[Asset]) -> Asset | None:
    """The asset whose URI is a spelling of the table."""
    wanted = _asset_uri(table)
    return next((each for each in assets if _asset_uri(each.uri) == wanted), None)


def named_asset(text: str, assets: Sequence[Asset]) -> Asset | None:
    """The asset that has this name or URI, or whose URI is another spelling of it."""
    named = (each for each in assets if text in (each.uri, getattr(each, "name", None)))
    return next(named, None) or find_asset(text, assets)


def declared_table(table: str | os.PathLike[str], format: str | None = None) -> Table:
    """A table as a DAG names it. Airflow stores and shows that name, so it may hold no secret."""
    declared = Table(table, format=format)
    if declared.options:
        formats = declared.plugins.parts("history_reader").values()
        known = {name for each in formats for name in each.parameters}
        if unknown := declared.options.keys() - known:
            raise ConfigError(
                f"a table's URL takes no parameter {min(unknown)!r}",
                "Credentials belong in a connection.",
                declared.url,
            )
    return declared


def is_template(table: object) -> bool:
    """Whether a task's table is known only once it runs: Jinja, or another task's result."""
    return not isinstance(table, str) or "{{" in table or "{%" in table


def _asset_uri(text: str) -> str:
    try:
        return table_asset(text).uri
    except (TablewatchError, ValueError):
        return text
