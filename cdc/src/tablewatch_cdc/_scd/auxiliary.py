"""The auxiliary table: a log of the changes that counted, in files by batch.

A batch reads only the files that reach its own lowest sequence, which for changes that come in
order is none. That keeps its cost apart from the length of the history.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from tablewatch.targets import DataFile
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._model.schemas import BATCH, DELETED, SEQUENCE
from tablewatch_cdc._model.sequences import from_text
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._scd.rules import SINCE, ScdRules
from tablewatch_cdc._target.stored import StoredTable, reaches

_SAME_SEQUENCE = f"a.{SEQUENCE} = b.{SEQUENCE}"


@dataclass(frozen=True)
class Batch:
    """Changes, with what is needed to place them among those that were applied before."""

    changes: str
    count: int
    #: The lowest value of the sequence's first part.
    low: Any
    #: The changes' keys, each with `SINCE`.
    touched: str
    key_count: int
    #: The applied changes of those keys from `SINCE` on, settled. None if there are none.
    later: str | None


class Auxiliary:
    """The log as it stood before the batch that `rules` are for."""

    def __init__(self, engine: Engine, rules: ScdRules, stored: StoredTable) -> None:
        self._engine, self._rules, self._stored = engine, rules, stored
        self._schemas, self._state = rules.schemas, rules.schemas.state
        self._path = self._schemas.first_path(SEQUENCE)
        # A dropped target may have left its log behind in a catalog.
        self._files = stored.files if stored.state and stored.state.id == self._state.id else ()

    def applied(self, files: Sequence[DataFile] | None = None) -> str:
        """The changes of earlier batches that no truncate has voided, with `BATCH`."""
        found = self._scan(self._files if files is None else files)
        earlier = f"{BATCH} < {self._state.batch}"
        return self._engine.view(f"SELECT * FROM {found} WHERE {earlier} AND {self.stands()}")

    def pending(self) -> Batch | None:
        """The batch that the log has and the target lacks."""
        number = self._state.batch
        found = self._scan([file for file in self._files if reaches(file, BATCH, number)])
        query = f"SELECT {self._rules.change} FROM {found} WHERE {BATCH} = {number}"
        return self.place(self._engine.keep(query))

    def stands(self) -> str:
        """The condition that a change comes after the last truncate."""
        if self._state.truncated is None:
            return "true"
        parts = zip(self._state.truncated, self._schemas.parts, strict=True)
        literals = [self._rules.sql.literal(from_text(text, type), type) for text, type in parts]
        return f"{SEQUENCE} > {self._rules.sequence(literals)}"

    def place(self, changes: str) -> Batch | None:
        engine, rules = self._engine, self._rules
        touched = engine.keep(rules.touched(changes))
        ((key_count, low, count),) = engine.rows(
            f"SELECT count(*), min({rules.first(SINCE)}), (SELECT count(*) FROM {changes})"
            f" FROM {touched}"
        )
        if not count:
            return None
        later = None
        if files := self._reaching(low):
            recent = f"{rules.first(SEQUENCE)} >= {rules.bound(low)}"
            found = f"(SELECT * FROM {self.applied(files)} WHERE {recent})"
            join = rules.join(found, "SEMI", touched, f"a.{SEQUENCE} >= b.{SINCE}")
            later = engine.keep(rules.settled(join))
            later = later if engine.count(later) else None
        return Batch(changes, count, low, touched, key_count, later)

    def admit(self, batch: Batch, summary: Summary) -> Batch | None:
        """Settle a batch, and leave out the changes that can make no difference."""
        if batch.count == batch.key_count and not batch.later:
            return batch
        engine, rules = self._engine, self._rules
        changes, count = self._settle(batch, summary)
        if self._state.scd == 1 and not self._state.ignore_null_updates:
            rivals = rules.union(changes, *filter(None, [batch.later]))
            newest = f"(SELECT {rules.keys}, max({SEQUENCE}) AS {SEQUENCE} FROM ({rivals}) AS r"
            newest += f" GROUP BY {rules.keys})"
            changes = engine.keep(rules.matching(changes, "SEMI", newest, _SAME_SEQUENCE))
            count = engine.count(changes)
            return Batch(changes, count, batch.low, changes, count, None) if count else None
        if not count:
            return None
        # `SINCE` may now be lower than it need be, which only recomputes a little more.
        return Batch(changes, count, batch.low, batch.touched, batch.key_count, batch.later)

    def append(self, batch: Batch | None) -> TargetState:
        """Commit the batch, which makes it count, and give the state that went with it."""
        engine, rules, state, stored = self._engine, self._rules, self._state, self._stored
        files = self._unexpired()
        merged = stored.due_for_rewrite(self._schemas.log, files)
        queries = [f"SELECT {rules.change}, {BATCH} FROM {self.applied(merged)}"] if merged else []
        compacts = self._is_worth_compacting(files, batch)
        if compacts:
            merged, queries = files, [self._numbered(self._compacted(files), state.batch - 1)]
        if batch:
            queries.append(self._numbered(batch.changes, state.batch))
        if stored.snapshot is None:
            stored = stored.create(replace(state, batch=0))
        add = stored.write(engine, state, queries)
        if compacts or not state.compacted:
            state = replace(state, compacted=sum(file.footer.num_rows for file in add))
        staying = {file.location for file in files} - {file.location for file in merged}
        stored.commit(state, add, [file for file in stored.files if file.location not in staying])
        return state

    def _settle(self, batch: Batch, summary: Summary) -> tuple[str, int]:
        engine, rules = self._engine, self._rules
        place = f"{rules.keys}, {SEQUENCE}"
        both = f"SELECT {rules.change}, true AS __tw_new FROM {batch.changes}"
        if batch.later:
            both += f" UNION ALL SELECT {rules.change}, false FROM {batch.later}"
        contested = engine.keep(
            f"SELECT {place} FROM ({both}) AS c GROUP BY {place} HAVING count(*) > 1"
        )
        if not engine.count(contested):
            return batch.changes, batch.count
        rivals = rules.join(f"({both})", "SEMI", contested, _SAME_SEQUENCE)
        ranked = engine.keep(rules.ranked(rivals))
        ((places, distinct, total),) = engine.rows(
            f"SELECT count(*), sum(__tw_ranks), sum(__tw_rows) FROM (SELECT max(__tw_rank) AS"
            f" __tw_ranks, count(*) AS __tw_rows FROM {ranked} GROUP BY {place}) AS p"
        )
        summary.ties, summary.duplicates = int(distinct - places), int(total - distinct)
        changes = engine.keep(
            rules.matching(batch.changes, "ANTI", contested, _SAME_SEQUENCE)
            + f" UNION ALL SELECT {rules.change} FROM {ranked} WHERE __tw_place = 1 AND __tw_new"
        )
        return changes, engine.count(changes)

    def _horizon(self) -> Any:
        text = self._state.horizon
        return None if text is None else from_text(text, self._schemas.parts[0])

    def _unexpired(self) -> list[DataFile]:
        horizon = self._horizon()
        if horizon is None or self._schemas.needs_past:
            return list(self._files)
        return self._reaching(horizon)

    def _is_worth_compacting(self, files: list[DataFile], batch: Batch | None) -> bool:
        """Waiting until the log has doubled keeps the cost of compaction in step with its input."""
        state = self._state
        if state.horizon is None:
            if state.scd == 2 or state.ignore_null_updates or batch is None:
                return False
            # Overwritten changes cost no time until batches come late enough to read them.
            files = self._reaching(batch.low)
        return sum(file.rows for file in files) > 2 * state.compacted

    def _compacted(self, files: list[DataFile]) -> str:
        engine, rules, state = self._engine, self._rules, self._state
        changes = engine.view(rules.settled(self.applied(files)))
        if state.scd == 1 and not state.ignore_null_updates:
            changes = engine.view(rules.last(changes))
        if (horizon := self._horizon()) is None:
            return changes
        recent = f"{rules.first(SEQUENCE)} >= {rules.bound(horizon)}"
        query = f"SELECT {rules.change} FROM {changes} WHERE {recent}"
        if self._schemas.needs_past:
            past = rules.last(engine.view(f"SELECT * FROM {changes} WHERE NOT {recent}"))
            query += f" UNION ALL SELECT {rules.change} FROM ({past}) AS p WHERE NOT {DELETED}"
        return engine.view(query)

    def _numbered(self, changes: str, number: int) -> str:
        return f"SELECT {self._rules.change}, CAST({number} AS BIGINT) AS {BATCH} FROM {changes}"

    def _reaching(self, low: Any) -> list[DataFile]:
        return [file for file in self._files if reaches(file, self._path, low)]

    def _scan(self, files: Sequence[DataFile]) -> str:
        return self._stored.scan(self._engine, files, self._schemas.log)
