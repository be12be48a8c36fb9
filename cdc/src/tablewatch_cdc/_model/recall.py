"""Stored options: what a run takes from its target, and what it leaves there for the next.

A run that names a key gives all of its options, since several feeds with different ones may go
into one target. Any other run has those that its source last had, or else the newest.
"""

from __future__ import annotations

import hashlib
from typing import Any

from msgspec.structs import replace

from tablewatch import ConfigError
from tablewatch_cdc._model.choices import Choices, Usage
from tablewatch_cdc._model.options import Options, flag_of, lowered
from tablewatch_cdc._model.schemas import END, START
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.values import parse_time

#: Chosen when the target is made. Later runs may repeat them.
_NAMES = {"valid_from": START, "valid_to": END, "current": None}
_ORIGINS = ("seed", "from_version")
#: These are for one run, or the state or the table has them anyway.
_UNSTORED = {*_NAMES, *_ORIGINS, "resync", "partition_by", "merge_on_read", "sequence_as"}
#: Stands for the time of a dump, which holds for that dump alone.
_SOME_TIME = ""
# A limit above the default is leave for one dump. A lower one is a guard for all.
_MOST_DELETES = 50
_MOST_USAGES = _MOST_SOURCES = 20


def recall(given: dict[str, Any], state: TargetState | None, source: str) -> Options:
    """The options of a run, from those that it was given in their plain form."""
    digest = hashlib.sha256(source.encode()).hexdigest()[:12]
    chosen, stored = dict(given), {}
    if "keys" not in given:
        if not state:
            raise ConfigError(
                "there is no key, and no target yet whose stored options would have one",
                "Check the target's name, or name at least one column with --key.",
            )
        stored = _stored(state, digest)
        chosen = _amended(stored, given)
    if chosen.get("snapshot_at") == _SOME_TIME:
        raise ConfigError(
            "the target is fed by dumps, and this one has no time", "Give it with --snapshot-at."
        )
    # Another SCD type is refused later, by that name.
    if state and state.scd == chosen.get("scd", 1):
        chosen |= _settled(given, state)
    lasting = chosen
    if (column := stored.get("snapshot_at")) and parse_time(chosen["snapshot_at"]) is not None:
        # A time stands in for the column in this run alone, and the column stays left out.
        lasting = chosen | {"snapshot_at": column}
        chosen = _amended(chosen, {"except_columns": [column]})
    usage = Usage(_worth_storing(lasting, stored), (digest,))
    recalled = frozenset(chosen.keys() - given.keys())
    return Options.parse(chosen, usage=usage, recalled=recalled)


def remembered(choices: Choices, options: Options) -> Choices:
    """The choices to store with a batch of this run."""
    own = {name: getattr(options, name) for name in [*_NAMES, *_ORIGINS]}
    if not (new := options.usage):
        return replace(choices, **own)
    others, sources = [], new.sources
    for each in choices.usages:
        rest = tuple(source for source in each.sources if source not in new.sources)
        if each.options == new.options:
            sources = (*rest, *sources)
        elif rest:
            others.append(replace(each, sources=rest))
    usages = (*others, replace(new, sources=sources[-_MOST_SOURCES:]))
    return replace(choices, usages=usages[-_MOST_USAGES:], **own)


def amends(options: Options, state: TargetState) -> bool:
    """Whether the run takes the stored options, and changes some of them."""
    usage = options.usage if "keys" in options.recalled else None
    return bool(usage and usage.options != _stored(state, usage.sources[0]))


def _stored(state: TargetState, source: str) -> dict[str, Any]:
    if usages := state.choices.usages:
        return next((each for each in usages if source in each.sources), usages[-1]).options
    implied = {
        "keys": [*state.keys],
        "scd": state.scd,
        "sequence_by": [*state.sequence_by],
        "ignore_null_updates": state.ignore_null_updates,
        "except_columns": [*state.left_out, *state.retired],
        "track_except": [*state.untracked],
    }
    return {name: value for name, value in implied.items() if value}


def _amended(stored: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """What is left out, untracked or set is added to. Any other option is replaced."""
    chosen = stored | given
    for only, but in [("columns", "except_columns"), ("track", "track_except")]:
        more = lowered(given.get(but, ()))
        if only in given and but not in given:
            chosen.pop(but, None)
        elif more and only not in given:
            name = only if only in stored else but
            rest = [each for each in stored.get(name, ()) if each.lower() not in more]
            chosen[name] = rest + chosen.pop(but) * (name == but)
    if "assignments" in given:
        both = [*stored.get("assignments", {}).items(), *given["assignments"].items()]
        chosen["assignments"] = dict({name.lower(): (name, sql) for name, sql in both}.values())
    return chosen


def _settled(given: dict[str, Any], state: TargetState) -> dict[str, Any]:
    """The options that belong to the target, whatever its source."""
    settled: dict[str, Any] = {"merge_on_read": True} if state.merge_on_read else {}
    for name, default in _NAMES.items():
        known = settled[name] = getattr(state.choices, name)
        if name in given and given[name].lower() != (known or default or "").lower():
            has = f"calls that column {known or default}" if known or default else "has no flag"
            raise ConfigError(
                f"{flag_of(name)} is {given[name]}, and the target {has}",
                "Leave it out. Or apply to a new target, with this one as its --seed.",
            )
    for name in _ORIGINS:
        known = getattr(state.choices, name)
        settled[name] = given.get(name, known)
        if state.batch and settled[name] != known:
            start = f"started from {known}" if known else "has started without it"
            raise ConfigError(
                f"{flag_of(name)} does not apply: the target {start}",
                "Leave it out, or apply to a new target.",
            )
    return settled


def _worth_storing(chosen: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    stored = {name: value for name, value in chosen.items() if name not in _UNSTORED}
    if stored.get("max_deletes", 0) > _MOST_DELETES:
        del stored["max_deletes"]
        stored |= {name: limit for name, limit in before.items() if name == "max_deletes"}
    if "snapshot_at" in stored and parse_time(stored["snapshot_at"]) is not None:
        stored["snapshot_at"] = _SOME_TIME
    return stored
