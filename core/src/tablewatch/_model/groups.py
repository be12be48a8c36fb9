"""The state machine of a group: from its members' events to one event for them all.

Each member is an ordinary watch whose sink is the group's checkpoint, so a member's event is
confirmed only once it is safe there. Nothing here reads a table, a store or a clock.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Self

import msgspec
from msgspec.structs import replace

from tablewatch._model.checkpoint import Count, Time
from tablewatch._model.event import Change, Event, GroupEvent
from tablewatch._model.machine import graver
from tablewatch._model.policy import Policy
from tablewatch._model.records import versioned

GROUP_PREFIX = "group:"
_SCHEMA = 1


def member_name(group: str) -> str:
    """The watch name of a group's members. It also stands for the group where a table would."""
    return GROUP_PREFIX + group


class Member(msgspec.Struct, frozen=True):
    version: str | None
    #: Of its last event. None if it has had none.
    dedup_id: str | None
    #: Its events since the group last fired, merged into one.
    waiting: Event | None


@versioned(_SCHEMA)
class GroupCheckpoint(msgspec.Struct, frozen=True, kw_only=True):
    """All that a group remembers. As in `Checkpoint`, fields have no defaults."""

    schema: int
    name: str
    table: str
    sequence: Count
    #: The members that have been read, by table.
    members: dict[str, Member]
    #: What the timers count from.
    first_change: Time | None
    last_change: Time | None
    last_event: Time | None
    pending: tuple[GroupEvent, ...]
    sink: str | None

    @classmethod
    def blank(cls, name: str) -> Self:
        return cls(
            schema=_SCHEMA,
            name=name,
            table=member_name(name),
            sequence=0,
            members={},
            first_change=None,
            last_change=None,
            last_event=None,
            pending=(),
            sink=None,
        )


def admit(checkpoint: GroupCheckpoint, table: str, version: str | None) -> GroupCheckpoint:
    """Note a member that has been read and gave no event, such as a table without commits."""
    return replace(checkpoint, members={table: Member(version, None, None), **checkpoint.members})


def absorb(checkpoint: GroupCheckpoint, event: Event, now: datetime) -> GroupCheckpoint:
    """Take a member's event. Taking the same one again changes nothing."""
    member = checkpoint.members.get(event.table, Member(None, None, None))
    if member.dedup_id == event.dedup_id:
        return checkpoint
    if earlier := member.waiting:
        event = replace(
            event,
            change=graver(earlier.change, event.change),
            history_gap=earlier.history_gap or event.history_gap,
            previous_version=earlier.previous_version,
            previous_table_id=earlier.previous_table_id,
            # It covers only the last event's range. The group makes another when it fires.
            summary=None,
        )
    return replace(
        checkpoint,
        members={**checkpoint.members, event.table: Member(event.version, event.dedup_id, event)},
        first_change=checkpoint.first_change or now,
        last_change=now,
    )


def decide_group(
    checkpoint: GroupCheckpoint, tables: Sequence[str], when: str, policy: Policy, now: datetime
) -> tuple[list[GroupEvent], GroupCheckpoint]:
    """Give the event to publish, if any, and the checkpoint that holds once it is delivered.

    `when` is `any` or `all`. Only the policy's timers are used.
    """
    # An event pins a version of every member, so none fires before each has been read.
    if any(table not in checkpoint.members for table in tables):
        return [], checkpoint
    members = {table: checkpoint.members[table] for table in tables}
    events = tuple(member.waiting for member in members.values() if member.waiting)
    if not events or (when == "all" and len(events) < len(members)):
        return [], checkpoint
    enrolling = not checkpoint.sequence and all(e.change == Change.ENROLLMENT for e in events)
    if not enrolling and not policy.is_due(
        now,
        first_change=checkpoint.first_change,
        last_change=checkpoint.last_change,
        last_event=checkpoint.last_event,
    ):
        return [], checkpoint

    # Made of the members' ids, it stays unique even if the sequence starts again.
    ids = "\n".join(sorted(member.dedup_id or "" for member in members.values()))
    event = GroupEvent(
        name=checkpoint.name,
        sequence=checkpoint.sequence + 1,
        dedup_id=f"{checkpoint.table}@{sha256(ids.encode()).hexdigest()[:32]}",
        events=events,
        versions={table: member.version for table, member in members.items()},
    )
    # A table that has left the group keeps its news, in case it comes back.
    taken = {table: replace(member, waiting=None) for table, member in members.items()}
    return [event], replace(
        checkpoint,
        sequence=event.sequence,
        members=checkpoint.members | taken,
        first_change=None,
        last_change=None,
        last_event=now,
    )
