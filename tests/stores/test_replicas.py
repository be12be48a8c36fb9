"""Real processes with one config and one store."""

import signal
import sqlite3
from collections import defaultdict
from contextlib import closing, suppress

import pytest

from tablewatch import Watch, open_store
from tests.support.delta import Log
from tests.support.receiver import Receiver
from tests.support.replicas import Replicas, sender, sink_url
from tests.support.servers import freeze, wait_until


class Fleet:
    """Enough tables that two replicas are all but sure to get some each."""

    def __init__(self, folder, state, receiver):
        self.state, self.receiver = state, receiver
        self.logs = [Log(folder / f"t{number}") for number in range(24)]
        settings = {"state": state, "sink": sink_url(receiver), "interval": "200ms", "lease": "2s"}
        lines = [f'{name} = "{value}"' for name, value in settings.items()]
        lines += ['max_backoff = "500ms"', "every_commit = true", "[[watch]]", 'table = "t*"']
        (folder / "tablewatch.toml").write_text("\n".join(lines))
        self.replicas = Replicas(folder / "tablewatch.toml")

    def start_two(self):
        names = {self.replicas.start(), self.replicas.start()}
        self.delivered()
        wait_until(lambda: set(self.commit()) == names, "both replicas to have tables")
        return names

    def commit(self):
        """Write to every table, and give the sender of each request for that version."""
        for log in self.logs:
            log.write()
        return self.delivered()

    def delivered(self):
        def requests():
            head = str(self.logs[0].head)
            found = [each for each in self.receiver.requests if each.json()["subject"] == head]
            return len({each.json()["id"] for each in found}) == len(self.logs) and found

        return list(map(sender, wait_until(requests, "an event from each table")))

    def checkpoints(self):
        with open_store(self.state) as store:
            return [Watch(log.path, state=store).checkpoint() for log in self.logs]

    def check_nothing_is_lost(self):
        versions = defaultdict(list)
        for event in {each.body: each.json()["data"] for each in self.receiver.requests}.values():
            versions[event["table"]].append(int(event["version"]))
        assert versions == {log.path.as_uri(): list(range(log.head + 1)) for log in self.logs}
        assert "Traceback" not in self.replicas.log()


@pytest.fixture
def fleet(tmp_path, state):
    with Receiver() as receiver:
        fleet = Fleet(tmp_path, state, receiver)
        with fleet.replicas:
            yield fleet


def test_replicas_share_the_tables_and_take_over_from_a_dead_one(fleet):
    dead, survivor = fleet.start_two()
    wait_until(lambda: len(fleet.commit()) == len(fleet.logs), "each event to be sent only once")
    fleet.replicas.kill(dead)
    assert set(fleet.commit()) == {survivor}
    fleet.check_nothing_is_lost()


def test_a_replica_that_stalls_in_a_delivery_cannot_move_a_checkpoint_back(fleet):
    stalled, other = fleet.start_two()
    process, answer = fleet.replicas[stalled], fleet.receiver.answer

    def stall(request):
        if sender(request) == stalled:
            fleet.receiver.answer = answer
            freeze(process.pid)
            # With SQLite, a process that stalls within a write holds up all the others.
            if not is_writable(fleet.state):
                process.send_signal(signal.SIGCONT)
                fleet.receiver.answer = stall
        return answer(request)

    fleet.receiver.answer = stall
    wait_until(lambda: fleet.commit() and fleet.receiver.answer == answer, "the stall")
    assert set(fleet.commit()) == {other}
    wait_until(lambda: not any(each.pending for each in fleet.checkpoints()), "confirmations")
    before = fleet.checkpoints()

    fleet.replicas.kill(other)
    process.send_signal(signal.SIGCONT)
    seen = len(fleet.receiver.requests)
    assert set(fleet.commit()) == {stalled}
    assert [each.sequence for each in fleet.checkpoints()] == [each.sequence + 1 for each in before]
    # Had a checkpoint moved back, the version that the other replica sent would have come again.
    later = {each.json()["subject"] for each in fleet.receiver.requests[seen:]}
    assert before[0].last.version not in later
    fleet.check_nothing_is_lost()


def is_writable(state):
    if state.startswith("postgresql:"):
        return True
    with closing(sqlite3.connect(state, timeout=0.5)) as connection, suppress(sqlite3.Error):
        return bool(connection.execute("BEGIN IMMEDIATE"))
    return False


@pytest.mark.postgres
@pytest.mark.parametrize("state", ["database", "pooled"], indirect=True)
def test_replicas_outlive_a_crash_of_the_database(fleet, postgres):
    fleet.start_two()
    postgres.stop(crash=True)
    try:
        for log in fleet.logs:
            log.write(2)
        wait_until(lambda: "cannot be used" in fleet.replicas.log(), "the replicas to notice")
    finally:
        postgres.start()
    fleet.commit()
    fleet.check_nothing_is_lost()
    assert [each.poll() for each in fleet.replicas.values()] == [None, None]
