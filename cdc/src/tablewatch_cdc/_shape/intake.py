"""Turns a source's rows into changes, refusing bad ones before anything is written."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from tablewatch import ConfigError, TablewatchError
from tablewatch.plugin import describe_error
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._model.conditions import Condition
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.schemas import DELETED, SEQUENCE
from tablewatch_cdc._model.sequences import EPOCH, earlier, from_text, to_text
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._model.types import becoming_doubles
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._sources.base import REMOVED, Rows

_TRUNCATES = "__tw_truncates"
_EXAMPLES = 3
_NUMBER = "^-?[0-9]+([.][0-9]+)?$"
_ZONE = "^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.]+(Z|[+-][0-9:]+)$"
# From here on, floats have no room for every whole number.
_EXACT_FLOATS = {pa.float32(): 2**24, pa.float64(): 2**53}


class Intake:
    def __init__(self, engine: Engine, rules: ScdRules, options: Options, summary: Summary) -> None:
        self._engine, self._rules, self._options, self._summary = engine, rules, options, summary
        self._schemas, self._sql = rules.schemas, rules.sql

    def feed(self, rows: Rows) -> tuple[str, TargetState]:
        """A feed's changes that are within the lateness limit, and the state after them."""
        engine, rules, state = self._engine, self._rules, self._schemas.state
        sequence = rules.sequence([self._sql.quote(name) for name in state.sequence_by])
        records = self._records(rows, sequence)
        horizon, first = self._horizon(), rules.first(SEQUENCE)
        timely = "true" if horizon is None else f"{first} >= {rules.bound(horizon)}"
        self._summary.read, self._summary.rejected, high, truncated = self._checked(
            records,
            "count(*)",
            f"count(CASE WHEN NOT {timely} THEN 1 END)",
            f"max({first})",
            f"max(CASE WHEN {_TRUNCATES} AND {timely} THEN {SEQUENCE} END)",
        )
        self._refuse_misleading_text(records)
        state = self._raised(high, horizon)
        if truncated is not None:
            parts = list(truncated.values()) if isinstance(truncated, dict) else [truncated]
            before = map(from_text, state.truncated or (), self._schemas.parts)
            if parts > list(before):
                state = replace(state, truncated=tuple(map(to_text, parts)))
        query = f"SELECT {rules.change} FROM {records} WHERE {timely} AND NOT {_TRUNCATES}"
        return engine.view(query), state

    def mirror(self, rows: Rows, current: str) -> tuple[str, TargetState]:
        """The changes of a mirrored table, netted by key in each commit."""
        engine, rules = self._engine, self._rules
        records = self._records(rows, SEQUENCE, REMOVED)
        (high,) = self._checked(records, f"max({SEQUENCE})")
        added = engine.view(f"SELECT * FROM {records} WHERE NOT {REMOVED}")
        deletion = f"SELECT {rules.values_if('false')}"
        if rows.whole_at is None:
            self._refuse_duplicates(records, current)
            removed = f"(SELECT * FROM {records} WHERE {REMOVED})"
            gone = rules.join(removed, "ANTI", added, f"a.{SEQUENCE} = b.{SEQUENCE}")
            query = f"{rules.union(added)} UNION ALL {deletion}, {SEQUENCE}, true FROM {gone}"
        else:
            self._refuse_duplicates(records, None)
            high = EPOCH + timedelta(microseconds=rows.whole_at)
            live = engine.view(f"SELECT * FROM {added} WHERE NOT {DELETED}")
            differing = rules.matching(live, "ANTI", current, *rules.same_values())
            gone = rules.join(current, "ANTI", live)
            query = f"{differing} UNION ALL {deletion}, {rules.bound(high)}, true FROM {gone}"
        changes = engine.keep(query)
        self._summary.read = engine.count(changes)
        # Commits never come late, so the log need keep nothing of earlier batches.
        return changes, self._raised(high, self._stored(self._schemas.state.high))

    def refuse_rounding(self, scan: Callable[[], str], schema: pa.Schema) -> None:
        """Refuse integers that are to become doubles, and are too large to stay exact."""
        wanted = pa.struct([*self._schemas.log, *self._schemas.target])
        limit = _EXACT_FLOATS[pa.float64()]
        for path in becoming_doubles(pa.struct(schema), wanted):
            value = ".".join(map(self._sql.quote, path))
            query = f"SELECT {value} FROM {scan()} WHERE {value} NOT BETWEEN -{limit} AND {limit}"
            for (found,) in self._engine.rows(f"{query} LIMIT 1"):
                name = "the sequence" if path[0] == SEQUENCE else f"the column {'.'.join(path)!r}"
                raise ApplyError(
                    f"{name} has both doubles and integers that a double would round, "
                    f"such as {found}",
                    "Nothing was written. Give it one type in the source.",
                )

    def _records(self, rows: Rows, sequence: str, *more: str) -> str:
        engine, options = self._engine, self._options
        marks = [SEQUENCE, *more] if more else []
        loaded = rows.load(engine)
        self.refuse_rounding(lambda: loaded, rows.schema)
        source = engine.view(self._sql.select(loaded, rows.schema, self._schemas.source, *marks))
        deleted = self._condition(options.delete_when, source)
        flags = [
            f"{sequence} AS {SEQUENCE}",
            f"{deleted} AS {DELETED}",
            f"{self._condition(options.truncate_when, source)} AS {_TRUNCATES}",
        ]
        values = (
            self._rules.values_if(f"NOT {deleted}") if options.delete_when else self._rules.kept
        )
        return engine.keep(f"SELECT {', '.join([values, *flags, *more])} FROM {source}")

    def _condition(self, condition: Condition | None, source: str) -> str:
        if condition is None:
            return "false"
        sql = condition.render(self._sql.name, self._schemas.resolve, self._schemas.is_blank)
        try:
            self._engine.rows(f"SELECT count(*) FROM {source} WHERE {sql}")
        except TablewatchError:
            raise
        except Exception as error:
            raise ConfigError(
                f"the condition {condition.text!r} fails ({describe_error(error)})",
                "Check it against the columns' types; text goes in single quotes.",
            ) from None
        return sql

    def _checked(self, records: str, *aggregates: str) -> tuple[Any, ...]:
        """Refuse bad keys and sequences, and give the aggregates of the same pass."""
        schemas, faults = self._schemas, []
        parts = schemas.state.sequence_by
        columns = [("key", name, self._sql.quote(name)) for name in schemas.keys] + [
            ("sequence", name, self._part(name)) for name in parts
        ]
        for role, name, value in columns:
            unless = f" AND NOT {_TRUNCATES}" if role == "key" else ""
            faults.append((f"the {role} {name!r} is null", f"{value} IS NULL{unless}"))
            if limit := _EXACT_FLOATS.get(schemas.source.field(name).type):
                problem = f"the {role} {name!r} is NaN, or too large for a float to be exact"
                faults.append((problem, f"NOT abs({value}) < {limit}{unless}"))
        counts = [f"count(CASE WHEN {fault} THEN 1 END)" for _, fault in faults]
        (found,) = self._engine.rows(f"SELECT {', '.join([*counts, *aggregates])} FROM {records}")
        for (problem, fault), count in zip(faults, found, strict=False):
            if count:
                examples = self._examples(f"{records} WHERE {fault}", SEQUENCE)
                raise ApplyError(
                    f"{problem} in {count} row{'s' * (count > 1)}, such as {examples}",
                    "Nothing was written. Fix the source, then run again"
                    + ("." if parts else " with --resync."),
                )
        return found[len(faults) :]

    def _refuse_misleading_text(self, records: str) -> None:
        """As text "10" comes before "9", and times sort by their local clocks."""
        state = self._schemas.state
        for index, name in enumerate(state.sequence_by):
            if not pa.types.is_string(self._schemas.parts[index]):
                continue
            values = f"SELECT {self._part(name)} AS v FROM {records}"
            if index == 0 and state.high is not None:
                values += f" UNION ALL SELECT {self._rules.bound(state.high)}"
            width, zone = "instr(v || '.', '.')", f"regexp_extract(v, '{_ZONE}', 1)"
            ((words, widths, short, long, lowest, zones, *times),) = self._engine.rows(
                f"SELECT count(CASE WHEN regexp_extract(v, '{_NUMBER}', 0) = '' THEN 1 END),"
                f" count(DISTINCT {width}), min_by(v, {width}), max_by(v, {width}), min(v),"
                f" count(DISTINCT {zone}), min_by(v, {zone}), max_by(v, {zone})"
                f" FROM ({values}) AS t"
            )
            if zones > 1:
                raise ApplyError(
                    f"the sequence {name!r} has times as text that differ in their zones, such as "
                    f"{_shown(times[0])!r} and {_shown(times[1])!r}, which do not sort as times",
                    "Nothing was written. Make them timestamps, or give them all one zone.",
                )
            if widths and not words and (widths > 1 or lowest.startswith("-")):
                raise ApplyError(
                    f"the sequence {name!r} has numbers as text, such as {_shown(short)!r} and "
                    f"{_shown(long)!r}, which do not sort as numbers",
                    "Nothing was written. Make them numbers, or pad them to one length.",
                )

    def _part(self, name: str) -> str:
        return f"{SEQUENCE}.{self._sql.quote(name)}" if self._schemas.parts[1:] else SEQUENCE

    def _refuse_duplicates(self, records: str, current: str | None) -> None:
        """Count each key's rows in the mirrored table after every commit."""
        rules = self._rules
        step = f"sum(CASE WHEN {REMOVED} THEN -1 ELSE 1 END) AS __tw_step"
        steps = f"SELECT {rules.keys}, {SEQUENCE}, {step} FROM {records} GROUP BY ALL"
        found = f"({steps}) AS s WHERE __tw_step > 1"
        if current:
            held = f"SELECT {rules.keys}, NULL, 1 FROM {rules.join(current, 'SEMI', records)}"
            window = f"PARTITION BY {rules.keys} ORDER BY {SEQUENCE} NULLS FIRST"
            found = (
                f"(SELECT *, sum(__tw_step) OVER ({window}) AS __tw_rows"
                f" FROM ({steps} UNION ALL {held}) AS s) AS r WHERE __tw_rows > 1"
            )
        if examples := self._examples(found):
            raise ApplyError(
                f"the source has duplicate keys, such as {examples}",
                "Nothing was written. Name all of the key's columns with --key; "
                "or fix the source, then run again with --resync.",
            )

    def _examples(self, relation: str, *more: str) -> str:
        columns = ", ".join([self._rules.keys, *more])
        query = f"SELECT DISTINCT {columns} FROM {relation} ORDER BY ALL LIMIT {_EXAMPLES}"
        names = [*self._schemas.keys, *(["sequence"] * len(more))]
        return "; ".join(
            ", ".join(f"{name}={_shown(value)}" for name, value in zip(names, row, strict=True))
            for row in self._engine.rows(query)
        )

    def _horizon(self) -> Any:
        """It never falls, since the log may have forgotten what lies below it."""
        state, limit = self._schemas.state, self._options.max_lateness
        found = [self._stored(state.horizon)]
        if limit is not None and state.high is not None:
            found.append(earlier(self._stored(state.high), limit, self._schemas.parts[0]))
        return _highest(*found)

    def _raised(self, high: Any, horizon: Any) -> TargetState:
        state = self._schemas.state
        high = _highest(high, self._stored(state.high))
        texts = [None if value is None else to_text(value) for value in (high, horizon)]
        return replace(state, high=texts[0], horizon=texts[1])

    def _stored(self, text: str | None) -> Any:
        return None if text is None else from_text(text, self._schemas.parts[0])


def _highest(*values: Any) -> Any:
    return max((value for value in values if value is not None), default=None)


def _shown(value: object) -> str:
    return "null" if value is None else str(value)[:60]
