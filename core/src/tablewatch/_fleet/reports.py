"""What a process says of its tables: one write for all of them, along with its lease.

A report has two heartbeats. The roster lists the tables and is written only when they change.
The other has a number for each, so it stays small. Times in it are ages, which a reader adds to
the heartbeat's own, so no two clocks are ever compared.
"""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import msgspec

from tablewatch._fleet.jobs import Job
from tablewatch._fleet.leases import Process
from tablewatch._model.errors import CheckpointError
from tablewatch._model.records import decode_record, versioned
from tablewatch._plugins.store import CheckpointStore

_SCHEMA = 1
log = logging.getLogger("tablewatch")

ONCE = "once"
WAKE_ON = "on"

_PREFIX = "report/"
_ROSTER = "/tables"
_KEEP_SECONDS = 30 * 86400
_HANGING_SECONDS = 60


class SourceReport(msgspec.Struct, frozen=True):
    """How a source of wake-ups has done since the process started."""

    name: str
    #: Pieces of news that were about a watched folder, and those that were foreign or malformed.
    matched: int
    ignored: int
    error: str | None


@versioned(_SCHEMA)
class _Roster(msgspec.Struct):
    schema: int
    #: Watch name, table, and interval in seconds.
    tables: list[tuple[str, str, float]]


@versioned(_SCHEMA)
class _Polls(msgspec.Struct, omit_defaults=True):
    schema: int
    process: Process
    #: `running`, `stopped` or `once`.
    state: str
    lease: float
    uptime: float
    #: For each table of the roster, the age of its last good poll in milliseconds.
    good: list[int | None]
    #: Each table's last error: by its text, then by the table's index, its age in seconds.
    errors: dict[str, dict[int, float]]
    #: The indexes of the tables that have had no good poll since.
    failing: set[int]
    #: For each thing that is said of wake-ups, the indexes of the tables.
    wake: dict[str, list[int]] = {}
    wake_sources: list[SourceReport] = []
    alerts_error: str | None = None


class Helpers(Protocol):
    """What a process has to say of its wake-ups and alerts."""

    def wake_of(self, job: Job) -> str | None: ...
    def wake_sources(self) -> list[SourceReport]: ...
    def alerts_error(self) -> str | None: ...


class Polled(NamedTuple):
    """What one process says of one table. Ages are in seconds."""

    interval: float
    good_age: float | None
    error_age: float | None
    error: str | None
    failing: bool
    #: `WAKE_ON`, or why wake-ups do not reach the table. None if it asks for none.
    wake: str | None = None


@dataclass(frozen=True)
class Report:
    key: str
    process: Process
    #: `running`, `dead`, `stopped` or `once`.
    state: str
    age: float
    lease: float
    uptime: float
    tables: dict[tuple[str, str], Polled]
    wake_sources: Sequence[SourceReport] = ()
    alerts_error: str | None = None


def read_reports(store: CheckpointStore, fleet: str = "") -> Iterator[Report]:
    beats = {beat.key: beat for beat in store.heartbeats(_PREFIX + fleet)}
    for key, (_, age, data) in beats.items():
        if key + _ROSTER not in beats:
            continue
        try:
            polls = decode_record(data, _Polls, None)
            roster = decode_record(beats[key + _ROSTER].data, _Roster, None).tables
        except CheckpointError:
            log.warning("A watcher's report is corrupt or from a newer release, and is left out.")
            continue
        if len(roster) != len(polls.good):
            continue
        age = max(age, 0)
        errors = {
            index: (age + error_age, text)
            for text, ages in polls.errors.items()
            for index, error_age in ages.items()
        }
        tables, wake = {}, {at: text for text, indexes in polls.wake.items() for at in indexes}
        for at, ((name, url, interval), good) in enumerate(zip(roster, polls.good, strict=True)):
            good_age = None if good is None else age + good / 1000
            error_age, error = errors.get(at, (None, None))
            failing = at in polls.failing
            tables[name, url] = Polled(interval, good_age, error_age, error, failing, wake.get(at))
        dead = polls.state == "running" and (age > polls.lease or polls.process.is_gone())
        state = "dead" if dead else polls.state
        times = age, polls.lease, age + polls.uptime
        yield Report(
            key, polls.process, state, *times, tables, polls.wake_sources, polls.alerts_error
        )


class Reporter:
    def __init__(
        self,
        store: CheckpointStore,
        fleet: str,
        replica: str,
        lease: float,
        helpers: Helpers | None = None,
    ) -> None:
        self._helpers = helpers
        self._store = store
        self._fleet = f"{fleet}/"
        self._key = f"{_PREFIX}{fleet}/{replica}"
        self._once = replica == ONCE
        self._lease = lease
        self._born = time.monotonic()
        self._written: Sequence[Job] | None = None
        self._inherited: dict[tuple[str, str], float] = {}
        self._superseded: list[str] = []

    def inherit(self) -> None:
        """Take over what ended processes knew, so that their reports can go."""
        now = time.monotonic()
        for report in read_reports(self._store, self._fleet if self._once else ""):
            mine = report.key.startswith(_PREFIX + self._fleet)
            if report.state == "running" or not (mine or report.age > _KEEP_SECONDS):
                continue
            if not self._once:
                self._superseded += [report.key, report.key + _ROSTER]
            for key, polled in report.tables.items():
                if mine and polled.good_age is not None:
                    at = now - polled.good_age
                    self._inherited[key] = max(at, self._inherited.get(key, at))

    def heartbeats(self, jobs: Sequence[Job], state: str) -> dict[str, str | None]:
        """Call `written` once these are in the store."""
        now = time.monotonic()
        good: list[int | None] = []
        errors: defaultdict[str, dict[int, float]] = defaultdict(dict)
        failing = {index for index, job in enumerate(jobs) if job.failures}
        for index, job in enumerate(jobs):
            at, started = job.last_good, job.started
            if at is None:
                at = self._inherited.get((job.name, job.url))
            good.append(None if at is None else max(int((now - at) * 1000), 0))
            # Not a failure, as a command may take long; it explains why the table is late.
            if started is not None and now - started > _HANGING_SECONDS:
                errors["its poll or delivery has not ended for over a minute."][index] = 0
            elif job.last_error:
                failed, error = job.last_error
                text = f"{error.problem.rstrip('.')}. {error.advice}".rstrip()
                errors[text][index] = round(max(now - failed, 0), 3)
        uptime = now - self._born
        polls = _Polls(_SCHEMA, Process.this(), state, self._lease, uptime, good, errors, failing)
        if helpers := self._helpers:
            polls.wake_sources, polls.alerts_error = helpers.wake_sources(), helpers.alerts_error()
            for index, job in enumerate(jobs if polls.wake_sources else ()):
                if wake := helpers.wake_of(job):
                    polls.wake.setdefault(wake, []).append(index)
        beats: dict[str, str | None] = dict.fromkeys(self._superseded)
        beats[self._key] = msgspec.json.encode(polls).decode()
        if jobs is not self._written:
            roster = _Roster(_SCHEMA, [(job.name, job.url, job.interval) for job in jobs])
            beats[self._key + _ROSTER] = msgspec.json.encode(roster).decode()
        return beats

    def written(self, jobs: Sequence[Job] | None) -> None:
        """None if the store may have lost the roster, which is then written again."""
        self._written = jobs
        if jobs is not None:
            self._superseded = []
