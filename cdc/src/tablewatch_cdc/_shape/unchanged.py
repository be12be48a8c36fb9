"""Finds the values that mean "as before"."""

from __future__ import annotations

import pyarrow as pa
from msgspec.structs import replace
from pyarrow import types

from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._engines.sql import Relation, count_if, select
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.feeds import IS_DELETE, OPERATION, UNCHANGED
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.paths import leads_to, paths
from tablewatch_cdc._model.schemas import RESERVED, UNSET
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.types import is_moment, is_number
from tablewatch_cdc._model.values import plain
from tablewatch_cdc._scd.rules import ScdRules


def mark_unchanged(
    engine: Engine, options: Options, state: TargetState, loaded: Relation, schema: pa.Schema
) -> tuple[Relation, TargetState, list[str]]:
    """Find the columns that some records leave as they were, and if there are any add `UNSET`."""
    sql, rules = engine.dialect, ScdRules(state, engine.dialect)
    given = {field.name.lower(): field for field in schema}
    passed_over, tests = {*state.retired, *state.sequence_by, *state.tiebreak_by}, {}
    for field in rules.schemas.values:
        if field.name in passed_over or not (own := given.get(field.name.lower())):
            continue
        found = [f"array_contains({UNCHANGED}, {sql.text(own.name)})"] * (UNCHANGED in given)
        if options.unchanged_when is not None:
            found += filter(
                None, [spells(sql, sql.quote(own.name), own.type, options.unchanged_when)]
            )
        if found:
            tests[field.name] = f"coalesce({' OR '.join(found)}, false)"
    counts = (
        engine.rows(select(", ".join(map(count_if, tests.values())), loaded))[0] if tests else ()
    )
    names = sorted(
        (name for name, count in zip(tests, counts, strict=True) if count), key=str.lower
    )
    if not names:
        return loaded, state, names
    columns = {name: sql.quote(name) for name in schema.names if options.needs(name)}
    for name in names:
        own = given[name.lower()]
        # Text that is about to be read as times. Other columns stay, for the conditions to see.
        if is_moment(rules.schemas.source.field(name).type) and types.is_string(own.type):
            columns[own.name] = f"CASE WHEN NOT {tests[name]} THEN {columns[own.name]} END"
    labels = (f"CASE WHEN {tests[name]} THEN {rules.label(name)} ELSE '' END" for name in names)
    columns[UNSET] = f"nullif(concat({', '.join(labels)}), '')"
    state = replace(state, unchanged=tuple(dict.fromkeys([*state.unchanged, *names])))
    return select(sql.named(columns), loaded), state, names


def refuse_unknown_conditions(
    engine: Engine, options: Options, loaded: Relation, schema: pa.Schema
) -> None:
    """A condition would take an omitted value for null, and so delete or keep the wrong key."""
    if UNCHANGED not in schema.names:
        return
    # Debezium's `before` and `after` have omitted values of their own.
    structs = (each for each in schema if types.is_struct(each.type))
    names = [*schema.names, *(field.name for each in structs for field in each.flatten())]
    has_row = f"NOT {IS_DELETE}" if OPERATION in schema.names else "true"
    for flag, condition in ("delete", options.delete_when), ("truncate", options.truncate_when):
        tested = paths(condition) if condition else []
        for name in names:
            if name.startswith(RESERVED) or not leads_to(name, tested):
                continue
            omits = f"{has_row} AND array_contains({UNCHANGED}, {engine.dialect.text(name)})"
            if engine.rows(select("1", loaded, omits, "LIMIT 1")):
                raise RefusedError(
                    f"the column {name!r} is omitted as unchanged, and --{flag}-when needs it",
                    "Change the condition, or have the source send whole rows, then run again.",
                )


def spells(sql: Dialect, column: str, type: pa.DataType, text: str) -> str | None:
    """Whether a column has the value that some text spells. None if its type has no such value."""
    if types.is_list(type):
        if not (same := spells(sql, "__tw_item", type.value_type, text)):
            return None
        flags = sql.each(column, "__tw_item", f"CASE WHEN {same} THEN 'y' ELSE 'n' END")
        return f"{sql.concatenate(flags)} = 'y'"
    if not (types.is_string(type) or types.is_binary(type) or is_number(type) or is_moment(type)):
        return None
    try:
        value = pa.scalar(text).cast(type).as_py()
    except (pa.ArrowException, OverflowError):
        return None
    return f"{column} = {sql.literal(plain(value, type), type)}"
