"""The rules of SCD1 and SCD2, as SQL that every engine runs. Nothing here runs it.

The target is a function of the settled changes alone. Sort a key's changes by place, and give a
column that a change leaves as it was the value from the change before. Then:

- SCD1: the last one decides.
- SCD2: a change is *shown* if its sequence is below that of every change after it, since a row
  cannot be empty or end before it starts. Neighbouring shown upserts with equal tracked values
  are a run, and each run is a row. It starts with its first change, has the values of its last,
  and ends with the change after it.
"""

from __future__ import annotations

from tablewatch_cdc._engines.sql import Join, Relation, select
from tablewatch_cdc._model.schemas import BATCH, DELETED, END, SEQUENCE, START, TIEBREAK, UNSET
from tablewatch_cdc._scd.changes import ChangeSql

_SO_FAR = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW"


class ScdRules(ChangeSql):
    def ranked(self, changes: Relation) -> Relation:
        """The tie rule. Of the changes at one key and place, the winner gets `__tw_place` 1.

        Unless `TIEBREAK` decides, a delete wins. Among upserts the greatest wins, by the values
        in the order of their columns' names, null lowest. Equal changes share a `__tw_rank`, and
        among them one that is not `__tw_new` comes first.

        In a log the upsert wins: a delete at its position is the first half of the same update.
        """
        fields = sorted(self.schemas.values, key=lambda field: field.name.lower())
        values = [self.sql.comparable(self.sql.quote(f.name), f.type) for f in fields]
        # Last of all comes the spelling, since two texts can be the same time.
        deleted = f"NOT {DELETED}" if self.schemas.follows_log else DELETED
        values += [UNSET] * bool(self.state.unchanged)
        criteria = [*[TIEBREAK] * self.state.tiebreak, deleted, *values, SEQUENCE]
        order = ", ".join(f"{each} DESC NULLS LAST" for each in criteria)
        window = f"PARTITION BY {self.keys}, {self.place} ORDER BY {order}"
        return select(
            f"*, dense_rank() OVER ({window}) AS __tw_rank,"
            f" row_number() OVER ({window}, __tw_new) AS __tw_place",
            changes,
        )

    def settled(self, logged: Relation | Join) -> Relation:
        """A change is logged over an earlier batch's only if it wins their tie."""
        window = f"PARTITION BY {self.keys}, {self.place} ORDER BY {BATCH} DESC, {SEQUENCE} DESC"
        return self.first_of(logged, window)

    def last(self, changes: Relation) -> Relation:
        """One change for each key, which stands for all of its settled changes."""
        window = f"PARTITION BY {self.keys} ORDER BY {self.backwards}"
        return self.first_of(self.filled(changes), window)

    def last_logged(self, logged: Relation) -> Relation:
        """`last` of `settled` in one step, for changes that have all their values."""
        window = f"PARTITION BY {self.keys} ORDER BY {self.backwards}, {BATCH} DESC"
        return self.first_of(logged, window)

    def upserts(self, changes: Relation) -> Relation:
        """The SCD1 rows for one change a key."""
        return select(self.kept, changes, f"NOT {DELETED}")

    def history(self, changes: Relation) -> Relation:
        """The SCD2 rows for settled changes."""
        in_order = f"PARTITION BY {self.keys} ORDER BY {self.order} NULLS FIRST"
        window, changes = f"OVER ({in_order})", self._shown(self.filled(changes))
        values = [self.sql.comparable(self.sql.quote(f.name), f.type) for f in self.schemas.tracked]
        differs = [f"({value}) IS DISTINCT FROM (lag({value}) {window})" for value in values]
        opens = " OR ".join([DELETED, f"coalesce(lag({DELETED}) {window}, true)", *differs])
        marked = select(f"{self.change}, {opens} AS __tw_opens", changes)
        end = f"lead({SEQUENCE}) {window} AS {END}"
        if not self.state.untracked:
            # All the changes of a run are equal, so its first can stand for it.
            runs = select(f"*, {SEQUENCE} AS {START}, {end}", marked, "__tw_opens")
            return select(self.row, runs, f"NOT {DELETED}")
        opened = f"CASE WHEN __tw_opens THEN {SEQUENCE} END"
        start = self.sql.last_value(opened, f"{in_order} {_SO_FAR}")
        closes = f"coalesce(lead(__tw_opens) {window}, true)"
        runs = select(f"*, {start} AS {START}, {end}, {closes} AS __tw_closes", marked)
        return select(self.row, runs, f"__tw_closes AND NOT {DELETED}")

    def filled(self, changes: Relation) -> Relation:
        """Each change with all its values, at a place that `forwards` sorts rightly.

        An unchanged column or an ignored null takes the key's last value since a delete.
        """
        if self.schemas.follows_log:
            changes = self.with_reads_moved(changes)
        if not self.schemas.fills:
            return changes
        so_far = f"ORDER BY {self.forwards} {_SO_FAR}"
        columns = {name: self.sql.quote(name) for name in self.schemas.change.names}
        if self.state.ignore_null_updates:
            life = f"PARTITION BY {self.keys}, __tw_life {so_far}"
            for field in self.schemas.values:
                columns[field.name] = self.sql.last_value(columns[field.name], life)
            deletes = f"sum(CAST({DELETED} AS INTEGER)) OVER (PARTITION BY {self.keys} {so_far})"
            return select(self.sql.named(columns), select(f"*, {deletes} AS __tw_life", changes))
        for name in self.state.unchanged:
            # In a struct, so that a null counts as a value. A delete's nulls do too.
            is_given = f"{columns[name]} IS NOT NULL OR NOT {self.leaves(name)}"
            given = f"CASE WHEN {is_given} THEN {self.sql.struct([('v', columns[name])])} END"
            columns[name] = (
                f"({self.sql.last_value(given, f'PARTITION BY {self.keys} {so_far}')}).v"
            )
        return select(self.sql.named(columns), changes)

    def _shown(self, changes: Relation) -> Relation:
        if not self.ties:
            return changes
        keys = f"PARTITION BY {self.keys}"
        following = f"lead({self.order}) OVER ({keys} ORDER BY {self.forwards})"
        if self.schemas.follows_log:
            frame = "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
            following = f"min({self.order}) OVER ({keys} ORDER BY {self.backwards} {frame})"
        marked = select(f"*, {following} AS __tw_next", changes)
        return select(self.change, marked, f"__tw_next IS NULL OR {self.order} < __tw_next")
