"""The range that a task was last handed, and the one that follows it. There is no I/O here.

A range that is confirmed is followed by one from its end. One that is not may have been applied
in whole, in part or not at all. So the next keeps its start, and names its end as unconfirmed:

    handed 1 -> 2, which inserts the row x; the run fails after loading it
    version 3 deletes x
    handed 1 -> 3, unconfirmed 2; x is in neither 1 nor 3, but 2 has it, so it is deleted
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import msgspec

from tablewatch import Change, ChangeSet, Event

# Each unconfirmed version is one more comparison for the reader. Past this, it reads the table.
MOST_UNCONFIRMED = 50


class Published(msgspec.Struct, frozen=True):
    #: Airflow's id of the asset event.
    id: int
    event: Event


class Handout(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a consumer's Variable holds. The schema is 2 only if a field with a default is set."""

    schema: Literal[1, 2]
    run_id: str
    try_number: int
    start: Published | None
    end: Published
    #: The range is the whole table.
    reload: bool
    #: The versions besides `start` and `end` whose rows the consumer may hold.
    unconfirmed: tuple[str, ...] = ()
    #: Even a run without failures will not show that this range was the last to be applied.
    unprovable: bool = False

    def change_set(self) -> ChangeSet:
        event = self.end.event
        return ChangeSet(
            table=event.table,
            format=event.format,
            table_id=event.table_id,
            from_version=self.start.event.version if self.start and not self.reload else None,
            to_version=event.version,
            unconfirmed=self.unconfirmed,
        )


def next_handout(
    last: Handout | None,
    news: Sequence[Published],
    *,
    confirmed: bool,
    run_id: str,
    try_number: int,
    unprovable: bool,
) -> Handout:
    """:param news: What was published after the end of `last`. If that is None, at least one."""
    path = [last.end, *news] if last else news
    end = path[-1]
    reload = not all(_continues(one.event, other.event) for one, other in pairwise(path))
    held: list[str | None] = []
    if last is None:
        start, reload = None, True
    elif confirmed:
        start = last.end
    else:
        # A reload that stopped halfway has left the consumer at no version at all.
        start, reload = last.start, reload or last.reload
        held = [*last.unconfirmed, last.end.event.version]
    if unprovable or (last and last.unprovable):
        # Two runs can write the Variable at once, and the loser's end may be any of these.
        held += [each.event.version for each in news]

    first = start.event.version if start else None
    others = [each for each in dict.fromkeys(held) if each not in (first, end.event.version)]
    # None is a table without commits, which `unconfirmed` cannot name.
    reload = reload or None in others or len(others) > MOST_UNCONFIRMED
    unconfirmed = () if reload or first is None else tuple(filter(None, others))
    return Handout(
        schema=2 if unconfirmed or unprovable else 1,
        run_id=run_id,
        try_number=try_number,
        start=start,
        end=end,
        reload=reload,
        unconfirmed=unconfirmed,
        unprovable=unprovable,
    )


def _continues(known: Event, event: Event) -> bool:
    """Whether changed rows can lead from one event's version to the next one's."""
    return (
        event.change in (Change.NEW_VERSION, Change.ROLLBACK)
        and not event.history_gap
        and (event.table, event.table_id) == (known.table, known.table_id)
    )
