"""Works out what a batch does to the target: which rows go, and the rows that replace them.

A change can only alter what follows it. So for each key that the batch touches, all that came
before its `SINCE` is summed up in one change, the *anchor*, and the rules run again over the
anchor, the logged changes from `SINCE` on, and the batch.

Take an SCD2 key that tracks `city` and not `phone`. It has had three changes, which made two rows:

    logged                        target
    @10 Oaxaca, phone 1           Oaxaca, phone 2   [10, 40)
    @30 Oaxaca, phone 2           Cancun, phone 2   [40, ..)
    @40 Cancun, phone 2

Now `@20 Tijuana, phone 1` comes late.

1. `SINCE` is 20. `Batch.later` has the logged changes from there on: @30 and @40.
2. The *stale* rows are those that are open or end at 20 or later, which here is both. Any row
   that ended earlier stays as it is, and its file is not read.
3. The anchor is the stale row that started before 20, as a change at its start: @10 Oaxaca. But
   that row has the phone of @30, a change that no longer belongs to it. Only then is the
   auxiliary table read below `SINCE`, and gives back phone 1.
4. The rules turn @10, @20, @30 and @40 into the rows that replace the stale ones:

       Oaxaca,  phone 1   [10, 20)
       Tijuana, phone 1   [20, 30)
       Oaxaca,  phone 2   [30, 40)
       Cancun,  phone 2   [40, ..)

A change that comes in order is the same case with nothing later: the open row is stale, and is
its own anchor. Open and closed rows are kept in separate files, so it reads no history.

SCD1 has one row a key, and needs an anchor only to fill in the values that a change leaves out.
"""

from __future__ import annotations

from collections.abc import Sequence

from tablewatch.targets import DataFile
from tablewatch_cdc._engines.base import FILE, ROW, Engine
from tablewatch_cdc._engines.sql import Relation, select, union
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.paths import leads_to
from tablewatch_cdc._model.schemas import DELETED, END, SEQUENCE, START, UNSET
from tablewatch_cdc._scd.auxiliary import Auxiliary, Batch
from tablewatch_cdc._scd.changes import SINCE
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._target.bounds import holding, reaches
from tablewatch_cdc._target.rewrite import Replacement
from tablewatch_cdc._target.stored import StoredTable


def current_rows(
    engine: Engine, rules: ScdRules, target: StoredTable, keys: Relation | None = None
) -> Relation:
    """The target's rows that are not closed; with `keys`, at least those that have one of them."""
    files = [file for file in target.files if _has_open(rules, file)]
    rows = _scan(engine, rules, target, files, keys)
    return rows if rules.state.scd == 1 else select("*", rows, f"{END} IS NULL")


def all_rows(engine: Engine, rules: ScdRules, target: StoredTable) -> Relation:
    return _scan(engine, rules, target, target.files)


def _has_open(rules: ScdRules, file: DataFile) -> bool:
    return rules.state.scd == 1 or file.nulls.get(rules.schemas.first_path(END)) != 0


def _scan(
    engine: Engine,
    rules: ScdRules,
    target: StoredTable,
    files: Sequence[DataFile],
    keys: Relation | None = None,
) -> Relation:
    schema = rules.schemas.target
    if keys:
        files = holding(engine, files, list(map(schema.field, rules.schemas.keys)), keys)
    return target.scan(engine, files, schema)


class Merge:
    def __init__(
        self, engine: Engine, rules: ScdRules, target: StoredTable, auxiliary: Auxiliary
    ) -> None:
        self._engine, self._rules, self._target, self._auxiliary = engine, rules, target, auxiliary
        self._schemas, self._state = rules.schemas, rules.state

    def plan(self, batch: Batch | None, exact: bool) -> Replacement:
        """`exact` asks for all the values of the stale rows, and for none that stays as it is."""
        state, before = self._state, self._target.state or self._state
        reordered = (before.orders, before.tiebreak_orders) != (state.orders, state.tiebreak_orders)
        if (reordered and state.horizon is None) or before.truncated != state.truncated:
            replacement = self._rebuild(batch)
        elif batch is None:
            return Replacement(*[self._engine.empty(self._schemas.target)] * 2)
        elif state.scd == 1:
            replacement = self._scd1(batch, exact)
        else:
            replacement = self._scd2(batch)
            # Most rows after a late change come out the same, and their files can stay.
            exact = exact or self._is_late(batch)
        return self._netted(replacement) if exact else replacement

    def _netted(self, replacement: Replacement) -> Replacement:
        rules, (stale, fresh) = self._rules, replacement
        same = rules.same_values()
        if self._state.scd == 2:
            same += [f"(a.{name} IS NOT DISTINCT FROM b.{name})" for name in (START, END)]
        sides = [rules.join(stale, "ANTI", fresh, *same), rules.join(fresh, "ANTI", stale, *same)]
        return Replacement(*(self._engine.keep(select("*", side)) for side in sides))

    def _rebuild(self, batch: Batch | None) -> Replacement:
        """A truncate or a new order bears on every change, and only the auxiliary table has all."""
        engine, rules, target = self._engine, self._rules, self._target
        changes = rules.settled(self._auxiliary.applied())
        if batch:
            changes = self._with_batch(batch, changes)
        if self._state.scd == 2:
            rows = engine.keep_by_key(rules.history, changes, rules.keys)
        else:
            rows = rules.upserts(engine.keep_by_key(rules.last, changes, rules.keys))
        return Replacement(all_rows(engine, rules, target), rows)

    def _scd1(self, batch: Batch, exact: bool) -> Replacement:
        engine, rules, fills = self._engine, self._rules, self._schemas.fills
        current = current_rows(engine, rules, self._target, batch.touched)
        # Reading the keys alone is most of what makes merge-on-read quick.
        place = dict.fromkeys([*self._schemas.keys, *self._target.partition_by, FILE, ROW])
        columns = "*" if exact or fills else ", ".join(map(rules.sql.quote, place))
        stale = engine.keep(select(columns, rules.join(current, "SEMI", batch.touched)))
        is_decided = batch.count == batch.key_count and not (batch.later or fills)
        if is_decided or self._schemas.needs_last_only:
            return Replacement(stale, rules.upserts(batch.changes))
        anchors = []
        if fills:
            lowest = rules.sql.null(self._schemas.sequence)
            anchors = [select(f"{rules.kept}, {rules.marks(lowest, 'false')}", stale)]
            if batch.later:
                in_order = rules.matching(anchors[0], "ANTI", batch.later)
                anchors = [in_order, self._past(batch, batch.later)]
            anchors += self._soft_deletes(batch, *anchors)
        changes = self._with_batch(batch, batch.later, *anchors)
        return Replacement(
            stale, rules.upserts(engine.keep_by_key(rules.last, changes, rules.keys))
        )

    def _scd2(self, batch: Batch) -> Replacement:
        engine, rules, target = self._engine, self._rules, self._target
        near = [f for f in target.files if _has_open(rules, f) or self._may_end_late(f, batch)]
        found = _scan(engine, rules, target, near, batch.touched)
        is_plain = not (self._state.untracked or self._schemas.fills)
        if is_plain and batch.count == batch.key_count and not self._is_late(batch):
            return self._in_order(batch, select("*", found, f"{END} IS NULL"))
        pairs = rules.join(found, "INNER", batch.touched)
        is_stale = f"a.{END} IS NULL OR {rules.ordered(f'a.{END}')} >= b.{SINCE}"
        stale = engine.keep(select(f"a.*, b.{SINCE}", pairs, is_stale))
        anchors = self._anchors(batch, stale)
        changes = self._with_batch(batch, batch.later, anchors, *self._soft_deletes(batch, anchors))
        return Replacement(stale, engine.keep_by_key(rules.history, changes, rules.keys))

    def _in_order(self, batch: Batch, current: Relation) -> Replacement:
        """The usual batch needs no sorting: each key has one change, which ends its open row."""
        rules, never = self._rules, self._rules.sql.null(self._schemas.sequence)
        same = " AND ".join(f"({each})" for each in [f"NOT b.{DELETED}", *rules.same_values()])
        marked = f"a.*, b.{SEQUENCE}, {same} AS __tw_same"
        pairs = self._engine.keep(select(marked, rules.join(current, "INNER", batch.changes)))
        if self._engine.count(
            select("1", pairs, f"{rules.ordered(START)} >= {rules.ordered(SEQUENCE)}")
        ):
            raise ApplyError(
                "the target has a row whose change is missing from the auxiliary table",
                "Restore that table, or delete the same keys from the target too.",
            )
        stale = select("*", pairs, "NOT __tw_same")
        news = rules.join(batch.changes, "ANTI", select(rules.keys, pairs, "__tw_same"))
        closed = select(f"{rules.kept}, {START}, {SEQUENCE} AS {END}", stale)
        opened = select(f"{rules.kept}, {SEQUENCE}, {never}", news, f"NOT {DELETED}")
        return Replacement(stale, union(closed, opened))

    def _is_late(self, batch: Batch) -> bool:
        """An older dump takes the later changes that it makes needless out of the log."""
        return bool(batch.later or (self._state.dumps and batch.low < max(self._state.dumps)))

    def _may_end_late(self, file: DataFile, batch: Batch) -> bool:
        """A row ends with a change, so none is stale unless the batch has later ones."""
        if not self._is_late(batch):
            return False
        is_text_order = any(name in self._state.orders for name in self._state.sequence_by[:1])
        path = self._schemas.first_path(END)
        return is_text_order or reaches(file, path, batch.low, self._schemas.parts[0])

    def _anchors(self, batch: Batch, stale: Relation) -> Relation:
        engine, rules = self._engine, self._rules
        as_change = f"{rules.kept}, {rules.marks(START, 'false')}, {END}"
        anchors = select(as_change, stale, f"{rules.ordered(START)} < {SINCE}")
        if not (batch.later and self._state.untracked):
            return anchors
        # A row has the untracked values of its run's last change, which may be a later one.
        inside = f"(a.{END} IS NULL OR b.{rules.order} < {rules.ordered(f'a.{END}')})"
        split = engine.keep(rules.matching(anchors, "SEMI", batch.later, inside))
        if not engine.count(split):
            return anchors
        # LEFT, since a lateness limit may have dropped a past from before there were untracked
        # columns. They were null then.
        past = rules.join(split, "LEFT", self._past(batch, split))
        columns = []
        for name in self._schemas.change.names:
            quoted, untracked = rules.sql.quote(name), self._state.untracked
            if name not in untracked and leads_to(name, untracked):
                columns.append(f"coalesce(b.{quoted}, a.{quoted}) AS {quoted}")
            else:
                columns.append(f"{'b' if name in untracked else 'a'}.{quoted}")
        return union(select(", ".join(columns), past), rules.matching(anchors, "ANTI", split))

    def _soft_deletes(self, batch: Batch, *anchors: Relation) -> list[Relation]:
        """Anchors for the keys that had no row, and yet have a change that leaves values out."""
        engine, rules = self._engine, self._rules
        if not (self._state.has_soft_deletes and self._state.unchanged):
            return []
        changes = rules.union(batch.changes, *filter(None, [batch.later]))
        partial = select(rules.keys, changes, f"{UNSET} IS NOT NULL")
        keys = engine.keep(select("*", rules.join(partial, "ANTI", rules.union(*anchors))))
        return [select("*", self._past(batch, keys), DELETED)] if engine.count(keys) else []

    def _past(self, batch: Batch, keys: Relation) -> Relation:
        """For each of some keys, one change that stands for those before its `SINCE`."""
        rules = self._rules
        since = select("*", rules.join(batch.touched, "SEMI", keys))
        earlier = f"a.{rules.order} < b.{SINCE}"
        return rules.last(
            rules.settled(rules.join(self._auxiliary.applied(), "SEMI", since, earlier))
        )

    def _with_batch(self, batch: Batch, logged: Relation | None, *more: Relation) -> Relation:
        """The batch's changes, with the logged ones that they did not win a tie against."""
        rules = self._rules
        if logged:
            more = (*more, rules.matching(logged, "ANTI", batch.changes, rules.same_place))
        changes = rules.union(batch.changes, *more)
        # The rules for a log read their changes several times.
        return self._engine.keep(changes) if more and self._schemas.follows_log else changes
