"""Options of `apply` that belong together. Each field is the option of the same name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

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
    snapshot_at: date | str
    #: The percentage of keys that one dump may delete.
    max_deletes: float | None = None


@dataclass(frozen=True, kw_only=True)
class Validity:
    """The names of an SCD2 table's own columns."""

    valid_from: str | None = None
    valid_to: str | None = None
    current: str | None = None


def flattened(*groups: Shape | Csv | Dumps | Validity | None) -> dict[str, object]:
    """The groups' fields, under the names that `Options` has for them."""
    renamed = {"set": "assignments", "columns": "csv_columns"}
    given = (each for group in groups if group for each in vars(group).items())
    return {renamed.get(name, name): value for name, value in given}
