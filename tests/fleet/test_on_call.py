import json
import os
import pty
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from tablewatch import CheckpointError, SinkError, Watch, open_store
from tablewatch._cli import cli as command
from tablewatch._fleet.metrics import serve_metrics
from tests.support import cli
from tests.support.delta import Log, append, info, metadata
from tests.support.servers import free_port, wait_until
from tests.support.watching import accept


def invoke(*arguments, status=0):
    """In this process, which spares its start-up time."""
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert status is None or result.exit_code == status, result.output
    return json.loads(result.stdout)


def rows(fleet, *flags, status=0):
    found = invoke("status", "--config", fleet.path, *flags, status=status)["tables"]
    return {row["table"].rpartition("/")[2]: row for row in found}


def records(fleet):
    with open_store(fleet.state) as store:
        return store.records()


@contextmanager
def process(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    with subprocess.Popen([cli.TABLEWATCH, *map(str, arguments)], **pipes) as started:
        try:
            yield started
        finally:
            started.kill()


def test_status_shows_polls_commits_and_history_and_moves_nothing(fleet, log):
    log.commit(info("SET"), metadata(log.id, **{"delta.logRetentionDuration": "interval 2 days"}))
    fleet.write("orders")
    fleet.once()
    log.write()
    before = records(fleet)
    row = rows(fleet)["orders"]
    assert (row["status"], row["version"], row["pending"]) == ("ok", "1", 0)
    assert row["last_data_commit"] == "2026-03-01T09:30:00.000Z"
    assert 2 * 86400 - 60 < row["history_left_seconds"] <= 2 * 86400
    assert rows(fleet, "--offline")["orders"]["history_left_seconds"] is None
    assert records(fleet) == before


@pytest.mark.parametrize(
    ("flag", "problem"),
    [
        ("--max-poll-age=1ms", "late"),
        ("--max-commit-age=1h", "stale"),
        ("--min-history-left=31d", "expiring"),
    ],
)
def test_a_threshold_makes_status_exit_with_1(fleet, log, flag, problem):
    fleet.write("orders")
    fleet.once()
    assert rows(fleet, flag, status=1)["orders"]["problems"] == [problem]


def test_a_failure_shows_with_what_is_pending_and_the_last_good_poll(fleet, log):
    def refuse(event):
        raise SinkError("the receiver said password=hunter22")

    fleet.write("orders", "missing")
    fleet.once(status=1)
    log.write()
    fleet.sink.before = refuse
    fleet.once(status=1)
    found = rows(fleet, status=1)
    assert (found["orders"]["status"], found["orders"]["pending"]) == ("failing", 1)
    assert found["orders"]["last_error"] == "the receiver said password=***."
    assert found["orders"]["last_good_poll"] < found["orders"]["last_error_at"]
    assert "no such folder" in found["missing"]["last_error"]


def test_a_table_that_nobody_watches_is_not_ok(fleet, log):
    with Watch(log.path, state=fleet.state) as watch:
        watch.poll(accept)
    fleet.write("orders", "never")
    assert {row["status"] for row in rows(fleet, status=1).values()} == {"unwatched"}
    fleet.write("never")
    assert list(rows(fleet, status=1)) == ["never"]


def test_a_table_that_has_left_a_pattern_raises_no_alert(fleet, tmp_path):
    Log(tmp_path / "lake/kept")
    gone = Log(tmp_path / "lake/gone")
    fleet.write("lake/*")
    with fleet.running():
        fleet.sink.wait_for(gone, 0)
    shutil.rmtree(gone.path)
    fleet.write("lake/*", exclude=["old"])
    fleet.once()
    assert list(rows(fleet)) == ["kept"]


def test_a_misspelt_state_is_an_error_and_is_not_created(fleet):
    with pytest.raises(CheckpointError, match="no state file"):
        invoke("status", "--state", fleet.state)
    assert not fleet.state.exists()


def test_a_dead_watcher_does_not_look_like_a_quiet_table(fleet, log):
    def wait_for(status):
        wait_until(lambda: rows(fleet, status=None)["orders"]["status"] == status, status, 20)

    fleet.write("orders")
    with process("watch", "--config", fleet.path) as watcher:
        watcher.stdout.readline()
        wait_for("ok")
        watcher.send_signal(signal.SIGSTOP)
        wait_for("dead")
        watcher.send_signal(signal.SIGCONT)
        wait_for("ok")
    assert rows(fleet, status=1)["orders"]["status"] == "dead"
    with fleet.running():
        wait_for("ok")
    assert rows(fleet, status=1)["orders"]["status"] == "stopped"
    assert len(invoke("status", "--state", fleet.state, status=1)["watchers"]) == 1


@pytest.mark.skipif(not os.path.exists("/proc/self/ns/pid"), reason="needs Linux")
def test_a_restart_does_not_wait_for_the_killed_processs_lease(fleet, log):
    fleet.write("orders", lease="1h")
    with process("watch", "--config", fleet.path) as watcher:
        watcher.stdout.readline()
    log.write()
    with fleet.running():
        fleet.sink.wait_for(log, 1)


def test_an_idle_watch_ends_when_its_reader_has_gone(log):
    with process("watch", log.path) as watcher:
        watcher.stdout.readline()
        watcher.stdout.close()
        assert watcher.wait(30) == 1


def test_a_signal_ends_a_watch_whose_sink_hangs_and_the_event_stays_pending(fleet, log, tmp_path):
    fleet.write("orders", sink="command:sh -c 'echo $$ > pid.new; mv pid.new pid; exec sleep 600'")
    with process("watch", "--config", fleet.path) as watcher:
        wait_until((tmp_path / "pid").exists, "the command")
        watcher.terminate()
        assert watcher.wait(30) == 0
    assert invoke("checkpoint", "show", "--config", fleet.path)["pending"]
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_doctor_reads_a_real_table(tmp_path):
    for _ in range(2):
        append(tmp_path / "orders")
    found = invoke("doctor", tmp_path / "orders")
    assert (found["format"], found["head"], found["route"]) == ("delta", "1", "storage")
    assert (found["retention_seconds"], found["rows_readable"]) == (30 * 86400, True)
    assert not os.listdir(os.environ["XDG_STATE_HOME"])


def test_doctor_warns_of_unreadable_rows_and_fails_without_access(log, tmp_path):
    assert invoke("doctor", log.path)["rows_readable"] is False
    (check,) = invoke("doctor", tmp_path / "missing", status=1)["checks"]
    assert (check["check"], check["result"]) == ("access", "failed")


def test_rewind_and_reset_publish_again_under_new_ids(fleet, log):
    log.write(2)
    fleet.write("orders", text="name = 'billing'")
    events = fleet.once()
    where = [log.path, "--config", fleet.path]
    assert invoke("checkpoint", "show", *where)["position"]["version"] == "2"
    assert invoke("checkpoint", "rewind", *where, "--to", "1")["position"]["version"] == "1"
    events += fleet.once()
    assert invoke("checkpoint", "reset", *where)["position"] is None
    events += fleet.once()
    assert [(each.change, each.previous_version) for each in events] == [
        ("enrollment", None),
        ("new_version", "1"),
        ("enrollment", None),
    ]
    assert len({each.dedup_id for each in events}) == 3


@pytest.mark.parametrize("action", [["show"], ["reset"], ["rewind", "--to=0"]])
def test_a_misspelt_name_gets_no_checkpoint(fleet, log, action):
    fleet.write("orders")
    fleet.once()
    before = records(fleet)
    with pytest.raises(CheckpointError, match="no checkpoint named 'typo'"):
        invoke("checkpoint", *action, log.path, "--state", fleet.state, "--name", "typo")
    assert records(fleet) == before


def test_metrics_count_and_health_follows_the_lease(fleet, log):
    port, down = free_port(), []
    fleet.write("orders", "missing")

    def failing(store):
        beat = store.beat
        store.beat = lambda beats: 1 / 0 if down else beat(beats)
        return store

    def get(path):
        try:
            with urlopen(f"http://127.0.0.1:{port}{path}") as reply:
                return reply.read().decode()
        except HTTPError as error:
            with error:
                return error.code

    with fleet.running(wrap=failing) as service, serve_metrics(service, "127.0.0.1", port):
        wait_until(lambda: service.events.total() and service.polls["failed"], "polls")
        samples = {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(get("/metrics"))
            for sample in family.samples
        }
        assert samples["tablewatch_events_total", "enrollment"] == 1
        later = ("new_version", "recreated", "rollback", "group")
        assert [samples["tablewatch_events_total", change] for change in later] == [0] * 4
        assert samples["tablewatch_polls_total", "failed"] >= 1
        commit = "tablewatch_last_data_commit_timestamp_seconds", "default", log.path.as_uri()
        assert samples[commit] == 1772357400
        assert json.loads(get("/health"))["healthy"]
        down.append(True)
        wait_until(lambda: get("/health") == 503, "ill health")


def test_json_logs_are_one_object_a_line(fleet, tmp_path):
    fleet.write("a\u00e9", log_format="json")
    (line,) = cli.run("watch", "--once", "--config", fleet.path, status=1).stderr.splitlines()
    entry = json.loads(line)
    assert (entry["level"], entry["table"]) == ("error", (tmp_path / "a\u00e9").as_uri())


def test_the_live_view_shows_tables_events_and_errors_as_plain_text(fleet, tmp_path):
    Log(tmp_path / "[red]x\x1b[5m")
    fleet.write("*x*", "missing")
    master, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    arguments = {"stdout": terminal, "stderr": terminal, "cwd": tmp_path, "env": environment}
    shown = b""
    with process("watch", "--config", fleet.path, **arguments) as watcher:
        os.close(terminal)
        # The error is logged by another thread than the one that draws the view.
        while b"tables: 2   failing: 1   events: 1" not in shown or b"folder" not in shown:
            shown += os.read(master, 65536)
        watcher.send_signal(signal.SIGINT)
        with suppress(OSError):
            while chunk := os.read(master, 65536):
                shown += chunk
        assert watcher.wait(30) == 0
    os.close(master)
    assert b"\x1b[5m" not in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the cursor is shown again"
    text = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())
    assert re.search(r"enrollment +\./\[red\]x\\u001b\[5m", text)
    assert re.search(r"\./missing +- +failing", text)
    # Where the line is wrapped depends on the length of the path.
    assert "no such folder" in " ".join(text.split())
