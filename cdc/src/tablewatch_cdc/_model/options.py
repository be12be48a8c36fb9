"""The user's choices, checked as far as they can be without reading anything."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal, InvalidOperation

from tablewatch import ConfigError
from tablewatch.plugin import parse_duration
from tablewatch_cdc._model.conditions import Condition

Names = str | Iterable[str]
Lateness = timedelta | Decimal | float | str


@dataclass(frozen=True, kw_only=True)
class Options:
    keys: tuple[str, ...]
    scd: int
    #: Empty when the source is a mirrored table.
    sequence_by: tuple[str, ...]
    delete_when: Condition | None
    truncate_when: Condition | None
    columns: tuple[str, ...] | None
    except_columns: tuple[str, ...]
    track: tuple[str, ...] | None
    track_except: tuple[str, ...]
    ignore_null_updates: bool
    max_lateness: timedelta | Decimal | None
    resync: bool

    def __post_init__(self) -> None:
        tracks = self.track is not None or self.track_except
        for wrong, problem, advice in [
            (not self.keys, "there is no key", "Name at least one column with --key."),
            (self.scd not in (1, 2), f"the SCD type is {self.scd!r}", "Use 1 or 2."),
            (
                self.columns is not None and self.except_columns,
                "there are columns both to keep and to leave out",
                "Give one of the two lists.",
            ),
            (
                self.track is not None and self.track_except,
                "there are columns both to track and not to",
                "Give one of the two lists.",
            ),
            (tracks and self.scd == 1, "SCD1 tracks no history", "Add --scd 2."),
            (self.truncate_when and self.scd == 2, "SCD2 cannot be truncated", "Use --scd 1."),
            (
                not self.sequence_by
                and (
                    self.truncate_when or self.ignore_null_updates or self.max_lateness is not None
                ),
                "truncates, ignored nulls and a lateness limit are for feeds, not mirrored tables",
                "Name the feed's sequence with --sequence-by.",
            ),
        ]:
            if wrong:
                raise ConfigError(problem, advice)

    def keeps(self, column: str) -> bool:
        return self._is_chosen(column, self.columns, self.except_columns)

    def tracks(self, column: str) -> bool:
        return self._is_chosen(column, self.track, self.track_except)

    def _is_chosen(self, column: str, only: tuple[str, ...] | None, but: tuple[str, ...]) -> bool:
        if only is None:
            return column.lower() not in map(str.lower, but)
        return column.lower() in map(str.lower, only + self.keys)


def parse_names(names: Names | None) -> tuple[str, ...]:
    # A lone string would otherwise be taken letter by letter.
    found = (names,) if isinstance(names, str) else tuple(names or ())
    seen = set()
    for name in found:
        if not isinstance(name, str) or not name:
            raise ConfigError(f"{name!r} is not a column's name", "Give the name as text.")
        if name.lower() in seen:
            raise ConfigError(f"the column {name!r} is named twice", "Name it once.")
        seen.add(name.lower())
    return found


def parse_lateness(limit: Lateness | None) -> timedelta | Decimal | None:
    """A bare number is in the sequence's own units."""
    if limit is None:
        return None
    with suppress(InvalidOperation):
        if (number := Decimal(str(limit))).is_finite() and number >= 0:
            return number
    return parse_duration(limit if isinstance(limit, timedelta) else str(limit))
