"""Decides what each channel has yet to be told.

One replica, the holder of one shard, compares `status`'s view of the tables with what each channel
was last told. That is kept in the store and written after the message is sent, so a restart or a
takeover repeats nothing, and a channel that was down gets what is still true when it is back.
A recreation is no state, so the replica that publishes one leaves a note of it in the store.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from tablewatch._fleet.alerts import wording
from tablewatch._fleet.alerts.wording import EXPIRING, FAILING, STALE, Turn
from tablewatch._fleet.config import Config
from tablewatch._fleet.reports import ONCE, read_reports
from tablewatch._fleet.status import Findings, TableStatus, apply_findings, ask_tables, survey
from tablewatch._model.errors import CheckpointError, TablewatchError
from tablewatch._model.event import Change, Event, GroupEvent
from tablewatch._model.records import decode_record, versioned
from tablewatch._model.text import describe_error
from tablewatch._plugins.store import CheckpointStore

if TYPE_CHECKING:
    from tablewatch._fleet.alerts.channel import Channel

log = logging.getLogger("tablewatch")

_SCHEMA = 1
_NOTES = "alert/recreated/"
_STATES = {"failing": FAILING, "late": FAILING, "corrupt": FAILING}
_STATES |= {"stale": STALE, "expiring": EXPIRING}
_LOOK_SECONDS = 0.5
# A look at many tables takes long, and may use this share of a core.
_SHARE = 0.02
# A message waits until nothing has changed for an interval, within these bounds.
_LEAST_QUIET, _LONGEST_QUIET = 2.0, 10.0
_LONGEST_WAIT = 300
_ASK_SECONDS = 600
_NOTE_SECONDS = 7 * 86400
_FORGET_SECONDS = 30 * 86400
_FIRST_RETRY, _LONGEST_RETRY = 2.0, 60.0


@versioned(_SCHEMA)
class _Told(msgspec.Struct, frozen=True):
    """What a channel was last told of a table. A note of a recreation has the same form."""

    schema: int = _SCHEMA
    states: frozenset[str] = frozenset()
    #: The dedup id of the table's last `recreated` event.
    recreated: str | None = None


class _Stored(NamedTuple):
    told: _Told
    age: float


class _Outlet:
    """A channel, with what it is waiting to be told."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.prefix = f"alert/{channel.key}/"
        self.waiting: dict[str, _Told] = {}
        self.first_change = self.last_change = self.not_before = self.pause = 0.0
        self.thread: threading.Thread | None = None
        #: What it took, until that is in the store.
        self.unrecorded: dict[str, str | None] = {}


class Alerter:
    """:param leads: Says whether this replica is the one that sends."""

    def __init__(self, config: Config, store: CheckpointStore, leads: Callable[[], bool]) -> None:
        from tablewatch._fleet.alerts.channel import Channel

        urls = dict.fromkeys(config.settings["alerts"])
        self._outlets = [_Outlet(Channel(number, url)) for number, url in enumerate(urls, 1)]
        self._config = config
        self._store = store
        self._leads = leads
        self._notes: deque[Event] = deque()
        self._asked: dict[str, float] = {}
        self._findings: dict[str, Findings] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    @property
    def trouble(self) -> str | None:
        dead = [each.channel.name for each in self._outlets if each.pause]
        return f"{' and '.join(dead)} did not take an alert, which is sent again." if dead else None

    def start(self) -> None:
        self._thread.start()

    def stop(self, grace: float) -> None:
        self._stop.set()
        deadline = time.monotonic() + grace
        for thread in filter(None, (self._thread, *(each.thread for each in self._outlets))):
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))

    def run_once(self, grace: float) -> None:
        """After a single run, whose report is in the store."""
        self._attempt(lambda: self._look(wait=False))
        self.stop(grace)

    def delivered(self, events: Iterable[Event | GroupEvent]) -> None:
        for event in events:
            inner = event.events if isinstance(event, GroupEvent) else (event,)
            self._notes.extend(each for each in inner if each.change == Change.RECREATED)

    def _run(self) -> None:
        due = 0.0
        while not self._stop.wait(_LOOK_SECONDS):
            self._attempt(self._record)
            if self._leads() and time.monotonic() >= due:
                used = time.thread_time()
                self._attempt(lambda: self._look(wait=True))
                due = time.monotonic() + (time.thread_time() - used) / _SHARE
        self._attempt(self._record)

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except CheckpointError:
            pass  # The keeper, or each poll, has said so.
        except BaseException as error:
            cause = error if isinstance(error, TablewatchError) else describe_error(error)
            log.error("Alerts cannot be made: %s", cause)
            self._stop.wait(_LONGEST_RETRY * self._thread.is_alive())

    def _record(self) -> None:
        while self._notes:
            event = self._notes[0]
            note = _encoded(_Told(recreated=event.dedup_id))
            self._store.beat({_NOTES + _key(event.name, event.table): note})
            self._notes.popleft()
        for outlet in self._outlets:
            if outlet.unrecorded:
                self._store.beat(outlet.unrecorded)
                outlet.unrecorded = {}

    def _look(self, wait: bool) -> None:
        # A send that ends during this look would be compared with what was told before it.
        free = [each for each in self._outlets if not (each.thread and each.thread.is_alive())]
        self._record()
        reports = list(read_reports(self._store))
        surveyed = survey(
            self._store, reports, self._config, None, offline=True, every_pattern=True
        )
        rows = {_key(each.name, each.table): each for each in surveyed}
        rows = {key: row for key, row in rows.items() if row.watcher in ("running", ONCE)}
        self._add_retention(rows)
        notes = self._read(_NOTES, lambda key, age: age > _NOTE_SECONDS)
        for outlet in free:
            told = self._read(
                outlet.prefix, lambda key, age: key not in rows and age > _FORGET_SECONDS
            )
            changes, turns = {}, []
            for key, row in rows.items():
                if row.problems or key in told or key in notes:
                    old, age = told.get(key) or _Stored(_Told(), 0)
                    recreated = notes[key].told.recreated if key in notes else old.recreated
                    new = _Told(_SCHEMA, self._states(key, row, old.states, age), recreated)
                    if new != old:
                        changes[key] = new
                        turns += _turns(row, old, new)
            if self._is_due(outlet, changes, turns) or (changes and not wait):
                outlet.waiting = {}
                arguments = outlet, wording.message_of(turns), changes
                outlet.thread = threading.Thread(target=self._send, args=arguments, daemon=True)
                outlet.thread.start()

    def _states(
        self, key: str, row: TableStatus, told: frozenset[str], age: float
    ) -> frozenset[str]:
        """What is not known to have passed is taken to last, as just after a restart."""
        states = {_STATES[each] for each in row.problems if each in _STATES}
        if FAILING in told and (row.poll_age is None or row.poll_age > age):
            states.add(FAILING)
        if EXPIRING in told and row.settings["min_history_left"] and key not in self._findings:
            states.add(EXPIRING)
        return frozenset(states)

    def _is_due(self, outlet: _Outlet, changes: dict[str, _Told], turns: list[Turn]) -> bool:
        """Tables that fail together are found out one by one, over an interval."""
        now = time.monotonic()
        if not outlet.waiting:
            outlet.first_change = now
        if changes.items() - outlet.waiting.items():
            outlet.last_change = now
        outlet.waiting = changes
        if not changes:
            outlet.pause = 0
            return False
        interval = max(turn.row.settings["interval"].total_seconds() for turn in turns)
        quiet = min(max(interval, _LEAST_QUIET), _LONGEST_QUIET)
        overdue = now - outlet.first_change >= min(interval, _LONGEST_WAIT) + 3 * quiet
        return now >= outlet.not_before and (now - outlet.last_change >= quiet or overdue)

    def _send(self, outlet: _Outlet, message: wording.Message, changes: dict[str, _Told]) -> None:
        sent = False
        with suppress(BaseException):
            sent = outlet.channel.send(message)
        if not sent:
            if not outlet.pause:
                log.warning("%s did not take an alert. Check it with apprise.", outlet.channel.name)
            outlet.pause = min(2 * outlet.pause or _FIRST_RETRY, _LONGEST_RETRY)
            outlet.not_before = time.monotonic() + outlet.pause
            return
        outlet.pause = 0
        told = {
            outlet.prefix + key: None if new == _Told() else _encoded(new)
            for key, new in changes.items()
        }
        try:
            self._store.beat(told)
        except CheckpointError:
            outlet.unrecorded = told

    def _add_retention(self, rows: dict[str, TableStatus]) -> None:
        now = time.monotonic()
        wanted = {key: row for key, row in rows.items() if row.settings["min_history_left"]}
        due = {
            key: row for key, row in wanted.items() if row.format and self._asked.get(key, 0) < now
        }
        # Those whose answer is oldest go first, since time may run out.
        order = sorted(due, key=lambda key: self._asked.get(key, 0))
        for row, findings in ask_tables([due[key] for key in order], self._config):
            key = _key(row.name, row.table)
            self._asked[key] = now + (_ASK_SECONDS if findings else _LONGEST_RETRY)
            if findings:
                self._findings[key] = findings
        for key in wanted.keys() & self._findings.keys():
            apply_findings(rows[key], self._findings[key]._replace(newer_log=None))

    def _read(self, prefix: str, is_spent: Callable[[str, float], bool]) -> dict[str, _Stored]:
        found = {}
        for key, age, data in self._store.heartbeats(prefix):
            if is_spent(key.removeprefix(prefix), age):
                self._store.beat({key: None})
                continue
            with suppress(CheckpointError):
                found[key.removeprefix(prefix)] = _Stored(decode_record(data, _Told, None), age)
        return found


def _turns(row: TableStatus, old: _Told, new: _Told) -> list[Turn]:
    states = set(new.states - old.states)
    if not states and old.states != new.states:
        # One problem has passed: say what remains, or that none does.
        states = set(new.states or {wording.RECOVERED})
    if new.recreated != old.recreated:
        states.add(wording.RECREATED)
    return [Turn(row, state) for state in states]


def _key(name: str, table: str) -> str:
    return f"{name}\n{table}"


def _encoded(told: _Told) -> str:
    return msgspec.json.encode(told).decode()
