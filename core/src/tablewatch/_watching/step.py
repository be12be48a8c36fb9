"""The step that every route takes: observe a table, then decide."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.event import Event
from tablewatch._model.machine import Observation, decide
from tablewatch._model.policy import Policy
from tablewatch._tables.table import Table


class Advance(NamedTuple):
    events: tuple[Event, ...]
    #: What holds once the events are delivered.
    checkpoint: Checkpoint
    #: The table has commits beyond that checkpoint, so advance again without waiting.
    more: bool


def utc_now() -> datetime:
    return datetime.now(UTC)


def advance(
    table: Table,
    checkpoint: Checkpoint,
    policy: Policy,
    *,
    single: bool = False,
    observation: Observation | None = None,
    clock: Callable[[], datetime] = utc_now,
) -> Advance:
    """Look at a table once, for a caller that keeps the checkpoint itself. Nothing is stored.

    :param single: Give one event at most, and a checkpoint that goes no further than it.
    :param observation: Stands in for `table.observe`.
    """
    observation = observation or table.observe(checkpoint, policy)
    now = clock()
    events, after = decide(checkpoint, observation, policy, now)
    if single and len(events) > 1:
        versions = [commit.version for commit in observation.commits]
        commits = observation.commits[: versions.index(events[0].version) + 1]
        observation = replace(observation, commits=commits, more=True)
        events, after = decide(checkpoint, observation, policy, now)
    if events and policy.summary:
        # Before they are saved as pending, so that an event is the same when it is sent again.
        from tablewatch._changes.summary import with_summary

        events = [with_summary(event, table, policy.by) for event in events]
    return Advance(tuple(events), after, observation.more)
