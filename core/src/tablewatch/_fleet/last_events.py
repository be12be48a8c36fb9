"""Each watch's last delivered event, kept for the status page.

A checkpoint is compared at every poll and would grow by a whole summary, so the event is a
heartbeat of its own. Nothing depends on it: it is written after the delivery, by another thread,
and a reader checks it against the checkpoint.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable
from hashlib import sha256

import msgspec

from tablewatch._model.errors import CheckpointError
from tablewatch._model.event import Event, GroupEvent
from tablewatch._model.records import decode_record, versioned
from tablewatch._plugins.store import CheckpointStore

log = logging.getLogger("tablewatch")

_SCHEMA = 1
_WRITE_SECONDS = 0.5
_GRACE_SECONDS = 1.0


@versioned(_SCHEMA)
class _LastEvent(msgspec.Struct):
    schema: int
    event: Event


def read_last_event(store: CheckpointStore, name: str, table: str) -> Event | None:
    try:
        beats = store.heartbeats(_key(name, table))
        return decode_record(beats[0].data, _LastEvent, table).event if beats else None
    except CheckpointError:
        return None


class LastEvents:
    """Writes what has been added, for all tables at once. An idle service writes nothing."""

    def __init__(self, store: CheckpointStore) -> None:
        self._store = store
        self._unwritten: dict[str, Event] = {}
        self._added = threading.Event()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def add(self, events: Iterable[Event | GroupEvent]) -> None:
        for event in events:
            for each in event.events if isinstance(event, GroupEvent) else [event]:
                self._unwritten[_key(each.name, each.table)] = each
        self._added.set()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._added.set()
        self._thread.join(_GRACE_SECONDS)

    def _keep(self) -> None:
        while not self._stop.is_set():
            self._added.wait()
            self._stop.wait(_WRITE_SECONDS)
            self._added.clear()
            self._write()
        self._write()

    def _write(self) -> None:
        events = {key: self._unwritten.pop(key) for key in list(self._unwritten)}
        encode = msgspec.json.encode
        beats = {key: encode(_LastEvent(_SCHEMA, each)).decode() for key, each in events.items()}
        try:
            if beats:
                self._store.beat(beats)
        except Exception:  # The keeper reports a store that is down.
            log.debug("The last events were not recorded.", exc_info=True)
            for key, event in events.items():
                self._unwritten.setdefault(key, event)
            self._added.set()


def _key(name: str, table: str) -> str:
    # Of one length, so that no key is the prefix of another.
    return f"event/{sha256(msgspec.json.encode([name, table])).hexdigest()[:32]}"
