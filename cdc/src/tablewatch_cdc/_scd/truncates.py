"""Spells a truncate out as a delete for each key that it can bear on.

After that the rules need know nothing of truncates. The state keeps their places, so that a change
which arrives after a truncate and belongs before it gets its delete too.
"""

from __future__ import annotations

import pyarrow as pa

from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Join, Relation, join, select, union
from tablewatch_cdc._model.schemas import DELETED, END, SEQUENCE, TIEBREAK, UNSET
from tablewatch_cdc._model.types import stored_schema
from tablewatch_cdc._scd.auxiliary import Auxiliary
from tablewatch_cdc._scd.merge import all_rows
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._target.pair import TablePair

_NUMBER, _IS_NEW = "__tw_number", "__tw_is_new"


def with_truncates(
    engine: Engine, rules: ScdRules, tables: TablePair, changes: Relation, new: Relation | None
) -> tuple[Relation, bytes]:
    """The changes with the deletes of all truncates, and the state's `truncates` after them."""
    stored = rules.state.truncates
    if not (stored or new):
        return changes, stored
    sql, schemas = rules.sql, rules.schemas
    names = [SEQUENCE, *[TIEBREAK] * rules.state.tiebreak, *rules.ties]
    schema, place = pa.schema(map(schemas.change.field, names)), ", ".join(names)
    parts = [select(f"{place}, true AS {_IS_NEW}", new)] if new else []
    if stored:
        old = pa.ipc.open_stream(stored).read_all()
        values = sql.widened(old.schema, schema)
        values |= {TIEBREAK: f"coalesce({values[TIEBREAK]}, 0)"} if TIEBREAK in values else {}
        loaded = engine.load(old.to_batches(), old.schema)
        parts.append(select(sql.named(values | {_IS_NEW: "false"}), loaded))
    figures = f"{place}, min({_IS_NEW}) AS {_IS_NEW}, {sql.null(pa.string())} AS {UNSET}"
    places = select(figures, union(*parts), then=f"GROUP BY {place}")
    marked = select(f"{rules.marks(SEQUENCE, 'true', are_given=True)}, {_IS_NEW}", places)
    numbered = f"*, row_number() OVER (PARTITION BY {DELETED} ORDER BY {rules.forwards})"
    truncates = engine.keep(select(f"{numbered} AS {_NUMBER}", marked))

    hits = [_next_truncates(rules, changes, truncates)]
    if engine.count(fresh := select("*", truncates, _IS_NEW)):
        hits.append(_next_truncates(rules, Auxiliary(engine, rules, tables).applied(), fresh))
        if rules.state.horizon is not None:
            # The auxiliary table may have forgotten the change that made a row.
            alive = f"a.{END} IS NULL OR {rules.ordered(f'a.{END}')} >= b.{rules.order}"
            rows = all_rows(engine, rules, tables.target)
            pairs = join(rows, "INNER", fresh, alive if rules.state.scd == 2 else "true")
            hits.append(select(f"{rules.keys}, {_NUMBER}", pairs))
        stored = _serialized(engine.fetch(select(place, truncates)).cast(stored_schema(schema)))
    pairs = join(
        select("DISTINCT *", union(*hits)), "INNER", truncates, f"a.{_NUMBER} = b.{_NUMBER}"
    )
    return engine.keep(rules.union(changes, _deletes(rules, pairs))), stored


def _next_truncates(rules: ScdRules, changes: Relation, truncates: Relation) -> Relation:
    """For each upsert, its key and the number of the first truncate that is not before it."""
    ends = f"NOT {rules.precedes('b', 'a')}"
    if rules.schemas.follows_log:
        ends = f"({ends} OR {rules.is_overtaken('a', 'b')})"
    pairs = join(select("*", changes, f"NOT {DELETED}"), "INNER", truncates, ends)
    place = ", ".join(f"a.{name}" for name in [rules.order, *rules.ties])
    first = f"{rules.keys}, min({_NUMBER}) AS {_NUMBER}"
    return select(first, pairs, then=f"GROUP BY {rules.keys}, {place}")


def _deletes(rules: ScdRules, pairs: Join) -> Relation:
    columns = {name: rules.sql.quote(name) for name in rules.schemas.change.names}
    columns |= {field.name: rules.sql.null(field.type) for field in rules.schemas.values}
    return select(rules.sql.named(columns), pairs)


def _serialized(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return bytes(sink.getvalue())
