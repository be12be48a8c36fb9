"""From the news of a written file to the jobs that should run early."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tablewatch._fleet.config import Config
from tablewatch._fleet.jobs import GroupJob, Job, PatternJob, TableJob
from tablewatch._fleet.reports import WAKE_ON, SourceReport
from tablewatch._fleet.scheduler import Scheduler
from tablewatch._fleet.wakeups.relay import Relay
from tablewatch._model.errors import TablewatchError
from tablewatch._plugins.store import CheckpointStore
from tablewatch._storage.address import STORAGE_SCHEMES, split_url
from tablewatch._wake.listener import Listener, folder_url, folders_above, may_be_commit

# The rest between two runs of a job. It doubles while news keeps coming within it.
_LEAST_REST, _LONGEST_REST = 0.1, 1.0
# A catalog learns of a commit only after its file is written, so it is asked again after these.
_RECHECKS = (0.5, 1.5, 5.0)
_LATE_NEWS_SECONDS = 2
_MISSED = "its last commit was found by a poll, and no wake-up came"
_NO_FOLDER = "its folder is not known, so no wake-up can come"


@dataclass(slots=True)
class _Sleep:
    """What is known of one job. Times are by the monotonic clock."""

    listener: Listener
    folders: tuple[str, ...] = ()
    rest: float = _LEAST_REST
    #: When its last run began and ended.
    began: float = 0
    ended: float = 0
    heard: float = 0
    #: News came that its last run may not have seen.
    is_woken: bool = False
    rechecks: tuple[float, ...] = ()
    version: str | None = None
    #: When a poll found a commit of which there had been no news.
    missed: float | None = None


class Waker:
    """For the service's thread, apart from `state_of` and `reports`."""

    def __init__(self, config: Config, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        wakes = sorted({each["wake"] for each in config.owners()} - {None})
        self._listeners = {wake: Listener(wake, partial(self._hear, wake)) for wake in wakes}
        #: By source, how many pieces of news were about a watched folder, and how many were not.
        self._counts = {wake: [0, 0] for wake in wakes}
        self._sleeps: dict[Job, _Sleep] = {}
        self._by_folder: defaultdict[str, set[Job]] = defaultdict(set)
        self._folders_changed = False
        self._searches: list[PatternJob] = []
        self._held: set[TableJob | GroupJob] = set()
        self._looked = 0.0
        self._relay: Relay | None = None

    def start(self, store: CheckpointStore, fleet: str, has_peers: Callable[[], bool]) -> None:
        if any(each.shared for each in self._listeners.values()):
            self._relay = Relay(store, fleet, has_peers, self._hear_peer)
            self._relay.start()
        for listener in self._listeners.values():
            listener.start()

    def stop(self) -> None:
        for each in filter(None, (*self._listeners.values(), self._relay)):
            each.stop()

    def add(self, job: Job) -> None:
        if job.settings["wake"]:
            self._sleeps[job] = _Sleep(self._listeners[job.settings["wake"]])
            self._follow(job)
            if isinstance(job, PatternJob):
                self._searches.append(job)

    def drop(self, job: Job) -> None:
        if job in self._sleeps:
            self._place(job, ())
            self._held.discard(job)
            del self._sleeps[job]

    def finished(self, job: Job) -> None:
        """Call this after each run, once the job's next turn is set."""
        if (sleep := self._sleeps.get(job)) is None:
            return
        now, before = time.monotonic(), sleep.began
        sleep.began, sleep.ended = now - (job.took or 0), now
        if isinstance(job, TableJob):
            at = job.checkpoint.position if job.took is not None else None
            version = at.version if at else None
            moved = None not in (version, sleep.version) and version != sleep.version
            if moved and sleep.heard < before - sum(_RECHECKS) * _in_catalog(job):
                sleep.missed = now
            sleep.version = version
            if sleep.rechecks and not moved:
                self._scheduler.run_by(job, now + sleep.rechecks[0])
            sleep.rechecks = () if moved else sleep.rechecks[1:]
            if job.failures == 1:  # If it is gone, its pattern lets go of it.
                self._wake(each for each in self._searches if each.pattern.matches(job.url))
        if isinstance(job, TableJob | GroupJob) and job.took is not None and job.is_held_back():
            self._held.add(job)
        self._follow(job)
        if sleep.is_woken:
            self._wake([job], heard=False)

    def step(self) -> None:
        """Tell the sources of new folders, and wake the jobs whose timers have run out."""
        now = time.monotonic()
        if now - self._looked < _LEAST_REST and not self._scheduler.is_idle():
            return
        self._looked = now
        if self._folders_changed:
            self._folders_changed = False
            for listener in self._listeners.values():
                own = (each for each in self._sleeps.values() if each.listener is listener)
                listener.folders = frozenset(url for each in own for url in each.folders)
        due = [job for job in self._held if not job.is_held_back()]
        self._held.difference_update(due)
        self._wake(due, heard=False)

    def state_of(self, job: Job) -> str | None:
        if (sleep := self._sleeps.get(job)) is None or isinstance(job, GroupJob):
            return None
        missed = sleep.missed  # The news may only be slower than the poll.
        if missed and time.monotonic() - missed > _LATE_NEWS_SECONDS:
            return sleep.listener.trouble or _MISSED
        return sleep.listener.trouble or (WAKE_ON if sleep.folders else _NO_FOLDER)

    def reports(self) -> list[SourceReport]:
        return [
            SourceReport(
                self._listeners[wake].name, matched, ignored, self._listeners[wake].trouble
            )
            for wake, (matched, ignored) in self._counts.items()
        ]

    def _follow(self, job: Job) -> None:
        if isinstance(job, PatternJob):
            self._place(job, job.pattern.searched)
        elif isinstance(job, TableJob) and not _in_catalog(job):
            self._place(job, (job.url.partition("?")[0],))
        elif isinstance(job, TableJob) and (at := job.checkpoint.position) and at.location:
            with suppress(TablewatchError):
                self._place(job, (folder_url(at.location),))

    def _place(self, job: Job, folders: tuple[str, ...]) -> None:
        sleep = self._sleeps[job]
        if folders != sleep.folders:
            for url in sleep.folders:
                self._by_folder[url].discard(job)
                if not self._by_folder[url]:
                    del self._by_folder[url]
            for url in folders:
                self._by_folder[url].add(job)
            sleep.folders, self._folders_changed = folders, True

    def _hear(self, wake: str, urls: list[str]) -> None:
        self._scheduler.call(partial(self._take, wake, urls))

    def _take(self, wake: str, urls: list[str]) -> None:
        counts, concerned = self._counts[wake], set()
        for url in filter(may_be_commit, urls):
            jobs = self._concerned(url)
            counts[not jobs] += 1
            concerned |= jobs
        self._wake(concerned)
        if self._relay and self._listeners[wake].shared:
            self._relay.send(url for job in concerned for url in self._sleeps[job].folders[:1])

    def _hear_peer(self, folders: Sequence[str]) -> None:
        self._scheduler.call(
            lambda: self._wake({job for url in folders for job in self._by_folder.get(url, ())})
        )

    def _concerned(self, url: str) -> set[Job]:
        """The tables that hold the file; if none does, the patterns that may find one there."""
        if (parts := split_url(url)).scheme not in ("", "file"):
            url = parts.root + parts.path  # A source may write s3a for s3.
        above = list(folders_above(url))
        jobs = {job for folder in above for job in self._by_folder.get(folder, ())}
        if tables := {job for job in jobs if isinstance(job, TableJob)}:
            return set(tables)
        return {job for job in jobs if isinstance(job, PatternJob) and job.pattern.may_find(url)}

    def _wake(self, jobs: Iterable[Job], heard: bool = True) -> None:
        now = time.monotonic()
        for job in jobs:
            sleep = self._sleeps[job]
            if heard:
                sleep.heard, sleep.missed = now, None
                sleep.rechecks = _RECHECKS if _in_catalog(job) else ()
            sleep.is_woken = job.queued is not None
            if not sleep.is_woken:
                # A job that keeps failing is not tried at every commit.
                due = sleep.ended + sleep.rest * 2 ** min(job.failures, 8)
                if self._scheduler.run_by(job, due):
                    sleep.rest = min(2 * sleep.rest, _LONGEST_REST) if due > now else _LEAST_REST


def _in_catalog(job: Job) -> bool:
    return job.url.partition(":")[0] not in STORAGE_SCHEMES
