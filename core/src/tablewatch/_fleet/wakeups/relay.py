"""Passes news on between replicas, since a queue gives each message to just one of them.

Each replica keeps the folders that it has lately heard of in one heartbeat, and reads the others'.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from tablewatch._model.records import decode_record, versioned
from tablewatch._model.text import describe_error
from tablewatch._plugins.store import CheckpointStore

log = logging.getLogger("tablewatch")

_SCHEMA = 1
_LOOK_SECONDS = 0.15
_KEEP_SECONDS = 3
_FORGET_SECONDS = 3600


@versioned(_SCHEMA)
class _Heard(msgspec.Struct):
    schema: int
    #: Folders, each with a number that rises whenever it is heard of.
    folders: dict[str, int]


class Relay:
    """:param heard: Is called in the relay's thread, with the folders that others heard of."""

    def __init__(
        self,
        store: CheckpointStore,
        fleet: str,
        has_peers: Callable[[], bool],
        heard: Callable[[list[str]], object],
    ) -> None:
        self._store = store
        self._prefix = f"wake/{fleet}/"
        self._key = self._prefix + os.urandom(8).hex()
        self._has_peers = has_peers
        self._heard = heard
        self._outbox: deque[str] = deque()
        self._sent: dict[str, tuple[int, float]] = {}
        self._number = 0
        #: The highest number that has been read, by replica.
        self._read: dict[str, int] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join(1)

    def send(self, folders: Iterable[str]) -> None:
        if self._has_peers():
            self._outbox.extend(folders)

    def _run(self) -> None:
        while not self._stop.wait(_LOOK_SECONDS):
            try:
                if self._has_peers():
                    self._write()
                    self._look()
            except BaseException as error:  # The keeper reports a store that is down.
                log.debug("Wake-ups were not passed on: %s", describe_error(error))
                self._stop.wait(1)
        if self._number:
            with suppress(Exception):
                self._store.beat({self._key: None})

    def _write(self) -> None:
        if not self._outbox:
            return
        now, self._number = time.monotonic(), self._number + 1
        self._sent = {url: at for url, at in self._sent.items() if now - at[1] < _KEEP_SECONDS}
        for _ in range(len(self._outbox)):
            self._sent[self._outbox.popleft()] = self._number, now
        heard = _Heard(_SCHEMA, {url: number for url, (number, _) in self._sent.items()})
        self._store.beat({self._key: msgspec.json.encode(heard).decode()})

    def _look(self) -> None:
        for key, age, data in self._store.heartbeats(self._prefix):
            if age > _FORGET_SECONDS:
                self._store.beat({key: None})
            elif key != self._key and age < 2 * _KEEP_SECONDS:
                folders, read = decode_record(data, _Heard, None).folders, self._read.get(key, 0)
                if new := [url for url, number in folders.items() if number > read]:
                    self._read[key] = max(folders.values())
                    self._heard(new)
