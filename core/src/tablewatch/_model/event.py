"""The events that tablewatch publishes."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Self

import msgspec

from tablewatch._model.errors import ConfigError
from tablewatch._model.text import printable


class Change(StrEnum):
    """Why an event was published. A consumer treats a value it does not know as "reload"."""

    ENROLLMENT = "enrollment"
    NEW_VERSION = "new_version"
    RECREATED = "recreated"
    ROLLBACK = "rollback"
    GROUP = "group"


class _Message(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    #: A `Change`. It is typed as text so that an event from a later release still loads.
    change: str

    def to_dict(self) -> dict[str, Any]:
        """The event as plain JSON types."""
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        for event in fields.get("events", [fields]):
            if event["summary"] is None:
                del event["summary"]
        return fields

    def to_json(self) -> str:
        """The event as one line of JSON."""
        return printable(msgspec.json.encode(self.to_dict()).decode())

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Load an event, passing over fields that this release does not know."""
        try:
            return msgspec.convert(fields, cls)
        except msgspec.ValidationError as error:
            raise ConfigError(
                f"this is not a tablewatch event: {error}", "Pass the event as it was published."
            ) from None


class Event(_Message, frozen=True, kw_only=True):
    """News of one table. docs/event.schema.json describes each field."""

    table: str
    format: str
    table_id: str | None
    version: str | None
    previous_version: str | None = None
    observed_version: str | None = None
    operation: str | None = None
    timestamp: str | None = None
    history_gap: bool = False
    name: str = "default"
    sequence: int = 1
    previous_table_id: str | None = None
    dedup_id: str
    location: str | None = None
    #: What the change touched, if the watch asks for that. Otherwise it is left out of the JSON.
    summary: dict[str, Any] | None = None

    def __hash__(self) -> int:
        return hash((self.dedup_id, self.name, self.sequence))  # A summary cannot be hashed.


class GroupEvent(_Message, frozen=True, kw_only=True):
    """News of a group of tables."""

    change: str = Change.GROUP
    name: str
    sequence: int
    dedup_id: str
    #: The members' events since the group last fired.
    events: tuple[Event, ...]
    #: The version to read for each member, changed or not.
    versions: dict[str, str | None]


def format_time(time: datetime | None) -> str | None:
    if time is None:
        return None
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
