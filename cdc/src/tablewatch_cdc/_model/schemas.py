"""The columns of the target and its auxiliary table, from the options and the source's schema."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal

import pyarrow as pa
from msgspec.structs import replace

from tablewatch import ConfigError
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.types import is_number, widen

RESERVED = "__tw_"
START, END = "__START_AT", "__END_AT"
SEQUENCE, DELETED, BATCH = "__tw_sequence", "__tw_deleted", "__tw_batch"
COMMIT_TIME = pa.timestamp("us", "UTC")
_NEW_TARGET = "Use the same options as before, or apply to a new target."


class Schemas:
    """What a state says about columns."""

    def __init__(self, state: TargetState) -> None:
        self.state = state
        self.source = pa.ipc.read_schema(pa.py_buffer(state.columns))
        self.kept = [field for field in self.source if field.name not in state.left_out]
        self.keys = list(state.keys)
        self.values = [field for field in self.kept if field.name not in state.keys]
        self.tracked = [field for field in self.values if field.name not in state.untracked]
        parts = [self.source.field(name) for name in state.sequence_by]
        #: The type of each of the sequence's columns.
        self.parts = [field.type for field in parts] or [COMMIT_TIME]
        self.sequence = pa.struct(parts) if len(parts) > 1 else self.parts[0]
        bounds = [(START, self.sequence), (END, self.sequence)] if state.scd == 2 else []
        self.target = pa.schema([*self.kept, *bounds])
        marks = [(SEQUENCE, self.sequence), (DELETED, pa.bool_()), (BATCH, pa.int64())]
        self.log = pa.schema([*self.kept, *marks])

    @property
    def needs_past(self) -> bool:
        """Whether a late change can bring back values that the target has overwritten."""
        state = self.state
        return bool(state.sequence_by and (state.ignore_null_updates or state.untracked))

    def first_path(self, column: str) -> str:
        """The path by which files are skipped, for a column that holds sequences."""
        return f"{column}.{self.state.sequence_by[0]}" if len(self.parts) > 1 else column

    def resolve(self, name: str) -> str:
        return _resolve([name], self.source)[0]

    def is_blank(self, path: list[str]) -> bool:
        """Whether a column, or a field within it, has never had a value."""
        type = pa.struct(self.source)
        for name in path:
            fields = list(type) if pa.types.is_struct(type) else []
            type = next((each.type for each in fields if each.name.lower() == name.lower()), None)
            if type is None or pa.types.is_null(type):
                return type is not None
        return False


def check_options(options: Options, state: TargetState) -> None:
    """Refuse options that would give the target's rows another meaning."""
    for what, old, new in [
        ("SCD type", state.scd, options.scd),
        ("keys", sorted(map(str.lower, state.keys)), sorted(map(str.lower, options.keys))),
        ("sequence", _lowered(state.sequence_by), _lowered(options.sequence_by)),
        ("choice to ignore null updates", state.ignore_null_updates, options.ignore_null_updates),
    ]:
        if old != new:
            raise ConfigError(
                f"the {what} changed since the last run, from {old} to {new}", _NEW_TARGET
            )
    known = Schemas(state).source.names
    left_out, untracked = _choose(options, known)
    for what, before, now in [
        ("kept", state.left_out, left_out),
        ("tracked", state.untracked, untracked),
    ]:
        if changed := set(before) ^ set(now):
            raise ConfigError(
                f"the {what} columns changed since the last run: {', '.join(sorted(changed))}",
                _NEW_TARGET,
            )


def evolve(state: TargetState | None, options: Options, source: pa.Schema) -> TargetState:
    """The state with this source's columns taken in."""
    old = Schemas(state).source if state else pa.schema([])
    columns = _merge(old, source, options)
    keys, sequence_by = _resolve(options.keys, columns), _resolve(options.sequence_by, columns)
    tracking = _resolve([*(options.track or ()), *options.track_except], columns)
    _resolve([*(options.columns or ()), *options.except_columns], columns)
    for condition in (options.delete_when, options.truncate_when):
        _resolve(condition.columns if condition else (), columns)
    left_out, untracked = _choose(options, columns.names)

    for name in columns.names:
        bound = options.scd == 2 and name.upper() in (START, END) and name not in left_out
        if bound or name.lower().startswith(RESERVED):
            raise ApplyError(f"the column name {name!r} is reserved", "Rename it in the source.")
    for name in keys:
        if name in left_out:
            raise ConfigError(f"the key {name!r} is left out", "Keep it in the target.")
        if name in tracking:
            raise ConfigError(f"the key {name!r} is in a tracking list", "Take it out of it.")
        if pa.types.is_nested(type := columns.field(name).type):
            raise ApplyError(f"the key {name!r} is a {type}", "Use columns of plain values.")
    if options.track and (lost := set(tracking) & set(left_out)):
        raise ConfigError(f"the tracked column {min(lost)!r} is left out", "Keep it in the target.")
    _check_sequence([columns.field(name) for name in sequence_by], options.max_lateness)

    serialized = columns.serialize().to_pybytes()
    if state:
        return replace(state, columns=serialized, left_out=left_out, untracked=untracked)
    return TargetState(
        id=uuid.uuid4().hex,
        scd=options.scd,
        keys=keys,
        sequence_by=sequence_by,
        ignore_null_updates=options.ignore_null_updates,
        columns=serialized,
        left_out=left_out,
        untracked=untracked,
    )


def _merge(old: pa.Schema, new: pa.Schema, options: Options) -> pa.Schema:
    keys, sequence_by = _lowered(options.keys), _lowered(options.sequence_by)
    fields = {field.name.lower(): field for field in old}
    for field in new:
        name = field.name.lower()
        if _lowered(new.names).count(name) > 1:
            raise ApplyError(
                f"the source has several columns named {field.name!r}, in some letter case",
                "Rename all but one.",
            )
        known = fields.setdefault(name, field)
        try:
            type = widen(known.type, field.type)
            # As floats, two keys could become one.
            if name in keys and pa.types.is_integer(known.type) and pa.types.is_floating(type):
                raise TypeError(type)
        except TypeError:
            if options.keeps(name) or name in sequence_by:
                raise ApplyError(
                    f"the column {field.name!r} was {known.type} and is now {field.type}",
                    "Cast it in the source, or apply to a new target.",
                ) from None
            type = field.type  # No file holds this column.
        fields[name] = known.with_type(type)
    return pa.schema(fields.values())


def _choose(options: Options, names: list[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Which of the columns are left out, and which of the others are not tracked."""
    left_out = tuple(name for name in names if not options.keeps(name))
    return left_out, tuple(n for n in names if options.keeps(n) and not options.tracks(n))


def _check_sequence(fields: list[pa.Field], lateness: timedelta | Decimal | None) -> None:
    for field in fields:
        type = field.type
        if pa.types.is_nested(type) or pa.types.is_boolean(type) or pa.types.is_time(type):
            raise ApplyError(
                f"the sequence {field.name!r} is a {type}, which cannot order changes",
                "Use numbers, timestamps, dates, text or bytes; repeat --sequence-by for several.",
            )
    if lateness is None or pa.types.is_null(type := fields[0].type):
        return
    if not (is_number(type) if isinstance(lateness, Decimal) else pa.types.is_temporal(type)):
        raise ConfigError(
            f"the lateness limit {lateness} does not fit {fields[0].name!r}, which is {type}",
            "Give a number for a numeric sequence, and a duration such as 2d for a time.",
        )


def _resolve(names: Iterable[str], columns: pa.Schema) -> tuple[str, ...]:
    spelled = {name.lower(): name for name in columns.names}
    try:
        return tuple(spelled[name.lower()] for name in names)
    except KeyError as error:
        given = next(name for name in names if name.lower() == error.args[0])
        raise ConfigError(
            f"the source has no column {given!r}", f"It has: {', '.join(columns.names[:50])}."
        ) from None


def _lowered(names: Iterable[str]) -> list[str]:
    return [name.lower() for name in names]
