import threading
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from tablewatch import Event, Policy, SinkError, open_store
from tablewatch._fleet.jobs import GroupInbox
from tablewatch._model.groups import GroupCheckpoint, absorb, decide_group
from tests.support.delta import Log
from tests.support.iceberg_catalogs import ROWS, sql_catalog
from tests.support.servers import wait_until

START = datetime(2026, 3, 1, tzinfo=UTC)


class Machine:
    """The pure functions, with times in seconds."""

    def __init__(self, when, **timers):
        self.when, self.policy = when, Policy(**timers)
        self.checkpoint, self.versions = GroupCheckpoint.blank("sales"), {}
        self.change("a", -1000, "enrollment")
        assert self.decide(-1000) is None
        self.change("b", -1000, "enrollment")
        assert self.decide(-1000).versions == {"a": "0", "b": "0"}

    def change(self, table, at=0, change="new_version", **fields):
        previous = self.versions.get(table)
        version = self.versions[table] = str(int(previous or -1) + 1)
        names = {"table": table, "format": "delta", "table_id": "id", "dedup_id": table + version}
        event = Event(change=change, version=version, previous_version=previous, **names, **fields)
        self.checkpoint = absorb(self.checkpoint, event, START + timedelta(seconds=at))
        return event

    def decide(self, at=0):
        now = START + timedelta(seconds=at)
        events, self.checkpoint = decide_group(self.checkpoint, "ab", self.when, self.policy, now)
        return events[0] if events else None


def test_any_fires_for_one_change_and_pins_every_table():
    group = Machine("any")
    assert group.decide() is None
    changed = group.change("a")
    event = group.decide()
    assert (event.events, event.versions, event.sequence) == ((changed,), {"a": "1", "b": "0"}, 2)
    assert group.decide() is None


def test_all_waits_and_merges_a_busy_tables_events_into_one():
    group = Machine("all")
    group.change("a", change="rollback", history_gap=True)
    group.change("a")
    assert group.decide() is None
    group.change("b")
    merged, _ = group.decide().events
    assert (merged.change, merged.history_gap) == ("rollback", True)
    assert (merged.previous_version, merged.version) == ("0", "2")


def test_an_event_that_is_delivered_again_does_not_fire_again():
    group = Machine("any")
    changed = group.change("a")
    group.decide()
    assert absorb(group.checkpoint, changed, START) == group.checkpoint


def test_timers_count_for_the_group_as_a_whole():
    group = Machine("any", quiet_period=10, max_wait=25, min_gap=60)
    for at, table in [(0, "a"), (8, "b"), (16, "a"), (24, "b")]:
        group.change(table, at)
        assert group.decide(at) is None
    assert group.decide(25).versions == {"a": "2", "b": "2"}
    group.change("a", 30)
    assert group.decide(84) is None
    assert group.decide(85)


@pytest.fixture
def members(fleet, tmp_path):
    def members(settings=""):
        fleet.write(text=f"[[group]]\nname = 'sales'\ntables = ['a', 'b']\n{settings}")
        return Log(tmp_path / "a"), Log(tmp_path / "b")

    return members


def test_a_group_remembers_across_restarts(fleet, members):
    a, b = members("when = 'all'")
    (first,) = fleet.once()
    assert [each.change for each in first.events] == ["enrollment"] * 2
    a.write()
    b.optimize()
    assert fleet.once() == []
    a.write()
    b.write()
    (second,) = fleet.once()
    assert second.versions == {a.path.as_uri(): "2", b.path.as_uri(): "2"}
    assert [each.previous_version for each in second.events] == ["0", "0"]
    assert second.dedup_id != first.dedup_id


def test_a_refused_event_is_sent_again_unchanged_before_the_next(fleet, members):
    a, _ = members()
    refused = []

    def refuse(event):
        refused.append(event)
        raise SinkError("down")

    fleet.sink.before = refuse
    fleet.once(status=1)
    a.write()
    fleet.sink.before = lambda event: None
    again, following = fleet.once()
    assert [again] == refused
    assert (following.sequence, following.versions[a.path.as_uri()]) == (2, "1")


def test_a_member_without_commits_does_not_keep_the_group_waiting(fleet, members, tmp_path):
    a, _ = members()
    empty = sql_catalog(tmp_path).create_table("sales.empty", ROWS.schema).location()
    fleet.write(text=f"[[group]]\nname = 'sales'\ntables = ['a', '{empty}']")
    (event,) = fleet.once()
    assert event.versions == {a.path.as_uri(): "0", empty: None}


def test_a_late_copy_of_an_old_event_cannot_move_a_pin_back(fleet, members):
    a, _ = members()
    (first,) = fleet.once()
    a.write()
    fleet.once()
    with open_store(fleet.state) as store:
        GroupInbox("sales", store)(first.events[0])
    assert fleet.once() == []


def test_a_hanging_member_does_not_keep_the_group_from_firing(fleet, members):
    a, b = members()
    entered, release = threading.Event(), threading.Event()
    with fleet.running() as service:
        wait_until(lambda: fleet.sink.events, "the enrollment")
        (job,) = [job for job in service.jobs if job.url == b.path.as_uri()]
        job.run = lambda: (entered.set(), release.wait())
        entered.wait()
        a.write(3)
        try:
            wait_until(lambda: "3" in fleet.sink.events[-1].versions.values(), "the event", 20)
        finally:
            release.set()
    for earlier, later in pairwise(each.events[0] for each in fleet.sink.events):
        assert later.previous_version == earlier.version
