"""Options of `apply` that belong together. A dict of the same fields stands for any of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import date
from typing import Any

from tablewatch import ConfigError
from tablewatch_cdc._model.options import Names


@dataclass(frozen=True, kw_only=True)
class Shape:
    """What is done to each record before anything else."""

    #: DuckDB's SQL for each column that is derived, replaced or cast.
    set: Mapping[str, str] | None = None
    where: str | None = None
    unchanged_when: str | None = None


@dataclass(frozen=True, kw_only=True)
class Csv:
    """How CSV files are laid out."""

    delimiter: str | None = None
    #: For files without a header.
    columns: Names | None = None


@dataclass(frozen=True, kw_only=True)
class Dumps:
    """Says that each file is the whole table."""

    #: A time, or the column that has it.
    snapshot_at: date | str | None = None
    #: The percentage of keys that one dump may delete.
    max_deletes: float | None = None


@dataclass(frozen=True, kw_only=True)
class Validity:
    """The names of an SCD2 table's own columns."""

    valid_from: str | None = None
    valid_to: str | None = None
    current: str | None = None


_GROUPS: dict[str, Any] = {"shape": Shape, "csv": Csv, "dumps": Dumps, "validity": Validity}
_RENAMED = {"set": "assignments", "columns": "csv_columns"}


def flattened(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of the groups among `apply`'s arguments, by the names that `Options` has."""
    found: dict[str, Any] = {}
    for name, kind in _GROUPS.items():
        if (group := arguments[name]) is None:
            continue
        known = [each.name for each in fields(kind)]
        given: Mapping[str, Any] = vars(group) if isinstance(group, kind) else group
        if not isinstance(given, Mapping) or not given.keys() <= set(known):
            raise ConfigError(
                f"{name} is {group!r:.200}",
                f"Give a {kind.__name__}, or a dict with some of: {', '.join(known)}.",
            )
        found |= {_RENAMED.get(field, field): value for field, value in given.items()}
    return found
