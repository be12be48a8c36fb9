"""What the page is told of a watch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.event import Event
from tablewatch._tables.table import Table


@dataclass(kw_only=True, slots=True)
class WatchStatus:
    """One watch of one table. Times have a zone."""

    name: str
    #: The table's canonical URL.
    table: str
    #: What needs attention, gravest first: one word, such as `failing`, and what to do about it.
    problems: Mapping[str, str] = field(default_factory=dict)
    version: str | None = None
    #: How many events are not yet delivered.
    pending: int = 0
    last_poll: datetime | None = None
    last_commit: datetime | None = None
    #: The last error, which may be over. It holds no secret.
    error: str | None = None
    error_time: datetime | None = None

    # Only a table's own page uses the rest.
    checkpoint: Checkpoint | None = None
    last_event: Event | None = None
    #: Further facts, by their labels.
    notes: Mapping[str, str] = field(default_factory=dict)
    #: Opens the table with the watch's credentials. The page has no other way to a table.
    open_table: Callable[[], Table] | None = None


def is_error_current(watch: WatchStatus) -> bool:
    """Whether there is an error that no good poll has followed."""
    recovered = watch.last_poll and watch.error_time and watch.last_poll > watch.error_time
    return bool(watch.error and watch.problems and not recovered)


def newest_event(watch: WatchStatus) -> Event | None:
    """None if the event that was recorded is not the one that the checkpoint rests on."""
    event, checkpoint = watch.last_event, watch.checkpoint
    if checkpoint is None:
        return event
    if checkpoint.pending:
        return checkpoint.pending[-1]
    last = checkpoint.last
    if event and last and (event.sequence, event.version) == (checkpoint.sequence, last.version):
        return event
    return None
