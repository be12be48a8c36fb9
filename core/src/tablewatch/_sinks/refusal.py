"""The error of a sink that did not take an event."""

from __future__ import annotations

from tablewatch._model.errors import SinkError
from tablewatch._model.event import Event, GroupEvent
from tablewatch._plugins.sink import Sink


def refusal(sink: Sink, event: Event | GroupEvent, reason: str, advice: str) -> SinkError:
    return SinkError(
        f"the sink {sink.identity} did not take the event ({reason})",
        f"{advice} The event stays pending.",
        event.table if isinstance(event, Event) else f"group {event.name}",
    )
