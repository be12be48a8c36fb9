"""Runs jobs on time, so that a slow or failing one holds up no other.

Jobs that share a store of tables and a sink share a lane. A lane gets one thread, since an idle
poll is too short to gain from more, and further threads only while its jobs wait. A job is
queued, running or timed, never two of these, so each table's events keep their order.
"""

from __future__ import annotations

import heapq
import itertools
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from queue import Empty, SimpleQueue

from tablewatch._fleet.jobs import Job

# Polls are spread over the interval in steps, and a step's polls run in one go. Each step wakes
# two threads, so a long interval has longer ones.
_STEP, _MOST_STEPS = 0.1, 200
_LOOK_SECONDS = 0.05
# A job that has run this long is taken to hang, and another may start in its place.
_STUCK_SECONDS = 1.0
_MOST_STUCK = 256
_FIRST_RETRY = 5.0


class _Lane:
    def __init__(self) -> None:
        self.queue: deque[Job] = deque()
        self.threads: dict[threading.Thread, Job | None] = {}


class Scheduler:
    """For one thread; others reach it through `call`.

    :param finished: Called in that thread after each run.
    :param patience: How long a job waits in a lane before the lane gets more threads.
    """

    def __init__(self, finished: Callable[[Job], None], workers: int, patience: float) -> None:
        self._finished = finished
        self._workers = workers
        self._patience = patience
        self._origin = time.monotonic()
        self._timed: list[tuple[float, int, Job]] = []
        self._order = itertools.count()
        self._lanes: dict[Hashable, _Lane] = {}
        self._done: deque[Job] = deque()
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._stopped = False

    def is_idle(self) -> bool:
        return not self._lanes and not self._done

    def call(self, action: Callable[[], object]) -> None:
        """Safe from any thread, and from a signal handler."""
        self._calls.put(action)

    def run_soon(self, job: Job) -> None:
        if job.queued is None and not self._stopped:
            job.due, job.queued = None, time.monotonic()
            lane = self._lanes.get(job.lane) or self._lanes.setdefault(job.lane, _Lane())
            lane.queue.append(job)

    def run_again(self, job: Job, max_backoff: float) -> None:
        """At the job's next turn, or after a wait that doubles with each failure."""
        now, interval = time.monotonic(), job.interval
        if job.failures:
            wait = min(interval, _FIRST_RETRY) * 2 ** min(job.failures - 1, 30)
            job.due = now + min(wait, max(max_backoff, interval)) * random.uniform(0.8, 1)
        else:
            step = max(_STEP, interval / _MOST_STEPS)
            start = self._origin + job.phase * interval // step * step
            job.due = start + (math.floor((now - start) / interval) + 1) * interval
        heapq.heappush(self._timed, (job.due, next(self._order), job))

    def run_by(self, job: Job, due: float) -> bool:
        """Bring a waiting job's turn forward, and say whether this did."""
        if job.queued is not None or (job.due is not None and job.due <= due):
            return False
        job.due = due
        heapq.heappush(self._timed, (due, next(self._order), job))
        return True

    def step(self, longest: float = 1.0) -> None:
        """Start what is due, wait for something to happen, and take in what has finished."""
        now = time.monotonic()
        while self._timed and self._timed[0][0] <= now:
            due, _, job = heapq.heappop(self._timed)
            if job.due == due:
                self.run_soon(job)
        for lane in self._lanes.values():
            self._staff(lane, now)

        wait = min(longest, _LOOK_SECONDS) if self._lanes else longest
        if self._timed:
            wait = min(wait, max(self._timed[0][0] - time.monotonic(), 0))
        with suppress(Empty):
            action = self._calls.get(timeout=wait)
            while True:
                if action:
                    action()
                action = self._calls.get_nowait()

        for key in [key for key, lane in self._lanes.items() if not (lane.threads or lane.queue)]:
            del self._lanes[key]
        for _ in range(len(self._done)):
            job = self._done.popleft()
            job.queued = None
            self._finished(job)

    def stop(self, grace: float) -> bool:
        """Start nothing more; say whether the running jobs ended in time."""
        self._stopped = True
        for lane in self._lanes.values():
            lane.queue.clear()
        deadline = time.monotonic() + grace
        while not self.is_idle() and time.monotonic() < deadline:
            self._timed.clear()
            self.step(_LOOK_SECONDS)
        return self.is_idle()

    def _staff(self, lane: _Lane, now: float) -> None:
        try:
            waited = now - (lane.queue[0].queued or now)
        except IndexError:
            return
        running = list(lane.threads.values())
        if running and waited < self._patience:
            return
        stuck = sum(1 for job in running if job and now - (job.started or now) > _STUCK_SECONDS)
        room = self._workers + min(stuck, _MOST_STUCK) - len(running)
        for _ in range(min(room, len(lane.queue), len(running) or 1)):
            # A daemon, so that one which hangs cannot keep the process from ending.
            thread = threading.Thread(target=self._work, args=(lane,), daemon=True)
            lane.threads[thread] = None
            try:
                thread.start()
            except RuntimeError:  # The system has no more threads to give; the jobs wait.
                del lane.threads[thread]
                return

    def _work(self, lane: _Lane) -> None:
        thread = threading.current_thread()
        try:
            while True:
                try:
                    job = lane.threads[thread] = lane.queue.popleft()
                except IndexError:
                    return
                try:
                    job.attempt()
                finally:
                    self._done.append(job)
        finally:
            del lane.threads[thread]
            self._calls.put(None)
