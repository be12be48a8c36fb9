"""The poll loop that watchers share on Airflow 3.3, where it also confirms their events.

Airflow hands each raw event of a shared stream to every trigger, and reports back once all have
passed it and all that they yielded for it is stored. A trigger that read its table at that point
would hold up the confirmations of all the others. So each reads in a task of its own and posts
its payloads here. The next `Beat` carries them back, and the trigger only has to yield them.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from airflow.triggers.shared_stream import AdvanceItem, SharedStreamProducer

from tablewatch_airflow._connections.tables import find_connection

# Beats come between polls too, so that a trigger which joins late starts at once.
_BEAT_SECONDS = 1.0
# Airflow reports an event as stored even if it was dropped because its trigger had been deleted.
# The order to cancel that trigger comes along with the report; this lets it take effect.
_CANCEL_SECONDS = 1.0


@dataclass
class Parcel:
    payloads: Sequence[dict[str, Any]]
    yielded: bool = False
    clean: bool = False
    resolved: asyncio.Event = field(default_factory=asyncio.Event)


class Beat(NamedTuple):
    loop: PollLoop
    #: By the `id` of the trigger that is to yield them.
    parcels: dict[int, Parcel]


class PollLoop(SharedStreamProducer):
    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._round = asyncio.Event()
        self._outbox: dict[int, Parcel] = {}
        self._connection: Any = None
        self._connection_lock = threading.Lock()

    async def open_stream(self) -> AsyncIterator[tuple[Beat, Beat]]:
        next_round = time.monotonic() + self._interval
        while True:
            beat, self._outbox = Beat(self, self._outbox), {}
            yield beat, beat
            await asyncio.sleep(min(_BEAT_SECONDS, next_round - time.monotonic()))
            if time.monotonic() >= next_round:
                next_round = time.monotonic() + self._interval
                self._round.set()
                self._round = asyncio.Event()

    async def advance(self, batch: Sequence[AdvanceItem]) -> None:
        for beat, outcome in batch:
            for parcel in beat.parcels.values():
                parcel.clean = outcome.is_clean
                parcel.resolved.set()

    async def next_round(self) -> None:
        await self._round.wait()

    async def deliver(self, trigger: object, payloads: Sequence[dict[str, Any]]) -> bool:
        """Have a trigger yield payloads, and say whether Airflow has stored them all."""
        parcel = self._outbox[id(trigger)] = Parcel(payloads)
        await parcel.resolved.wait()
        await asyncio.sleep(_CANCEL_SECONDS)
        return parcel.yielded and parcel.clean

    def connection(self, conn_id: str) -> Any:
        """The loop's one connection. Blocks. Tables with equal settings share their client."""
        with self._connection_lock:
            self._connection = self._connection or find_connection(conn_id)
            return self._connection

    def forget_connection(self) -> None:
        """After a failure, since its credentials may have been changed."""
        self._connection = None
