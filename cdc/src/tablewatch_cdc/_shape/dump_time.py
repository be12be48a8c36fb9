"""The time at which a dump was taken."""

from __future__ import annotations

import pyarrow as pa

from tablewatch import ConfigError
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.types import is_moment
from tablewatch_cdc._model.values import DAY, parse_time, to_text


def dump_time(engine: Engine, given: str, loaded: Relation, schema: pa.Schema) -> int:
    """In microseconds since 1970. `given` is that time, or the column that has it."""
    if (time := parse_time(given)) is not None:
        return time
    field = next((each for each in schema if each.name.lower() == given.lower()), None)
    if field is None:
        raise ConfigError(
            f"--snapshot-at is {given!r}, which is neither a time nor a column",
            "Write a time as 2026-03-01 or 2026-03-01T06:00:00+01:00. "
            f"The columns are: {', '.join(schema.names[:50])}.",
        )
    column, type = engine.dialect.quote(field.name), field.type
    value = column if is_moment(type) else f"CAST({column} AS STRING)"
    found = [each for (each,) in engine.rows(select(f"DISTINCT {value}", loaded, then="LIMIT 2"))]
    shown = sorted("null" if each is None else repr(to_text(each, type)[:60]) for each in found)
    if not found:
        raise RefusedError(
            f"the dump has no row to take its time from {field.name!r}",
            "If the table was empty, give its time with --snapshot-at TIME, in a run that has no "
            "other new file.",
        )
    if found[1:]:
        raise RefusedError(
            f"the dump has several times in {field.name!r}, such as {' and '.join(shown)}",
            "Put each dump in a file of its own, or give the time with --snapshot-at TIME.",
        )
    if found[0] is not None and is_moment(type):
        return int(found[0]) * (DAY if pa.types.is_date(type) else 1)
    if (time := parse_time(found[0] or "")) is None:
        raise RefusedError(
            f"the dump's time in {field.name!r} is {shown[0]}, which is no time in ISO 8601",
            f"""Convert it, as in --set "{field.name}=strptime({field.name}, '%d/%m/%Y')".""",
        )
    return time
