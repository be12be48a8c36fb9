"""The state machine: from a checkpoint and an observation to events and the next checkpoint.

Nothing here reads a table, a store or a clock. It works in three steps:

1. `_find_news` says what happened since the checkpoint's position.
2. News is merged with any that is held, and held again unless the timers let it go.
3. `_publish` turns news into an event that chains to the one before.

The position always moves on to the head, even when nothing fires, so that maintenance is read
once and its expiry is no gap. That is safe because whatever fired is by then in the same record:
held, or pending.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from functools import reduce

import msgspec
from msgspec.structs import replace

from tablewatch._model.checkpoint import Checkpoint, News, Published
from tablewatch._model.errors import HistoryGapError, TableRecreatedError
from tablewatch._model.event import Change, Event, format_time
from tablewatch._model.history import Commit, Continuity, Position
from tablewatch._model.policy import Policy

_SEVERITY: list[str] = [Change.NEW_VERSION, Change.ROLLBACK, Change.RECREATED, Change.ENROLLMENT]
_PAST_IDS_KEPT = 32


class Observation(msgspec.Struct, frozen=True, kw_only=True):
    """What one look at a table found, against a checkpoint."""

    format: str
    head: Position
    continuity: Continuity = Continuity.CONTINUOUS
    #: The classified commits that were read, oldest first. In a continuous history they follow
    #: the checkpoint; otherwise this is the head commit alone, if it is retained.
    commits: tuple[Commit, ...] = ()
    #: The scan limit left commits between the checkpoint and `commits` unread.
    skipped: bool = False
    #: `commits` is one page of a backlog, and more follow it.
    more: bool = False
    #: Where the baseline stands. `continuity` and `commits` are then relative to it.
    baseline: Position | None = None
    #: A baseline that the table has yet to reach.
    awaited: str | None = None


def decide(
    checkpoint: Checkpoint, observation: Observation, policy: Policy, now: datetime
) -> tuple[list[Event], Checkpoint]:
    """Give the events to publish, and the checkpoint that holds once they are delivered."""
    if baseline := observation.baseline:
        last = Published(baseline.table_id, baseline.version)
        checkpoint = replace(checkpoint, position=baseline, last=last)

    events = []
    found = [] if observation.awaited else _find_news(checkpoint, observation, policy, now)
    waiting = [checkpoint.held, *found] if checkpoint.held else found
    for news in waiting if policy.every_commit or not waiting else [reduce(_merge, waiting)]:
        if _is_due(news, checkpoint, policy, now):
            event, checkpoint = _publish(news, checkpoint, observation, now)
            events.append(event)
        else:
            checkpoint = replace(checkpoint, held=news)

    head = observation.head
    return events, replace(
        checkpoint,
        format=observation.format,
        position=observation.commits[-1].position if observation.more else head,
        last=checkpoint.last or Published(head.table_id, None),
        awaited=observation.awaited,
    )


def rewind(checkpoint: Checkpoint, position: Position) -> Checkpoint:
    """Go back to a version, so that what follows it is published again, under new ids."""
    last = Published(position.table_id, position.version)
    return replace(reset(checkpoint), position=position, last=last, sequence=checkpoint.sequence)


def reset(checkpoint: Checkpoint) -> Checkpoint:
    """Forget the table, so that it is enrolled again. Pending events are still delivered."""
    return replace(
        Checkpoint.blank(checkpoint.table, checkpoint.name),
        format=checkpoint.format,
        epoch=checkpoint.epoch + 1,
        pending=checkpoint.pending,
        sink=checkpoint.sink,
    )


def graver(one: str, other: str) -> str:
    """Of two changes that are merged, the one that asks more of a consumer."""
    return max(one, other, key=_SEVERITY.index)


def _find_news(
    checkpoint: Checkpoint, observation: Observation, policy: Policy, now: datetime
) -> list[News]:
    head = observation.head

    def news(change: Change, commit: Commit, first: Commit | None, gap: bool = False) -> News:
        by_polls = policy.timers == "polls"
        return News(
            change=change.value,
            table_id=head.table_id,
            version=commit.version,
            operation=commit.operation,
            timestamp=format_time(commit.timestamp),
            history_gap=gap,
            first_change=now if by_polls else first.timestamp if first else None,
            last_change=now if by_polls else commit.timestamp,
        )

    def at_head(change: Change, gap: bool = False) -> list[News]:
        commit = observation.commits[-1] if observation.commits else Commit(head)
        return [news(change, commit, None, gap)]

    if checkpoint.position is None:
        return [] if head.version is None else at_head(Change.ENROLLMENT)
    if observation.continuity is Continuity.RECREATED:
        if policy.on_recreation == "fail":
            raise _recreated(checkpoint.table, checkpoint.position, head)
        return at_head(Change.RECREATED)
    if observation.continuity is Continuity.ROLLBACK:
        return at_head(Change.ROLLBACK)

    firing = list(_firing(observation.commits, policy))
    if observation.continuity is Continuity.GAP or (observation.skipped and not firing):
        if policy.on_gap == "fail":
            raise _gap(checkpoint.table, checkpoint.position, observation, policy)
        return at_head(Change.NEW_VERSION, gap=True)
    if policy.every_commit:
        return [news(Change.NEW_VERSION, commit, commit) for commit in firing]
    if not firing:
        return []
    return [news(Change.NEW_VERSION, firing[-1], None if observation.skipped else firing[0])]


def _firing(commits: tuple[Commit, ...], policy: Policy) -> Iterator[Commit]:
    """The newest commit that fires in each transaction."""
    newest = None
    for commit in commits:
        if policy.fires(commit):
            newest = commit
        if newest and (not commit.partial or commit is commits[-1]):
            yield newest
            newest = None


def _merge(held: News, news: News) -> News:
    return replace(
        news,
        change=graver(held.change, news.change),
        history_gap=held.history_gap or news.history_gap,
        first_change=held.first_change,
    )


def _is_due(news: News, checkpoint: Checkpoint, policy: Policy, now: datetime) -> bool:
    return news.change == Change.ENROLLMENT or policy.is_due(
        now,
        first_change=news.first_change,
        last_change=news.last_change,
        last_event=checkpoint.last.at if checkpoint.last else None,
    )


def _publish(
    news: News, checkpoint: Checkpoint, observation: Observation, now: datetime
) -> tuple[Event, Checkpoint]:
    last = checkpoint.last or Published(None, None)
    epoch, past_ids = checkpoint.epoch, checkpoint.past_ids
    if news.change == Change.RECREATED and last.table_id:
        past_ids = (*past_ids, last.table_id)
    # A version can now recur under the same id, so dedup ids need a new epoch. It also lets
    # the list of past ids start afresh, which keeps a checkpoint small.
    if news.change == Change.ROLLBACK or (
        news.change == Change.RECREATED
        and (not news.table_id or news.table_id in past_ids or len(past_ids) > _PAST_IDS_KEPT)
    ):
        epoch, past_ids = epoch + 1, ()

    dedup_id = f"{checkpoint.table}@{news.table_id or ''}:{news.version or ''}"
    event = Event(
        change=news.change,
        table=checkpoint.table,
        format=observation.format,
        table_id=news.table_id,
        version=news.version,
        previous_version=last.version,
        observed_version=observation.head.version,
        operation=news.operation,
        timestamp=news.timestamp,
        history_gap=news.history_gap,
        name=checkpoint.name,
        sequence=checkpoint.sequence + 1,
        previous_table_id=last.table_id,
        dedup_id=f"{dedup_id}~{epoch}" if epoch else dedup_id,
        location=observation.head.location,
    )
    return event, replace(
        checkpoint,
        last=Published(news.table_id, news.version, news.timestamp, now),
        sequence=event.sequence,
        epoch=epoch,
        past_ids=past_ids,
        held=None,
    )


def _recreated(table: str, position: Position, head: Position) -> TableRecreatedError:
    return TableRecreatedError(
        f"the table was recreated (it was id {position.table_id} at version {position.version}, "
        f"and is id {head.table_id} at version {head.version})",
        "To go on, poll once with on_recreation set to publish, or reset the checkpoint.",
        table,
    )


def _gap(
    table: str, position: Position, observation: Observation, policy: Policy
) -> HistoryGapError:
    cause = (
        f"none of the newest {policy.scan_limit} commits fires, and the scan limit hides the rest"
        if observation.skipped
        else "commits in between have expired"
    )
    return HistoryGapError(
        f"the history has a gap after version {position.version}: {cause}",
        "To go on, poll once with on_gap set to publish, or reset the checkpoint.",
        table,
    )
