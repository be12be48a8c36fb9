import threading
import time
from itertools import pairwise

import pytest

from tablewatch import CheckpointError, SinkError, Watch, open_store
from tablewatch._fleet.leases import Leases
from tablewatch.plugin import CheckpointStore
from tests.support.delta import Log
from tests.support.fleet import Recorder
from tests.support.servers import wait_until


@pytest.fixture
def lake(tmp_path):
    return lambda count: [Log(tmp_path / f"lake/t{number:02}") for number in range(count)]


def test_a_refused_event_is_retried_ever_more_slowly_and_keeps_its_order(fleet, lake):
    bad, good = lake(2)
    bad.write(3)
    tries = []

    def refuse(event):
        if event.table == bad.path.as_uri() and len(tries) < 6:
            tries.append(time.monotonic())
            raise RuntimeError("down")

    fleet.sink.before = refuse
    fleet.write("lake/*", every_commit=True, baseline=0)
    good.write()
    with fleet.running():
        fleet.sink.wait_for(bad, 3)
    assert fleet.sink.events[0].table == good.path.as_uri()
    assert fleet.sink.versions(bad) == ["1", "2", "3"]
    for number, (earlier, later) in enumerate(pairwise(tries)):
        assert later - earlier >= 0.8 * 0.03 * 2**number


def test_hanging_deliveries_hold_up_no_other_table_even_past_the_workers(fleet, lake):
    *hanging, good = lake(4)
    release = threading.Event()
    fleet.sink.before = lambda event: event.table == good.path.as_uri() or release.wait()
    fleet.write("lake/*", workers=2)
    with fleet.running():
        try:
            fleet.sink.wait_for(good, 0)
            good.write()
            hanging[0].write()
            fleet.sink.wait_for(good, 1)
        finally:
            release.set()
        fleet.sink.wait_for(hanging[0], 1)
    assert fleet.sink.versions(hanging[0]) == ["0", "1"]


def test_a_broken_table_is_polled_again_until_it_mends(fleet, tmp_path, caplog):
    fleet.write("late", max_backoff="50ms")
    with fleet.running():
        wait_until(lambda: "no such folder" in caplog.text, "the error")
        fleet.sink.wait_for(Log(tmp_path / "late"), 0)


def test_a_stop_confirms_the_delivery_under_way_and_starts_no_other(fleet, log):
    log.write(3)
    fleet.write("orders", every_commit=True, baseline=0)
    ready = threading.Event()
    with fleet.running() as service:
        fleet.sink.before = lambda event: (ready.wait(), service.stop())
        ready.set()
        wait_until(lambda: fleet.sink.events, "an event")
    delivered = fleet.sink.versions(log)
    fleet.sink.before = lambda event: None
    assert delivered + [event.version for event in fleet.once()] == ["1", "2", "3"]


def test_a_running_service_follows_a_rewind(fleet, log):
    log.write(2)
    fleet.write("orders")
    with fleet.running(), Watch(log.path, state=fleet.state) as watch:
        fleet.sink.wait_for(log, 2)
        watch.rewind(0)
        wait_until(lambda: fleet.sink.events[-1].previous_version == "0", "the replay", 20)


class Counting:
    """Counts a store's calls, and fails them while it is down."""

    def __init__(self):
        self.calls, self.down = [], False

    def __call__(self, store):
        for name in ("load", "swap", "beat", "heartbeats", "revisions"):
            setattr(store, name, self._counted(name, getattr(store, name)))
        return store

    def _counted(self, name, method):
        def call(*arguments):
            if self.down:
                raise CheckpointError("the store is down")
            self.calls.append(name)
            return method(*arguments)

        return call


def test_idle_polls_neither_read_nor_write_the_store(fleet, lake):
    lake(20)
    fleet.write("lake/*", lease="1h")
    store = Counting()
    with fleet.running(wrap=store) as service:
        wait_until(lambda: service.polls["ok"] > 100 and len(fleet.sink.events) == 20, "a start")
        time.sleep(0.1)
        store.calls.clear()
        polls = service.polls["ok"]
        wait_until(lambda: service.polls["ok"] > polls + 200, "more polls")
        assert not {"load", "swap"} & set(store.calls)
        assert store.calls.count("beat") <= 2


def test_nothing_is_lost_while_the_store_is_down(fleet, log):
    fleet.write("orders", max_backoff="100ms")
    store = Counting()
    with fleet.running(wrap=store) as service:
        fleet.sink.wait_for(log, 0)
        store.down = True
        log.write()
        wait_until(lambda: not service.keeper.leases.is_current(), "the lease to lapse")
        assert fleet.sink.versions(log) == ["0"]
        store.down = False
        fleet.sink.wait_for(log, 1)


def test_a_store_with_only_the_four_methods_runs_a_service(fleet, log):
    def minimal(store):
        methods = {name: staticmethod(getattr(store, name)) for name in ("load", "swap", "keys")}
        return type("Minimal", (CheckpointStore,), {**methods, "close": lambda self: None})()

    fleet.write("orders")
    with fleet.running(wrap=minimal):
        fleet.sink.wait_for(log, 0)


def test_replicas_split_the_tables_and_one_takes_over_when_the_other_stops(fleet, lake):
    logs, other = lake(30), Recorder()
    fleet.write("lake/*", lease="6s")

    def mine(service):
        return {job.url for job in service.jobs[1:] if job.is_mine()}

    with fleet.running() as first:
        with fleet.running(other) as second:
            wait_until(lambda: mine(second) and len(mine(first) | mine(second)) == 30, "a split")
            for each in logs:
                each.write()
            both = fleet.sink.events, other.events
            wait_until(lambda: sum(e.version == "1" for s in both for e in s) >= 30, "the events")
            assert not mine(first) & mine(second)
        for each in logs:
            each.write()
        for each in logs:
            fleet.sink.wait_for(each, 2)
    ids = [event.dedup_id for events in both for event in events]
    assert len(ids) == len(set(ids))
    assert other.events


def test_of_two_that_claim_at_once_no_more_than_one_holds_a_shard(fleet):
    with open_store(fleet.state) as store, open_store(fleet.state) as racing:
        a = Leases(store, "fleet", "a", 60, set)
        b = Leases(racing, "fleet", "b", 60, set)
        write = racing.beat
        # `a` does a whole round between `b`'s first look and its claim.
        racing.beat = lambda beats: (a.renew({}), write(beats))
        b.renew({})
        racing.beat = write
        for replica in (b, a, b, a, b):
            assert not any(a.holds(shard) and b.holds(shard) for shard in range(256))
            replica.renew({})
        assert all(a.holds(shard) != b.holds(shard) for shard in range(256))


def test_a_shard_is_handed_over_only_once_its_poll_has_ended(fleet):
    busy = set(range(256))
    with open_store(fleet.state) as store:
        a, b = (Leases(store, "fleet", name, 60, lambda: busy) for name in "ab")
        assert [bool(each.renew({})) for each in (a, b, a, b)] == [True, False, False, False]
        busy.clear()
        assert [bool(each.renew({})) for each in (a, b)] == [False, True]


def test_a_single_run_ignores_leases(fleet, log):
    def refuse(event):
        raise SinkError("down")

    fleet.write("orders", lease="1h")
    holder = Recorder()
    holder.before = refuse
    with fleet.running(holder) as service:
        wait_until(lambda: service.polls["failed"], "its lease")
        assert [event.version for event in fleet.once()] == ["0"]


def test_a_lease_that_cannot_be_read_stops_no_polling(fleet):
    with open_store(fleet.state) as store:
        store.beat({"lease/fleet/newer": '{"schema": 2}'})
        assert len(Leases(store, "fleet", "a", 60, set).renew({})) == 256
