"""The way of a batch: source -> shape -> auxiliary table -> target, and the order of its commits.

1. A new target is created without rows, which gives it the id that its auxiliary table carries.
2. The target's new files are written. So a batch that cannot be merged fails before it counts.
3. The batch is committed to the auxiliary table with the next state. From here on it counts.
4. The target's files are committed with that same state.

Each commit is made on condition that its table is as it was read. So the auxiliary table is at
most one batch ahead of the target, and whoever finds it so does steps 2 and 4 for that batch first.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from tablewatch import ConfigError, Table
from tablewatch.targets import CommitConflictError, Edit, Rules, TargetWriter
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.recall import amends, remembered
from tablewatch_cdc._model.schemas import Schemas, source_columns
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import COUNTS, Summary
from tablewatch_cdc._scd.auxiliary import Auxiliary, Batch
from tablewatch_cdc._scd.counts import count_keys
from tablewatch_cdc._scd.merge import Merge
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._shape.columns import check_options, evolve, partition_columns
from tablewatch_cdc._shape.dump_time import dump_time
from tablewatch_cdc._shape.intake import Intake
from tablewatch_cdc._sources.base import Commits, Delivery, Dump, Source, TimeAsked
from tablewatch_cdc._sources.seed import Seed, first_delivery
from tablewatch_cdc._target.checks import check_rows
from tablewatch_cdc._target.pair import TablePair
from tablewatch_cdc._target.rewrite import Replacement, Rewrite
from tablewatch_cdc._target.stored import StoredTable
from tablewatch_cdc._target.validity import refuse_clashes

log = logging.getLogger("tablewatch")


class Pipeline:
    """One attempt to bring a target up to date. Another writer ends it with a conflict."""

    def __init__(
        self, writer: TargetWriter, options: Options, start: Callable[[], Engine], summary: Summary
    ) -> None:
        self._writer, self._options, self._start, self._summary = writer, options, start, summary
        # A batch that an earlier attempt logged would be counted again, as duplicates.
        self._counts_again = bool(summary.applied)
        self._tables: TablePair | None = None
        self._high_at_start: str | None = None
        self._last_batch = 0

    def run(self, target: StoredTable, source: Source, seed: Table | None) -> None:
        self._check(target)
        if not (target.state and source.is_applied(target.state, self._summary)):
            self._catch_up(target, source, seed)
        if target.state and amends(self._options, target.state):
            self._store_options()

    def _catch_up(self, target: StoredTable, source: Source, seed: Table | None) -> None:
        self._tables = tables = self._in_step(target)
        state = tables.target.state
        if seed and not (state and state.batch):
            self._start_from(seed, source)
            self._tables = tables = self._tables or self._reread()
            state = tables.target.state
        self._high_at_start = state.high if state else None
        source.deliver(state, self._take, self._summary)

    def _start_from(self, seed: Table, source: Source) -> None:
        live = first_delivery(source, None)
        try:
            self._take(Seed(seed, self._options, live.schema if live else None))
        except RefusedError as error:
            advice = error.advice
            if "--set" in advice and "the seed's" not in error.problem:
                advice = "Fix the seed, or give the source's column the seed's type with --set."
            raise RefusedError(error.problem, advice, error.table or seed.url) from None

    def _take(self, delivery: Delivery) -> None:
        if isinstance(asked := delivery.kind, TimeAsked):
            with closing(self._start()) as engine:
                column = self._options.snapshot_at or ""
                asked.answer(dump_time(engine, column, delivery.load(engine), delivery.schema))
            return
        self._tables = tables = self._tables or self._reread()
        before, is_seed = tables.target.state, isinstance(delivery, Seed)
        options = delivery.options if isinstance(delivery, Seed) else self._options
        begun = evolve(before, options, delivery.schema)
        begun = replace(
            begun,
            merge_on_read=begun.merge_on_read or options.merge_on_read,
            choices=remembered(begun.choices, options),
        )
        refuse_clashes(begun)
        partition_by = _partition_by(options, begun)
        owners_rules = tables.target.rules(begun, partition_by)
        tables.auxiliary.rules(begun)
        with closing(self._start()) as engine:
            loaded = delivery.load(engine)
            intake = Intake(engine, options, tables, begun, loaded, delivery.schema, is_seed)
            if isinstance(delivery, Seed):
                delivery.check(ScdRules(intake.state, engine.dialect))
            changes, counts = self._changes(delivery, intake), intake.counts
            state = delivery.advance(replace(intake.state, batch=begun.batch + 1), counts)
            rules = ScdRules(state, engine.dialect)
            auxiliary = Auxiliary(engine, rules, tables)
            batch = auxiliary.place(select("*", changes, rules.stands()))
            batch = batch and auxiliary.admit(batch, counts)
            counts.applied = batch.count if batch else 0
            target = tables.target
            replacement = _plan(engine, rules, target, auxiliary, batch, owners_rules)
            count_keys(engine, rules, replacement, counts)

            if before is None:
                self._tables, target = None, target.create(begun, partition_by)
                self._summary.committed, self._summary.version = True, target.version
            if not batch and _meaning(state) == _meaning(before or begun):
                if not self._counts_again:
                    self._count(counts)
                return
            self._tables = None
            edit = _write(engine, target, state, replacement, batch, owners_rules)
            try:
                state = auxiliary.append(batch)
            except CommitConflictError:
                target.discard(edit)
                raise
            # Counted now: if another run finishes this batch, the next attempt finds nothing.
            self._count(counts)
            self._commit(target, replace_fields(edit, state=state.encode()))
        self._last_batch = state.batch
        for name in set(state.retired) - set(before.retired if before else ()):
            log.warning(
                "%s: %s is left out, so new rows have null there", self._summary.target, name
            )

    def _store_options(self) -> None:
        """With a batch of no changes, unless one of this run has done it."""
        tables = self._in_step(self._read_target())
        state = tables.target.state
        if not state or not amends(self._options, state):
            return
        evolve(state, self._options, source_columns(state))  # Refuses an unknown column.
        choices = remembered(state.choices, self._options)
        state = replace(state, batch=state.batch + 1, choices=choices)
        with closing(self._start()) as engine:
            state = Auxiliary(engine, ScdRules(state, engine.dialect), tables).append(None)
        self._commit(tables.target, tables.target.edit(state))

    def _changes(self, delivery: Delivery, intake: Intake) -> Relation:
        if isinstance(delivery, Seed):
            return intake.seed()
        if self._options.snapshot_at:
            return intake.dated_dump(delivery.name)
        match delivery.kind:
            case Commits(follow_target):
                return intake.commits(follow_target)
            case Dump(at):
                return intake.dump(at)
        return intake.feed(self._high_at_start)

    def _reread(self) -> TablePair:
        """For a source's next batch, which follows only on the one that this run has committed."""
        tables = TablePair(self._read_target())
        state = tables.target.state
        if tables.unfinished or not state or state.batch != self._last_batch:
            raise CommitConflictError
        return tables

    def _in_step(self, target: StoredTable) -> TablePair:
        while state := (tables := TablePair(target)).unfinished:
            with closing(self._start()) as engine:
                rules = ScdRules(state, engine.dialect)
                auxiliary = Auxiliary(engine, rules, tables)
                batch, owners_rules = auxiliary.pending(), target.rules(state)
                replacement = _plan(engine, rules, target, auxiliary, batch, owners_rules)
                self._commit(
                    target, _write(engine, target, state, replacement, batch, owners_rules)
                )
            target = self._read_target()
        return tables

    def _commit(self, target: StoredTable, edit: Edit) -> None:
        self._summary.version = target.commit(edit)
        self._summary.committed = True

    def _read_target(self) -> StoredTable:
        return self._check(StoredTable(self._writer, is_auxiliary=False))

    def _check(self, target: StoredTable) -> StoredTable:
        self._summary.version = target.version
        if target.state:
            check_options(self._options, target.state)
            assert target.snapshot
            given, known = _partition_by(self._options, target.state), target.snapshot.partition_by
            if given and given != tuple(known):
                raise ConfigError(
                    f"the target is partitioned by {', '.join(known) or 'nothing'}",
                    "Leave --partition-by out, or apply to a new target.",
                )
        return target

    def _count(self, counts: Summary) -> None:
        for name in COUNTS:
            setattr(self._summary, name, getattr(self._summary, name) + getattr(counts, name))


def _partition_by(options: Options, state: TargetState) -> tuple[str, ...]:
    flag = state.choices.current or ""
    others = tuple(name for name in options.partition_by if name.lower() != flag.lower())
    found = iter(partition_columns(replace_fields(options, partition_by=others), state))
    return tuple(next(found) if name in others else flag for name in options.partition_by)


def _plan(
    engine: Engine,
    rules: ScdRules,
    target: StoredTable,
    auxiliary: Auxiliary,
    batch: Batch | None,
    owners_rules: Rules,
) -> Replacement:
    replacement = Merge(engine, rules, target, auxiliary).plan(batch, owners_rules.change_feed)
    fresh = target.names(rules.state).shown(engine.dialect, replacement.fresh, rules.schemas.target)
    check_rows(engine, owners_rules, fresh, rules.schemas.keys)
    return replacement


def _write(
    engine: Engine,
    target: StoredTable,
    state: TargetState,
    replacement: Replacement,
    batch: Batch | None,
    owners_rules: Rules,
) -> Edit:
    keys = batch.key_count if batch else 0
    return Rewrite(engine, target, state).write(replacement, keys, owners_rules.change_feed)


def _meaning(state: TargetState) -> object:
    """What is worth a commit even without a change to apply."""
    positions = state.sources, state.seen, state.truncated, state.landmarks
    return positions, state.orders, state.merge_on_read, Schemas(state).target
