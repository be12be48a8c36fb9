"""Works out what a batch does to the target: which files go, and the rows that replace them.

For each key that the batch touches, what came before its `SINCE` is summed up in one change, the
anchor. The rules then run over the anchor, the logged changes from `SINCE` on, and the batch. The
anchor is the target's own row, unless that has lost values which the log still has.

An SCD2 target keeps its current rows and its closed rows in separate files, so that a batch which
comes in order reads no history.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote

from tablewatch.targets import DataFile
from tablewatch_cdc._engines.base import FILE, Engine
from tablewatch_cdc._model.schemas import DELETED, END, SEQUENCE, START
from tablewatch_cdc._scd.auxiliary import Auxiliary, Batch
from tablewatch_cdc._scd.rules import SINCE, ScdRules
from tablewatch_cdc._target.stored import StoredTable, reaches


class Rewrite(NamedTuple):
    remove: Sequence[DataFile]
    #: Each query's rows go to files of their own.
    queries: list[str]


class Merge:
    def __init__(
        self, engine: Engine, rules: ScdRules, target: StoredTable, log: Auxiliary
    ) -> None:
        self._engine, self._rules, self._target, self._log = engine, rules, target, log
        self._schemas = rules.schemas
        self._path = self._schemas.first_path(END)

    def plan(self, batch: Batch | None) -> Rewrite:
        state, before = self._schemas.state, self._target.state
        if before and before.truncated != state.truncated:
            return self._rebuild(batch)
        if batch is None:
            files = self._to_rewrite(None)
            rows = f"SELECT {self._rules.kept}{f', {START}, {END}' * (state.scd == 2)}"
            query = f"{rows} FROM {self._scan(files)}"
            by_class = [f"{query} WHERE {END} IS {sort}" for sort in ("NULL", "NOT NULL")]
            return Rewrite(files, [] if not files else by_class if state.scd == 2 else [query])
        return self._scd1(batch) if state.scd == 1 else self._scd2(batch)

    def current(self) -> str:
        """The target's rows that are not closed."""
        if self._schemas.state.scd == 1:
            return self._scan(self._target.files)
        found = self._scan([file for file in self._target.files if self._has_open(file)])
        return self._engine.view(f"SELECT * FROM {found} WHERE {END} IS NULL")

    def _rebuild(self, batch: Batch | None) -> Rewrite:
        """A truncate needs every row's sequence, and only the log has those."""
        engine, rules = self._engine, self._rules
        changes = engine.view(rules.settled(self._log.applied()))
        if batch:
            changes = self._with_batch(batch, changes)
        rows = self._upserts(engine.view(rules.last(changes)))
        return Rewrite(self._target.files, [rows])

    def _scd1(self, batch: Batch) -> Rewrite:
        engine, rules = self._engine, self._rules
        stale = rules.join(self.current(), "SEMI", batch.touched)
        changes = batch.changes
        if self._schemas.state.ignore_null_updates:
            stale = engine.keep(f"SELECT * FROM {stale}")
            lowest = rules.sql.null(self._schemas.sequence)
            anchors = f"(SELECT *, {lowest} AS {SEQUENCE}, false AS {DELETED} FROM {stale})"
            if batch.later:
                in_order = rules.matching(anchors, "ANTI", batch.later)
                anchors = f"({in_order} UNION ALL {self._past(batch, batch.later)})"
            changes = self._with_batch(batch, batch.later, f"{anchors} AS anchors")
            changes = engine.view(rules.last(changes))
        files = self._to_rewrite(stale)
        others = f"SELECT {rules.kept} FROM {rules.join(self._scan(files), 'ANTI', batch.touched)}"
        return Rewrite(files, [f"{others} UNION ALL {self._upserts(changes)}"])

    def _scd2(self, batch: Batch) -> Rewrite:
        engine, rules, target = self._engine, self._rules, self._target
        low, end = rules.bound(batch.low), rules.first(END)
        near = [f for f in target.files if self._has_open(f) or reaches(f, self._path, batch.low)]
        found = f"(SELECT * FROM {self._scan(near)} WHERE {END} IS NULL OR {end} >= {low})"
        stale = engine.keep(
            f"SELECT a.*, b.{SINCE} FROM {rules.join(found, 'INNER', batch.touched)}"
            f" WHERE a.{END} IS NULL OR a.{END} >= b.{SINCE}"
        )
        changes = self._with_batch(batch, batch.later, self._anchors(batch, stale))
        history = engine.keep(rules.history(changes))

        files = self._to_rewrite(stale)
        columns = f"SELECT {rules.kept}, {START}, {END} FROM"
        opened = f"{columns} {history} WHERE {END} IS NULL"
        closed = f"{columns} {history} WHERE {END} IS NOT NULL"
        queries = []
        if some := [file for file in files if self._has_open(file)]:
            others = rules.join(self._scan(some), "ANTI", batch.touched)
            opened += f" UNION ALL {columns} {others} WHERE {END} IS NULL"
        if some := [file for file in files if file.nulls.get(self._path) != file.rows]:
            found = self._scan(some)
            others = rules.join(found, "ANTI", batch.touched, f"a.{END} >= b.{SINCE}")
            closed += f" UNION ALL {columns} {others} WHERE {end} >= {low}"
            # Apart, or the file that late changes rewrite would grow with every batch.
            queries.append(f"{columns} {found} WHERE {end} < {low}")
        return Rewrite(files, [opened, closed, *queries])

    def _anchors(self, batch: Batch, stale: str) -> str:
        engine, rules = self._engine, self._rules
        anchors = engine.view(
            f"SELECT {rules.kept}, {START} AS {SEQUENCE}, false AS {DELETED}, {END}"
            f" FROM {stale} WHERE {START} < {SINCE}"
        )
        if not (batch.later and self._schemas.state.untracked):
            return anchors
        # A row has the untracked values of its run's last change, which may be a later one.
        inside = f"(a.{END} IS NULL OR b.{SEQUENCE} < a.{END})"
        split = engine.keep(rules.matching(anchors, "SEMI", batch.later, inside))
        if not engine.count(split):
            return anchors
        # The log may have dropped a past that is older than the untracked columns, and so null.
        past = rules.join(split, "LEFT", f"({self._past(batch, split)})")
        columns = [
            f"{'b' if field.name in self._schemas.state.untracked else 'a'}."
            + rules.sql.quote(field.name)
            for field in self._schemas.kept
        ]
        return engine.view(
            f"SELECT {', '.join(columns)}, a.{SEQUENCE}, a.{DELETED} FROM {past}"
            f" UNION ALL {rules.matching(anchors, 'ANTI', split)}"
        )

    def _past(self, batch: Batch, keys: str) -> str:
        """For each of some keys, one change that stands for those before its `SINCE`."""
        rules = self._rules
        since = f"(SELECT * FROM {rules.join(batch.touched, 'SEMI', keys)})"
        before = rules.join(self._log.applied(), "SEMI", since, f"a.{SEQUENCE} < b.{SINCE}")
        return rules.last(self._engine.view(rules.settled(before)))

    def _with_batch(self, batch: Batch, logged: str | None, *more: str) -> str:
        """The batch's changes, with the logged ones that they did not win a tie against."""
        query = self._rules.union(batch.changes, *more)
        if logged:
            same = f"a.{SEQUENCE} = b.{SEQUENCE}"
            query += f" UNION ALL {self._rules.matching(logged, 'ANTI', batch.changes, same)}"
        return self._engine.view(query)

    def _upserts(self, changes: str) -> str:
        return f"SELECT {self._rules.kept} FROM {changes} WHERE NOT {DELETED}"

    def _to_rewrite(self, stale: str | None) -> list[DataFile]:
        files = self._target.files
        names = {_name(file) for file in self._target.due_for_rewrite(self._schemas.target, files)}
        if stale and files:
            known = set(map(_name, files))
            # With one file, the first row that is found says it all.
            query = f"DISTINCT {FILE} FROM {stale}" if files[1:] else f"{FILE} FROM {stale} LIMIT 1"
            for (name,) in self._engine.rows(f"SELECT {query}"):
                names.add(name if name in known else unquote(name))
            assert names <= known
        return [file for file in files if _name(file) in names]

    def _has_open(self, file: DataFile) -> bool:
        return file.nulls.get(self._path) != 0

    def _scan(self, files: Sequence[DataFile]) -> str:
        return self._target.scan(self._engine, files, self._schemas.target)


def _name(file: DataFile) -> str:
    return file.location.rpartition("/")[2]
