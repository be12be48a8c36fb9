"""The default sink: one event a line on standard output."""

from __future__ import annotations

import os
import stat
import sys
import threading
from collections.abc import Callable

from tablewatch._model.errors import SinkError
from tablewatch._model.event import Event, GroupEvent
from tablewatch._plugins.sink import Sink


class OutputClosedError(SinkError):
    """Nobody reads standard output any more, so trying again cannot help."""


class StdoutSink(Sink):
    def __init__(self, render: Callable[[Event | GroupEvent], str] | None = None) -> None:
        self._render = render
        self._lock = threading.Lock()

    def __call__(self, event: Event | GroupEvent) -> None:
        line = self._render(event) if self._render else event.to_json()
        try:
            with self._lock:
                _write(f"{line}\n".encode())
        except (OSError, ValueError) as error:
            raise OutputClosedError(
                f"standard output did not take the event ({error})",
                "It stays pending, and is sent first by the next run.",
                getattr(event, "table", None),
            ) from None


def _write(data: bytes) -> None:
    if sys.stdout is None:
        raise OSError("it is closed")
    sys.stdout.flush()
    descriptor = sys.stdout.fileno()
    while data:
        data = data[os.write(descriptor, data) :]
    # Redirected to a file, the event is safe only once it is on disk.
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.fsync(descriptor)


def open_sink(url: str) -> Sink:
    return StdoutSink()
