"""Works out which range of versions some events announce."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, TypeAlias

from tablewatch._model.errors import ChangeSetError, ConfigError
from tablewatch._model.event import Change, Event, GroupEvent
from tablewatch._tables.table import Table

AnyEvent: TypeAlias = Event | GroupEvent | Mapping[str, Any]


class Range(Protocol):
    """What reading needs of a change set."""

    @property
    def table_id(self) -> str | None: ...
    @property
    def from_version(self) -> str | None: ...
    @property
    def to_version(self) -> str | None: ...
    @property
    def reload_reason(self) -> str | None: ...
    @property
    def unconfirmed(self) -> Sequence[str]: ...


class Span(NamedTuple):
    table: str
    format: str
    table_id: str | None
    from_version: str | None
    to_version: str | None
    reload_reason: str | None = None
    unconfirmed: tuple[str, ...] = ()


def span_of(given: Iterable[AnyEvent], table: str | os.PathLike[str] | None) -> Span:
    messages = [_load(each) for each in given]
    groups = [each for each in messages if isinstance(each, GroupEvent)]
    events = [
        event
        for each in messages
        for event in (each.events if isinstance(each, GroupEvent) else [each])
    ]
    url = _pick_table({event.table for event in events}, table)
    if own := [event for event in events if event.table == url]:
        return _join(_in_order(own))
    for group in groups:
        if url in group.versions:  # A member that did not change.
            with Table(url) as member:
                return Span(url, member.format, None, group.versions[url], group.versions[url])
    raise ConfigError("none of the events is about this table", "Check its path or URL.", url)


def _load(event: AnyEvent) -> Event | GroupEvent:
    if isinstance(event, Event | GroupEvent):
        return event
    is_group = isinstance(event, Mapping) and event.get("change") == Change.GROUP
    return (GroupEvent if is_group else Event).from_dict(event)


def _pick_table(urls: set[str], table: str | os.PathLike[str] | None) -> str:
    if table is not None:
        return os.fspath(table) if os.fspath(table) in urls else Table(table).url
    if not urls:
        raise ConfigError("there is no event", "Pass at least one.")
    if len(urls) > 1:
        raise ConfigError(
            f"the events are about {len(urls)} tables ({', '.join(sorted(urls)[:3])})",
            "Name the table that you want.",
        )
    return min(urls)


def _in_order(events: list[Event]) -> Sequence[Event]:
    # Not by dedup_id alone: after a lost checkpoint, an enrollment repeats an earlier event's.
    unique = {
        (each.dedup_id, each.change, each.previous_version, each.sequence): each for each in events
    }
    as_given = list(unique.values())
    by_sequence = sorted(as_given, key=lambda event: event.sequence)
    # The sequence starts again at an enrollment, and then only the given order can be right.
    for order in (by_sequence, as_given):
        if all(_follows(*pair) for pair in pairwise(order)):
            return order
    before, after = next(pair for pair in pairwise(by_sequence) if not _follows(*pair))
    raise ChangeSetError(
        f"the events do not chain: one ends at version {before.version}, "
        f"and the next starts after {after.previous_version}",
        "Pass every event of one watch in between, or reload the whole table from the newest.",
        before.table,
    )


def _follows(before: Event, after: Event) -> bool:
    if after.change == Change.ENROLLMENT:
        # It can follow anything, unless it is plainly an older event that came late.
        return not (before.timestamp and after.timestamp and after.timestamp < before.timestamp)
    ids = {before.table_id, after.previous_table_id} - {None}
    return after.previous_version == before.version and len(ids) < 2


def _join(events: Sequence[Event]) -> Span:
    start, reason = events[0].previous_version, None
    for event in events:
        if event.change == Change.ENROLLMENT:
            start = None
        reason = reason or _break_in(event)
    last = events[-1]
    # A consumer that starts from nothing has no old rows for a break to leave behind.
    reason = None if start is None else reason
    return Span(last.table, last.format, last.table_id, start, last.version, reason)


def recreation(old_id: str, new_id: str) -> str:
    return f"the table was recreated (its id was {old_id}, and is {new_id})"


def _break_in(event: Event) -> str | None:
    old, new = event.previous_table_id, event.table_id
    if old and new and old != new:
        return recreation(old, new)
    if event.change == Change.RECREATED:
        return "the table was recreated"
    if event.change not in (Change.ENROLLMENT, Change.NEW_VERSION, Change.ROLLBACK):
        return f"this release does not know the change {event.change!r}"
    return None
