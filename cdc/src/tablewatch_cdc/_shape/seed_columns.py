"""Fits a seed's columns to those of the live source that is to carry on from it."""

from __future__ import annotations

from contextlib import suppress

import pyarrow as pa
from pyarrow import types

from tablewatch import ConfigError
from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.feeds import UNCHANGED
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.schemas import IMPLIED
from tablewatch_cdc._model.types import INSTANT, LOCAL_TIME, is_moment, type_of, widen
from tablewatch_cdc._model.values import DAY
from tablewatch_cdc._scd.text_times import TextTime

DBT_DELETED = "dbt_is_deleted"
# No source has these, so they would make every key's next change differ from its row.
_DBT = ("dbt_scd_id", "dbt_updated_at", DBT_DELETED)


class SeedColumns:
    """`live` is None if the source has no records yet."""

    def __init__(
        self, seed: pa.Schema, bounds: tuple[str, str], live: pa.Schema | None, options: Options
    ) -> None:
        self.bounds = bounds
        validity = lowered([*bounds, options.current or ""])
        fields = {f.name.lower(): f for f in seed if f.name.lower() not in validity}
        for key in options.keys:
            if key.lower() not in fields:
                raise ConfigError(
                    f"the seed has no column {key!r}", f"It has: {', '.join(seed.names[:50])}."
                )
        present = set(fields)
        for name in present & set(_DBT):
            fields[name] = fields[name].with_metadata({IMPLIED: b""})
        for field in live or ():
            known = fields.get(name := field.name.lower())
            if known:
                type = _fitted(known.type, field.type) or known.type
                fields[name] = pa.field(known.name, type)
            elif name != UNCHANGED:
                fields[name] = field
        sequence_by = lowered(options.sequence_by)
        parts = self._parts(type_of(seed, bounds[0]), fields, options)
        for name, spelled, type in zip(sequence_by, options.sequence_by, parts, strict=False):
            new = pa.field(spelled, type, metadata={IMPLIED: b""} if options.feed else None)
            fields[name] = fields.get(name, new).with_type(type)

        self.schema = pa.schema(fields.values())
        #: The type of the bounds.
        self.sequence = pa.struct([*map(fields.get, sequence_by)]) if parts[1:] else parts[0]
        #: The sequence's columns that the seed lacks. They get each row's start.
        self.filled = [fields[name].name for name in sequence_by if name not in present]
        self.loaded = pa.schema([each for each in self.schema if options.needs(each.name)])
        #: The kept columns that only the seed has.
        self.own = [
            field.name
            for name, field in fields.items()
            if live and name not in [*lowered(live.names), *_DBT] and options.keeps(name)
        ]

    def _parts(
        self, start: pa.DataType, fields: dict[str, pa.Field], options: Options
    ) -> list[pa.DataType]:
        names, bound = options.sequence_by, self.bounds[0]
        if not names or options.log_order:
            if not (is_moment(start) or types.is_string(start) or types.is_null(start)):
                raise RefusedError(
                    f"the seed's {bound} is {start}, and the source's changes have times",
                    "Give the seed times for its bounds.",
                )
            return [INSTANT]
        starts = [start]
        if names[1:]:
            if not types.is_struct(start) or lowered(f.name for f in start) != lowered(names):
                raise ConfigError(
                    f"the seed's {bound} is {start}, and the sequence has {len(names)} columns",
                    "Give one --sequence-by, and the others as --tiebreak.",
                )
            starts = [field.type for field in start]
        parts = []
        for name, own in zip(names, starts, strict=True):
            theirs = fields[name.lower()].type if name.lower() in fields else pa.null()
            if not (type := _fitted(own, theirs)):
                raise RefusedError(
                    f"the seed's {bound} is {own}, and the sequence {name!r} is {theirs}",
                    "Order by a column of that type, or make one with --set.",
                )
            parts.append(type)
        return parts


def _fitted(seed: pa.DataType, live: pa.DataType) -> pa.DataType | None:
    """The type for a column of both. Text is read as what the other one has."""
    if types.is_decimal(seed) and (types.is_integer(live) or types.is_floating(live)):
        return seed  # JSON's numbers become decimals where the target has those.
    with suppress(TypeError):
        return widen(seed, live)
    if is_moment(seed) and is_moment(live):
        return live if types.is_timestamp(live) else LOCAL_TIME
    if types.is_string(seed) and is_moment(live):
        return live
    return seed if types.is_string(live) else None


def converted(sql: Dialect, name: str, old: pa.DataType, new: pa.DataType) -> str:
    """A time without a zone is taken to be in UTC. Text that spells no such value gives null."""
    value = sql.quote(name)
    if types.is_string(old) and is_moment(new):
        number = TextTime(sql, value).microseconds
        whole_days = f"CASE WHEN {number} % {DAY} = 0 THEN {number} / {DAY} END"
        return sql.moment(whole_days if types.is_date(new) else number, new)
    if types.is_string(old) and old != new:
        return f"TRY_CAST({value} AS {sql.type(new)})"
    return sql.widened(pa.schema([(name, old)]), pa.schema([(name, new)]))[name]
