"""The loop behind `tablewatch watch`: jobs for a config's tables, kept running."""

from __future__ import annotations

import itertools
import logging
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from hashlib import sha256

from tablewatch._fleet.cache import CachedStore
from tablewatch._fleet.config import Config, open_table
from tablewatch._fleet.discovery import Pattern
from tablewatch._fleet.jobs import GroupInbox, GroupJob, Job, PatternJob, TableJob
from tablewatch._fleet.keeper import Keeper
from tablewatch._fleet.last_events import LastEvents
from tablewatch._fleet.reports import ONCE, Reporter, SourceReport
from tablewatch._fleet.scheduler import Scheduler
from tablewatch._model.errors import ConfigError, TablewatchError
from tablewatch._model.event import Change
from tablewatch._plugins.sink import Sink
from tablewatch._plugins.store import CheckpointStore
from tablewatch._sinks.stdout import OutputClosedError
from tablewatch._tables.table import Table

log = logging.getLogger("tablewatch")

_GRACE_SECONDS = 3.0
_ALERTS_SHARD, _ALERTS_SECONDS = 0, 20
# Multiples of it spread evenly over an interval, however many there turn out to be.
_GOLDEN = 0.6180339887498949


class Service:
    """Polls until it is stopped, or each table once.

    :param sinks: The open sinks, by the value of the `sink` setting.
    """

    def __init__(
        self, config: Config, store: CheckpointStore, sinks: Mapping[str | None, Sink], once: bool
    ) -> None:
        self.config = config
        self.store = store
        self._sinks = sinks
        self._once = once
        self._stopping = False
        self._status = 0
        self._max_backoff = config.settings["max_backoff"].total_seconds()
        # A single run is in no hurry, and a few quick tables then keep the order given.
        self._scheduler = Scheduler(self._finished, config.settings["workers"], 1 if once else 0.2)
        self._phases = (number * _GOLDEN % 1 for number in itertools.count())
        self._cache = CachedStore(store)
        self._last_events = LastEvents(store)
        #: Replaced and never changed, so any thread may read it.
        self.jobs: tuple[Job, ...] = ()
        #: Polls by outcome, and events by change. Each is there from zero, since Prometheus
        #: does not take a series' first value for an increase.
        self.polls: Counter[str] = Counter(ok=0, failed=0)
        self.events: Counter[str] = Counter(dict.fromkeys(map(str, Change), 0))
        self.poll_seconds = 0.0
        self.last_step = time.monotonic()
        #: Whether any job was still running when the service ended.
        self.abandoned = False
        self._waker = None
        if not once and any(each["wake"] for each in config.owners()):
            from tablewatch._fleet.wakeups import Waker

            self._waker = Waker(config, self._scheduler)
        self._alerter = None
        if config.settings["alerts"]:
            from tablewatch._fleet.alerts import Alerter

            self._alerter = Alerter(config, store, partial(self._may, _ALERTS_SHARD))
        # A single run takes no lease, so none can make it skip a table.
        self.keeper = None if once else self._keeper()
        self._add(self._configured())

    def run(self) -> int:
        """Give the exit status."""
        self._last_events.start()
        if keeper := self.keeper:
            keeper.start()
            if self._waker:
                self._waker.start(self.store, self._fleet(), lambda: keeper.leases.replicas > 1)
            if self._alerter:
                self._alerter.start()
        while not self._stopping and not (self._once and self._scheduler.is_idle()):
            self._scheduler.step()
            if self._waker:
                self._waker.step()
            self.last_step = time.monotonic()
        if self._once and self._stopping and not self._status:
            log.error("Stopped before every table was polled.")
            self._status = 1
        self.abandoned = not self._scheduler.stop(_GRACE_SECONDS)
        if self.abandoned:
            log.warning("Some polls did not end in time. Their events stay pending.")
        if self._waker:
            self._waker.stop()
        if self.keeper:
            if self._alerter:
                self._alerter.stop(_GRACE_SECONDS)
            self.abandoned |= not self.keeper.stop(_GRACE_SECONDS)
        else:
            self._report_once()
            if self._alerter:
                self._alerter.run_once(_ALERTS_SECONDS)
        self._last_events.stop()
        for job in () if self.abandoned else self.jobs:
            job.close()
        return self._status

    def stop(self, status: int = 0, reason: str = "") -> None:
        """Safe from any thread; with no reason to log, from a signal handler too."""
        if reason and not self._stopping:
            log.error("%s", reason)
        self._status = max(self._status, status)
        self._stopping = True
        self._scheduler.call(lambda: None)

    def wake_of(self, job: Job) -> str | None:
        return self._waker.state_of(job) if self._waker else None

    def wake_sources(self) -> list[SourceReport]:
        return self._waker.reports() if self._waker else []

    def alerts_error(self) -> str | None:
        return self._alerter.trouble if self._alerter else None

    def _may(self, shard: int) -> bool:
        return not self._stopping and (self.keeper is None or self.keeper.leases.holds(shard))

    def _keeper(self) -> Keeper:
        def gained(shards: frozenset[int]) -> None:
            for job in self.jobs:
                if job.shard in shards and isinstance(job, TableJob):
                    job.missed = job.queued is not None
                    self._scheduler.run_soon(job)

        return Keeper(
            self.store,
            self._cache,
            self._fleet(),
            self.config.settings["lease"].total_seconds(),
            jobs=lambda: self.jobs,
            gained=lambda shards: self._scheduler.call(partial(gained, shards)),
            helpers=self,
        )

    def _fleet(self) -> str:
        """Processes are replicas if they bring the same tables to the same sinks."""
        groups = self.config.groups.values()
        entries = [*self.config.entries.values(), *(m for each in groups for m in each.members)]
        lines = [
            repr((e.key, e.settings["exclude"], e.settings["format"], sink.identity))
            for e in entries
            for sink in [self._sinks[e.settings["sink"]]]
        ]
        return sha256("\n".join(sorted(lines)).encode()).hexdigest()[:16]

    def _configured(self) -> list[Job]:
        jobs: list[Job] = []
        for entry in self.config.entries.values():
            if isinstance(entry.source, Pattern):
                jobs.append(PatternJob(entry.source, entry, self.store))
            else:
                sink = self._sinks[entry.settings["sink"]]
                jobs.append(TableJob(entry.source, entry, self._cache, sink, self._may))
        for name, group in self.config.groups.items():
            inbox = GroupInbox(name, self.store)
            members = [
                TableJob(member.source, member, self._cache, inbox, self._may)
                for member in group.members
                if isinstance(member.source, Table)
            ]
            sink = self._sinks[group.settings["sink"]]
            jobs += [GroupJob(group, members, self.store, sink, self._may), *members]
        return jobs

    def _add(self, jobs: Iterable[Job]) -> None:
        jobs = tuple(jobs)
        for job in jobs:
            if isinstance(job, TableJob) and job.group:
                # Members are polled together, and the group runs when the last is done. Its own
                # turn, half an interval later, is for when one of them hangs.
                job.phase = (job.group.phase + 0.5) % 1
            else:
                job.phase = next(self._phases)
            if self._waker:
                self._waker.add(job)
            if not isinstance(job, GroupJob):
                self._scheduler.run_soon(job)
        self.jobs += jobs

    def _finished(self, job: Job) -> None:
        if job.took is not None:
            self._count(job)
        if job.delivered:
            self.events.update(str(event.change) for event in job.delivered)
            self._last_events.add(job.delivered)
            if self._alerter:
                self._alerter.delivered(job.delivered)
            job.delivered.clear()
        if isinstance(job, PatternJob):
            self._discovered(job)
        elif isinstance(job, TableJob) and (group := job.group):
            if all(member.queued is None for member in reversed(group.members)):
                # A group whose sink is failing keeps to its backoff.
                if not group.failures:
                    group.missed = group.queued is not None
                    self._scheduler.run_soon(group)
            elif not self._once and group.due is None and group.queued is None:
                self._scheduler.run_again(group, self._max_backoff)
        if job.missed and not job.failures:
            self._scheduler.run_soon(job)
        elif not self._once:
            self._scheduler.run_again(job, self._max_backoff)
        job.missed = False
        if self._waker:
            self._waker.finished(job)

    def _count(self, job: Job) -> None:
        error = job.error
        if isinstance(job, TableJob):
            self.polls["failed" if error else "ok"] += 1
            self.poll_seconds += job.took or 0
        if self.keeper and job.reported_ok != (error is None):
            job.reported_ok = error is None
            self.keeper.has_news = True
        if error is None:
            return
        status = 2 if isinstance(error, ConfigError) else 1
        if not (isinstance(error, OutputClosedError) and self._stopping):
            log.error("%s", error, extra={"table": job.url, "watch": job.name})
        if self._once:
            self._status = max(self._status, status)
        # Trying again cannot help with these.
        if isinstance(error, OutputClosedError) or (
            status == 2 and all(isinstance(each.error, ConfigError) for each in self.jobs)
        ):
            self.stop(status)

    def _discovered(self, search: PatternJob) -> None:
        if search.found is None:
            return
        (urls, complete), search.found = search.found, None
        entry, new = search.entry, []
        if not urls and complete and search.matched is not False:
            log.warning("%s: no table matches.", search.url, extra={"table": search.url})
        search.matched = bool(urls)
        for url in urls:
            if url not in search.tables:
                search.tables[url] = None
                try:
                    table = open_table(url, entry.settings)
                except TablewatchError as error:
                    log.error("%s: %s", url, error, extra={"table": url})
                    self._status = max(self._status, int(self._once))
                    continue
                if self.config.entry_for(search.name, table.url) in (entry, None):
                    sink = self._sinks[entry.settings["sink"]]
                    job = search.tables[url] = TableJob(table, entry, self._cache, sink, self._may)
                    new.append(job)
        if new:
            self._add(new)
        if complete and len(search.tables) > len(urls):
            self._drop(search, search.tables.keys() - urls)

    def _drop(self, search: PatternJob, urls: Iterable[str]) -> None:
        """Let go of tables that are gone. Their checkpoints stay, in case they come back."""
        dropped = set()
        for url in urls:
            job = search.tables[url]
            if job is None:
                del search.tables[url]
            elif job.queued is None and not (job.is_mine() and job.checkpoint.pending):
                log.info("%s: the table is gone, and is no longer watched.", job.url)
                del search.tables[url]
                job.due = None
                job.close()
                dropped.add(job)
                if self._waker:
                    self._waker.drop(job)
        if dropped:
            self.jobs = tuple(job for job in self.jobs if job not in dropped)

    def _report_once(self) -> None:
        reporter = Reporter(self.store, self._fleet(), ONCE, 0)
        try:
            if self._status:
                reporter.inherit()
            self.store.beat(reporter.heartbeats(self.jobs, ONCE))
        except TablewatchError as error:
            # After a failure it is most likely the same error, which each table has had.
            if not self._status:
                log.warning("This run is not recorded for `tablewatch status`: %s", error)
