"""`watch`, `history` and `demo` as whole processes."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tablewatch import Table, TableError
from tests.support import cli
from tests.support.delta import Log, add, info


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [cli.TABLEWATCH, *map(str, arguments)], stdout=theirs, env=os.environ | {"COLUMNS": "200"}
    )
    os.close(theirs)
    output = b""
    with suppress(OSError):
        while chunk := os.read(ours, 65536):
            output += chunk
    os.close(ours)
    assert process.wait() == 0
    return output.decode()


def test_watch_once_prints_one_event_a_line(log):
    assert [each["change"] for each in cli.json_lines("watch", "--once", log.path)] == [
        "enrollment"
    ]
    log.write(2)
    events = cli.json_lines("watch", "--once", "--every-commit", log.path)
    assert [each["version"] for each in events] == ["1", "2"]
    assert cli.run("watch", "--once", log.path).stdout == ""


def test_history_gives_kinds_with_reasons(log):
    log.write()
    log.optimize()
    [history] = cli.json_lines("history", log.path, "--limit", 2)
    commits = history.pop("commits")
    assert history == {"format": "delta", "table_id": log.id, "head": "2"}
    assert [
        (each["version"], each["operation"], each["kind"], each["reason"]) for each in commits
    ] == [
        ("1", "WRITE", "data", "1 file added or removed with dataChange"),
        ("2", "OPTIMIZE", "maintenance", "1 file added or removed, none with dataChange"),
    ]


def test_each_bad_table_gets_one_line_and_stops_no_other(log, tmp_path):
    (tmp_path / "plain").mkdir()
    (tmp_path / "empty").mkdir()
    pq.write_table(pa.table({"id": [1]}), tmp_path / "plain/part.parquet")
    Log(tmp_path / "torn").file(1).write_text('{"add": {')
    causes = {
        "missing": "no such folder",
        "plain": "plain Parquet",
        "empty": "not a table",
        "torn": "half-written",
    }
    done = cli.run("watch", "--once", *(tmp_path / name for name in causes), log.path, status=1)
    assert json.loads(done.stdout)["table"] == log.path.as_uri()
    lines = done.stderr.splitlines()
    assert len(lines) == len(causes)
    for name, cause in causes.items():
        assert any(f"/{name}: " in line and cause in line for line in lines)


def test_denied_access_is_an_error(log):
    table = Table(log.path)
    assert table.format == "delta"
    log.folder.chmod(0)
    # Root is denied nothing.
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with pytest.raises(TableError, match=r"is denied\. Give this user read access"):
            table.history()
    finally:
        os.seteuid(user)
        log.folder.chmod(0o700)


@pytest.mark.parametrize("arguments", [[], ["t", "--interval", "soon"], ["t", "--on-gap", "x"]])
def test_wrong_usage_exits_with_2(arguments):
    assert cli.run("watch", *arguments, status=2).stderr


def test_a_state_file_that_is_no_database_is_left_alone(log, tmp_path):
    state = tmp_path / "notes.txt"
    state.write_text("not a database, and longer than a header would be" * 9)
    before = state.read_bytes()
    assert "corrupt" in cli.run("watch", "--once", log.path, "--state", state, status=1).stderr
    assert state.read_bytes() == before


@pytest.mark.parametrize("once", [["--once"], []])
def test_a_closed_pipe_confirms_nothing(log, once):
    reader, writer = os.pipe()
    os.close(reader)
    command = [cli.TABLEWATCH, "watch", *once, log.path]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, timeout=60)
    os.close(writer)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    assert "enrollment" in cli.run("watch", "--once", log.path).stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_watch_cleanly(log, stop):
    with subprocess.Popen(
        [cli.TABLEWATCH, "watch", log.path, "--interval", "50ms"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "enrollment" in process.stdout.readline()
        log.write()
        assert "new_version" in process.stdout.readline()
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 0


@pytest.mark.parametrize("command", [["history"], ["history", "--json"], ["watch", "--once"]])
def test_a_tables_text_is_inert_on_a_terminal(log, command):
    log.commit(info("\x1b]0;title\x07\x9b2J\u202e[red]x[/oops]"), add())
    output = on_a_terminal(*command, log.path)
    assert "[red]x[/oops]" in output
    assert not any(each in output for each in ("\x1b]", "\x07", "\x9b", "\u202e"))


def test_an_idle_watch_imports_no_heavy_library(log):
    cli.run("watch", "--once", log.path)
    command = [sys.executable, "-X", "importtime", cli.TABLEWATCH, "watch", "--once", log.path]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in report.splitlines()}
    assert "tablewatch_delta" in imported
    heavy = {"airflow", "deltalake", "duckdb", "obstore", "pyarrow", "pyiceberg", "rich", "sqlglot"}
    assert not imported & heavy


def test_the_demo_shows_events_a_summary_rows_and_history():
    lines = cli.json_lines("demo")
    steps = [each for each in lines if each["rows"] is None]
    assert {each["step"]: [event["change"] for event in each["events"]] for each in steps} == {
        "create the table": ["enrollment"],
        "do nothing": [],
        "append": ["new_version"],
        "merge": ["new_version"],
        "OPTIMIZE": [],
        "append, then OPTIMIZE": ["new_version"],
        "append; the sink fails": [],
        "the sink is back": ["new_version"],
        "drop and recreate": ["recreated"],
    }
    [summary], changed, history = (each["rows"] for each in lines if each not in steps)
    assert (summary["net_rows"], summary["bounds"]) == (1, {"id": {"min": 1, "max": 4}})
    assert sorted((each["id"], each["status"]) for each in changed) == [
        (1, "new"),
        (1, "paid"),
        (4, "new"),
    ]
    assert [each["status"] for each in history if each["__END_AT"]] == ["new"]
    assert [each["id"] for each in history] == [1, 1, 2, 3, 4, 5, 6]
    shown = on_a_terminal("demo")
    assert all(each in shown for each in ("found behind the compaction", "net_rows", "__END_AT"))
