"""The user's choices. Each is a field here, from which its flag and its parsing both come."""

# ruff: noqa: RUF009 (`_option` gives a field, not a default that instances would share)

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from datetime import timedelta
from decimal import Decimal, InvalidOperation
from typing import Any, Self

from tablewatch import ConfigError
from tablewatch.plugin import parse_duration
from tablewatch.rows import Condition
from tablewatch_cdc._model.choices import Usage
from tablewatch_cdc._model.feeds import SOURCE_TIME, UNCHANGED, with_preset
from tablewatch_cdc._model.paths import paths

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
    pairs = []
    each: Iterable[Any] = [given] if isinstance(given, str) else given
    for one in given.items() if isinstance(given, Mapping) else each:
        name, sql = one if isinstance(one, tuple) else str(one).partition("=")[::2]
        if not all(isinstance(part, str) and part.strip() for part in (name, sql)):
            raise ConfigError(f"--set is {one!r}", "Write it as NAME=SQL, both as text.")
        pairs.append((name.strip(), sql.strip()))
    _names(name for name, _ in pairs)
    return tuple(pairs)


def _name(name: str) -> str:
    return _names([name])[0]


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
    keys: tuple[str, ...] = _option(
        (), "--key COL", "A column of the key. Without it, the stored options apply."
    )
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
    valid_from: str | None = _option(None, "--valid-from NAME", "In place of __START_AT.", _name)
    valid_to: str | None = _option(None, "--valid-to NAME", "In place of __END_AT.", _name)
    current: str | None = _option(None, "--current NAME", "Flags each key's open row.", _name)
    seed: str | None = _option(
        None, "--seed TABLE|FILE", "A new target starts as this SCD2 table.", str
    )

    #: What the target is to remember of these options.
    usage: Usage | None = field(default=None, compare=False)
    #: The options that were not given, but taken from the target.
    recalled: frozenset[str] = frozenset()

    @classmethod
    def parse(cls, given: Mapping[str, Any], **own: Any) -> Self:
        """From the arguments of `apply`, or the flags. None stands for the default."""
        return cls(**_parsed(with_preset(plain(given))), **own)

    def __post_init__(self) -> None:
        tracks = self.track is not None or self.track_except
        named = [name for name in (self.valid_from, self.valid_to, self.current) if name]
        own = [self.valid_from or "__START_AT", self.valid_to or "__END_AT", self.current or ""]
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
            (
                self.truncate_when and self.scd == 2 and self.feed != "debezium",
                "SCD2 cannot be truncated",
                "Use --scd 1.",
            ),
            (named and self.scd == 1, "SCD1 has no validity columns", "Add --scd 2."),
            (self.seed and self.scd == 1, "a seed starts an SCD2 table", "Add --scd 2."),
            (
                len(set(lowered(own))) < len(own),
                "two of the validity columns have one name",
                "Give --valid-from, --valid-to and --current a name each.",
            ),
            (
                any(name.startswith("__tw_") for name in lowered(named)),
                "names that start with __tw_ are reserved",
                "Give the validity columns other names.",
            ),
        ]:
            if wrong:
                raise ConfigError(problem, advice)
        if self.sequence_by or self.snapshot_at:
            self.refuse(["from_version"], "it is for mirrored tables", "Leave it out.")
        if self.feed:
            self.refuse(["snapshot_at"], "a feed holds changes, not dumps", "Leave it out.")
        if self.feed == "debezium":
            self.refuse(["delimiter", "csv_columns"], "Debezium writes JSON", "Leave it out.")

    def refuse(self, names: Iterable[str], reason: str, advice: str) -> None:
        """Refuse the first of some options that was given, since it would have no effect."""
        names = set(names) - self.recalled
        for each in flags():
            if each.name in names and getattr(self, each.name) is not each.default:
                raise ConfigError(f"{flag_of(each.name)} does not apply: {reason}", advice)

    @property
    def log_order(self) -> bool:
        """Whether the database's log orders the changes, and their times only show it."""
        return self.feed == "debezium" and self.sequence_by == (SOURCE_TIME,)

    @property
    def conditions(self) -> list[Condition]:
        return [each for each in (self.delete_when, self.truncate_when) if each]

    @property
    def text(self) -> str:
        """Differs whenever an option does that bears on a batch."""
        values = (getattr(self, each.name) for each in flags() if each.name != "partition_by")
        return repr([getattr(value, "text", value) for value in values])

    @property
    def shape(self) -> str:
        """Differs between options that make other rows of a mirrored table's rows."""
        lists = [names and sorted(lowered(names)) for names in (self.columns, self.except_columns)]
        shaping = [*self.assignments, self.where] if self.assignments or self.where else []
        return repr([self.delete_when and self.delete_when.text, *lists, *shaping])

    def replaces(self, column: str) -> bool:
        """Whether --set gives the column, so that the source's own is only an input."""
        return column.lower() in lowered(name for name, _ in self.assignments)

    def keeps(self, column: str) -> bool:
        if self.snapshot_at and column.lower() == self.snapshot_at.lower():
            return False
        return self._is_chosen(column, self.columns, self.except_columns)

    def tracks(self, column: str) -> bool:
        return self._is_chosen(column, self.track, self.track_except)

    def needs(self, column: str) -> bool:
        """Whether the column has to be read at all."""
        tested = (name for each in self.conditions for name in [*each.columns, *paths(each)])
        used = lowered([*self.keys, *self.sequence_by, *self.tiebreak, *tested])
        used += lowered(filter(None, [self.snapshot_at]))
        return self.keeps(column) or column.lower() in used or column == UNCHANGED

    def needs_field(self, column: str, path: str) -> bool:
        """Whether a field of a column that is needed has to be read. `path` is such as `a.b`."""
        return True

    def _is_chosen(self, column: str, only: tuple[str, ...] | None, but: tuple[str, ...]) -> bool:
        if only is None:
            return column.lower() not in lowered(but)
        return column.lower() in lowered(only + self.keys)


def flags() -> list[Field[Any]]:
    return [each for each in fields(Options) if each.metadata]


def flag_of(name: str) -> str:
    return next(str(each.metadata["usage"]).split()[0] for each in flags() if each.name == name)


def plain(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options among some arguments, each checked alone, in JSON's types."""

    def spelled(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            return dict(value) if name == "assignments" else list(value)
        if isinstance(value, timedelta):
            return f"{value.total_seconds():f}s"
        return str(value) if isinstance(value, Decimal) else getattr(value, "text", value)

    # An empty list of keys is a mistake, and one of columns to keep or to track chooses none.
    found = {name: spelled(name, value) for name, value in _parsed(given).items()}
    return {
        name: value
        for name, value in found.items()
        if name in ("keys", "columns", "track") or not (value is False or value in ([], {}))
    }


def _parsed(given: Mapping[str, Any]) -> dict[str, Any]:
    chosen = [each for each in flags() if given.get(each.name) is not None]
    return {each.name: each.metadata["parse"](given[each.name]) for each in chosen}


def lowered(names: Iterable[str]) -> list[str]:
    return [name.lower() for name in names]
