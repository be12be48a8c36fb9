"""The record that a watch keeps of one table, and its stored form."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Self

import msgspec

from tablewatch._model.event import Event
from tablewatch._model.history import Position
from tablewatch._model.records import decode_record, versioned

_SCHEMA = 1

Count = Annotated[int, msgspec.Meta(ge=0)]
Time = Annotated[datetime, msgspec.Meta(tz=True)]


class Published(msgspec.Struct, frozen=True):
    """What the next event chains to."""

    table_id: str | None
    version: str | None
    #: The commit's time, as in the event.
    timestamp: str | None = None
    #: When the event was decided. None for a baseline or rewind.
    at: Time | None = None


class News(msgspec.Struct, frozen=True):
    """A change that has been seen and is not yet an event."""

    change: str
    table_id: str | None
    version: str | None
    operation: str | None
    timestamp: str | None
    history_gap: bool
    #: What the timers count from.
    first_change: Time | None
    last_change: Time | None


@versioned(_SCHEMA)
class Checkpoint(msgspec.Struct, frozen=True, kw_only=True):
    """All that a watch remembers of one table. Start from `Checkpoint.blank`."""

    # Fields have no defaults, so that a stored record which lacks one is corrupt, not blank.
    schema: int
    name: str
    table: str
    format: str | None
    #: How far the history has been read. None until the first poll, and after a reset.
    position: Position | None
    last: Published | None
    sequence: Count
    epoch: Count
    #: Ids that earlier events of this epoch carried.
    past_ids: tuple[str, ...]
    #: A baseline that the table has yet to reach.
    awaited: str | None
    #: News that the timers are holding back.
    held: News | None
    #: Events that were decided and are not yet confirmed by the sink, oldest first.
    pending: tuple[Event, ...]
    #: The identity of the configured sink that takes this checkpoint's events.
    sink: str | None

    @classmethod
    def blank(cls, table: str, name: str = "default") -> Self:
        """What stands for "no checkpoint"."""
        return cls(
            schema=_SCHEMA,
            name=name,
            table=table,
            format=None,
            position=None,
            last=None,
            sequence=0,
            epoch=0,
            past_ids=(),
            awaited=None,
            held=None,
            pending=(),
            sink=None,
        )

    def to_dict(self) -> dict[str, Any]:
        """The stored form, as plain JSON types."""
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return fields | {"pending": [event.to_dict() for event in self.pending]}

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Load the stored form. Raises `CheckpointError` if it is corrupt or too new."""
        return decode_record(msgspec.json.encode(fields), cls, None)
