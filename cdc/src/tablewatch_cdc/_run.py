"""One attempt to bring a target up to date, and the order of its commits.

1. A new target is created without rows, which gives it the id that its log will carry.
2. The batch is committed to the log with the next state. From here on it counts.
3. The target's rows are committed with that same state.

Each commit is made on condition that its table is as it was read. So the log is at most one batch
ahead of the target, and whoever finds it ahead does step 3 before reading the source.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from tablewatch.targets import CommitConflictError, TargetWriter
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.schemas import Schemas, check_options, evolve
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._scd.auxiliary import Auxiliary, Batch
from tablewatch_cdc._scd.merge import Merge
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._shape.intake import Intake
from tablewatch_cdc._sources.base import Rows
from tablewatch_cdc._target.stored import StoredTable


class Run:
    _target: StoredTable
    _log: StoredTable
    #: The log's state, unless the log is missing or another target's.
    _logged: TargetState | None

    def __init__(
        self, writer: TargetWriter, options: Options, start: Callable[[], Engine], summary: Summary
    ) -> None:
        self._writer, self._options, self._start, self._summary = writer, options, start, summary
        self._read()
        if self.state:
            check_options(options, self.state)
        while self._logged and self.state and self._logged.batch > self.state.batch:
            with closing(start()) as engine:
                rules = ScdRules(Schemas(self._logged), engine.dialect)
                log = Auxiliary(engine, rules, self._log)
                self._merge(engine, rules, log, log.pending(), self._logged)
            self._read()
            check_options(options, self.state)

    @property
    def state(self) -> TargetState | None:
        return self._target.state

    def apply(self, rows: Rows) -> None:
        options, summary = self._options, self._summary
        begun = evolve(self.state, options, rows.schema)
        self._target.check_types(begun)
        self._log.check_types(begun)
        counts = Summary(target=summary.target, format=summary.format)
        with closing(self._start()) as engine:
            rules = ScdRules(Schemas(begun), engine.dialect)
            intake = Intake(engine, rules, options, counts)
            for stored in (self._target, self._log) if self._logged else ():
                scan = partial(stored.scan, engine, stored.files, stored.schema)
                intake.refuse_rounding(scan, stored.schema)
            if options.sequence_by:
                changes, state = intake.feed(rows)
                sources = state.sources | rows.positions()
            else:
                current = Merge(
                    engine, rules, self._target, Auxiliary(engine, rules, self._log)
                ).current()
                changes, state = intake.mirror(rows, current)
                sources = rows.positions()
            state = replace(state, batch=state.batch + 1, sources=sources)
            rules = ScdRules(Schemas(state), engine.dialect)
            log = Auxiliary(engine, rules, self._log)
            batch = log.place(engine.view(f"SELECT * FROM {changes} WHERE {log.stands()}"))
            batch = batch and log.admit(batch, counts)
            counts.applied = batch.count if batch else 0

            if self.state is None:
                self._target = self._target.create(begun)
                summary.committed = True
                summary.version = self._target.version
            if batch or self._differs(state):
                state = log.append(batch)
                # Counted now: if another run finishes this batch, the next attempt finds nothing.
                self._count(counts)
                self._merge(engine, rules, log, batch, state)
            elif not summary.applied:
                self._count(counts)

    def _differs(self, state: TargetState) -> bool:
        before = self.state
        assert before
        return (state.truncated, state.sources) != (before.truncated, before.sources) or Schemas(
            state
        ).target != Schemas(before).target

    def _merge(
        self,
        engine: Engine,
        rules: ScdRules,
        log: Auxiliary,
        batch: Batch | None,
        state: TargetState,
    ) -> None:
        remove, queries = Merge(engine, rules, self._target, log).plan(batch)
        add = self._target.write(engine, state, queries)
        self._summary.version = self._target.commit(state, add, remove)
        self._summary.committed = True

    def _count(self, counts: Summary) -> None:
        for name in ("read", "applied", "duplicates", "ties", "rejected"):
            setattr(self._summary, name, getattr(self._summary, name) + getattr(counts, name))

    def _read(self) -> None:
        # In this order the log is never behind.
        self._target = StoredTable(self._writer, is_log=False)
        self._log = StoredTable(self._writer.auxiliary(), is_log=True)
        state, logged = self._target.state, self._log.state
        self._summary.version = self._target.version
        self._logged = logged if state and logged and logged.id == state.id else None
        ahead = (self._logged.batch if self._logged else 0) - (state.batch if state else 0)
        if ahead < 0:
            raise ApplyError(
                "the target's auxiliary table is missing, or older than the target",
                "Restore it, or apply to a new target.",
            )
        if ahead > 1:
            if StoredTable(self._writer, is_log=False).state != state:
                raise CommitConflictError
            raise ApplyError(
                f"the target was set back by {ahead} batches, and its auxiliary table was not",
                "Bring the target forward again, or set the auxiliary table back as far.",
            )
