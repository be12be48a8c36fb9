"""Run with `./run nox -s dagster`."""

import json
import os
import runpy
import signal
import subprocess
import sys
import time
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import TableError

pytestmark = pytest.mark.dagster
DEFINITIONS = str(Path(__file__).with_name("definitions.py"))


@pytest.fixture
def orders(tmp_path, monkeypatch):
    (tmp_path / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path))
    monkeypatch.setenv("ORDERS_TABLE", str(tmp_path / "orders"))
    append(tmp_path / "orders")
    return tmp_path / "orders"


def append(table):
    write_deltalake(table, pa.table({"id": [1]}), mode="append")


def tick(cursor=None):
    sensor = runpy.run_path(DEFINITIONS)["defs"].resolve_sensor_def("orders_changed")
    return sensor.evaluate_tick(dg.build_sensor_context(cursor=cursor))


def versions(runs):
    return [json.loads(run.tags["tablewatch/event"])["version"] for run in runs]


def test_new_data_requests_a_run_and_compaction_does_not(orders):
    enrolled = tick()
    append(orders)
    appended = tick(enrolled.cursor)
    DeltaTable(orders).optimize.compact()
    compacted = tick(appended.cursor)
    ticks = [enrolled, appended, compacted]
    assert [versions(each.run_requests) for each in ticks] == [["0"], ["1"], []]


def test_a_tick_whose_cursor_was_not_saved_asks_for_the_same_run(orders):
    cursor = tick().cursor
    append(orders)
    [first], [again] = tick(cursor).run_requests, tick(cursor).run_requests
    assert first.run_key == again.run_key


def test_a_table_that_cannot_be_read_fails_the_tick(orders):
    cursor = tick().cursor
    orders.rename(orders.with_name("moved"))
    with pytest.raises(TableError):
        tick(cursor)


def test_the_daemon_runs_the_job_for_the_event(orders):
    program = Path(sys.executable).with_name("dagster-daemon")
    with dg.DagsterInstance.get() as instance:
        command = [program, "run", "-f", DEFINITIONS]
        daemon = subprocess.Popen(command, cwd=orders.parent, start_new_session=True)
        try:
            deadline = time.monotonic() + 180
            while not any(run.is_finished for run in instance.get_runs()):
                assert daemon.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.5)
        finally:
            os.killpg(daemon.pid, signal.SIGKILL)
            daemon.wait()
        [run] = instance.get_runs()
    assert run.is_success
    assert versions([run]) == ["0"]
