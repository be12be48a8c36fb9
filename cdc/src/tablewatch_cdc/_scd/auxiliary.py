"""The auxiliary table: every change that counted, with the number of its batch.

The target cannot place a late change alone, since it has forgotten deleted keys and overwritten
values. So each batch is first *logged* here. A batch reads only the files that reach its own
lowest sequence, which for changes that come in order is none. That keeps its cost apart from the
length of the history.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from tablewatch.targets import DataFile
from tablewatch_cdc._engines.base import HOME, Bin, Engine
from tablewatch_cdc._engines.sql import Relation, select, union
from tablewatch_cdc._model.schemas import BATCH, DELETED, SEQUENCE, TIEBREAK
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._model.types import INSTANT
from tablewatch_cdc._scd.changes import POSITION, SINCE
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._target.bounds import reaches, span
from tablewatch_cdc._target.pair import TablePair
from tablewatch_cdc._target.upkeep import Extent, to_fold

log = logging.getLogger("tablewatch")


@dataclass(frozen=True)
class Batch:
    """Changes, with what is needed to place them among those that were applied before."""

    changes: Relation
    count: int
    #: The lowest value of the sequence's first part.
    low: Any
    #: The changes' keys, each with `SINCE`.
    touched: Relation
    key_count: int
    #: The applied changes of those keys from `SINCE` on, settled. None if there are none.
    later: Relation | None


class Auxiliary:
    """The table as it stood before the batch that `rules` are for."""

    def __init__(self, engine: Engine, rules: ScdRules, tables: TablePair) -> None:
        self._engine, self._rules, self._table = engine, rules, tables.auxiliary
        self._schemas, self._state = rules.schemas, rules.state
        self._files = self._table.files if tables.are_linked else ()
        # The files' sort keys are of no use once a sequence of text has got another order.
        stored = self._table.state
        self._is_reordered = bool(stored and stored.orders != self._state.orders)

    def applied(self, files: Sequence[DataFile] | None = None) -> Relation:
        """The changes of earlier batches that no truncate has voided, with `BATCH`."""
        found = self._scan(self._files if files is None else files)
        return select("*", found, f"{BATCH} < {self._state.batch} AND {self._rules.stands()}")

    def pending(self) -> Batch | None:
        """The batch that this table has and the target lacks."""
        number = self._state.batch
        found = self._scan([f for f in self._files if reaches(f, BATCH, number, pa.int64())])
        changes = select(self._rules.change, found, f"{BATCH} = {number}")
        return self.place(self._engine.keep(changes))

    def place(self, changes: Relation) -> Batch | None:
        engine, rules = self._engine, self._rules
        touched = engine.keep(rules.touched(changes))
        figures = f"count(*), min({rules.first(SINCE)}), {select('count(*)', changes)}"
        ((key_count, low, count),) = engine.rows(select(figures, touched))
        if not count:
            return None
        is_later, later, size = f"a.{rules.order} >= b.{SINCE}", None, 0
        if self._schemas.follows_log:
            is_later = f"({is_later} OR a.{rules.ties[0]} >= b.{POSITION})"
        while found := self.recent(touched, low):
            since = rules.join(found, "SEMI", touched, is_later)
            found = engine.keep_by_key(rules.settled, select("*", since), rules.keys)
            if size == (size := engine.count(found)):
                break
            later = found
            if not self._schemas.follows_log:
                break
            # Where time and position disagree, go back until all the rest is earlier in both.
            touched = engine.keep(rules.touched(rules.union(changes, later)))
            ((low,),) = engine.rows(select(f"min({rules.first(SINCE)})", touched))
        return Batch(changes, count, low, touched, key_count, later)

    def recent(self, touched: Relation, low: Any) -> Relation | None:
        """The applied changes from a sequence on, or from the lowest position of some keys."""
        rules, files = self._rules, self._reaching(low)
        wanted = f"{rules.first(rules.order)} >= {rules.bound(low)}"
        if self._schemas.follows_log and self._files:
            ((position,),) = self._engine.rows(select(f"min({POSITION})", touched))
            column, found = rules.ties[0], {file.location for file in files}
            wanted += f" OR {column} >= {position}"
            # A file with bounds for its last column and none for this one has no positions.
            placed = [f for f in self._files if column in f.highs or BATCH not in f.highs]
            found |= {f.location for f in placed if reaches(f, column, position, pa.int64())}
            files = [file for file in self._files if file.location in found]
        return select("*", self.applied(files), wanted) if files else None

    def admit(self, batch: Batch, summary: Summary) -> Batch | None:
        """Settle a batch, and leave out the changes that can make no difference."""
        # A dump's changes are worked out from the applied ones, and replace them.
        if self._state.dumps or (batch.count == batch.key_count and not batch.later):
            return batch
        engine, rules = self._engine, self._rules
        if batch.later and self._schemas.follows_log and self._schemas.sequence == INSTANT:
            self._warn_of_another_log(batch.changes, batch.later)
        changes, count = self._settle(batch, summary)
        if self._schemas.needs_last_only:
            rivals = rules.union(changes, *filter(None, [batch.later]))
            highest = f"{rules.keys}, max({rules.order}) AS {rules.order}"
            newest = select(highest, rivals, then=f"GROUP BY {rules.keys}")
            newest = rules.last(rivals) if rules.ties else newest
            changes = engine.keep(rules.matching(changes, "SEMI", newest, rules.same_place))
            count = engine.count(changes)
            return Batch(changes, count, batch.low, changes, count, None) if count else None
        if not count:
            return None
        # `SINCE` may now be lower than it need be, which only recomputes a little more.
        return Batch(changes, count, batch.low, batch.touched, batch.key_count, batch.later)

    def append(self, batch: Batch | None) -> TargetState:
        """Commit the batch, which makes it count, and give the state that went with it."""
        engine, state, table = self._engine, self._state, self._table
        files, schema = self._unexpired(), self._schemas.auxiliary
        parts = [self._numbered(batch.changes, state.batch)] if batch else []
        compacts = self._is_worth_compacting(files, batch)
        if compacts:
            merged = files
            parts.append(self._numbered(self._compacted(files), state.batch - 1))
        elif self._is_reordered or table.is_retyped(schema):
            merged = files
            parts.append(self.applied(merged))
        elif batch and (repeats := self._repeats(batch)):
            found = self._rules.join(self.applied(), "SEMI", repeats, self._rules.same_place)
            numbers = [number for (number,) in engine.rows(select(f"DISTINCT {BATCH}", found))]
            merged = [file for file in files if _may_have(file, numbers)]
            rest = self._rules.join(self.applied(merged), "ANTI", repeats, self._rules.same_place)
            parts.append(select("*", rest))
        elif merged := self._to_fold(files):
            # Into the batch's own file, which saves a request.
            parts = [union(*parts, self.applied(merged))]
        if table.snapshot is None:
            table = table.create(replace(state, batch=0))

        def rows_of(homes: Sequence[int]) -> Relation:
            return union(*(select(f"*, {home} AS {HOME}", parts[home]) for home in homes))

        add = table.write(engine, schema, [Bin([home]) for home in range(len(parts))], rows_of)
        if compacts or not state.compacted:
            state = replace(state, compacted=sum(file.footer.num_rows for file in add))
        staying = {file.location for file in files} - {file.location for file in merged}
        remove = [file for file in table.files if file.location not in staying]
        table.commit(replace_fields(table.edit(state), add=add, remove=remove))
        return state

    def _repeats(self, batch: Batch) -> Relation | None:
        """The changes of later dumps that say nothing new, now that an older dump has come.

        Without this, dumps that arrive newest first would each be stored whole.
        """
        engine, rules, dumps = self._engine, self._rules, self._state.dumps
        if not (dumps and batch.later and self._state.scd == 2):
            return None
        later = rules.matching(batch.later, "ANTI", batch.changes, rules.same_place)
        times = pa.record_batch({SEQUENCE: pa.array(list(dumps), self._schemas.sequence)})
        # A seed's changes lie between the dumps, and nothing else would remember their times.
        later = select(
            "*", later, f"{SEQUENCE} IN (SELECT * FROM {engine.load([times], times.schema)})"
        )
        places = f"{rules.keys}, {SEQUENCE}"
        before = f"lag({SEQUENCE}) OVER (PARTITION BY {rules.keys} ORDER BY {SEQUENCE})"
        both = union(*(select(places, each) for each in (batch.later, batch.changes)))
        steps = select(f"{places}, {before} AS __tw_before", select(f"DISTINCT {places}", both))
        later = select("a.*, __tw_before", rules.join(later, "INNER", steps, rules.same_place))
        same = [f"a.__tw_before = b.{SEQUENCE}", f"a.{DELETED} = b.{DELETED}", *rules.same_values()]
        repeats = engine.keep(select(places, rules.join(later, "SEMI", batch.changes, *same)))
        return repeats if engine.count(repeats) else None

    def _to_fold(self, files: list[DataFile]) -> list[DataFile]:
        """The newest small files, so that each file still holds one stretch of time."""
        extents = [Extent(0, file, *span(file, BATCH, pa.int64())) for file in files]
        return [each.file for each in to_fold(extents, self._state.batch, self._state.batch)]

    def _settle(self, batch: Batch, summary: Summary) -> tuple[Relation, int]:
        engine, rules = self._engine, self._rules
        place = f"{rules.keys}, {rules.place}"
        both = select(f"{rules.change}, true AS __tw_new", batch.changes)
        if batch.later:
            both = union(both, select(f"{rules.change}, false", batch.later))
        contested = engine.keep(select(place, both, then=f"GROUP BY {place} HAVING count(*) > 1"))
        if not engine.count(contested):
            return batch.changes, batch.count
        rivals = select("*", rules.join(both, "SEMI", contested, rules.same_place))
        ranked = engine.keep_by_key(rules.ranked, rivals, rules.keys)
        sizes = "max(__tw_rank) AS __tw_ranks, count(*) AS __tw_rows"
        by_place = select(sizes, ranked, then=f"GROUP BY {place}")
        totals = select("count(*), sum(__tw_ranks), sum(__tw_rows)", by_place)
        ((places, distinct, total),) = engine.rows(totals)
        summary.ties, summary.duplicates = int(distinct - places), int(total - distinct)
        if summary.ties:
            self._warn_of_ties(ranked)
        unrivalled = rules.matching(batch.changes, "ANTI", contested, rules.same_place)
        winners = select(rules.change, ranked, "__tw_place = 1 AND __tw_new")
        changes = engine.keep(union(unrivalled, winners))
        return changes, engine.count(changes)

    def _warn_of_ties(self, ranked: Relation) -> None:
        """Only of those that nothing but the values decided."""
        rules, state = self._rules, self._state
        deciders = [TIEBREAK] * state.tiebreak + [DELETED] * self._schemas.follows_log
        place = ", ".join([rules.keys, rules.place, *deciders])
        then = f"GROUP BY {place} HAVING min(__tw_rank) = 1 AND max(__tw_rank) > 1"
        keys = ", ".join(f"CAST({rules.sql.quote(name)} AS STRING)" for name in state.keys)
        tied = select(f"concat_ws(', ', {keys}) AS __tw_key", ranked, then=then)
        ((count, key),) = self._engine.rows(select("count(*), min(__tw_key)", tied))
        if count:
            log.warning(
                "%d tie%s between changes of one key and sequence, as for the key %r, had to be "
                "decided by comparing their values. To order such changes, name %s column with "
                "--tiebreak. The order of files and their records is --tiebreak _file "
                "--tiebreak _row.",
                *(count, "s" * (count > 1), key[:60], "one more" if rules.ties else "a"),
            )

    def _warn_of_another_log(self, changes: Relation, applied: Relation) -> None:
        """Only a warning, since a long statement, too, is logged well after its time."""
        rules = self._rules
        position, streamed = rules.ties[0], rules.ties[-1]
        highest = f"{rules.keys}, max({position}) AS {position}, max({SEQUENCE}) AS {SEQUENCE}"
        new, old = (
            select(highest, each, streamed, f"GROUP BY {rules.keys}") for each in (changes, applied)
        )
        is_later = f"a.{SEQUENCE} > b.{SEQUENCE} + INTERVAL 10 MINUTE"
        overruled = rules.join(new, "SEMI", old, f"a.{position} < b.{position}", is_later)
        if count := self._engine.count(select("1", overruled)):
            log.warning(
                "the new changes of %d key%s are overruled by much older ones that come later in "
                "the database's log. If the log has started anew, as after a restore or MySQL's "
                "failover, apply a new snapshot to a new target.",
                *(count, "s" * (count > 1)),
            )

    def _unexpired(self) -> list[DataFile]:
        horizon = self._schemas.bound(self._state.horizon)
        if horizon is None or self._schemas.needs_past:
            return list(self._files)
        return self._reaching(horizon)

    def _is_worth_compacting(self, files: list[DataFile], batch: Batch | None) -> bool:
        """Waiting until the table has doubled keeps this cost in step with what comes in."""
        state = self._state
        if state.horizon is None:
            if not self._schemas.needs_last_only or batch is None:
                return False
            # Overwritten changes cost no time until batches come late enough to read them.
            files = self._reaching(batch.low)
        return sum(file.rows for file in files) > 2 * state.compacted

    def _compacted(self, files: list[DataFile]) -> Relation:
        rules, state = self._rules, self._state
        changes = rules.settled(self.applied(files))
        if self._schemas.needs_last_only:
            changes = rules.last(changes)
        if (horizon := self._schemas.bound(state.horizon)) is None:
            return changes
        recent = f"{rules.first(rules.order)} >= {rules.bound(horizon)}"
        kept = select(rules.change, changes, recent)
        if not self._schemas.needs_past:
            return kept
        past = select("*", changes, f"NOT {recent}")
        if not self._schemas.follows_log:
            return union(kept, select(rules.change, rules.last(past), f"NOT {DELETED}"))
        # One change can stand for a key's past only if that is earlier in the log as well.
        tangled = select(rules.keys, rules.join(past, "SEMI", kept, rules.precedes("b", "a")))
        whole, summed = (rules.matching(past, kind, tangled) for kind in ("SEMI", "ANTI"))
        return union(kept, whole, rules.last(summed))

    def _numbered(self, changes: Relation, number: int) -> Relation:
        return select(f"{self._rules.change}, CAST({number} AS BIGINT) AS {BATCH}", changes)

    def _reaching(self, low: Any) -> list[DataFile]:
        path, type = self._schemas.first_path(self._rules.order), self._schemas.parts[0]
        return [f for f in self._files if self._is_reordered or reaches(f, path, low, type)]

    def _scan(self, files: Sequence[DataFile]) -> Relation:
        rules = self._rules
        found = self._table.scan(self._engine, files, self._schemas.auxiliary)
        columns = {name: rules.sql.quote(name) for name in self._schemas.auxiliary.names}
        if self._is_reordered:
            columns[rules.order] = rules.ordered(SEQUENCE)
        if self._state.tiebreak:
            columns[TIEBREAK] = f"coalesce({TIEBREAK}, 0)"
        return select(rules.sql.named(columns), found)


def _may_have(file: DataFile, batches: Sequence[int]) -> bool:
    low, high = span(file, BATCH, pa.int64())
    return low is None or high is None or any(low <= number <= high for number in batches)
