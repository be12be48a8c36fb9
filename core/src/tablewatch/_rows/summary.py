"""What a change touched, as far as a table's metadata says."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Self

import msgspec

from tablewatch._model.errors import ConfigError
from tablewatch._rows.plan import Plan, Side

if TYPE_CHECKING:
    import pyarrow as pa

# An event must fit a message and an environment variable, whatever the change.
_MOST_PARTITIONS = 1000
_MOST_BYTES = 32_000

#: For each column, by an id that it keeps when it is renamed: its name, and its type in any form.
Columns = Mapping[Hashable, tuple[str, object]]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A format's answer. It may be wider than the truth, never narrower; None is "unknown"."""

    table_id: str | None = None
    #: Rows after less rows before.
    net_rows: int | None = None
    files_added: int | None = None
    files_removed: int | None = None
    #: The partition of each row that left or entered, in any order and with repeats.
    partitions: Iterable[Mapping[str, Any]] | None = None
    #: By column, the least and greatest value of those rows; (None, None) if they have none.
    bounds: Mapping[str, tuple[Any, Any]] | None = None
    #: The columns at the start and at the end.
    columns: tuple[Columns, Columns] | None = None

    @classmethod
    def of(cls, plan: Plan, by: Collection[str]) -> Self:
        """All that a plan's splits say, which is everything but the columns."""
        splits = [split for split in plan.splits if not split.maintenance]
        sides = [split.sides[0] if len(split.sides) == 1 else None for split in splits]
        counts = [
            None if s.rows is None or d is None else s.rows * d
            for s, d in zip(splits, sides, strict=True)
        ]
        partitions = [split.partition for split in splits]
        bounds = {}
        for name in by:
            field = find_column(plan.schema, name)
            if all(field.name in split.bounds for split in splits):
                bounds[name] = _joined([split.bounds[field.name] for split in splits], field.type)
        return cls(
            table_id=plan.table_id,
            net_rows=None if None in counts else sum(filter(None, counts)),
            files_added=None if None in sides else sides.count(Side.ADDED),
            files_removed=None if None in sides else sides.count(Side.REMOVED),
            partitions=None if None in partitions else [each or {} for each in partitions],
            bounds={name: pair for name, pair in bounds.items() if pair},
        )


def as_json(summary: Summary, by: Collection[str]) -> dict[str, Any]:
    """The form that events and `ChangeSet.summary` have, with what is too large left unknown."""
    bounds = summary.bounds or {}
    return {
        "net_rows": summary.net_rows,
        "files_added": summary.files_added,
        "files_removed": summary.files_removed,
        "partitions": None if summary.partitions is None else _small(_distinct(summary.partitions)),
        "bounds": {
            name: _small(dict(zip(("min", "max"), bounds[name], strict=True)), 2000)
            if name in bounds
            else None
            for name in by
        },
        "columns": _small(_changed_columns(*summary.columns)) if summary.columns else None,
    }


def find_column(schema: pa.Schema, name: str, role: str = "column") -> pa.Field:
    """By its name, or else by that name in any letter case."""
    found = [each for each in schema if each.name == name]
    found = found or [each for each in schema if each.name.lower() == name.lower()]
    if len(found) != 1:
        raise ConfigError(
            f"there is no {role} {name!r}", f"Use one of: {', '.join(schema.names)[:1000]}."
        )
    return found[0]


def _joined(pairs: list[tuple[Any, Any]], type: pa.DataType) -> tuple[Any, Any] | None:
    values = [value for pair in pairs for value in pair if pair != (None, None)]
    if not values:
        return None, None
    order = _order(type)
    try:
        return min(values, key=order), max(values, key=order)
    except (TypeError, ValueError, ArithmeticError):
        return None


def _order(type: pa.DataType) -> Callable[[Any], Any]:
    """How values of a type compare, given as JSON spells them."""
    from pyarrow import types

    if types.is_decimal(type) or types.is_floating(type):
        return Decimal  # Which refuses to order a NaN.
    if types.is_binary(type) or types.is_large_binary(type) or types.is_fixed_size_binary(type):
        return base64.b64decode
    if types.is_date(type) or types.is_timestamp(type):
        return _time_order
    return lambda value: value


def _time_order(text: str) -> tuple[int, str]:
    match = re.fullmatch(r"([+-]?\d+)(-.*?)Z?", text)
    return (int(match[1]), match[2]) if match else (int(text), "")


def _distinct(partitions: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]] | None:
    def order(partition: Mapping[str, Any]) -> list[tuple[str, str, Any]]:
        # By type first, since a null or an older partition field may stand beside a value.
        kinds = (bool, int, float, str)
        return [
            (name, type(value).__name__, value if isinstance(value, kinds) else repr(value))
            for name, value in partition.items()
        ]

    found = {msgspec.json.encode(each): each for each in partitions}
    return (
        None
        if len(found) > _MOST_PARTITIONS
        else list(map(dict, sorted(found.values(), key=order)))
    )


def _changed_columns(old: Columns, new: Columns) -> dict[str, Any]:
    kept = [(old[id], new[id]) for id in new if id in old]
    return {
        "added": [name for id, (name, _) in new.items() if id not in old],
        "dropped": [name for id, (name, _) in old.items() if id not in new],
        "renamed": {before[0]: after[0] for before, after in kept if before[0] != after[0]},
        "retyped": [after[0] for before, after in kept if before[1] != after[1]],
    }


def _small(value: Any, limit: int = _MOST_BYTES) -> Any:
    return value if len(msgspec.json.encode(value)) <= limit else None
