"""How each watch is doing: a Variable for each table, and Airflow's metrics."""

from __future__ import annotations

import logging
import re
import threading
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from tablewatch import Checkpoint, Event, Table, TablewatchError
from tablewatch.plugin import describe_error
from tablewatch_airflow._airflow.compat import Stats
from tablewatch_airflow._airflow.state import load_record, save_record, state_key

log = logging.getLogger(__name__)

PREFIX = "tablewatch.health."
#: The attribute of a trigger that holds its `Watch`.
WATCH = "_watch"
# While nothing changes, a watch writes its record this often, however often it polls.
_HEARTBEAT = timedelta(minutes=5)
# A watch that is not heard of for this long is taken to have been removed.
_FORGOTTEN = timedelta(days=7)
# Two watchers of a table in one triggerer would otherwise overwrite each other's first record.
_writing = threading.Lock()


class Watch(NamedTuple):
    """A watch as a DAG declares it."""

    table: str
    #: That of its checkpoint. None stands for whichever watches the table has.
    name: str | None = None
    conn_id: str | None = None
    format: str | None = None


class WatchHealth(msgspec.Struct, frozen=True, kw_only=True):
    route: str
    updated: datetime
    #: The seconds between polls. None for a producer, whose DAG decides.
    interval: float | None = None
    conn_id: str | None = None
    format: str | None = None
    #: The last poll that worked.
    last_poll: datetime | None = None
    #: The time and version of the newest data commit that the watch has seen.
    last_commit: datetime | None = None
    version: str | None = None
    #: Set while the watch is failing.
    error: str | None = None
    failing_since: datetime | None = None
    #: These stay once it has recovered.
    last_error: str | None = None
    last_error_at: datetime | None = None
    last_event: dict[str, Any] | None = None

    def is_silent(self, now: datetime) -> bool:
        """Whether it has missed three records in a row: it hangs, or is not running."""
        if self.interval is None:
            return now - self.updated > _FORGOTTEN
        return now - self.updated > 3 * max(_HEARTBEAT, timedelta(seconds=self.interval))

    def problem(self, now: datetime) -> str | None:
        if self.is_silent(now):
            return f"has not polled since {self.updated:%Y-%m-%d %H:%M} UTC"
        if self.error and self.failing_since:
            return f"has been failing since {self.failing_since:%Y-%m-%d %H:%M} UTC: {self.error}"
        return None


class TableHealth(msgspec.Struct, frozen=True):
    schema: Literal[1]
    table: str
    #: By the name of the watch's checkpoint.
    watches: dict[str, WatchHealth]


def parse_health(text: str) -> TableHealth | None:
    """None for a record that is corrupt or from a newer release."""
    try:
        return msgspec.json.decode(text, type=TableHealth)
    except msgspec.DecodeError:
        return None


def load_health(table: str) -> dict[str, WatchHealth]:
    record = load_record(state_key("health", table), TableHealth, "have it written anew")
    return record.watches if record else {}


class Reporter:
    """Notes the outcome of each of a watch's polls. It blocks, and never raises."""

    def __init__(self, watch: Watch, interval: float | None = None) -> None:
        self._table, self._name = Table(watch.table).url, watch.name or "default"
        self._health = WatchHealth(
            route="producer" if interval is None else "watcher",
            updated=datetime.now(UTC),
            interval=interval,
            conn_id=watch.conn_id,
            format=watch.format,
        )
        self._written: WatchHealth | None = None
        # StatsD has no tags, so the name must tell one watch from another.
        self._label = re.sub(r"[^A-Za-z0-9]+", "_", f"{self._table} {self._name}")[-200:]

    def polled(self, checkpoint: Checkpoint, events: tuple[Event, ...]) -> None:
        now, news = datetime.now(UTC), checkpoint.held or checkpoint.last
        fields: dict[str, Any] = {"error": None, "failing_since": None}
        if news:
            committed = datetime.fromisoformat(news.timestamp) if news.timestamp else None
            fields |= {"version": news.version, "last_commit": committed}
        if events:
            fields["last_event"] = replace(events[-1], summary=None).to_dict()
        self._note(replace(self._health, updated=now, last_poll=now, **fields))

    def failed(self, error: Exception) -> None:
        now, text = datetime.now(UTC), error_text(error, self._table)
        since = self._health.failing_since or now
        health = replace(self._health, updated=now, error=text, failing_since=since)
        self._note(replace(health, last_error=text, last_error_at=now))

    def _note(self, health: WatchHealth) -> None:
        self._health = health
        try:
            if self._is_due(health):
                self._write()
        except Exception as error:
            log.warning("The health of %s is not saved: %s", self._table, describe_error(error))
        # Times rather than ages, which would stand still, and look good, if the watch did.
        times = {"last_poll": self._health.last_poll, "last_commit": self._health.last_commit}
        gauges = {name: int(time.timestamp()) for name, time in times.items() if time}
        for name, value in (gauges | {"failing": int(bool(health.error))}).items():
            Stats.gauge(f"tablewatch.{name}.{self._label}", value)

    def _is_due(self, health: WatchHealth) -> bool:
        old = self._written
        return (
            old is None
            or (bool(old.error), old.version) != (bool(health.error), health.version)
            or health.updated - old.updated >= _HEARTBEAT
            # An error's text may hold a request's id, and so be new each time.
            or (old.error != health.error and health.updated - old.updated >= _HEARTBEAT / 10)
        )

    def _write(self) -> None:
        self._written = self._health  # Even if this fails, so that it is not tried at each poll.
        with _writing:
            watches = load_health(self._table)
            if stored := watches.get(self._name):
                self._health = self._written = _continued(stored, self._health)
            oldest = self._health.updated - _FORGOTTEN
            watches = {name: each for name, each in watches.items() if each.updated > oldest}
            record = TableHealth(1, self._table, watches | {self._name: self._health})
            save_record(state_key("health", self._table), record, verify=False)


def error_text(error: Exception, table: str) -> str:
    """One line that names the table, and holds no secret."""
    known = isinstance(error, TablewatchError)
    return str(error if known else TablewatchError(describe_error(error), table=table))


def _continued(stored: WatchHealth, health: WatchHealth) -> WatchHealth:
    """With what only the watch's earlier processes have seen."""
    names = ("last_poll", "last_commit", "version", "last_error", "last_error_at", "last_event")
    fields = {name: getattr(health, name) or getattr(stored, name) for name in names}
    since = health.failing_since and (stored.failing_since or health.failing_since)
    return replace(health, **fields, failing_since=since)
