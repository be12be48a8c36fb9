"""Turns a source's records into changes, refusing bad ones before anything is written."""

from __future__ import annotations

from functools import partial
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation, count_if, select, union
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.feeds import IS_TRUNCATE, TABLE_MARK
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.schemas import DELETED, REMOVED, SEQUENCE
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._model.types import INSTANT
from tablewatch_cdc._model.values import earlier, to_text
from tablewatch_cdc._scd.dumps import Timeline, difference
from tablewatch_cdc._scd.key_changes import with_inherited_values
from tablewatch_cdc._scd.merge import current_rows
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._scd.text_keys import HEX, POSITION, sort_key
from tablewatch_cdc._scd.truncates import with_truncates
from tablewatch_cdc._shape.dump_time import dump_time
from tablewatch_cdc._shape.records import EXACT_FLOATS, TRUNCATES, refuse_rounding, typed_records
from tablewatch_cdc._shape.text_order import BLANK, settle_orders
from tablewatch_cdc._target.pair import TablePair

_EXAMPLES = 3
_FIX = "Fix the source, then run again."


class Intake:
    """One batch's records. Each kind of source calls one of the public methods."""

    def __init__(
        self,
        engine: Engine,
        options: Options,
        tables: TablePair,
        state: TargetState,
        loaded: Relation,
        schema: pa.Schema,
        is_seed: bool = False,
    ) -> None:
        self._engine, self._options, self._tables = engine, options, tables
        self.counts = Summary(target="", format="")
        for table in (tables.target, tables.auxiliary) if tables.are_linked else ():
            scan = partial(table.scan_all, engine)
            refuse_rounding(engine, options, state, scan, table.schema)
        if options.snapshot_at and not is_seed:
            self._dumped_at = dump_time(engine, options.snapshot_at, loaded, schema)
            at = engine.dialect.literal(self._dumped_at, INSTANT)
            loaded = select(f"*, {at} AS {SEQUENCE}, false AS {REMOVED}", loaded)
        is_feed = bool(state.sequence_by) and not is_seed
        self._records, state = typed_records(engine, options, state, loaded, schema, is_feed)
        #: The state after these records, but for the source's position and the batch's number.
        self.state = settle_orders(engine, options, state, self._records, tables)
        self._rules = ScdRules(self.state, engine.dialect)

    def feed(self, high_at_start: str | None) -> Relation:
        """The changes within the lateness limit, which counts from before this run."""
        engine, rules, records = self._engine, self._rules, self._records
        marks = rules.marks(SEQUENCE, DELETED, are_given=True)
        records = select(f"{rules.kept}, {marks}, {TRUNCATES}", records)
        records = engine.keep(records) if self.state.orders else records
        horizon, first = self._horizon(high_at_start), rules.first(rules.order)
        timely = "true" if horizon is None else f"{first} >= {rules.bound(horizon)}"
        truncates = f"{TRUNCATES} AND {timely} AND {rules.stands()}"
        figures = "count(*)", count_if(f"NOT {timely}"), f"max({first})", count_if(truncates)
        self.counts.read, self.counts.rejected, high, truncated = self._checked(
            records, f"NOT {TRUNCATES}", *figures
        )
        self._raise(high, horizon)
        changes = select(rules.change, records, f"{timely} AND NOT {TRUNCATES}")
        if self.state.scd == 2 or rules.ties:
            new = select("*", records, truncates) if truncated else None
            given = changes
            changes, places = with_truncates(engine, self._next_rules(), self._tables, given, new)
            self.state = replace(self.state, truncates=places)
            is_in_doubt = places and self._mixes_tables()
            if is_in_doubt and (truncated or engine.count(changes) > engine.count(given)):
                raise _partial_truncate()
        elif truncated:
            if self._mixes_tables():
                raise _partial_truncate()
            newest = f"ORDER BY {rules.order} DESC LIMIT 1"
            parts = ", ".join(rules.parts(SEQUENCE))
            (found,) = engine.rows(select(parts, select("*", records, truncates, newest)))
            texts = tuple(map(to_text, found, rules.schemas.parts))
            self.state = replace(self.state, truncated=texts)
        if rules.schemas.follows_log and self.state.unchanged:
            return with_inherited_values(engine, self._next_rules(), self._tables, changes)
        return changes

    def seed(self) -> Relation:
        """The changes that an existing SCD2 table was made of. `REMOVED` marks the deletes."""
        rules = self._rules
        marked = f"{rules.values_if(f'NOT {REMOVED}')}, {rules.marks(SEQUENCE, REMOVED)}"
        changes = self._engine.keep(select(marked, self._records))
        highest = f"max({rules.first(rules.order)})"
        self.counts.read, high = self._checked(changes, "true", "count(*)", highest)
        self._raise(high, None)
        return changes

    def commits(self, follow_target: bool) -> Relation:
        """A mirrored table's changes, netted by key in each commit.

        `follow_target` says that the target has the table as it was before the first of them.
        """
        rules, live = self._rules, self._live()
        added = select("*", live, f"NOT {REMOVED}")
        (high,) = self._checked(self._records, f"NOT ({REMOVED} OR {DELETED})", f"max({SEQUENCE})")
        self._refuse_duplicates(live, follow_target)
        gone = rules.join(select("*", live, REMOVED), "ANTI", added, rules.same_place)
        deletes = select(f"{rules.values_if('false')}, {rules.marks(SEQUENCE, 'true')}", gone)
        return self._mirrored(rules.union(added, deletes), high)

    def dump(self, at: int) -> Relation:
        """The changes that turn the target into these rows, which are all that a table has."""
        current = current_rows(self._engine, self._rules, self._tables.target)
        return self._mirrored(difference(self._rules, current, self._whole_table(), at), at)

    def dated_dump(self, name: str) -> Relation:
        """The changes that a dump adds to the others, which may be older or newer."""
        rows, at = self._whole_table(), self._dumped_at
        timeline = Timeline(self._engine, self._next_rules(), self._tables, self._options)
        changes, dumps = timeline.insert(rows, at, name)
        self.state = replace(self.state, dumps=dumps)
        # SCD1 has no use for an older dump, and so none for the log.
        is_scd1 = self.state.scd == 1
        self._raise(
            at, self._rules.schemas.bound(self.state.high if is_scd1 else self.state.horizon)
        )
        return changes

    def _mixes_tables(self) -> bool:
        """Whether several tables go into the target, and no option says what a truncate means."""
        condition, names = self._options.truncate_when, self._rules.schemas.source.names
        tables = sum(name.startswith(TABLE_MARK) for name in names)
        return tables > 1 and condition is not None and condition.text == IS_TRUNCATE

    def _whole_table(self) -> Relation:
        live = self._live()
        (self.counts.read,) = self._checked(live, "true", "count(*)")
        self._refuse_duplicates(live, follow_target=False)
        return live

    def _next_rules(self) -> ScdRules:
        """Those of the batch that these records will be, for which all earlier ones are applied."""
        return ScdRules(replace(self.state, batch=self.state.batch + 1), self._engine.dialect)

    def _live(self) -> Relation:
        """A mirrored row that is marked as deleted is as good as absent, when it comes or goes."""
        return select("*", self._records, f"NOT {DELETED}")

    def _mirrored(self, changes: Relation, high: int | None) -> Relation:
        changes = self._engine.keep(changes)
        self.counts.read = self._engine.count(changes)
        # Commits never come late, so the auxiliary table need keep nothing of earlier batches.
        self._raise(high, self._rules.schemas.bound(self.state.high))
        return changes

    def _checked(self, records: Relation, has_key: str, *aggregates: str) -> tuple[Any, ...]:
        """Refuse bad keys and sequences, and give the aggregates of the same pass."""
        rules, sql, state = self._rules, self._rules.sql, self.state
        keys = [("key", name, sql.quote(name), has_key) for name in state.keys]
        parts = zip(state.sequence_by, rules.parts(SEQUENCE), strict=False)
        nulls = " AND ".join([*(f"{value} IS NULL" for _, _, value, _ in keys), has_key])
        faults = {f"the key {', '.join(map(repr, state.keys))} is null": nulls}
        for role, name, value, counts in [*keys, *(("sequence", *each, "true") for each in parts)]:
            if role == "sequence":
                faults[f"the sequence {name!r} is null"] = f"{value} IS NULL"
                if (order := state.orders.get(name)) and order not in (POSITION, HEX):
                    unread = f"{sort_key(sql, value, order)} IS NULL"
                    problem = f"the sequence {name!r} cannot be read as {order}"
                    faults[problem] = f"{unread} AND NOT {sql.matches(value, BLANK)}"
            if limit := EXACT_FLOATS.get(rules.schemas.source.field(name).type):
                problem = f"the {role} {name!r} is NaN, or too large for a float to be exact"
                faults[problem] = f"NOT abs({value}) < {limit} AND {counts}"
        figures = ", ".join([*map(count_if, faults.values()), *aggregates])
        (found,) = self._engine.rows(select(figures, records))
        for (problem, fault), count in zip(faults.items(), found, strict=False):
            if count:
                examples = self._examples(select("*", records, fault), SEQUENCE)
                rows = f"{count} row{'s' * (count > 1)}"
                raise RefusedError(f"{problem} in {rows}, such as {examples}", _FIX)
        return found[len(faults) :]

    def _refuse_duplicates(self, records: Relation, follow_target: bool) -> None:
        """Count each key's rows in the mirrored table after every commit."""
        rules = self._rules
        step = f"sum(CASE WHEN {REMOVED} THEN -1 ELSE 1 END) AS __tw_rows"
        counted = select(f"{rules.keys}, {SEQUENCE}, {step}", records, then="GROUP BY ALL")
        if follow_target:
            current = current_rows(self._engine, rules, self._tables.target, records)
            held = select(f"{rules.keys}, NULL, 1", rules.join(current, "SEMI", records))
            window = f"PARTITION BY {rules.keys} ORDER BY {SEQUENCE} NULLS FIRST"
            so_far = f"{rules.keys}, sum(__tw_rows) OVER ({window}) AS __tw_rows"
            counted = select(so_far, union(counted, held))
        if examples := self._examples(select("*", counted, "__tw_rows > 1")):
            raise RefusedError(
                f"the source has duplicate keys, such as {examples}",
                _FIX + " Or name all of the key's columns with --key." * (not self.state.batch),
            )

    def _examples(self, records: Relation, *more: str) -> str:
        names = [*self.state.keys, *(["sequence"] * len(more))]
        columns = [*map(self._rules.sql.quote, self.state.keys), *more]
        texts = (f"CAST({each} AS STRING) AS c{index}" for index, each in enumerate(columns))
        query = select(
            f"DISTINCT {', '.join(texts)}", records, then=f"ORDER BY ALL LIMIT {_EXAMPLES}"
        )
        return "; ".join(
            ", ".join(f"{name}={_shown(value)}" for name, value in zip(names, row, strict=True))
            for row in self._engine.rows(query)
        )

    def _horizon(self, high: str | None) -> Any:
        """It never falls, since the auxiliary table may have forgotten what lies below it."""
        schemas, limit = self._rules.schemas, self._options.max_lateness
        found = [schemas.bound(self.state.horizon)]
        # `high` is a sort key, which a new order has made meaningless.
        if limit is not None and high is not None and self.state.high is not None:
            found.append(earlier(schemas.bound(high), limit, schemas.parts[0]))
        return _highest(*found)

    def _raise(self, high: Any, horizon: Any) -> None:
        schemas = self._rules.schemas
        bounds = _highest(high, schemas.bound(self.state.high)), horizon
        high, horizon = (None if v is None else to_text(v, schemas.parts[0]) for v in bounds)
        self.state = replace(self.state, high=high, horizon=horizon)


def _partial_truncate() -> RefusedError:
    return RefusedError(
        "the target takes several tables, and a truncate of one would delete the keys of all",
        "If that is right, as for a renamed table, add --truncate-when \"op = 't'\". Otherwise "
        "give each table its own target, or pass over new truncates with op <> 't' in --where.",
    )


def _highest(*values: Any) -> Any:
    return max((value for value in values if value is not None), default=None)


def _shown(value: str | None) -> str:
    return "null" if value is None else value[:60]
