"""Core's policy, under the names that Airflow's arguments have."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from tablewatch import ConfigError, Policy

_RENAMED = {"baseline": "baseline_version", "scan_limit": "max_history_rows"}
#: Each argument, and the field of `Policy` that it sets. The route chooses the timers.
ARGUMENTS = {
    _RENAMED.get(field, field): field
    for field in inspect.signature(Policy).parameters
    if field != "timers"
}


def make_policy(arguments: Mapping[str, Any], *, timers: str) -> Policy:
    """An argument that is None keeps core's default."""
    if unknown := arguments.keys() - ARGUMENTS.keys():
        raise ConfigError(
            f"there is no argument {min(unknown)!r}",
            f"Those of the policy are: {', '.join(ARGUMENTS)}.",
        )
    fields = {ARGUMENTS[name]: value for name, value in arguments.items() if value is not None}
    return Policy(**fields, timers=timers)


def plain_policy(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, checked, as JSON types and in one order: Airflow hashes a trigger's."""
    values = {name: plain(arguments[name]) for name in sorted(arguments)}
    make_policy(values, timers="polls")
    return {name: value for name, value in values.items() if value is not None}


def plain(value: object) -> Any:
    """An argument as a JSON type, which, unlike an iterator, can be read twice."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return sorted(map(str, value))
    return value
