"""Pending events, sinks that fail, and several watches on one state."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tablewatch import CheckpointError, ConfigError, TableError, Watch
from tests.support.servers import wait_until
from tests.support.watching import accept, poll, refuse


class NamedSink:
    def __init__(self, identity):
        self.identity = identity

    def __call__(self, event):
        pass


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def test_a_refused_event_is_sent_again_unchanged_before_newer_ones(log, watching):
    with pytest.raises(ConnectionError):
        watching().poll(refuse)
    [pending] = watching().checkpoint().pending
    log.write()
    first, second = watching().poll(accept)
    assert first == pending
    assert (second.previous_version, second.version) == ("0", "1")


def test_pending_events_are_sent_even_if_the_table_has_become_unreadable(log, watching):
    with pytest.raises(ConnectionError):
        watching().poll(refuse)
    log.file(0).unlink()
    received = []
    with pytest.raises(TableError):
        watching().poll(received.append)
    assert [event.change for event in received] == ["enrollment"]


def test_a_sink_that_fails_midway_resumes_at_that_event(log, watching):
    watch = watching(every_commit=True, baseline=0)
    log.write(3)
    with pytest.raises(ConnectionError):
        watch.poll(lambda event: refuse(event) if event.version == "2" else None)
    assert poll(watch) == ["new_version 1->2", "new_version 2->3"]


def test_an_idle_poll_writes_nothing(log, watching, tmp_path):
    poll(watching())
    before = sql(tmp_path / "state.db", "SELECT * FROM checkpoints")
    assert poll(watching()) == []
    assert sql(tmp_path / "state.db", "SELECT * FROM checkpoints") == before


def test_each_name_has_its_own_checkpoint(log, watching):
    assert poll(watching(name="a")) == poll(watching(name="b")) == ["enrollment ->0"]


def test_spellings_of_a_table_share_a_checkpoint(log, watching, monkeypatch):
    monkeypatch.chdir(log.path.parent)
    assert poll(watching("orders")) == ["enrollment ->0"]
    for spelling in ["./orders/", "x/../orders", log.path.as_uri(), f"file:{log.path}/", log.path]:
        assert poll(watching(spelling)) == []


def test_the_default_state_is_in_the_users_state_folder(log, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    with Watch(log.path) as watch:
        poll(watch)
    assert (tmp_path / "home/tablewatch/state.db").exists()


def test_another_sink_is_refused_until_it_adopts_the_checkpoint(log, watching):
    watching().poll(NamedSink("first"))
    log.write()
    for other in (NamedSink("second"), accept):
        with pytest.raises(CheckpointError, match=r"another sink, first.*--name.*--adopt"):
            watching().poll(other)
    assert len(watching(adopt=True).poll(NamedSink("second"))) == 1
    with pytest.raises(CheckpointError, match="another sink, second"):
        watching().poll(NamedSink("first"))


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_async_sink_is_refused_and_confirms_nothing(log, watching, wrapped):
    async def sink(event):
        pass

    with pytest.raises(ConfigError, match="async"):
        watching().poll((lambda event: sink(event)) if wrapped else sink)
    assert poll(watching()) == ["enrollment ->0"]


def test_a_slow_watch_cannot_move_the_checkpoint_back(log, watching):
    slow, quick = watching(), watching()
    overtaking = []

    def overtaken(event):
        log.write()
        overtaking.extend(poll(quick))

    slow.poll(overtaken)
    assert overtaking == ["enrollment ->0", "new_version 0->1"]
    assert slow.checkpoint().position.version == "1"
    assert poll(slow) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-9], "corrupt"),
        (lambda data: "{}", "corrupt"),
        (lambda data: '{"schema": 1}', "corrupt"),
        (lambda data: b"\xff\x00", "corrupt"),
        (lambda data: data.replace('"sequence":1', '"sequence":"x"'), "corrupt"),
        (lambda data: data.replace("/orders", "/other"), "corrupt"),
        (lambda data: '{"schema": 2, "anything": []}', "newer release"),
    ],
)
def test_a_bad_checkpoint_is_an_error_and_is_left_alone(log, watching, tmp_path, change, message):
    poll(watching())
    state = tmp_path / "state.db"
    bad = change(sql(state, "SELECT data FROM checkpoints")[0][0])
    sql(state, "UPDATE checkpoints SET data = ?", bad)
    log.write()
    with pytest.raises(CheckpointError, match=f"orders: .*{message}"):
        poll(watching())
    assert sql(state, "SELECT data FROM checkpoints") == [(bad,)]


WATCHER = """
import os, sys, time
from tablewatch import Watch
table, state, out, pause = sys.argv[1:]
file = os.open(out, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
def sink(event):
    os.write(file, event.to_json().encode() + b"\\n")
    time.sleep(float(pause))
watch = Watch(table, state=state, every_commit=True, baseline=0)
while True:
    watch.poll(sink)
    time.sleep(0.001)
"""


@pytest.fixture
def watchers(log, tmp_path):
    """Starts real processes that append their events to one file, and reads that file."""
    out, started = tmp_path / "events", []
    out.touch()

    def start(pause):
        arguments = [log.path, tmp_path / "state.db", out, str(pause)]
        started.append(subprocess.Popen([sys.executable, "-c", WATCHER, *arguments]))
        return started[-1]

    yield start, lambda: [json.loads(line) for line in out.read_text().split("\n")[:-1]]
    for process in started:
        process.kill()
        process.wait()


def test_sigkill_between_delivery_and_confirmation_repeats_the_event(log, watchers):
    start, received = watchers
    log.write()
    victim = start(pause=600)
    wait_until(received, "the first delivery")
    victim.kill()
    victim.wait()
    log.write()
    start(pause=0)
    wait_until(lambda: len(received()) == 3, "the redelivery")
    first, again, newer = received()
    assert again == first
    assert (newer["previous_version"], newer["version"]) == ("1", "2")


def test_processes_that_share_a_checkpoint_lose_nothing(log, watchers):
    start, received = watchers
    processes = [start(pause=0.001) for _ in range(3)]
    for version in range(1, 61):
        log.write()
        if version % 10 == 1:
            wait_until(lambda: len({each["version"] for each in received()}) == log.head, "events")
    wait_until(lambda: any(each["version"] == "60" for each in received()), "the last event")
    distinct = {json.dumps(each): each for each in received()}.values()
    chain = [(each["previous_version"], each["version"], each["sequence"]) for each in distinct]
    assert chain == [(str(n - 1), str(n), n) for n in range(1, 61)]
    assert [process.poll() for process in processes] == [None] * 3


def yielding(event):
    yield event


async def yielding_later(event):
    yield event


@pytest.mark.parametrize("sink", [yielding, yielding_later])
def test_a_sink_that_yields_is_refused_and_confirms_nothing(log, watching, sink):
    watch = watching(log.path)
    with pytest.raises(ConfigError, match="yields"):
        watch.poll(sink)
    assert poll(watch) == ["enrollment ->0"]


def test_an_unknown_setting_says_where_options_go(log):
    with pytest.raises(ConfigError, match=r"no setting 'storage_options'.* to a Table"):
        Watch(log.path, storage_options={})
