"""The promises of docs/guarantees.md, under any mix of commits, expiry, failures and crashes."""

import shutil
import tempfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tablewatch import Watch
from tablewatch._stores.sqlite import SqliteStore
from tests.support.delta import Log

POLICIES = [
    {},
    {"every_commit": True},
    {"scan_limit": 2},
    {"quiet_period": 25, "max_wait": 60, "min_gap": 15},
]


class Crash(BaseException):
    pass


class CrashingStore(SqliteStore):
    """The real store, with a boundary before and after each write."""

    def __init__(self, path, boundary):
        super().__init__(path)
        self.boundary = boundary

    def swap(self, *arguments):
        self.boundary()
        swapped = super().swap(*arguments)
        self.boundary()
        return swapped


@seed(20260301)
class Promises(RuleBasedStateMachine):
    @initialize(policy=st.sampled_from(POLICIES))
    def start(self, policy):
        self.folder = Path(tempfile.mkdtemp())
        self.log = Log(self.folder / "orders")
        self.store = CrashingStore(str(self.folder / "state.db"), self.boundary)
        self.policy = policy
        self.now = datetime(2026, 3, 1, tzinfo=UTC)
        self.fuse = None
        self.data = {0}
        self.expired = False
        self.received = []
        self.restart()
        self.watch.poll(self.sink)
        # Events from here on are of the table as it is now.
        self.first_of_table = 0

    def boundary(self):
        if self.fuse is not None:
            self.fuse -= 1
            if self.fuse < 0:
                raise Crash

    def sink(self, event):
        self.boundary()
        self.received.append(event)
        self.boundary()

    def events(self):
        return list({event.dedup_id: event for event in self.received}.values())

    @rule()
    def restart(self):
        self.watch = Watch(self.log.path, state=self.store, clock=lambda: self.now, **self.policy)

    @rule(count=st.integers(1, 3))
    def write(self, count):
        for _ in range(count):
            self.log.write()
            self.data.add(self.log.head)

    @rule(count=st.integers(1, 3))
    def optimize(self, count):
        self.log.optimize(count)

    @rule(keep=st.integers(0, 3))
    def expire(self, keep):
        self.log.expire(before=self.log.head - keep)
        self.expired = True

    @rule(same_id=st.booleans(), commits=st.integers(0, 4))
    def recreate(self, same_id, commits):
        # A table that keeps its id is told by its commits, so it needs them all to be there.
        position = self.watch.checkpoint().position
        self.log.recreate(position.table_id if same_id else None)
        self.data = {0}
        self.write(commits)
        self.first_of_table = self.decided()
        if same_id:
            self.poll()

    def decided(self):
        return self.watch.checkpoint().sequence

    @rule()
    def poll(self):
        self.now += timedelta(seconds=10)
        self.watch.poll(self.sink)

    @rule()
    def poll_with_a_failing_sink(self):
        with suppress(ZeroDivisionError):
            self.watch.poll(lambda event: 1 / 0)

    @rule(after=st.integers(0, 9))
    def crash(self, after):
        self.fuse = after
        with suppress(Crash):
            self.poll()
        self.fuse = None
        self.restart()

    @rule()
    def every_data_commit_is_covered_once_the_watch_has_caught_up(self):
        self.poll()
        self.now += timedelta(minutes=5)
        self.poll()
        events = self.events()[self.first_of_table :]
        assert events[0].change in ("enrollment", "recreated")
        assert events[-1].table_id == self.log.id
        assert int(events[-1].version) >= max(self.data)
        for event in events[1:]:
            assert event.change == "new_version"
            if event.history_gap:
                assert self.expired or "scan_limit" in self.policy
                continue
            assert int(event.version) in self.data, "maintenance fired"
            if self.policy.get("every_commit"):
                assert not self.data & {*range(int(event.previous_version) + 1, int(event.version))}

    @invariant()
    def a_dedup_id_stands_for_one_event(self):
        assert len(set(self.received)) == len(self.events())

    @invariant()
    def events_chain(self):
        for before, after in pairwise(self.events()):
            assert after.previous_version == before.version
            assert after.previous_table_id == before.table_id
            assert after.sequence == before.sequence + 1

    def teardown(self):
        if hasattr(self, "store"):
            self.every_data_commit_is_covered_once_the_watch_has_caught_up()
            self.store.close()
            shutil.rmtree(self.folder)


TestPromises = Promises.TestCase
TestPromises.settings = settings(
    max_examples=80,
    stateful_step_count=30,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
