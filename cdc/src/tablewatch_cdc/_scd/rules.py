"""The rules of SCD1 and SCD2, as SQL that every engine runs. Nothing here runs it.

A relation of *changes* has the kept columns, `SEQUENCE` and `DELETED`; a delete's values are
null. It is *settled* if it has at most one change for each key and sequence.

The target is a function of the settled changes alone. Sort a key's changes by sequence:

- SCD1: the last one decides.
- SCD2: neighbouring upserts with equal tracked values are a run, and each run is a row. It
  starts with its first change, has the values of its last, and ends with the change after it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._model.schemas import BATCH, DELETED, END, SEQUENCE, START, Schemas

#: In a relation of touched keys, the lowest sequence that the batch has for the key.
SINCE = "__tw_since"
_SO_FAR = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"


class ScdRules:
    def __init__(self, schemas: Schemas, dialect: Dialect) -> None:
        self.schemas = schemas
        self.sql = dialect
        self.keys = self._list(schemas.keys)
        self.kept = self._list(field.name for field in schemas.kept)
        self.change = f"{self.kept}, {SEQUENCE}, {DELETED}"
        self._in_order = f"PARTITION BY {self.keys} ORDER BY {SEQUENCE} NULLS FIRST"

    def join(self, left: str, kind: str, right: str, *conditions: str) -> str:
        """A join on the keys, with the sides named `a` and `b`."""
        keys = [f"a.{name} = b.{name}" for name in map(self.sql.quote, self.schemas.keys)]
        return f"{left} AS a {kind} JOIN {right} AS b ON {' AND '.join([*keys, *conditions])}"

    def matching(self, left: str, kind: str, right: str, *conditions: str) -> str:
        """The changes of `left` that have a partner (SEMI), or have none (ANTI)."""
        return f"SELECT {self.change} FROM {self.join(left, kind, right, *conditions)}"

    def union(self, *relations: str) -> str:
        return " UNION ALL ".join(f"SELECT {self.change} FROM {each}" for each in relations)

    def first(self, column: str) -> str:
        """The first part of a column that holds sequences."""
        if len(self.schemas.parts) == 1:
            return column
        return f"{column}.{self.sql.quote(self.schemas.state.sequence_by[0])}"

    def bound(self, value: Any) -> str:
        """A value of the sequence's first part."""
        return self.sql.literal(value, self.schemas.parts[0])

    def sequence(self, parts: Sequence[str]) -> str:
        if len(parts) == 1:
            return parts[0]
        return self.sql.struct(zip(self.schemas.state.sequence_by, parts, strict=True))

    def values_if(self, condition: str) -> str:
        """The kept columns, with nulls for values unless the condition holds."""
        columns = []
        for field in self.schemas.kept:
            name = self.sql.quote(field.name)
            is_key = field.name in self.schemas.keys
            value = name if is_key else f"CASE WHEN {condition} THEN {name} END"
            columns.append(f"{value} AS {name}")
        return ", ".join(columns)

    def touched(self, changes: str) -> str:
        return f"SELECT {self.keys}, min({SEQUENCE}) AS {SINCE} FROM {changes} GROUP BY {self.keys}"

    def same_values(self) -> list[str]:
        """Conditions under which the rows `a` and `b` of a join have equal values."""
        return [
            " IS NOT DISTINCT FROM ".join(
                f"({self.sql.comparable(f'{side}.{self.sql.quote(field.name)}', field.type)})"
                for side in "ab"
            )
            for field in self.schemas.values
        ]

    def ranked(self, changes: str) -> str:
        """The tie rule. Of the changes at one key and sequence, the winner gets `__tw_place` 1.

        A delete wins. Among upserts the greatest wins, by the values in the order of their
        columns' names, null lowest. Equal changes share a `__tw_rank`, and among them one that is
        not `__tw_new` comes first.
        """
        fields = sorted(self.schemas.values, key=lambda field: field.name.lower())
        values = [self.sql.comparable(self.sql.quote(f.name), f.type) for f in fields]
        order = ", ".join(f"{each} DESC NULLS LAST" for each in [DELETED, *values])
        window = f"PARTITION BY {self.keys}, {SEQUENCE} ORDER BY {order}"
        return (
            f"SELECT *, dense_rank() OVER ({window}) AS __tw_rank,"
            f" row_number() OVER ({window}, __tw_new) AS __tw_place FROM {changes}"
        )

    def settled(self, log: str) -> str:
        """A change is logged over an earlier batch's only if it wins their tie."""
        return self._first_of(log, f"PARTITION BY {self.keys}, {SEQUENCE} ORDER BY {BATCH} DESC")

    def last(self, changes: str) -> str:
        """One change for each key, which stands for all of its settled changes."""
        window = f"PARTITION BY {self.keys} ORDER BY {SEQUENCE} DESC NULLS LAST"
        return self._first_of(self._filled(changes), window)

    def history(self, changes: str) -> str:
        """The SCD2 rows for settled changes."""
        window = f"OVER ({self._in_order})"
        values = [self.sql.comparable(self.sql.quote(f.name), f.type) for f in self.schemas.tracked]
        differs = [f"({value}) IS DISTINCT FROM (lag({value}) {window})" for value in values]
        opens = " OR ".join([DELETED, f"coalesce(lag({DELETED}) {window}, true)", *differs])
        marked = f"(SELECT {self.change}, {opens} AS __tw_opens FROM {self._filled(changes)}) AS m"
        end = f"lead({SEQUENCE}) {window} AS {END}"
        if self.schemas.state.untracked:
            opened = f"CASE WHEN __tw_opens THEN {SEQUENCE} END"
            start = self.sql.last_value(opened, f"{self._in_order} {_SO_FAR}")
            closes = f"coalesce(lead(__tw_opens) {window}, true)"
            runs = f"SELECT *, {start} AS {START}, {end}, {closes} AS __tw_closes FROM {marked}"
            wanted = f"__tw_closes AND NOT {DELETED}"
        else:
            # All the changes of a run are equal, so its first can stand for it.
            runs = f"SELECT *, {SEQUENCE} AS {START}, {end} FROM {marked} WHERE __tw_opens"
            wanted = f"NOT {DELETED}"
        return f"SELECT {self.kept}, {START}, {END} FROM ({runs}) AS r WHERE {wanted}"

    def _filled(self, changes: str) -> str:
        """Where null updates are ignored, a null takes the key's last value since a delete."""
        if not self.schemas.state.ignore_null_updates:
            return changes
        deletes = f"sum(CAST({DELETED} AS INTEGER)) OVER ({self._in_order} {_SO_FAR})"
        life = f"PARTITION BY {self.keys}, __tw_life ORDER BY {SEQUENCE} NULLS FIRST {_SO_FAR}"
        names = [self.sql.quote(field.name) for field in self.schemas.values]
        values = [f"{self.sql.last_value(name, life)} AS {name}" for name in names]
        return (
            f"(SELECT {', '.join([self.keys, *values])}, {SEQUENCE}, {DELETED}"
            f" FROM (SELECT *, {deletes} AS __tw_life FROM {changes}) AS l) AS f"
        )

    def _first_of(self, changes: str, window: str) -> str:
        numbered = f"SELECT *, row_number() OVER ({window}) AS __tw_place FROM {changes}"
        return f"SELECT {self.change} FROM ({numbered}) AS n WHERE __tw_place = 1"

    def _list(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.sql.quote, names))
