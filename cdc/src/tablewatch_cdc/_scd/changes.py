"""SQL for joining and ordering changes, from which the rules are built. Nothing here runs it.

A relation of *changes* has the columns of `Schemas.change`: the kept ones, a sequence, and
whether the change is a delete, whose values are null unless the state `has_soft_deletes`. A
change's *place* is its sequence and its tiebreak columns. Changes are *settled* if there is at most
one for each key and place.

Places are usually compared by the sequence first. Where the tiebreak is a position in a database's
log, that comes first, because the database's clock can run against its log.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import quote

from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._engines.sql import Join, Relation, join, select, union
from tablewatch_cdc._model.feeds import OPENING
from tablewatch_cdc._model.schemas import (
    DELETED,
    SEQUENCE,
    TIEBREAK,
    UNSET,
    Schemas,
)
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.values import from_text
from tablewatch_cdc._scd.text_keys import sort_key

#: In a relation of touched keys, the lowest sequence that the batch has for the key.
SINCE = "__tw_since"
#: Beside it, where changes follow a log: the lowest value of the position's first column.
POSITION = "__tw_position"
# How long after taking a snapshot a connector may stamp its rows.
_STAMPING = "INTERVAL 10 SECOND"


class ChangeSql:
    def __init__(self, state: TargetState, dialect: Dialect) -> None:
        self.state, self.sql = state, dialect
        self.schemas = schemas = Schemas(state)
        #: Lists of columns to select.
        self.keys = self._list(schemas.keys)
        self.kept = self._list(field.name for field in schemas.kept)
        self.change = self._list(schemas.change.names)
        self.row = self._list(schemas.target.names)
        #: The column by which changes are compared. `SINCE` and the state's bounds are of it.
        self.order = schemas.order
        self.ties = list(schemas.ties)
        self._opening = dict(zip(state.tiebreak_by, self.ties, strict=True)).get(OPENING)
        self.place = ", ".join([self.order, *self.ties])
        same_ties = [f"(a.{name} IS NOT DISTINCT FROM b.{name})" for name in self.ties]
        self.same_place = " AND ".join([f"a.{self.order} = b.{self.order}", *same_ties])
        #: For ORDER BY: the first change first, and the last first.
        self.forwards = ", ".join(f"{each} NULLS FIRST" for each in self._criteria())
        self.backwards = ", ".join(f"{each} DESC NULLS LAST" for each in self._criteria())

    def join(self, left: Relation, kind: str, right: Relation, *conditions: str) -> Join:
        """A join on the keys. A part of a composite key may be null, and then equals null."""
        equals = "IS NOT DISTINCT FROM" if self.schemas.keys[1:] else "="
        keys = [f"(a.{name} {equals} b.{name})" for name in map(self.sql.quote, self.schemas.keys)]
        return join(left, kind, right, *keys, *conditions)

    def matching(self, left: Relation, kind: str, right: Relation, *conditions: str) -> Relation:
        """The changes of `left` that have a partner (SEMI), or have none (ANTI)."""
        return select(self.change, self.join(left, kind, right, *conditions))

    def union(self, *changes: Relation) -> Relation:
        return union(*(select(self.change, each) for each in changes))

    def parts(self, sequence: str) -> list[str]:
        if len(self.schemas.parts) == 1:
            return [sequence]
        return [f"({sequence}).{self.sql.quote(name)}" for name in self.state.sequence_by]

    def first(self, sequence: str) -> str:
        return self.parts(sequence)[0]

    def bound(self, value: Any) -> str:
        """A value of the sequence's first part."""
        return self.sql.literal(value, self.schemas.parts[0])

    def sequence(self, parts: Sequence[str]) -> str:
        if len(parts) == 1:
            return parts[0]
        return self.sql.struct(zip(self.state.sequence_by, parts, strict=True))

    def ordered(self, sequence: str) -> str:
        """What the column `order` has for a sequence."""
        if not (orders := self.state.orders):
            return sequence
        keys = [
            f"coalesce({sort_key(self.sql, part, orders[name])}, {part})"
            if name in orders
            else part
            for name, part in zip(self.state.sequence_by, self.parts(sequence), strict=True)
        ]
        return f"CASE WHEN {sequence} IS NOT NULL THEN {self.sequence(keys)} END"

    def marks(self, sequence: str, deleted: str, are_given: bool = False) -> str:
        """The columns that make a change of a row's kept columns.

        Those besides the two here are at their lowest, unless they `are_given` in the row.
        """
        marks = {SEQUENCE: sequence, DELETED: deleted, self.order: self.ordered(sequence)}
        if self.state.tiebreak:
            marks[TIEBREAK] = f"CAST({TIEBREAK if are_given else 0} AS BIGINT)"
        for name, type in self.schemas.optional.items():
            marks[name] = name if are_given else self.sql.null(type)
        return self.sql.named(marks)

    def leaves(self, column: str, side: str = "") -> str:
        """Whether a change leaves a column as it was. `UNSET` has a label for each that it does."""
        return f"coalesce(contains({side}{UNSET}, {self.label(column)}), false)"

    def label(self, column: str) -> str:
        return self.sql.text(f"<{quote(column.lower(), safe='')}>")

    def precedes(self, first: str, second: str) -> str:
        """Whether the change on one side of a join has a lower place than that on the other."""
        pairs = zip(self._criteria(f"{first}."), self._criteria(f"{second}."), strict=True)
        found = "false"
        for one, other in reversed(list(pairs)):
            lower = f"coalesce({one} < {other}, {other} IS NOT NULL)"
            found = f"CASE WHEN {one} IS DISTINCT FROM {other} THEN {lower} ELSE {found} END"
        return found

    def is_overtaken(self, read: str, change: str) -> str:
        """Whether one side of a join is a snapshot's row, and the other a change made after it.

        The position cannot tell: a transaction that was open during the snapshot has a lower one.
        """
        streamed = self.ties[-1]
        is_later = f"{read}.{self.order} < {change}.{self.order}"
        return f"(NOT {read}.{streamed} AND {change}.{streamed} AND {is_later})"

    def stands(self) -> str:
        """The condition that a change comes after the last truncate."""
        if self.state.truncated is None:
            return "true"
        parts = zip(self.state.truncated, self.schemas.parts, strict=True)
        literals = [self.sql.literal(from_text(text, type), type) for text, type in parts]
        return f"{self.order} > {self.ordered(self.sequence(literals))}"

    def values_if(self, condition: str) -> str:
        """The kept columns, with nulls for values unless the condition holds."""
        values = {field.name: self.sql.quote(field.name) for field in self.schemas.kept}
        for field in self.schemas.values:
            values[field.name] = f"CASE WHEN {condition} THEN {values[field.name]} END"
        return self.sql.named(values)

    def touched(self, changes: Relation) -> Relation:
        figures = {SINCE: self.order}
        if self.schemas.follows_log:
            lowest = 1 - 2**63
            figures[POSITION] = position = f"coalesce({self.ties[0]}, {lowest})"
            if opening := self._opening:
                # A read must meet the changes just before it, and those all reads of their key.
                taken = f"{self.order} - {_STAMPING}"
                if (horizon := self.schemas.bound(self.state.horizon)) is not None:
                    taken = f"least({self.order}, greatest({taken}, {self.bound(horizon)}))"
                figures[SINCE] = f"CASE WHEN NOT {self.ties[-1]} THEN {taken} ELSE {self.order} END"
                figures[POSITION] = f"CASE WHEN {opening} THEN {lowest} ELSE {position} END"
        lows = self.sql.named({name: f"min({each})" for name, each in figures.items()})
        return select(f"{self.keys}, {lows}", changes, then=f"GROUP BY {self.keys}")

    def same_values(self) -> list[str]:
        """Conditions under which the rows `a` and `b` of a join have equal values."""
        return [
            " IS NOT DISTINCT FROM ".join(
                f"({self.sql.comparable(f'{side}.{self.sql.quote(field.name)}', field.type)})"
                for side in "ab"
            )
            for field in self.schemas.values
        ]

    def first_of(self, changes: Relation | Join, window: str) -> Relation:
        numbered = select(f"*, row_number() OVER ({window}) AS __tw_place", changes)
        return select(self.change, numbered, "__tw_place = 1")

    def with_reads_moved(self, changes: Relation) -> Relation:
        """A snapshot's row takes the position of the first change that overtook it."""
        *position, streamed = self.ties
        reads, others = (select("*", changes, each) for each in (f"NOT {streamed}", streamed))
        overtakes, ranked = self.is_overtaken("b", "a"), reads
        if opening := self._opening:
            # A later snapshot has the transaction that followed the first one.
            first = f"{self.keys}, min({self.order}) AS __tw_first"
            some = self.join(reads, "SEMI", select(self.keys, others, opening))
            firsts = select(first, some, then=f"GROUP BY {self.keys}")
            ranked = select("a.*, __tw_first", self.join(reads, "LEFT", firsts))
            is_near = f"b.{self.order} = __tw_first AND a.{self.order} > __tw_first - {_STAMPING}"
            overtakes = f"({overtakes} OR (a.{opening} AND {is_near}))"
        pairs = self.join(others, "INNER", ranked, overtakes, self.precedes("a", "b"))
        columns = {
            name: f"{'a' if name in position else 'b'}.{self.sql.quote(name)}"
            for name in self.schemas.change.names
        }
        window = f"PARTITION BY {self.keys}, {self.order} ORDER BY {self.forwards}"
        moved = self.first_of(select(self.sql.named(columns), pairs), window)
        staying = self.matching(reads, "ANTI", moved, f"a.{self.order} = b.{self.order}")
        return self.union(select("*", changes, f"{streamed} IS NOT FALSE"), staying, moved)

    def _criteria(self, side: str = "") -> list[str]:
        """What places are compared by."""
        ties = []
        for name, column in zip(self.state.tiebreak_by, self.ties, strict=True):
            if order := self.state.tiebreak_orders.get(name):
                ties.append(sort_key(self.sql, side + column, order))
            ties.append(side + column)
        if self.schemas.follows_log:
            return [*ties, side + self.order]
        nanoseconds = [side + TIEBREAK] * bool(ties and self.state.tiebreak)
        return [side + self.order, *nanoseconds, *ties]

    def _list(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.sql.quote, names))
