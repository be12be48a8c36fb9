"""The user's choices. Each is a field here, from which its flag and its parsing both come."""

# ruff: noqa: RUF009 (`_option` gives a field, not a default that instances would share)

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from typing import Any, Self

from tablewatch import ConfigError
from tablewatch.plugin import parse_duration
from tablewatch.rows import Condition

Names = str | Iterable[str]
Lateness = timedelta | Decimal | float | str


def _names(names: Names) -> tuple[str, ...]:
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


def _lateness(limit: Lateness) -> timedelta | Decimal:
    """A bare number is in the sequence's own units."""
    with suppress(InvalidOperation):
        if (number := Decimal(str(limit))).is_finite() and number >= 0:
            return number
    return parse_duration(limit if isinstance(limit, timedelta) else str(limit))


def _listed(names: Names) -> tuple[str, ...]:
    return _names([name.strip() for name in names.split(",")] if isinstance(names, str) else names)


def _assignments(given: Mapping[str, str] | Names) -> tuple[tuple[str, str], ...]:
    if isinstance(given, Mapping):
        return tuple(given.items())
    pairs = []
    for text in [given] if isinstance(given, str) else given:
        name, _, sql = text.partition("=")
        if not name.strip() or not sql.strip():
            raise ConfigError(f"--set is {text!r}", "Write it as NAME=SQL.")
        pairs.append((name.strip(), sql.strip()))
    return tuple(pairs)


def _percent(given: float | str) -> float:
    with suppress(ValueError):
        if 0 <= (percent := float(str(given).removesuffix("%"))) <= 100:
            return percent
    raise ConfigError(f"--max-deletes is {given!r}", "Give a percentage from 0 to 100.")


def _option(default: Any, usage: str, help: str, parse: Callable[[Any], Any] = bool) -> Any:
    """`usage` is the flag, then what it takes: `COL` may be repeated, and a switch has nothing."""
    parse = _names if usage.endswith(" COL") else parse
    return field(default=default, metadata={"usage": usage, "help": help, "parse": parse})


@dataclass(frozen=True, kw_only=True)
class Options:
    keys: tuple[str, ...] = _option((), "--key COL", "A column of the key.")
    scd: int = _option(1, "--scd [1|2]", "2 keeps history.", lambda scd: scd)
    sequence_by: tuple[str, ...] = _option(
        (), "--sequence-by COL", "Orders a feed. Without it, SOURCE is mirrored."
    )
    sequence_as: str | None = _option(
        None, "--sequence-as ORDER", "What a sequence of text spells.", str
    )
    delete_when: Condition | None = _option(
        None, "--delete-when SQL", "When a record deletes its key.", Condition
    )
    truncate_when: Condition | None = _option(
        None, "--truncate-when SQL", "When a record deletes all (SCD1).", Condition
    )
    columns: tuple[str, ...] | None = _option(
        None, "--column COL", "Keep only these columns, and the keys."
    )
    except_columns: tuple[str, ...] = _option((), "--except COL", "Leave this column out.")
    track: tuple[str, ...] | None = _option(
        None, "--track COL", "Only changes of these columns open a row (SCD2)."
    )
    track_except: tuple[str, ...] = _option(
        (), "--track-except COL", "Changes of this column open no row (SCD2)."
    )
    ignore_null_updates: bool = _option(
        False, "--ignore-null-updates", "A null leaves the old value."
    )
    max_lateness: timedelta | Decimal | None = _option(
        None, "--max-lateness N|DURATION", "Reject changes later than this.", _lateness
    )
    resync: bool = _option(False, "--resync", "Compare the whole source table with the target.")
    partition_by: tuple[str, ...] = _option((), "--partition-by COL", "Partitions a new target.")
    merge_on_read: bool = _option(
        False, "--merge-on-read", "Mark old rows as deleted instead of rewriting their files."
    )
    feed: str | None = _option(None, "--feed debezium|dms", "The tool that wrote the feed.", str)
    assignments: tuple[tuple[str, str], ...] = _option(
        (), "--set NAME=SQL", "Derive, replace or cast a column.", _assignments
    )
    where: str | None = _option(None, "--where SQL", "Take only these records.", str)
    tiebreak: tuple[str, ...] = _option((), "--tiebreak COL", "Orders changes of equal sequence.")
    unchanged_when: str | None = _option(
        None, "--unchanged-when VALUE", "A value that leaves the old one.", str
    )
    delimiter: str | None = _option(None, "--delimiter C", "What separates CSV fields.", str)
    csv_columns: tuple[str, ...] = _option(
        (), "--csv-columns A,B,C", "The columns of CSV files without a header.", _listed
    )
    snapshot_at: str | None = _option(
        None, "--snapshot-at TIME|COL", "Each file is the whole table at this time.", str
    )
    max_deletes: float | None = _option(
        None, "--max-deletes PERCENT", "The share of keys that a dump may delete.", _percent
    )
    from_version: str | None = _option(
        None, "--from V", "A new mirror replays the commits from this version.", str
    )
    valid_from: str | None = _option(None, "--valid-from NAME", "In place of __START_AT.", str)
    valid_to: str | None = _option(None, "--valid-to NAME", "In place of __END_AT.", str)
    current: str | None = _option(None, "--current NAME", "Flags each key's open row.", str)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """From the arguments of `apply`, or the flags. None stands for the default."""
        chosen = [each for each in fields(cls) if given.get(each.name) is not None]
        return cls(**{each.name: each.metadata["parse"](given[each.name]) for each in chosen})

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
        ]:
            if wrong:
                raise ConfigError(problem, advice)

    def refuse(self, names: Iterable[str], reason: str, advice: str) -> None:
        """Refuse the first of some options that was given, since it would have no effect."""
        for each in fields(self):
            if each.name in names and getattr(self, each.name) is not each.default:
                flag = each.metadata["usage"].split()[0]
                raise ConfigError(f"{flag} does not apply: {reason}", advice)

    @property
    def conditions(self) -> list[Condition]:
        return [each for each in (self.delete_when, self.truncate_when) if each]

    @property
    def text(self) -> str:
        """Differs whenever an option does."""
        return repr([getattr(value, "text", value) for value in vars(self).values()])

    @property
    def shape(self) -> str:
        """Differs between options that make other rows of a mirrored table's rows."""
        lists = [names and sorted(lowered(names)) for names in (self.columns, self.except_columns)]
        return repr([self.delete_when and self.delete_when.text, *lists])

    def keeps(self, column: str) -> bool:
        return self._is_chosen(column, self.columns, self.except_columns)

    def tracks(self, column: str) -> bool:
        return self._is_chosen(column, self.track, self.track_except)

    def needs(self, column: str) -> bool:
        """Whether the column has to be read at all."""
        tested = (name for each in self.conditions for name in each.columns)
        used = lowered([*self.keys, *self.sequence_by, *self.tiebreak, *tested])
        return self.keeps(column) or column.lower() in used

    def _is_chosen(self, column: str, only: tuple[str, ...] | None, but: tuple[str, ...]) -> bool:
        if only is None:
            return column.lower() not in lowered(but)
        return column.lower() in lowered(only + self.keys)


def lowered(names: Iterable[str]) -> list[str]:
    return [name.lower() for name in names]
