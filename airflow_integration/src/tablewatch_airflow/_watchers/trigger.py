"""The trigger for an asset watcher.

A yield only puts an event in a queue in the triggerer's memory. So the event is saved as pending
first, and confirmed when there is proof that Airflow has stored it:

- Airflow 3.3 says so to a shared stream (`filter_shared_stream`, and `poll_loop`).
- Before that, the trigger yields and returns (`run`). The triggerer starts a trigger again only
  after it has committed that trigger's events, so being restarted in the same process is proof.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from tablewatch import (
    Checkpoint,
    ConfigError,
    Event,
    Observation,
    Table,
    TableNotFoundError,
)
from tablewatch.plugin import parse_duration
from tablewatch_airflow._airflow.assets import declared_table
from tablewatch_airflow._airflow.compat import AIRFLOW_3
from tablewatch_airflow._airflow.events import access_fields
from tablewatch_airflow._airflow.health import Reporter, Watch, error_text
from tablewatch_airflow._airflow.internals import SEVERAL_ASSETS
from tablewatch_airflow._airflow.policy import make_policy, plain_policy
from tablewatch_airflow._airflow.state import State, Variables, state_key
from tablewatch_airflow._airflow.triggerer import backoff, in_thread
from tablewatch_airflow._connections.tables import connect, find_connection
from tablewatch_airflow._watchers.follower import Follower

if not AIRFLOW_3:
    raise ImportError("Asset watchers need Airflow 3. Use TableVersionProducerOperator instead.")

from airflow.triggers.base import BaseEventTrigger, TriggerEvent

if TYPE_CHECKING:
    from tablewatch_airflow._watchers.poll_loop import Beat, PollLoop


class _Yielded(NamedTuple):
    events: tuple[Event, ...]
    at: float


# What each trigger yielded before it returned, by its id and arguments. A crash erases this.
_yielded: dict[tuple[object, str], _Yielded] = {}
# A restart takes about two seconds. A much later one may be a new trigger under a reused id,
# whose predecessor was deleted with its event unstored.
_RESTART_SECONDS = 30
# An error that lasts is logged again after this long.
_REMINDER_SECONDS = 3600


class TableChangeTrigger(BaseEventTrigger):
    """Fires for each new data version of a table, at least once. The payload is the event.

    :param table: A path or URL.
    :param conn_id: The connection to its storage or catalog. By default, the environment's.
    :param format: Detected if not given.
    :param poll_interval: Seconds, a `timedelta`, or text such as `5m`.
    :param checkpoint_key: Names the checkpoint. Two triggers on one table must not share one.
    :param policy: `baseline_version`, `max_history_rows` and the other policy arguments of
        `TableVersionProducerOperator`.
    """

    def __init__(
        self,
        table: str | os.PathLike[str],
        *,
        conn_id: str | None = None,
        format: str | None = None,
        poll_interval: timedelta | float | str = 60,
        checkpoint_key: str | None = None,
        **policy: Any,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._bare = declared_table(table, format)
        # A relative path would mean another folder in the triggerer.
        self._address = self._bare.url if self._bare.scheme == "file" else os.fspath(table)
        self.table = self._address
        self.conn_id = conn_id
        self.format = format
        self.poll_interval = parse_duration(poll_interval).total_seconds()
        if not self.poll_interval:
            raise ConfigError("poll_interval is zero", "Give a longer one.", self._bare.url)
        self.checkpoint_key = checkpoint_key
        self.policy = plain_policy(policy)
        self._follower: Follower | None = None
        self._worker: asyncio.Task[None] | None = None
        self._failures = 0
        self._logged: tuple[str, float] | None = None
        self._watch = Watch(self._address, checkpoint_key or "default", conn_id, format)
        self._health = Reporter(self._watch, self.poll_interval)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        # Airflow stores the path, so ours is the public one.
        module = type(self).__module__
        if module.startswith("tablewatch_airflow."):
            module = "tablewatch_airflow"
        return f"{module}.{type(self).__qualname__}", self._arguments() | self.policy

    async def run(self) -> AsyncIterator[TriggerEvent]:
        note = (self.trigger_id, repr(self))
        last = _yielded.pop(note, None)
        stored = last.events if last and time.monotonic() - last.at < _RESTART_SECONDS else ()
        while True:
            try:
                events = await in_thread(partial(self._poll, stored, find_connection))
            except Exception as error:
                await self._recover(error)
                continue
            if events:
                break
            stored = ()
            await asyncio.sleep(self.poll_interval)
        for event in events:
            yield TriggerEvent(self._payload(event))
        if not self._defers_a_task():
            _yielded[note] = _Yielded(events, time.monotonic())

    def shared_stream_key(self) -> Hashable | None:
        if self._defers_a_task():
            return None
        catalog = self._bare.scheme, urlsplit(self._bare.url).netloc
        branch = self._bare.options.get("branch") or "main"
        return "tablewatch", self.conn_id, *catalog, branch, self.poll_interval

    @classmethod
    def create_shared_stream_producer(cls, kwargs: dict[str, Any]) -> PollLoop:
        from tablewatch_airflow._watchers.poll_loop import PollLoop

        return PollLoop(kwargs["poll_interval"])

    async def filter_shared_stream(
        self, shared_stream: AsyncIterator[Beat]
    ) -> AsyncIterator[TriggerEvent]:
        async for loop, parcels in shared_stream:
            self._worker = self._worker or asyncio.create_task(self._follow(loop))
            if self._worker.done():
                self._worker.result()
            if parcel := parcels.get(id(self)):
                for payload in parcel.payloads:
                    yield TriggerEvent(payload)
                parcel.yielded = True

    async def cleanup(self) -> None:
        if self._worker:
            self._worker.cancel()
        await self._close()

    def _arguments(self) -> dict[str, Any]:
        return {
            "table": self.table,
            "conn_id": self.conn_id,
            "format": self.format,
            "poll_interval": self.poll_interval,
            "checkpoint_key": self.checkpoint_key,
        }

    def _payload(self, event: Event) -> dict[str, Any]:
        return event.to_dict() | access_fields(self._address, self.conn_id)

    def _first_look(self, table: Table, checkpoint: Checkpoint) -> Observation | None:
        return None

    async def _follow(self, loop: PollLoop) -> None:
        stored: tuple[Event, ...] = ()
        while True:
            try:
                events = await in_thread(partial(self._poll, stored, loop.connection))
            except Exception as error:
                loop.forget_connection()
                await self._recover(error)
                continue
            if events and await loop.deliver(self, [self._payload(each) for each in events]):
                stored = events
            else:
                stored = ()
                await loop.next_round()

    def _poll(
        self, stored: tuple[Event, ...], get_connection: Callable[[str], Any]
    ) -> tuple[Event, ...]:
        """Confirm the events that Airflow has stored, and give the next. Blocks."""
        if self._follower is None:
            self._follower = Follower(
                connect(self._address, self.conn_id, self.format, None, get_connection),
                self.checkpoint_key or "default",
                make_policy(self.policy, timers="polls"),
                *self._state(),
                self._first_look,
            )
        self._follower.confirm(stored)
        events = self._follower.poll()
        if self._logged:
            self.log.info("%s can be read again.", self._bare.url)
        self._failures, self._logged = 0, None
        if not self._defers_a_task():
            self._health.polled(self._follower.checkpoint, events)
        return events

    def _state(self) -> tuple[State | None, str]:
        key = partial(state_key, "watcher", self._bare.url)
        if self._defers_a_task():
            return None, ""
        if store := self._asset_store():
            return store, key(self.checkpoint_key or "default")
        # Variables are not kept by asset, so only its arguments tell this trigger from another.
        return Variables(), key(self.checkpoint_key or self.serialize()[1])

    def _asset_store(self) -> State | None:
        store: State | None = getattr(self, "asset_state_store", None)
        try:
            if store:
                store.get("tablewatch")
        except ValueError as error:
            # Equal triggers on several assets are run as one, and its store serves none of them.
            if SEVERAL_ASSETS not in str(error):
                raise
            return None
        return store

    def _defers_a_task(self) -> bool:
        """A task resumes on the first event and may defer again, so nothing is kept for it."""
        return getattr(self, "task_instance", None) is not None

    async def _recover(self, error: Exception) -> None:
        # Airflow would restart a trigger that raised, at once and for ever. A table that is yet to
        # be created is no reason to slow down.
        self._failures = 0 if isinstance(error, TableNotFoundError) else self._failures + 1
        seconds = backoff(self.poll_interval, self._failures)
        text, now = error_text(error, self._bare.url), time.monotonic()
        if not self._logged or text != self._logged[0] or now - self._logged[1] > _REMINDER_SECONDS:
            self._logged = text, now
            self.log.warning("%s Trying again in %g s.", text, seconds)
        if not self._defers_a_task():
            await in_thread(partial(self._health.failed, error))
        # The outcome of a failed write is unknown, so the checkpoint is loaded afresh.
        await self._close()
        await asyncio.sleep(seconds)

    async def _close(self) -> None:
        follower, self._follower = self._follower, None
        if follower:
            with suppress(Exception):
                await in_thread(follower.table.close)
