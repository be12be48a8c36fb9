"""The rules of SCD1 and SCD2, as SQL that every engine runs. Nothing here runs it.

A relation of *changes* has the columns of `Schemas.change`: the kept ones, a sequence, and
whether the change is a delete, whose values are null. It is *settled* if it has at most one
change for each key and sequence.

The target is a function of the settled changes alone. Sort a key's changes by sequence:

- SCD1: the last one decides.
- SCD2: neighbouring upserts with equal tracked values are a run, and each run is a row. It
  starts with its first change, has the values of its last, and ends with the change after it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._engines.sql import Join, Relation, join, select, union
from tablewatch_cdc._model.schemas import BATCH, DELETED, END, SEQUENCE, START, TIEBREAK, Schemas
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.values import from_text
from tablewatch_cdc._scd.text_keys import sort_key

#: In a relation of touched keys, the lowest sequence that the batch has for the key.
SINCE = "__tw_since"
_SO_FAR = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"


class ScdRules:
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
        self.same_sequence = f"a.{self.order} = b.{self.order}"
        self._in_order = f"PARTITION BY {self.keys} ORDER BY {self.order} NULLS FIRST"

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

    def marks(self, sequence: str, deleted: str, tiebreak: str = "0") -> str:
        """The columns that make a change of a row's kept columns."""
        marks = {SEQUENCE: sequence, DELETED: deleted, self.order: self.ordered(sequence)}
        marks |= {TIEBREAK: f"CAST({tiebreak} AS BIGINT)"} if self.state.tiebreak else {}
        return self.sql.named(marks)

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
        since = f"min({self.order}) AS {SINCE}"
        return select(f"{self.keys}, {since}", changes, then=f"GROUP BY {self.keys}")

    def same_values(self) -> list[str]:
        """Conditions under which the rows `a` and `b` of a join have equal values."""
        return [
            " IS NOT DISTINCT FROM ".join(
                f"({self.sql.comparable(f'{side}.{self.sql.quote(field.name)}', field.type)})"
                for side in "ab"
            )
            for field in self.schemas.values
        ]

    def ranked(self, changes: Relation) -> Relation:
        """The tie rule. Of the changes at one key and sequence, the winner gets `__tw_place` 1.

        Unless `TIEBREAK` decides, a delete wins. Among upserts the greatest wins, by the values
        in the order of their columns' names, null lowest. Equal changes share a `__tw_rank`, and
        among them one that is not `__tw_new` comes first.
        """
        fields = sorted(self.schemas.values, key=lambda field: field.name.lower())
        values = [self.sql.comparable(self.sql.quote(f.name), f.type) for f in fields]
        # Last of all comes the spelling, since two texts can be the same time.
        criteria = [*[TIEBREAK] * self.state.tiebreak, DELETED, *values, SEQUENCE]
        order = ", ".join(f"{each} DESC NULLS LAST" for each in criteria)
        window = f"PARTITION BY {self.keys}, {self.order} ORDER BY {order}"
        return select(
            f"*, dense_rank() OVER ({window}) AS __tw_rank,"
            f" row_number() OVER ({window}, __tw_new) AS __tw_place",
            changes,
        )

    def settled(self, logged: Relation | Join) -> Relation:
        """A change is logged over an earlier batch's only if it wins their tie."""
        window = f"PARTITION BY {self.keys}, {self.order} ORDER BY {BATCH} DESC, {SEQUENCE} DESC"
        return self._first_of(logged, window)

    def last(self, changes: Relation) -> Relation:
        """One change for each key, which stands for all of its settled changes."""
        window = f"PARTITION BY {self.keys} ORDER BY {self.order} DESC NULLS LAST"
        return self._first_of(self._filled(changes), window)

    def upserts(self, changes: Relation) -> Relation:
        """The SCD1 rows for one change a key."""
        return select(self.kept, changes, f"NOT {DELETED}")

    def history(self, changes: Relation) -> Relation:
        """The SCD2 rows for settled changes."""
        window = f"OVER ({self._in_order})"
        values = [self.sql.comparable(self.sql.quote(f.name), f.type) for f in self.schemas.tracked]
        differs = [f"({value}) IS DISTINCT FROM (lag({value}) {window})" for value in values]
        opens = " OR ".join([DELETED, f"coalesce(lag({DELETED}) {window}, true)", *differs])
        marked = select(f"{self.change}, {opens} AS __tw_opens", self._filled(changes))
        end = f"lead({SEQUENCE}) {window} AS {END}"
        if not self.state.untracked:
            # All the changes of a run are equal, so its first can stand for it.
            runs = select(f"*, {SEQUENCE} AS {START}, {end}", marked, "__tw_opens")
            return select(self.row, runs, f"NOT {DELETED}")
        opened = f"CASE WHEN __tw_opens THEN {SEQUENCE} END"
        start = self.sql.last_value(opened, f"{self._in_order} {_SO_FAR}")
        closes = f"coalesce(lead(__tw_opens) {window}, true)"
        runs = select(f"*, {start} AS {START}, {end}, {closes} AS __tw_closes", marked)
        return select(self.row, runs, f"__tw_closes AND NOT {DELETED}")

    def _filled(self, changes: Relation) -> Relation:
        """Where null updates are ignored, a null takes the key's last value since a delete."""
        if not self.state.ignore_null_updates:
            return changes
        deletes = f"sum(CAST({DELETED} AS INTEGER)) OVER ({self._in_order} {_SO_FAR})"
        life = f"PARTITION BY {self.keys}, __tw_life ORDER BY {self.order} NULLS FIRST {_SO_FAR}"
        columns = {name: self.sql.quote(name) for name in self.schemas.change.names}
        for field in self.schemas.values:
            columns[field.name] = self.sql.last_value(columns[field.name], life)
        return select(self.sql.named(columns), select(f"*, {deletes} AS __tw_life", changes))

    def _first_of(self, changes: Relation | Join, window: str) -> Relation:
        numbered = select(f"*, row_number() OVER ({window}) AS __tw_place", changes)
        return select(self.change, numbered, "__tw_place = 1")

    def _list(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.sql.quote, names))
