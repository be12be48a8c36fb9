"""The thread that writes a running process's heartbeat: its lease and its report."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from tablewatch._fleet.cache import CachedStore
from tablewatch._fleet.jobs import Job
from tablewatch._fleet.leases import Leases
from tablewatch._fleet.reports import Helpers, Reporter
from tablewatch._model.errors import TablewatchError
from tablewatch._model.text import describe_error
from tablewatch._plugins.store import CheckpointStore

log = logging.getLogger("tablewatch")

_REPEAT_ERROR_SECONDS = 60


class Keeper:
    """Looks at the other replicas twice a second, and writes three times a lease.

    :param jobs: Gives the same object for as long as the jobs are the same.
    :param gained: Told of the shards that this process has just come to hold.
    """

    def __init__(
        self,
        store: CheckpointStore,
        cache: CachedStore,
        fleet: str,
        lease: float,
        *,
        jobs: Callable[[], Sequence[Job]],
        gained: Callable[[frozenset[int]], None],
        helpers: Helpers,
    ) -> None:
        replica = os.urandom(8).hex()
        self.leases = Leases(store, fleet, replica, lease, self._busy)
        #: A table has begun or ceased to fail, so the report should not wait for its turn.
        self.has_news = False
        self._reporter = Reporter(store, fleet, replica, lease, helpers)
        self._cache = cache
        self._lease = lease
        self._jobs = jobs
        self._gained = gained
        self._inherited = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, grace: float) -> bool:
        """Give up the leases, so that others take over at once; say whether that was in time."""
        self._stop.set()
        self._thread.join(grace)
        return not self._thread.is_alive()

    def _keep(self) -> None:
        logged: float | None = None
        while not self._stop.is_set():
            try:
                self._beat()
                if logged is not None:
                    log.info("The state can be reached again.")
                logged = None
            except BaseException as error:  # A panic in a store's library is no Exception.
                self._reporter.written(None)
                if logged is None or time.monotonic() - logged > _REPEAT_ERROR_SECONDS:
                    logged = time.monotonic()
                    text = error if isinstance(error, TablewatchError) else describe_error(error)
                    log.error("Polls pause until the lease can be renewed: %s", text)
            self._stop.wait(min(self._lease / 12, 0.5))
        # If this fails, the lease lapses by itself.
        with suppress(Exception):
            self.leases.release(self._reporter.heartbeats(self._jobs(), "stopped"))

    def _beat(self) -> None:
        if not self._inherited:
            self._reporter.inherit()
            self._inherited = True
        # A process that was taken for dead may have had its report deleted.
        if not self.leases.is_current():
            self._reporter.written(None)
        jobs, report = self._jobs(), {}
        if self.has_news or self.leases.is_due():
            self.has_news = False
            report = self._reporter.heartbeats(jobs, "running")
        gained = self.leases.renew(report)
        if report:
            self._reporter.written(jobs)
        try:
            if report or gained:
                self._cache.refresh()
        finally:
            if gained:
                self._gained(gained)

    def _busy(self) -> set[int]:
        # A job that hangs must not keep the rest of its shard from another replica.
        since = time.monotonic() - self._lease
        return {job.shard for job in self._jobs() if (job.started or since) > since}
