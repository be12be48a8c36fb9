"""The quiet period, maximum wait and minimum gap."""

from datetime import UTC, datetime, timedelta

import pytest

from tablewatch import Checkpoint, Policy, Table, decide
from tests.support.watching import poll

START = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.fixture
def poll_at(log, watching):
    """Polls with a new `Watch` each time, so that every step is also a restart."""

    def at(seconds, **policy):
        return poll(watching(clock=lambda: START + timedelta(seconds=seconds), **policy))

    assert at(0, quiet_period="1h") == ["enrollment ->0"]
    return at


def test_the_quiet_period_runs_from_the_last_data_commit(log, poll_at):
    log.write()
    assert poll_at(10, quiet_period=60) == []
    log.write()
    assert poll_at(50, quiet_period=60) == []
    log.optimize()
    assert poll_at(109, quiet_period=60) == []
    assert poll_at(110, quiet_period=60) == ["new_version 0->2"]
    assert poll_at(500, quiet_period=60) == []


def test_a_busy_table_fires_at_the_maximum_wait(log, poll_at):
    fired = {}
    for seconds in range(10, 300, 10):
        log.write()
        if events := poll_at(seconds, quiet_period="1m", max_wait="2m"):
            fired[seconds] = events
    assert fired == {130: ["new_version 0->13"], 260: ["new_version 13->26"]}


def test_the_minimum_gap_outranks_the_maximum_wait(log, poll_at):
    log.write()
    assert poll_at(10, min_gap=100, max_wait=5) == []
    assert poll_at(99, min_gap=100, max_wait=5) == []
    assert poll_at(100, min_gap=100, max_wait=5) == ["new_version 0->1"]


def test_a_held_recreation_stays_one_when_data_follows(log, poll_at):
    log.recreate()
    assert poll_at(10, quiet_period=60) == []
    log.write()
    assert poll_at(20, quiet_period=60) == []
    assert poll_at(80, quiet_period=60) == ["recreated 0->1"]


def test_a_held_gap_stays_one_when_data_follows(log, poll_at):
    log.write(3)
    log.expire(before=3)
    assert poll_at(10, quiet_period=60) == []
    log.write()
    assert poll_at(20, quiet_period=60) == []
    assert poll_at(80, quiet_period=60) == ["new_version 0->4 gap"]


def test_held_news_goes_out_first_when_the_policy_turns_to_every_commit(log, poll_at):
    log.write()
    assert poll_at(10, quiet_period=60) == []
    log.write()
    assert poll_at(11, every_commit=True) == ["new_version 0->1", "new_version 1->2"]


def test_a_clock_that_was_far_ahead_does_not_hold_news_for_ever(log, poll_at):
    log.write()
    assert poll_at(10**8, quiet_period=60) == []
    assert poll_at(20, quiet_period=60) == ["new_version 0->1"]


def test_timers_from_commit_times_need_nothing_stored_between_events(log):
    table, policy = Table(log.path), Policy(quiet_period=60, max_wait=120, timers="commits")
    stored = Checkpoint.blank(table.url)

    def run(seconds):
        nonlocal stored
        now = START + timedelta(seconds=seconds)
        events, checkpoint = decide(stored, table.observe(stored, policy), policy, now)
        if events:
            stored = Checkpoint.from_dict(checkpoint.to_dict())
        return [event.version for event in events]

    def write(seconds):
        log.write(timestamp=int(START.timestamp() + seconds) * 1000)

    assert run(0) == ["0"]
    write(10)
    assert (run(69), run(70)) == ([], ["1"])
    for seconds in (100, 150, 200):
        write(seconds)
    assert (run(219), run(220)) == ([], ["4"])
