"""What the service does again and again: poll a table, fire a group, search a pattern."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from datetime import UTC, datetime

from msgspec.structs import replace

from tablewatch._fleet.config import Entry, Group, Settings, reopened
from tablewatch._fleet.discovery import Pattern
from tablewatch._fleet.leases import shard_of
from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.errors import SinkError, TableError, TablewatchError
from tablewatch._model.event import Event, GroupEvent
from tablewatch._model.groups import GroupCheckpoint, absorb, admit, decide_group, member_name
from tablewatch._model.text import describe_error
from tablewatch._plugins.sink import Sink
from tablewatch._plugins.store import CheckpointStore
from tablewatch._tables.table import Table
from tablewatch._watching.driver import Driver
from tablewatch._watching.watch import poll

#: Says whether this process may work on a shard just now.
Permit = Callable[[int], bool]


class _InterruptedError(Exception):
    """The process is stopping, or has lost its lease. What is pending stays so."""


class Job(ABC):
    """Times are by the monotonic clock."""

    def __init__(
        self, name: str, url: str, settings: Settings, lane: Hashable, may: Permit
    ) -> None:
        self.name = name
        self.url = url
        self.settings = settings
        self.interval: float = settings["interval"].total_seconds()
        self.lane = lane
        self.shard = shard_of(name, url)
        self._may = may
        #: Where in the interval its turn comes, from 0 to 1.
        self.phase = 0.0
        self.due: float | None = None
        self.queued: float | None = None
        self.started: float | None = None
        #: It was asked to run while it was running, and runs again at once.
        self.missed = False
        #: How long the last run took. None if it was left to another replica, or interrupted.
        self.took: float | None = None
        self.last_good: float | None = None
        self.last_error: tuple[float, TablewatchError] | None = None
        #: How many runs in a row have failed.
        self.failures = 0
        #: The last outcome that the report was told of.
        self.reported_ok: bool | None = None
        #: What has been delivered and not yet counted.
        self.delivered: list[Event | GroupEvent] = []

    @abstractmethod
    def run(self) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Release connections."""

    @property
    def error(self) -> TablewatchError | None:
        """Why the last run failed, if it did."""
        return self.last_error[1] if self.failures and self.last_error else None

    def is_mine(self) -> bool:
        return self._may(self.shard)

    def attempt(self) -> None:
        # Set before the lease is looked at, so that the shard is not handed over in between.
        self.started = started = time.monotonic()
        self.took = None
        try:
            if not self.is_mine():
                self.failures = 0
                return
            self.run()
            self.last_good, self.failures = started, 0
        except _InterruptedError:
            return
        except BaseException as error:  # A plugin's fault, or its sys.exit(), stops only this job.
            self.last_error = time.monotonic(), self._named(error)
            self.failures += 1
        finally:
            self.started = None
        self.took = time.monotonic() - started

    def _named(self, error: BaseException) -> TablewatchError:
        if not isinstance(error, TablewatchError):
            return TableError(f"it failed with {describe_error(error)}", "Try again.", self.url)
        error.table = self.url
        # The error is kept for the report, and must not keep a poll's memory with it.
        error.__context__ = error.__cause__ = None
        return error.with_traceback(None)


class _Outlet:
    """A job's way to its sink."""

    __slots__ = ("_job", "_sink", "identity")

    def __init__(self, job: Job, sink: Sink) -> None:
        self._job = job
        self._sink = sink
        self.identity = sink.identity

    def __call__(self, event: Event | GroupEvent) -> object:
        if not self._job.is_mine():
            raise _InterruptedError
        try:
            # Passed on, so that the driver can refuse a sink that has only promised to take it.
            result: object = self._sink(event)
        except TablewatchError:
            raise
        except BaseException as error:
            raise SinkError(
                f"the sink failed with {describe_error(error)}", "The event stays pending."
            ) from None
        if not isinstance(self._sink, GroupInbox):
            self._job.delivered.append(event)
        return result


class TableJob(Job):
    def __init__(
        self, table: Table, entry: Entry, store: CheckpointStore, sink: Sink, may: Permit
    ) -> None:
        name, settings = entry.settings["name"], entry.settings
        lane = "/".join(table.url.split("/")[:3]), settings["sink"]
        super().__init__(name, table.url, settings, lane, may)
        self._table, self._entry = table, entry
        self._driver = Driver(store, Checkpoint.blank(table.url, name))
        self._outlet = _Outlet(self, sink)
        self.group: GroupJob | None = None

    @property
    def checkpoint(self) -> Checkpoint:
        """As the last poll left it, with no read of the store."""
        return self._driver.checkpoint

    def is_held_back(self) -> bool:
        """Whether the timers keep a change waiting just now."""
        news, last = self.checkpoint.held, self.checkpoint.last
        return news is not None and not self._entry.policy.is_due(
            datetime.now(UTC),
            first_change=news.first_change,
            last_change=news.last_change,
            last_event=last.at if last else None,
        )

    def run(self) -> None:
        entry = self._entry
        poll(self._table, self._driver, entry.policy, self._outlet, entry.settings["adopt"])

    def close(self) -> None:
        self._table.close()


class GroupInbox(Sink):
    """The sink of a group's members: it puts their events into the group's checkpoint."""

    def __init__(self, group: str, store: CheckpointStore) -> None:
        self.identity = member_name(group)
        self._blank = GroupCheckpoint.blank(group)
        self._store = store

    def __call__(self, event: Event | GroupEvent) -> None:
        assert isinstance(event, Event)
        member = Driver(self._store, Checkpoint.blank(event.table, event.name))

        def take(group: GroupCheckpoint) -> GroupCheckpoint:
            # A replica that wakes from a stall may bring an event that was taken long ago.
            if event not in member.load().pending[:1]:
                return group
            return absorb(group, event, datetime.now(UTC))

        Driver(self._store, self._blank).update(take)


class GroupJob(Job):
    def __init__(
        self, group: Group, members: list[TableJob], store: CheckpointStore, sink: Sink, may: Permit
    ) -> None:
        name, settings = group.settings["name"], group.settings
        lane = "group", settings["sink"]
        super().__init__(name, member_name(name), settings, lane, may)
        self.members = members
        self._group = group
        self._outlet = _Outlet(self, sink)
        self._driver = Driver(store, GroupCheckpoint.blank(name))
        for member in members:
            member.group, member.shard = self, self.shard

    @property
    def checkpoint(self) -> GroupCheckpoint:
        return self._driver.checkpoint

    def is_held_back(self) -> bool:
        """Whether the timers keep a change waiting just now."""
        at = self.checkpoint
        times = {"last_change": at.last_change, "last_event": at.last_event}
        return at.first_change is not None and not self._group.policy.is_due(
            datetime.now(UTC), first_change=at.first_change, **times
        )

    def run(self) -> None:
        settings, tables = self._group.settings, [member.url for member in self.members]
        while True:
            checkpoint = self._driver.claim(self._outlet, adopt=settings["adopt"])
            if checkpoint.pending:
                self._driver.deliver(self._outlet)
                continue
            for member in self.members:
                read = member.checkpoint
                if member.url not in checkpoint.members and read.last and not read.pending:
                    checkpoint = admit(checkpoint, member.url, read.last.version)
            events, checkpoint = decide_group(
                checkpoint, tables, settings["when"], self._group.policy, datetime.now(UTC)
            )
            if self._driver.save(replace(checkpoint, pending=tuple(map(self._summarized, events)))):
                self._driver.deliver(self._outlet)
                return

    def _summarized(self, fired: GroupEvent) -> GroupEvent:
        """A member's events that were merged into one have lost their summaries."""
        policy = self._group.policy
        if not policy.summary:
            return fired
        from tablewatch._changes.summary import with_summary

        tables = {each.source.url: each.source for each in self._group.members}
        events = list(fired.events)
        for index, event in enumerate(events):
            if event.summary is None and isinstance(member := tables[event.table], Table):
                # Another thread may be polling the member's own.
                with reopened(member, event.format) as table:
                    events[index] = with_summary(event, table, policy.by)
        return replace(fired, events=tuple(events))


class PatternJob(Job):
    """Every replica searches, since any may come to hold a table that is found."""

    def __init__(self, pattern: Pattern, entry: Entry, store: CheckpointStore) -> None:
        settings = entry.settings
        lane = "/".join(pattern.url.split("/")[:3]), PatternJob
        super().__init__(settings["name"], pattern.url, settings, lane, lambda shard: True)
        self.interval = (settings["discover_interval"] or settings["interval"]).total_seconds()
        self.entry = entry
        self.pattern = pattern
        self._store = store
        #: By the URL that the search gave. None for a table that another entry covers.
        self.tables: dict[str, TableJob | None] = {}
        #: What the last run found, and whether that is all there is.
        self.found: tuple[list[str], bool] | None = None
        self.matched: bool | None = None

    def run(self) -> None:
        known = {url for url, job in self.tables.items() if not (job and job.failures)}
        urls, errors = self.pattern.find(known)
        self.found = urls, False
        if errors:
            raise errors[0]
        # A table that is gone is still watched until its last events have been delivered.
        gone = [self.tables[url] for url in self.tables.keys() - urls]
        candidates = [job.url for job in gone if job]
        if self.last_good is None:
            found, keys = set(urls), self._store.keys()
            ours = (url for name, url in keys if name == self.name)
            missing = (url for url in ours if self.pattern.spelled(url) not in found)
            candidates = list(filter(self.pattern.matches, missing))
        owed = [
            self.pattern.spelled(url)
            for url in candidates
            if Driver(self._store, Checkpoint.blank(url, self.name)).load().pending
        ]
        self.found = urls + owed, True
