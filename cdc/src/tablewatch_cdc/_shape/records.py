"""Gives a source's records the target's types, and marks those that delete or truncate."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

import pyarrow as pa
from msgspec.structs import replace

from tablewatch import ConfigError, TablewatchError
from tablewatch.plugin import describe_error
from tablewatch.rows import Condition
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.feeds import IS_DELETE
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.paths import among
from tablewatch_cdc._model.schemas import (
    DELETED,
    REMOVED,
    SEQUENCE,
    TIEBREAK,
    UNSET,
    source_columns,
)
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.types import entry_type, is_moment, type_of, widen
from tablewatch_cdc._model.values import DAY
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._scd.text_times import TextTime
from tablewatch_cdc._shape.columns import refusal, resolve
from tablewatch_cdc._shape.text_order import UTC
from tablewatch_cdc._shape.unchanged import mark_unchanged, refuse_unknown_conditions

TRUNCATES = "__tw_truncates"
#: From here on, floats have no room for every whole number.
EXACT_FLOATS = {pa.float32(): 2**24, pa.float64(): 2**53}


def typed_records(
    engine: Engine,
    options: Options,
    state: TargetState,
    loaded: Relation,
    schema: pa.Schema,
    is_feed: bool,
) -> tuple[Relation, TargetState]:
    """A change's columns but for its sort key; then `TRUNCATES` in a feed, or else `REMOVED`."""
    refuse_rounding(engine, options, state, lambda: loaded, schema)
    refuse_unknown_conditions(engine, options, loaded, schema)
    loaded, state, has_unchanged = mark_unchanged(engine, options, state, loaded, schema)
    sql, rules = engine.dialect, ScdRules(state, engine.dialect)
    columns = _needed_columns(options, state, schema)
    values = sql.widened(schema, columns) | {TIEBREAK: "0"}
    values[UNSET] = UNSET if has_unchanged else sql.null(pa.string())
    for field in columns:
        if is_moment(field.type) and pa.types.is_string(type_of(schema, field.name)):
            values |= _read_times(engine, options, state, loaded, field)
    if values[TIEBREAK] != "0" or (rules.schemas.follows_log and state.unchanged):
        state = replace(state, tiebreak=True)
    if is_feed:
        values[SEQUENCE] = rules.sequence([values[name] for name in state.sequence_by])
    else:
        values |= {SEQUENCE: SEQUENCE, REMOVED: REMOVED}
    source = engine.view(select(sql.named(values), loaded))

    def tested(condition: Condition | None) -> str:
        return (
            _checked_condition(engine, among(condition, columns), source, columns)
            if condition
            else "false"
        )

    output = {name: sql.quote(name) for name in [*rules.schemas.change.names, TIEBREAK]}
    output.pop(rules.order)
    output |= {SEQUENCE: SEQUENCE, DELETED: tested(options.delete_when)}
    output |= dict(zip(rules.ties, map(sql.quote, state.tiebreak_by), strict=True))
    for name in has_unchanged:
        output[name] = f"CASE WHEN NOT {rules.leaves(name)} THEN {output[name]} END"
    has_no_row = output[DELETED]
    is_soft = options.log_order and options.delete_when and options.delete_when.text != IS_DELETE
    if is_soft and not state.ignore_null_updates:
        state, has_no_row = replace(state, has_soft_deletes=True), f"({IS_DELETE})"
    if state.unchanged:
        output[UNSET] = f"CASE WHEN NOT {has_no_row} THEN {UNSET} END"
    for field in rules.schemas.values:
        if field.name in state.retired:
            output[field.name] = sql.null(field.type)
        elif options.delete_when:
            output[field.name] = f"CASE WHEN NOT {has_no_row} THEN {output[field.name]} END"
    output |= {TRUNCATES: tested(options.truncate_when)} if is_feed else {REMOVED: REMOVED}
    return engine.keep(select(sql.named(output), source)), state


def refuse_rounding(
    engine: Engine,
    options: Options,
    state: TargetState,
    scan: Callable[[], Relation],
    schema: pa.Schema,
) -> None:
    """Refuse integers that are to become doubles, and are too large to stay exact."""
    rules = ScdRules(state, engine.dialect)
    wanted = pa.struct([*rules.schemas.auxiliary, *rules.schemas.target, *rules.schemas.source])
    for field in schema:
        value, new = rules.sql.quote(field.name), type_of(wanted, field.name)
        for rounded in _rounded(rules.sql, value, field.type, new, 0):
            query = select(rounded, scan(), f"{rounded} IS NOT NULL", "LIMIT 1")
            for (found,) in engine.rows(query):
                is_own = field.name.startswith("__") and state.sequence_by
                raise refusal(
                    f"has both doubles and integers that a double would round, such as {found}",
                    "Give it its earlier type in the source",
                    ", ".join(state.sequence_by) if is_own else field.name,
                    options,
                )


def _rounded(
    sql: Dialect, value: str, old: pa.DataType, new: pa.DataType, depth: int
) -> Iterator[str]:
    """For each integer within a value that becomes a double: itself if it is too large."""
    item, limit = f"__tw_item{depth}", EXACT_FLOATS[pa.float64()]
    if (old, new) == (pa.int64(), pa.float64()):
        yield f"CASE WHEN {value} NOT BETWEEN -{limit} AND {limit} THEN {value} END"
    elif pa.types.is_struct(old):
        for field in old:
            inner = f"({value}).{sql.quote(field.name)}"
            yield from _rounded(sql, inner, field.type, type_of(new, field.name), depth)
    elif pa.types.is_map(old) and pa.types.is_map(new):
        lists = (pa.list_(entry_type(each)) for each in (old, new))
        yield from _rounded(sql, f"map_entries({value})", next(lists), next(lists), depth)
    elif pa.types.is_list(old) and pa.types.is_list(new):
        for each in _rounded(sql, item, old.value_type, new.value_type, depth + 1):
            yield sql.greatest(sql.each(value, item, each))


def _needed_columns(options: Options, state: TargetState, schema: pa.Schema) -> pa.Schema:
    fields = []
    for field in source_columns(state):
        if field.name in state.retired and field.name not in state.sequence_by + state.tiebreak_by:
            # A condition sees it as the source has it now, whatever the target has.
            type = given = type_of(schema, field.name)
            with suppress(TypeError):
                type = widen(field.type, given)
            field = field.with_type(type)
        if options.needs(field.name):
            fields.append(field)
    return pa.schema(fields)


def _read_times(
    engine: Engine, options: Options, state: TargetState, loaded: Relation, field: pa.Field
) -> dict[str, str]:
    """The values of a date or timestamp column that these records have as text."""
    sql, type, text = engine.dialect, field.type, engine.dialect.quote(field.name)
    choice = state.sequence_as if field.name in state.sequence_by else None
    time = TextTime(sql, text, choice if choice and "%" in choice else None)
    columns = {"v": text, "us": time.microseconds, "ns": time.nanoseconds, "z": time.has_zone}
    parsed = select(sql.named(columns), loaded, f"{text} IS NOT NULL")
    is_date, has_zone = pa.types.is_date(type), bool(getattr(type, "tz", None))
    faults = {
        "is no time": "us IS NULL",
        f"has {'no' if has_zone else 'a'} zone": "false" if choice == UTC else f"z <> {has_zone}",
        "has a time of day": f"us % {DAY} <> 0" if is_date else "false",
        "has nanoseconds": "ns <> '000'",
    }
    found = ", ".join(f"min(CASE WHEN {each} THEN v END)" for each in faults.values())
    examples = dict(zip(faults, engine.rows(select(found, parsed))[0], strict=True))
    number = f"{time.microseconds} / {DAY}" if is_date else time.microseconds
    values = {field.name: sql.moment(number, type)}
    if field.name in state.sequence_by[-1:] and examples.pop("has nanoseconds"):
        values[TIEBREAK] = f"CAST({time.nanoseconds} AS BIGINT)"
    for fault, example in examples.items():
        if example is not None:
            cure = "Write it as before in the source"
            if "zone" in fault and field.name in state.sequence_by:
                cure = (
                    f"If times without a zone are in UTC, add --sequence-as utc. Or {cure.lower()}"
                )
            fault = f"was {type} and is now text that {fault}, such as {example[:60]!r}"
            raise refusal(fault, cure, field.name, options)
    return values


def _checked_condition(
    engine: Engine, condition: Condition, source: Relation, columns: pa.Schema
) -> str:
    def is_blank(path: list[str]) -> bool:
        type = pa.struct(columns)
        for name in path:
            if not pa.types.is_struct(type) or name.lower() not in (f.name.lower() for f in type):
                return False
            if pa.types.is_null(type := type_of(type, name)):
                return True
        return False

    sql = condition.render(engine.dialect.name, lambda name: resolve([name], columns)[0], is_blank)
    try:
        engine.count(select("1", source, sql))
    except TablewatchError:
        raise
    except Exception as error:
        raise ConfigError(
            f"the condition {condition.text!r} fails ({describe_error(error)})",
            "Check it against the columns' types; text goes in single quotes.",
        ) from None
    return sql
