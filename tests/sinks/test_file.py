import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tablewatch import SinkError, open_sink
from tests.support.cli import run

FILE = Path("events.jsonl")
WRITER = """
import sys
from concurrent.futures import ThreadPoolExecutor
from tablewatch import Event, open_sink

def event(number):
    ids = {"table_id": "x" * 20_000, "dedup_id": f"{sys.argv[1]}:{number}"}
    return Event(change="new_version", table="t", format="delta", version="1", **ids)

with ThreadPoolExecutor(4) as pool:
    list(pool.map(open_sink("file:events.jsonl"), map(event, range(40))))
"""


def test_each_event_is_one_line(event, group):
    sink = open_sink("file:new/folder/events.jsonl")
    sink(event)
    sink(group)
    lines = Path("new/folder/events.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == [event.to_dict(), group.to_dict()]


def test_the_line_and_the_name_of_a_new_file_are_synced(event, monkeypatch):
    synced = {}
    monkeypatch.setattr(os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: os.fstat(fd)}))
    open_sink("file:events.jsonl")(event)
    assert synced[FILE.stat().st_ino].st_size == FILE.stat().st_size
    assert Path().stat().st_ino in synced


@pytest.mark.parametrize("before", [b"", b'{"whole": 1}\n'])
def test_a_line_torn_at_any_byte_is_replaced(event, before, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    line = f"{event.to_json()}\n".encode()
    for torn in [b"\0" * 5000, *(line[:size] for size in range(len(line) - 1))]:
        FILE.write_bytes(before + torn)
        open_sink("file:events.jsonl")(event)
        assert FILE.read_bytes() == before + line


@pytest.mark.parametrize("last", ['{"whole": 1}', "a note", '\ufeff{"whole": 1}'])
def test_a_last_line_that_only_lacks_its_newline_is_kept(event, last):
    FILE.write_text(last)
    open_sink("file:events.jsonl")(event)
    assert FILE.read_text() == f"{last}\n{event.to_json()}\n"


def test_processes_and_threads_share_a_file():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    ids = [json.loads(line)["dedup_id"] for line in FILE.read_text().splitlines()]
    assert sorted(ids) == sorted(f"{name}:{number}" for name in "abc" for number in range(40))


def test_a_line_that_a_stalled_process_is_writing_is_left_alone(event, monkeypatch):
    monkeypatch.setattr("tablewatch._sinks.file._LOCK_SECONDS", 0.05)
    with FILE.open("ab", buffering=0) as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        other.write(b'{"half')
        with pytest.raises(SinkError, match="locked"):
            open_sink("file:events.jsonl")(event)
    assert FILE.read_bytes() == b'{"half'


def test_a_rotated_file_is_started_again(event):
    sink = open_sink("file:events.jsonl")
    sink(event)
    old = FILE.rename("old.jsonl")
    sink(event)
    assert FILE.read_text() == old.read_text() == f"{event.to_json()}\n"


def test_a_write_that_runs_out_of_room_leaves_whole_lines():
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    done = subprocess.run([sys.executable, "-c", limit + WRITER, "a"], capture_output=True)
    assert b"SinkError" in done.stderr
    assert len([json.loads(line) for line in FILE.read_text().splitlines()]) == 2


def test_a_pipe_cannot_keep_an_event(event):
    os.mkfifo(FILE)
    with pytest.raises(SinkError, match="not a regular file"):
        open_sink("file:events.jsonl")(event)


def test_an_event_that_could_not_be_written_comes_with_the_next_run(orders):
    watch = ["watch", orders, "--once", "--state=state.db", "--sink", FILE.absolute().as_uri()]
    FILE.mkdir()
    assert "stays pending" in run(*watch, status=1).stderr
    FILE.rmdir()
    assert run(*watch).stdout == ""
    assert json.loads(FILE.read_text())["change"] == "enrollment"
