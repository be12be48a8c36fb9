"""Fits the options and a source's columns to those that the target has."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator
from decimal import Decimal

import pyarrow as pa
from msgspec.structs import replace

from tablewatch import ConfigError
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.feeds import UNCHANGED
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.paths import among, is_within, leads_to
from tablewatch_cdc._model.schemas import (
    END,
    IMPLIED,
    RESERVED,
    START,
    Schemas,
    names_to_show,
    source_columns,
)
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.types import canonical, is_moment, is_number, widen

_AS_BEFORE = (
    "Leave out --key and the other options, so that the stored ones apply. "
    "Or apply to a new target."
)


def check_options(options: Options, state: TargetState) -> None:
    """Refuse options that would give the target's rows another meaning."""
    for what, old, new in [
        ("SCD type", state.scd, options.scd),
        ("keys", sorted(lowered(state.keys)), sorted(lowered(options.keys))),
        ("sequence", lowered(state.sequence_by), lowered(options.sequence_by)),
        ("choice to ignore null updates", state.ignore_null_updates, options.ignore_null_updates),
    ]:
        if old != new:
            raise ConfigError(
                f"the {what} changed since the last run, from {old} to {new}", _AS_BEFORE
            )
    old_ties, new_ties = lowered(state.tiebreak_by), lowered(options.tiebreak)
    # More columns may follow. The changes that were logged without them lose their ties.
    if old_ties != new_ties[: len(old_ties)]:
        raise ConfigError(
            f"the tiebreak changed since the last run, from {old_ties} to {new_ties}", _AS_BEFORE
        )
    if (state.dumps and not options.snapshot_at) or (state.sources and options.snapshot_at):
        kinds = ["a table's commits", "dumps"][:: -1 if state.dumps else 1]
        raise ConfigError(f"the target is made of {kinds[0]}, not of {kinds[1]}", _AS_BEFORE)
    kept = [field.name for field in source_columns(state) if _keeps(options, field)]
    untracked = {name for name in state.untracked if is_within(name, kept)}
    for what, changed in [
        ("kept", [name for name in kept if name in state.left_out]),
        ("tracked", untracked ^ set(_untracked(options, source_columns(state)))),
    ]:
        if changed:
            raise ConfigError(
                f"the {what} columns changed since the last run: {', '.join(sorted(changed))}",
                _AS_BEFORE,
            )


def canonical_schema(schema: pa.Schema, options: Options) -> pa.Schema:
    """A column that the options have no use for gets the null type, and is never read."""
    fields = []
    for field in schema:
        try:
            type = canonical(_held(field, options)) if options.needs(field.name) else pa.null()
        except TypeError:
            raise refusal(
                f"has the type {str(field.type)[:200]}, which a target cannot hold",
                "Cast it in the source",
                field.name,
                options,
            ) from None
        fields.append(pa.field(field.name, type, metadata=_own_metadata(field)))
    return pa.schema(fields)


def refusal(fault: str, cure: str, column: str, options: Options, place: str = "") -> RefusedError:
    """The error for one column, with the way to go on without it if there is one."""
    advice = f"{cure}, then run again."
    needed = lowered(options.keys + options.sequence_by + options.tiebreak)
    if options.keeps(column) and column.lower() not in needed:
        how = f"add --except {column}" if options.columns is None else "take it out of --column"
        advice += f" Or go on without it, keeping what the target has: {how}"
    return RefusedError(f"{place}the column {column!r} {fault}", advice)


def evolve(state: TargetState | None, options: Options, source: pa.Schema) -> TargetState:
    """The state with this source's columns taken in."""
    _refuse_misfits(options)
    old = source_columns(state)
    held = [name for name in old.names if state and name not in state.left_out]
    columns = _merge(old, source, options, held)
    keys, sequence_by = resolve(options.keys, columns), resolve(options.sequence_by, columns)
    tracking = resolve([*(options.track or ()), *options.track_except], columns)
    resolve([*(options.columns or ()), *options.except_columns], columns)
    for condition in options.conditions:
        resolve(among(condition, columns).columns, columns)
    unwanted = [field.name for field in columns if not _keeps(options, field)]
    left_out = tuple(name for name in unwanted if name not in held)
    retired = tuple(name for name in unwanted if name in held)
    untracked = (
        *dict.fromkeys([*(state.untracked if state else ()), *_untracked(options, columns)]),
    )

    for name in filter(options.needs, columns.names):
        bound = options.scd == 2 and name.upper() in (START, END) and name not in left_out
        is_own = options.feed and name in left_out
        if bound or (name.lower().startswith(RESERVED) and not is_own):
            raise refusal("is reserved", "Rename it in the source", name, options)
    for name in keys:
        if name in unwanted:
            raise ConfigError(f"the key {name!r} is left out", "Keep it in the target.")
        if name in tracking:
            raise ConfigError(f"the key {name!r} is in a tracking list", "Take it out of it.")
        if pa.types.is_nested(type := columns.field(name).type):
            raise RefusedError(f"the key {name!r} is a {type}", "Use columns of plain values.")
    if options.track and (
        lost := {n for n in tracking if n in left_out and not _is_part(options, columns.field(n))}
    ):
        raise ConfigError(f"the tracked column {min(lost)!r} is left out", "Keep it in the target.")
    _check_sequence([columns.field(name) for name in sequence_by], options)

    tiebreak_by = resolve(options.tiebreak, columns)
    for name in tiebreak_by:
        if pa.types.is_nested(type := columns.field(name).type):
            raise RefusedError(
                f"the tiebreak {name!r} is a {type}, which cannot order changes",
                f"Use columns of plain values; a field is named as {name}.FIELD.",
            )
    is_partial = options.unchanged_when is not None or UNCHANGED in source.names
    is_partial = is_partial or options.feed == "debezium"
    if is_partial and state and state.horizon and not Schemas(state).needs_past:
        raise ConfigError(
            "--unchanged-when needs old values that --max-lateness has let go", _AS_BEFORE
        )

    state = state or TargetState(
        id=uuid.uuid4().hex,
        scd=options.scd,
        keys=keys,
        sequence_by=sequence_by,
        ignore_null_updates=options.ignore_null_updates,
        columns=b"",
        left_out=(),
        untracked=(),
    )
    return replace(
        state,
        columns=columns.serialize().to_pybytes(),
        left_out=left_out,
        untracked=untracked,
        retired=retired,
        tiebreak_by=tiebreak_by,
        has_partial_changes=state.has_partial_changes or is_partial,
        sequence_as=options.sequence_as or state.sequence_as,
    )


def partition_columns(options: Options, state: TargetState) -> tuple[str, ...]:
    names = resolve(options.partition_by, source_columns(state))
    if lost := set(names) & set(state.left_out):
        raise ConfigError(
            f"the partition column {min(lost)!r} is left out", "Keep it in the target."
        )
    return names


def resolve(names: Iterable[str], columns: pa.Schema) -> tuple[str, ...]:
    """The columns' own spellings of some names."""
    spelled = {name.lower(): name for name in columns.names}
    for name in (names := list(names)):
        if name.lower() not in spelled:
            shown = names_to_show(columns)[:50]
            raise ConfigError(f"the source has no column {name!r}", f"It has: {', '.join(shown)}.")
    return tuple(spelled[name.lower()] for name in names)


def _refuse_misfits(options: Options) -> None:
    for_feeds = ["tiebreak", "unchanged_when"]
    if options.snapshot_at:
        for_feeds += ["sequence_by", "sequence_as", "truncate_when", "ignore_null_updates"]
        for_feeds += ["max_lateness", "feed"]
        options.refuse(for_feeds, "it is for feeds of changes, not dumps", "Leave it out.")
        return
    options.refuse(["max_deletes"], "it is for dumps", "Give their time with --snapshot-at.")
    if not options.sequence_by:
        advice = "Name the feed's sequence with --sequence-by."
        options.refuse(for_feeds, "it is for feeds, not mirrored tables", advice)


def _own_metadata(field: pa.Field) -> dict[bytes, bytes] | None:
    return {IMPLIED: b""} if IMPLIED in (field.metadata or {}) else None


def _keeps(options: Options, field: pa.Field) -> bool:
    name = field.name.lower()
    if options.snapshot_at and name == options.snapshot_at.lower():
        return False  # It differs in every dump, and so would make every row a change.
    named = [*options.keys, *(options.columns or ()), *options.partition_by]
    named += () if _is_part(options, field) else options.track or ()
    return options.keeps(name) and (IMPLIED not in (field.metadata or {}) or name in lowered(named))


def _is_part(options: Options, field: pa.Field) -> bool:
    """Whether it stands for a field of a struct that is kept."""
    root, _, rest = field.name.partition(".")
    return bool(rest) and IMPLIED in (field.metadata or {}) and options.keeps(root)


def _untracked(options: Options, columns: pa.Schema) -> Iterator[str]:
    """Columns, and fields of the structs that a tracking list names only in part."""
    listed = [*(options.track or ()), *options.track_except]
    own = {each.name.lower() for each in columns if IMPLIED not in (each.metadata or {})}
    parts = [name for name in listed if name.lower() not in own]

    def within(path: str, type: pa.DataType) -> Iterator[str]:
        is_split = path.lower() not in lowered(listed) and leads_to(path, parts)
        if is_split and pa.types.is_struct(type):
            for field in type:
                yield from within(f"{path}.{field.name}", field.type)
        elif not is_split and not options.tracks(path):
            yield path

    for field in columns:
        if _keeps(options, field) and field.name.lower() not in lowered(options.keys):
            yield from within(field.name, field.type)


def _held(column: pa.Field, options: Options) -> pa.DataType:
    """Its type, with null for each field that is not needed and that a target might not hold."""

    def within(path: str, type: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(type):
            return pa.struct(f.with_type(within(f"{path}.{f.name}", f.type)) for f in type)
        is_doubtful = pa.types.is_temporal(type) or pa.types.is_decimal(type)
        return pa.null() if is_doubtful and not options.needs_field(column.name, path) else type

    return within(column.name, column.type)


def _merge(old: pa.Schema, new: pa.Schema, options: Options, held: list[str]) -> pa.Schema:
    keys, names = lowered(options.keys), lowered(new.names)
    fields = {field.name.lower(): field for field in old}
    for field in new:
        name = field.name.lower()
        if name == UNCHANGED:
            continue
        if names.count(name) > 1 and options.needs(name):
            raise RefusedError(
                f"the source has several columns named {field.name!r}, in some letter case",
                "Rename all but one in the source, then run again.",
            )
        known = fields.setdefault(name, field)
        if is_moment(known.type) and pa.types.is_string(field.type):
            continue  # The text is read as times.
        try:
            type = widen(known.type, field.type)
            # As doubles, two keys could become one.
            if name in keys and known.type == pa.int64() and pa.types.is_floating(type):
                raise TypeError(type)
        except TypeError:
            if _keeps(options, known) or name in lowered(options.sequence_by + options.tiebreak):
                fault = f"was {known.type} and is now {field.type}"
                cure = "Cast it back in the source or with --set"
                raise refusal(fault, cure, field.name, options) from None
            type = known.type if known.name in held else field.type
        fields[name] = known.with_type(type)
    return pa.schema(fields.values())


def _check_sequence(fields: list[pa.Field], options: Options) -> None:
    for field in fields:
        type = field.type
        if pa.types.is_nested(type) or pa.types.is_boolean(type) or pa.types.is_time(type):
            raise RefusedError(
                f"the sequence {field.name!r} is a {type}, which cannot order changes",
                "Use numbers, timestamps, dates, text or bytes; repeat --sequence-by for several.",
            )
    if all(is_number(field.type) or pa.types.is_binary(field.type) for field in fields):
        options.refuse(["sequence_as"], "the sequence has no text", "Leave it out.")
    lateness = options.max_lateness
    if lateness is None or pa.types.is_null(type := fields[0].type):
        return
    holds_times = is_moment(type) or pa.types.is_string(type)
    if not (is_number(type) if isinstance(lateness, Decimal) else holds_times):
        raise ConfigError(
            f"the lateness limit {lateness} does not fit {fields[0].name!r}, which is {type}",
            "Give a number for a numeric sequence, and a duration such as 2d for a time.",
        )
