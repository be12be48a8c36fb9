"""What a run's conf asks of its consumers, under the key `tablewatch`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from tablewatch import ConfigError
from tablewatch_airflow._airflow.assets import named_asset
from tablewatch_airflow._airflow.compat import Asset
from tablewatch_airflow._consumers.handout import Rewind

_USAGE = 'Write {"tablewatch": {"full": true}} or {"tablewatch": {"from_version": "3"}}.'


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    full: bool = False
    #: For a DAG with several tables, a version for each of those that it names.
    from_version: str | int | dict[str, str | int] | None = None


def requested_rewind(
    conf: Mapping[str, Any] | None, inlet: Asset, of_dag: Sequence[Asset]
) -> Rewind | None:
    """:param of_dag: The inlets of all the DAG's tasks."""
    try:
        request = msgspec.convert((conf or {}).get("tablewatch") or {}, _Request)
    except msgspec.ValidationError as error:
        raise ConfigError(f"the run's conf is not understood: {error}", _USAGE) from None
    version = request.from_version
    if request.full and version is not None:
        raise ConfigError("the run's conf has both full and from_version", _USAGE)
    if isinstance(version, dict):
        if strays := [name for name in version if not named_asset(name, of_dag)]:
            raise ConfigError(
                f"the run's conf names {strays[0]}, which is no inlet of this DAG",
                "Give an inlet's name or table.",
            )
        version = next((version[name] for name in version if named_asset(name, [inlet])), None)
    elif version is not None and len({each.uri for each in of_dag}) > 1:
        raise ConfigError(
            "the run's conf has one from_version, and the DAG reads several tables",
            'Name the table: {"tablewatch": {"from_version": {"orders": "3"}}}.',
        )
    if version == "":
        raise ConfigError("the run's conf has an empty from_version", _USAGE)
    if version is not None:
        return Rewind(str(version), chosen=True)
    return Rewind(None) if request.full else None
