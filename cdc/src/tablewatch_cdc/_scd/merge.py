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

SCD1 has one row a key, and needs an anchor only to fill in nulls that are to be ignored.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from tablewatch.targets import DataFile
from tablewatch_cdc._engines.base import FILE, Engine
from tablewatch_cdc._engines.sql import Relation, select, union
from tablewatch_cdc._model.schemas import END, START
from tablewatch_cdc._scd.auxiliary import Auxiliary, Batch
from tablewatch_cdc._scd.rules import SINCE, ScdRules
from tablewatch_cdc._target.stored import StoredTable, reaches


class Rewrite(NamedTuple):
    remove: Sequence[DataFile]
    #: Each query's rows go to files of their own.
    queries: list[Relation]


def current_rows(
    engine: Engine, rules: ScdRules, target: StoredTable, keys: Relation | None = None
) -> Relation:
    """The target's rows that are not closed; with `keys`, at least those that have one of them."""
    schemas = rules.schemas
    if rules.state.scd == 1:
        return target.scan(engine, target.files, schemas.target)
    files = [file for file in target.files if file.nulls.get(schemas.first_path(END)) != 0]
    return select("*", target.scan(engine, files, schemas.target), f"{END} IS NULL")


class Merge:
    def __init__(
        self, engine: Engine, rules: ScdRules, target: StoredTable, auxiliary: Auxiliary
    ) -> None:
        self._engine, self._rules, self._target, self._auxiliary = engine, rules, target, auxiliary
        self._schemas, self._state = rules.schemas, rules.state
        self._path = self._schemas.first_path(END)

    def plan(self, batch: Batch | None) -> Rewrite:
        state, before = self._state, self._target.state
        assert before
        reordered = before.orders != state.orders and state.horizon is None
        if reordered or before.truncated != state.truncated:
            return self._rebuild(batch)
        if batch is None:
            files = self._to_rewrite(None)
            return Rewrite(files, self._by_class(self._scan(files)) if files else [])
        return self._scd1(batch) if state.scd == 1 else self._scd2(batch)

    def _by_class(self, rows: Relation) -> list[Relation]:
        classes = [""] if self._state.scd == 1 else [f"{END} IS NULL", f"{END} IS NOT NULL"]
        return [select(self._rules.row, rows, each) for each in classes]

    def _rebuild(self, batch: Batch | None) -> Rewrite:
        """A truncate or a new order bears on every change, and only the auxiliary table has all."""
        rules = self._rules
        changes = rules.settled(self._auxiliary.applied())
        if batch:
            changes = self._with_batch(batch, changes)
        if self._state.scd == 1:
            return Rewrite(self._target.files, [rules.upserts(rules.last(changes))])
        return Rewrite(
            self._target.files, self._by_class(self._engine.keep(rules.history(changes)))
        )

    def _scd1(self, batch: Batch) -> Rewrite:
        engine, rules = self._engine, self._rules
        stale = select("*", rules.join(self._scan(self._target.files), "SEMI", batch.touched))
        changes = batch.changes
        if self._state.ignore_null_updates:
            stale = engine.keep(stale)
            lowest = rules.sql.null(self._schemas.sequence)
            anchors = select(f"{rules.kept}, {rules.marks(lowest, 'false')}", stale)
            if batch.later:
                in_order = rules.matching(anchors, "ANTI", batch.later)
                anchors = union(in_order, self._past(batch, batch.later))
            changes = rules.last(self._with_batch(batch, batch.later, anchors))
        files = self._to_rewrite(stale)
        others = select(rules.kept, rules.join(self._scan(files), "ANTI", batch.touched))
        return Rewrite(files, [union(others, rules.upserts(changes))])

    def _scd2(self, batch: Batch) -> Rewrite:
        engine, rules, target = self._engine, self._rules, self._target
        low, end = rules.bound(batch.low), rules.first(rules.ordered(END))
        near = [f for f in target.files if self._has_open(f) or self._may_end_late(f, batch)]
        found = select("*", self._scan(near), f"{END} IS NULL OR {end} >= {low}")
        ends_late = f"{rules.ordered(f'a.{END}')} >= b.{SINCE}"
        pairs = rules.join(found, "INNER", batch.touched)
        stale = engine.keep(select(f"a.*, b.{SINCE}", pairs, f"a.{END} IS NULL OR {ends_late}"))
        changes = self._with_batch(batch, batch.later, self._anchors(batch, stale))
        opened, closed = self._by_class(engine.keep(rules.history(changes)))

        files = self._to_rewrite(stale)
        queries = []
        if some := [file for file in files if self._has_open(file)]:
            others = rules.join(self._scan(some), "ANTI", batch.touched)
            opened = union(opened, select(rules.row, others, f"{END} IS NULL"))
        if some := [file for file in files if file.nulls.get(self._path) != file.rows]:
            found = self._scan(some)
            others = rules.join(found, "ANTI", batch.touched, ends_late)
            closed = union(closed, select(rules.row, others, f"{end} >= {low}"))
            # Apart, or the file that late changes rewrite would grow with every batch.
            queries.append(select(rules.row, found, f"{end} < {low}"))
        return Rewrite(files, [opened, closed, *queries])

    def _may_end_late(self, file: DataFile, batch: Batch) -> bool:
        """A row ends with a change, so none is stale unless the batch has later ones."""
        if not batch.later:
            return False
        is_text_order = any(name in self._state.orders for name in self._state.sequence_by[:1])
        return is_text_order or reaches(file, self._path, batch.low, self._schemas.parts[0])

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
        columns = [
            f"{'b' if name in self._state.untracked else 'a'}.{rules.sql.quote(name)}"
            for name in self._schemas.change.names
        ]
        return union(select(", ".join(columns), past), rules.matching(anchors, "ANTI", split))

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
            more = (*more, rules.matching(logged, "ANTI", batch.changes, rules.same_sequence))
        return rules.union(batch.changes, *more)

    def _to_rewrite(self, stale: Relation | None) -> list[DataFile]:
        files = self._target.files
        names = {_name(file) for file in self._target.due_for_rewrite(self._schemas.target, files)}
        if stale and files:
            known = set(map(_name, files))
            # With one file, the first row that is found says it all.
            query = select(f"DISTINCT {FILE}", stale, then="" if files[1:] else "LIMIT 1")
            for (name,) in self._engine.rows(query):
                names.add(name if name in known else unquote(name))
            assert names <= known
        return [file for file in files if _name(file) in names]

    def _has_open(self, file: DataFile) -> bool:
        return file.nulls.get(self._path) != 0

    def _scan(self, files: Sequence[DataFile]) -> Relation:
        return self._target.scan(self._engine, files, self._schemas.target)


def _name(file: DataFile) -> str:
    return file.location.rpartition("/")[2]
