"""An existing SCD2 table, as the changes that would have made it.

A row is an upsert at its start. If no row of its key starts where it ends, there is a delete too.
They are logged like any others, so that a late change finds its place among them.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa

from tablewatch import ConfigError, Table
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation, count_if, join, select, union
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.schemas import END, REMOVED, SEQUENCE, START
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._model.types import is_moment, type_of
from tablewatch_cdc._model.values import plain
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._shape.columns import evolve
from tablewatch_cdc._shape.seed_columns import DBT_DELETED, SeedColumns, converted
from tablewatch_cdc._sources.base import Delivery, Source
from tablewatch_cdc._sources.opening import open_source
from tablewatch_cdc._target.address import file_at, names_files

log = logging.getLogger("tablewatch")

_FLAG, _UNREAD, _NEXT = "__tw_flag", "__tw_unread", "__tw_next"
_NEVER = datetime(9000, 1, 1, tzinfo=UTC)
_FIX = "Fix the seed, then run again."


class Seed(Delivery):
    """Its records have `SEQUENCE` and `REMOVED`, and the columns of the live source too."""

    def __init__(self, table: Table, options: Options, live: pa.Schema | None) -> None:
        """`live` has the source's columns, unless it has no records yet."""
        self.url = table.url
        if names_files(table) and not file_at(table):
            raise ConfigError("the seed is neither a table nor one file", "Name one.", table.url)
        self._rows, bounds = _open(table, options, live)
        self._columns = columns = SeedColumns(self._rows.schema, bounds, live, options)
        self.schema = columns.schema
        if live:
            # A wrong option is found now, while there is no target yet to be stuck with it.
            evolve(None, options, self.schema)
        #: The run's options, less those that are about the live source's records.
        self.options = _narrowed(options, lowered(self.schema.names))

    def load(self, engine: Engine) -> Relation:
        sql, columns = engine.dialect, self._columns
        self._engine, self._keys = engine, [*map(sql.quote, self.options.keys)]
        self._history = rows = engine.keep(self._with_open_ends(self._typed()))
        for name in columns.own:
            log.warning("%s: the source has no column %s, so new rows have null", self.url, name)
        values = ", ".join(map(sql.quote, columns.loaded.names))
        same = [f"(a.{key} IS NOT DISTINCT FROM b.{key})" for key in self._keys]
        last = join(rows, "ANTI", rows, *same, f"a.{END} = b.{START}")
        return union(
            select(f"{values}, {START} AS {SEQUENCE}, false AS {REMOVED}", rows),
            select(f"{values}, {END}, true", last, f"{END} IS NOT NULL"),
        )

    def check(self, rules: ScdRules) -> None:
        """Refuse rows that no changes could have made. Only the rules know how text is ordered."""
        start, end, following = map(rules.ordered, (START, END, _NEXT))
        window = f"PARTITION BY {rules.keys} ORDER BY {start}"
        rows = select(f"*, lead({START}) OVER ({window}) AS {_NEXT}", self._history)
        overlaps = f"{END} IS NULL OR ({end} >= {following} AND {END} <> {_NEXT})"
        self._refuse(
            rows,
            {
                "ends before it starts": f"{end} < {start}",
                "overlaps the next of its key": f"{_NEXT} IS NOT NULL AND ({overlaps})",
            },
        )

    def _typed(self) -> Relation:
        engine, sql, columns = self._engine, self._engine.dialect, self._columns
        own, unread = self._rows.schema, {}

        def read(name: str, type: pa.DataType) -> str:
            old, value = type_of(own, name), sql.quote(name)
            new = converted(sql, name, old, type)
            if pa.types.is_string(old) and old != type:
                unread[name] = f"trim({value}) <> '' AND {new} IS NULL"
            return new

        def is_set(name: str | None) -> str:
            if not name or pa.types.is_null(type_of(own, name)):
                return sql.null(pa.bool_())
            return f"lower(CAST({sql.quote(name)} AS STRING)) IN ('true', 't', 'yes', 'y', '1')"

        start, end = (read(name, columns.sequence) for name in columns.bounds)
        values = {field.name: read(field.name, field.type) for field in columns.loaded}
        for name in columns.filled:
            is_part = pa.types.is_struct(columns.sequence)
            values[name] = f"({start}).{sql.quote(name)}" if is_part else start
        values |= {START: start, END: end, _FLAG: is_set(self.options.current)}
        faults = {f"has a {name} that is no valid value": each for name, each in unread.items()}
        values |= {f"{_UNREAD}{number}": each for number, each in enumerate(faults.values())}
        faults = {fault: f"{_UNREAD}{number}" for number, fault in enumerate(faults)}
        # dbt can record a delete as a row of its own.
        exists = f"NOT coalesce({is_set(DBT_DELETED)}, false)"
        rows = engine.keep(select(sql.named(values), self._rows.load(engine), exists))
        self._refuse(rows, faults | {f"has no {columns.bounds[0]}": f"{START} IS NULL"})
        return rows

    def _with_open_ends(self, rows: Relation) -> Relation:
        """Many tables end their open rows with some far value in place of null."""
        engine, sql, type = self._engine, self._engine.dialect, self._columns.sequence
        ((count, ends, flags),) = engine.rows(
            select(f"count(*), count({END}), count({_FLAG})", rows)
        )
        is_open = f"{END} = {select(f'max({END})', rows)}"
        if is_moment(type):
            # A day ahead, since a time without a zone may be ahead of UTC.
            soon, never = (
                sql.literal(plain(time, type), type)
                for time in (datetime.now(UTC) + timedelta(1), _NEVER)
            )
            marked = _FLAG if flags else f"{is_open} AND {ends == count}"
            is_open = f"{END} >= {never} OR ({END} > {soon} AND {marked})"
        elif count and ends == count and not flags:
            raise RefusedError(
                f"no row has a null {self._columns.bounds[1]}, so the open ones are unknown",
                "Give them null there, or name their flag with --current.",
            )
        else:
            is_open += f" AND {_FLAG}"
        values = ", ".join([*map(sql.quote, self._columns.loaded.names), START, _FLAG])
        end = f"CASE WHEN NOT coalesce({is_open}, false) THEN {END} END AS {END}"
        # A row that ends as it starts was never valid.
        lasted = f"{START} IS DISTINCT FROM {END}"
        rows = select(f"{values}, {end}", rows, lasted)
        if flags:
            fault = f"has a {self.options.current} that its end contradicts"
            self._refuse(rows, {fault: f"{_FLAG} <> ({END} IS NULL)"})
        return rows

    def _refuse(self, rows: Relation, faults: dict[str, str]) -> None:
        (counts,) = self._engine.rows(select(", ".join(map(count_if, faults.values())), rows))
        names = [*self.options.keys, self._columns.bounds[0]]
        texts = (f"CAST({each} AS STRING) AS c{n}" for n, each in enumerate([*self._keys, START]))
        for (problem, fault), count in zip(faults.items(), counts, strict=True):
            if count:
                query = select(", ".join(texts), rows, fault, "ORDER BY ALL LIMIT 1")
                pairs = zip(names, self._engine.rows(query)[0], strict=True)
                row = ", ".join(f"{name}={(value or 'null')[:60]}" for name, value in pairs)
                more = f", and so for {count - 1:,} more" * (count > 1)
                raise RefusedError(f"the seed's row {row} {problem}{more}", _FIX)


class _Found(BaseException):
    """Ends a source's `deliver` before it has gone on to anything else."""


def first_delivery(source: Source, state: TargetState | None) -> Delivery | None:
    """A look at the source's first batch, which leaves its position where it is."""

    def take(delivery: Delivery) -> None:
        raise _Found(delivery)

    try:
        source.deliver(state, take, Summary(target="", format=""))
    except _Found as found:
        return found.args[0]  # type: ignore[no-any-return]
    return None


def _open(
    table: Table, options: Options, live: pa.Schema | None
) -> tuple[Delivery, tuple[str, str]]:
    """The seed's rows, and its names for their bounds. A seed of text gets the source's types."""
    wanted = options.valid_from or START, options.valid_to or END
    own = [*wanted, START, END, DBT_DELETED, options.current or END]
    plain_keys = tuple(key for key in options.keys if "." not in key)
    chosen = options.columns and (name for name in options.columns if "." not in name)
    kept = None if chosen is None else (*chosen, *own)
    names: list[str] = []
    for bounds in dict.fromkeys([wanted, (START, END)]):
        reading = Options(
            keys=plain_keys or bounds[:1],
            sequence_by=bounds[:1],
            columns=kept,
            except_columns=tuple(
                name
                for name in options.except_columns
                if name.lower() not in lowered(own) and "." not in name
            ),
        )
        known = live and evolve(None, _narrowed(options, lowered(live.names)), live)
        rows = first_delivery(open_source(table, reading), known or None)
        names = rows.schema.names if rows else []
        if rows and {*lowered(bounds)} <= {*lowered(names)}:
            return rows, bounds
    missing = next(name for name in wanted if name.lower() not in lowered(names))
    raise ConfigError(
        f"the seed has no column {missing!r}",
        f"Name its bounds with --valid-from and --valid-to. It has: {', '.join(names[:50])}.",
        table.url,
    )


def _narrowed(options: Options, columns: list[str]) -> Options:
    def known(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name.lower() in columns)

    return replace(
        options,
        delete_when=None,
        truncate_when=None,
        max_lateness=None,
        unchanged_when=None,
        columns=options.columns and known(options.columns),
        except_columns=known(options.except_columns),
        track=options.track and known(options.track),
        track_except=known(options.track_except),
        tiebreak=(),
    )
