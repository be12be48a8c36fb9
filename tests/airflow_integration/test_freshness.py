"""`TableFreshnessOperator`. `nox -s airflow_versions` repeats this on 2.11."""

import time

import pytest

from tests.support.delta import Log, info

HEADER = """
from airflow import DAG
from tablewatch_airflow import (
    TableFreshnessOperator, TableVersionProducerOperator, table_asset, watched_asset
)
"""
POLL = """
from datetime import UTC, datetime, timedelta
from tablewatch_airflow._airflow.health import TableHealth, WatchHealth
from tablewatch_airflow._airflow.state import save_record, state_key

updated = datetime.now(UTC) - timedelta(minutes=minutes)
health = WatchHealth(route="watcher", updated=updated, interval=60)
save_record(state_key("health", url), TableHealth(1, url, {dag_id: health}))
"""


def hours_ago(hours):
    return int((time.time() - hours * 3600) * 1000)


def test_each_stale_or_unreadable_table_is_named_and_maintenance_is_no_data(
    airflow, dag_id, tmp_path
):
    fresh, stale = Log(tmp_path / "fresh"), Log(tmp_path / "stale")
    fresh.write(timestamp=hours_ago(1))
    stale.write(timestamp=hours_ago(3))
    for log in (fresh, stale) * 20:
        log.commit(info("OPTIMIZE", timestamp=hours_ago(0)))
    tables = [str(tmp_path / name) for name in ("fresh", "stale", "missing")]
    airflow.add_dags(f"""{HEADER}
with DAG({dag_id!r}, schedule=None):
    TableFreshnessOperator(task_id="all", tables={tables}, max_commit_age="2h")
    TableFreshnessOperator(task_id="one", tables=table_asset({tables[0]!r}), max_commit_age=7200)
""")
    run = airflow.test(dag_id)
    assert run.states == {"all": "failed", "one": "success"}
    first, second = run.errors["all"][0].splitlines()
    assert f"{stale.path.as_uri()}: the table is stale" in first
    assert "missing: there is no such folder" in second


def test_a_producer_that_fails_is_a_broken_watch_until_it_works_again(airflow, dag_id, tmp_path):
    table = str(tmp_path / "orders")
    airflow.add_dags(f"""{HEADER}
with DAG({dag_id!r}, schedule=None):
    TableVersionProducerOperator(task_id="publish", table={table!r}) >> TableFreshnessOperator(
        task_id="check", tables=[{table!r}], trigger_rule="all_done"
    )
""")
    [error] = airflow.test(dag_id).errors["check"]
    assert f"the watch {dag_id}.publish has been failing since" in error
    assert "there is no such folder" in error
    Log(tmp_path / "orders")
    assert airflow.test(dag_id).errors == {}


def test_a_watcher_that_is_not_running_is_broken(airflow, dag_id, log):
    if airflow.release < (3, 0):
        pytest.skip("watchers need Airflow 3")
    airflow.add_dags(f"""{HEADER}
with DAG({dag_id!r}, schedule=None):
    asset = watched_asset({str(log.path)!r}, name={dag_id!r})
    TableFreshnessOperator(task_id="check", tables=[asset])
""")
    assert "has never polled" in airflow.test(dag_id).errors["check"][0]
    airflow.execute(POLL, url=log.path.as_uri(), dag_id=dag_id, minutes=14)
    assert airflow.test(dag_id).errors == {}
    airflow.execute(POLL, url=log.path.as_uri(), dag_id=dag_id, minutes=16)
    assert "has not polled since" in airflow.test(dag_id).errors["check"][0]
