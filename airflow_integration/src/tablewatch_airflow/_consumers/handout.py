"""The range that a task was last handed, and the one that follows it. There is no I/O here.

A range that is confirmed is followed by one from its end. One that is not may have been applied
in whole, in part or not at all. So the next keeps its start, and names its end as unconfirmed:

    handed 1 -> 2, which inserts the row x; the run fails after loading it
    version 3 deletes x
    handed 1 -> 3, unconfirmed 2; x is in neither 1 nor 3, but 2 has it, so it is deleted

A rewind, for a run that is cleared or asks for an earlier start, is the same case: the range
starts further back, and wherever the consumer now stands is one more unconfirmed version.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from tablewatch import Change, Event

# Each unconfirmed version is one more comparison for the reader. Past this, it reads the table.
MOST_UNCONFIRMED = 50
_RUNS_KEPT = 100


class Published(msgspec.Struct, frozen=True, omit_defaults=True):
    #: Airflow's id of the asset event.
    id: int
    event: Event
    #: What its publisher read the table with.
    conn_id: str | None = None
    options: dict[str, Any] | None = None


class Attempt(NamedTuple):
    run_id: str
    try_number: int
    #: Airflow 3's id of the try, which differs if a run is deleted and made again.
    try_id: str | None
    time: datetime


class PastRange(msgspec.Struct, frozen=True, array_like=True):
    run_id: str
    time: datetime
    from_version: str | None
    to_version: str | None


class Rewind(NamedTuple):
    #: None is the whole table.
    from_version: str | None
    #: Further versions whose rows the consumer may hold.
    ends: tuple[str | None, ...] = ()
    #: A person has named the version, so it stands where this table would be due whole.
    chosen: bool = False


class Handout(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a consumer's Variable holds."""

    #: 2 only with one of the three fields after `reload`, which no reader may pass over.
    schema: Literal[1, 2]
    run_id: str
    try_number: int
    start: Published | None
    end: Published
    #: The range is the whole table.
    reload: bool
    #: The versions besides its two ends whose rows the consumer may hold.
    unconfirmed: tuple[str, ...] = ()
    #: Even a run without failures will not show that this range was the last to be applied.
    unprovable: bool = False
    #: The version that the range starts from in place of `start`.
    rewound_to: str | None = None
    try_id: str | None = None
    #: The newest runs' ranges, in the order in which they were handed out.
    past: tuple[PastRange, ...] = ()

    @property
    def from_version(self) -> str | None:
        return None if self.reload else self.rewound_to or _version(self.start)

    def belongs_to(self, attempt: Attempt) -> bool:
        return (self.run_id, self.try_number) == attempt[:2] and self.try_id in (
            None,
            attempt.try_id,
        )

    def as_reload(self) -> Handout:
        return replace(self, reload=True, unconfirmed=(), rewound_to=None)

    def rewind_for(self, run_id: str, cleared_and_due: datetime | None) -> Rewind | None:
        """Where a run goes back to if it has been here before.

        :param cleared_and_due: If the run was cleared, when it was first due.
        """
        if run_id == self.run_id:
            return None
        first = next((at for at, each in enumerate(self.past) if each.run_id == run_id), None)
        if first is None and cleared_and_due:
            # It never got as far as asking, or is forgotten. The next run to ask took its rows.
            first = sum(each.time < cleared_and_due for each in self.past)
            if first == 0:
                return Rewind(None)
        since = () if first is None else self.past[first:]
        if any(each.from_version is None for each in since):
            return Rewind(None)
        return Rewind(since[0].from_version, (since[0].to_version,)) if since else None


def next_handout(
    last: Handout | None,
    news: Sequence[Published],
    attempt: Attempt,
    *,
    confirmed: bool,
    unprovable: bool,
    rewind: Rewind | None = None,
) -> Handout:
    """:param news: What was published after the end of `last`. If that is None, at least one."""
    path = [last.end, *news] if last else news
    end = path[-1]
    held: list[str | None] = []
    # From here on, a `first` of None means the whole table.
    if last is None:
        start, first = None, None
    elif confirmed:
        start, first = last.end, _version(last.end)
    else:
        # A reload that stopped halfway has left the consumer at no version at all.
        start, first = last.start, last.from_version
        held = [*last.unconfirmed, _version(last.end)]
    if unprovable or (last and last.unprovable):
        # Two runs can write the Variable at once, and the loser's end may be any of these.
        held += map(_version, news)
    if not all(_continues(one.event, other.event) for one, other in pairwise(path)):
        first = None
    if rewind and first is not None:
        first, held = rewind.from_version, [*rewind.ends, first, *held]
    elif rewind and rewind.chosen and (start is None or _same_table(start.event, end.event)):
        # Not after a recreation: no range of the new table deletes the rows of the old one.
        first, held = rewind.from_version, []

    others = [each for each in dict.fromkeys(held) if each not in (first, _version(end))]
    # None is a table without commits, which `unconfirmed` cannot name.
    if None in others or len(others) > MOST_UNCONFIRMED:
        first = None
    unconfirmed = () if first is None else tuple(filter(None, others))
    rewound_to = None if first == _version(start) else first
    past = [each for each in (last.past if last else ()) if each.run_id != attempt.run_id]
    past.append(PastRange(attempt.run_id, attempt.time, first, _version(end)))
    return Handout(
        schema=2 if unconfirmed or unprovable or rewound_to else 1,
        run_id=attempt.run_id,
        try_number=attempt.try_number,
        try_id=attempt.try_id,
        start=start,
        end=end,
        reload=first is None,
        unconfirmed=unconfirmed,
        unprovable=unprovable,
        rewound_to=rewound_to,
        past=tuple(past[-_RUNS_KEPT:]),
    )


def reopened(last: Handout, rewind: Rewind, time: datetime) -> Handout:
    """For a task that is about to apply an older run's range, after `last` was handed out."""
    attempt = Attempt(last.run_id, last.try_number, last.try_id, time)
    wider = next_handout(last, [], attempt, confirmed=False, unprovable=True, rewind=rewind)
    return replace(wider, past=last.past)


def _version(published: Published | None) -> str | None:
    return published.event.version if published else None


def _continues(known: Event, event: Event) -> bool:
    """Whether changed rows can lead from one event's version to the next one's."""
    return (
        event.change in (Change.NEW_VERSION, Change.ROLLBACK)
        and not event.history_gap
        and _same_table(known, event)
    )


def _same_table(one: Event, other: Event) -> bool:
    return (one.table, one.table_id) == (other.table, other.table_id)
