"""What every checkpoint store promises."""

import json
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tablewatch import CheckpointError, Watch, open_store
from tests.support.postgres import sql

COUNTER = """
import sys
from tablewatch import open_store

with open_store(sys.argv[1]) as store:
    won = 0
    while won < 40:
        revision, data = store.load("default", "counter") or (0, "0")
        won += store.swap("default", "counter", revision, str(int(data) + 1))
"""


@pytest.fixture
def store(state):
    with open_store(state) as store:
        yield store


@pytest.fixture
def orders(tmp_path):
    write_deltalake(tmp_path / "orders", pa.table({"id": [1]}))
    return tmp_path / "orders"


def test_an_empty_store_has_nothing(store):
    assert store.load("default", "t") is None
    assert (store.keys(), store.records(), store.revisions()) == ([], {}, {})
    assert store.heartbeats("") == []


def test_a_swap_succeeds_only_at_the_current_revision(store):
    assert not store.swap("default", "t", 1, "too early")
    assert store.swap("default", "t", 0, "first")
    assert not store.swap("default", "t", 0, "again")
    assert store.swap("default", "t", 1, "second")
    assert not store.swap("default", "t", 1, "stale")
    assert not store.swap("default", "t", 3, "ahead")
    assert store.load("default", "t") == (2, "second")


def test_records_outlive_the_connection(state, store):
    store.swap("default", "t", 0, "kept")
    store.close()
    with open_store(state) as other:
        assert other.load("default", "t") == (1, "kept")


def test_keys_and_data_are_text_and_nothing_more(store):
    texts = ["a", "A", "é", "e\u0301", "a ", "%", "%s", "'; DROP TABLE x; --", "\\", "NULL", "😀"]
    records = {
        (name, table): (1, f'{{"b":  1, "a": "{table}"}}') for name in "Zb" for table in texts
    }
    for key, (_, data) in records.items():
        assert store.swap(*key, 0, data)
    store.beat({text: text for text in texts})

    assert store.records() == records
    assert store.keys() == sorted(records)
    assert store.revisions() == dict.fromkeys(records, 1)
    assert [(each.key, each.data) for each in store.heartbeats("")] == sorted(
        (text, text) for text in texts
    )


def test_of_many_that_set_up_a_store_and_write_at_once_one_wins(state):
    together = Barrier(8)

    def create(number):
        with open_store(state) as store:
            together.wait()
            return store.swap("default", "t", 0, str(number))

    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(create, range(8)))
    assert won.count(True) == 1
    with open_store(state) as store:
        assert store.load("default", "t") == (1, str(won.index(True)))


def test_racing_processes_lose_no_update(state, store):
    processes = [subprocess.Popen([sys.executable, "-c", COUNTER, state]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert store.load("default", "counter") == (120, "120")


def test_threads_that_share_a_store_lose_no_update(store):
    def add_one(_):
        while True:
            revision, data = store.load("default", "t") or (0, "0")
            if store.swap("default", "t", revision, str(int(data) + 1)):
                return

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(80)))
    assert store.load("default", "t") == (80, "80")


def test_a_heartbeat_ages_until_it_is_written_again(state, store):
    store.beat({"a": "1", "b": "1"})
    time.sleep(0.3)
    store.beat({"b": "2"})
    with open_store(state) as other:
        a, b = other.heartbeats("")
    assert (a.data, b.data) == ("1", "2")
    assert 0 <= b.age <= a.age - 0.29


def test_one_beat_writes_and_deletes(store):
    large = "x" * 2_000_000
    store.beat({"old": "1", "kept": "1"})
    store.beat({"old": None, "never": None, "new": large})
    store.beat({})
    assert {each.key: each.data for each in store.heartbeats("")} == {"kept": "1", "new": large}


def test_a_prefix_is_not_a_pattern(store):
    store.beat(dict.fromkeys(["a_/1", "a_/é", "ab/1", "A_/1", "a%", "a_"], "{}"))
    assert [each.key for each in store.heartbeats("a_/")] == ["a_/1", "a_/é"]
    assert [each.key for each in store.heartbeats("a%")] == ["a%"]


def test_a_beat_is_seen_whole_or_not_at_all(state, store):
    def write():
        with open_store(state) as writer:
            for number in range(50):
                writer.beat({"a": str(number), "b": str(number)})

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            assert len({each.data for each in store.heartbeats("")}) <= 1
        writing.result()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:40], "corrupt"),
        (lambda data: json.dumps(json.loads(data) | {"schema": 99}), "newer release"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_is_left_as_it_is(store, orders, spoil, message):
    Watch(orders, state=store).poll(lambda event: None)
    [(key, (revision, data))] = store.records().items()
    store.swap(*key, revision, spoil(data))
    events = []
    with pytest.raises(CheckpointError, match=message):
        Watch(orders, state=store).poll(events.append)
    assert events == []
    assert store.load(*key) == (revision + 1, spoil(data))


def test_a_store_from_a_newer_release_is_left_as_it_is(state, store):
    def mark(newer):
        if state.startswith("postgresql:"):
            sql(state, f"UPDATE tablewatch_migrations SET version = version + {newer}")
        else:
            with closing(sqlite3.connect(state)) as connection:
                [(version,)] = connection.execute("PRAGMA user_version")
                connection.execute(f"PRAGMA user_version = {version + newer}")

    store.swap("default", "t", 0, "kept")
    store.close()
    mark(newer=50)
    for call in (store.keys, lambda: store.swap("default", "t", 1, "lost")):
        with pytest.raises(CheckpointError, match="newer release"):
            call()
    mark(newer=-50)
    assert store.load("default", "t") == (1, "kept")


def test_a_watch_that_wakes_from_a_stall_cannot_move_the_checkpoint_back(state, orders):
    def stall(event):
        for _ in range(2):
            write_deltalake(orders, pa.table({"id": [2]}), mode="append")
            other.poll(seen.append)

    seen = []
    with Watch(orders, state=state) as stalled, Watch(orders, state=state) as other:
        assert [event.version for event in stalled.poll(stall)] == ["0"]
        assert [event.version for event in seen] == ["0", "1", "2"]
        assert stalled.checkpoint().last.version == "2"
        assert stalled.poll(seen.append) == other.poll(seen.append) == []
