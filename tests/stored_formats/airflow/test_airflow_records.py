"""What releases have left in Airflow's database. Later ones must go on from it."""

import json
from pathlib import Path

import msgspec
import pytest

from tablewatch_airflow._consumers.handout import Handout
from tests.support.airflow import STRANGER, airflow  # noqa: F401
from tests.support.servers import free_port


def stored(name):
    return json.loads(Path(__file__).with_name(name).read_text())


def test_an_operators_event_holds_its_checkpoint(airflow):  # noqa: F811
    source = """
        from types import SimpleNamespace
        from airflow.sdk import DAG
        from tablewatch_airflow import TableVersionProducerOperator

        task = TableVersionProducerOperator(task_id="publish", table=table, dag=DAG("sales"))
        events = {task.inlets[0]: [SimpleNamespace(id=7, extra=extra)]}
        result = task._load_checkpoint({"inlet_events": events}, table).position.version
    """
    extra = stored("operator-extra-1.json")
    assert airflow.execute(source, extra=extra, table="s3://lake/orders") == "1"


def test_a_watcher_finds_its_pending_event(airflow):  # noqa: F811
    source = """
        from tablewatch_airflow import TableChangeTrigger

        trigger = TableChangeTrigger("s3://lake/orders")
        trigger.asset_state_store = state
        result = [event.dedup_id for event in trigger._poll((), None)]
    """
    state = stored("watcher-state-1.json")
    assert airflow.execute(source, state=state) == ["s3://lake/orders@orders-id:1"]


def test_a_consumer_finds_the_range_that_it_was_handed(airflow):  # noqa: F811
    source = """
        from types import SimpleNamespace as Fields
        from tablewatch_airflow import pinned_version, table_asset

        ti = Fields(dag_id="report", task_id="read", map_index=-1, run_id="first", try_number=1)
        task = Fields(inlets=[table_asset("s3://lake/orders")])
        result = pinned_version(context={"ti": ti, "task": task})
    """
    [(key, value)] = stored("consumer-variable-1.json").items()
    airflow.setenv(**{f"AIRFLOW_VAR_{key.upper()}": value})
    assert airflow.execute(source) == "1"


@pytest.mark.parametrize(("schema", "versions"), [(1, [None, "1"]), (2, ["0", "2", "3"])])
def test_a_consumers_variable_is_read_whole_and_written_alike(schema, versions):
    [value] = stored(f"consumer-variable-{schema}.json").values()
    handout = msgspec.convert(value, Handout)
    assert [handout.from_version, *handout.unconfirmed, handout.end.event.version] == versions
    assert json.loads(msgspec.json.encode(handout).replace(b',"summary":null', b"")) == value


def test_a_range_in_xcom_keeps_its_connection_and_is_written_alike(airflow):  # noqa: F811
    source = """
        from types import SimpleNamespace as Fields
        from airflow.sdk import DAG, task
        from tablewatch_airflow import ChangeSetDataflow

        with DAG("report"):
            flow = ChangeSetDataflow(task(task_id="read")(lambda: None)())
        context = {"ti": Fields(state="success", run_id="first")}
        result = flow.serialize(flow.deserialize(xcom, context), context)
    """
    xcom = stored("range-xcom-2.json")
    assert airflow.execute(source, xcom=xcom) == xcom


def test_a_watchs_health_a_runs_pin_and_a_patterns_tables_are_found(airflow):  # noqa: F811
    source = """
        from datetime import UTC, datetime, timedelta
        from types import SimpleNamespace as Fields
        from tablewatch_airflow._airflow.health import load_health
        from tablewatch_airflow._consumers.pins import pin
        from tablewatch_airflow._watchers.listing import Search, tables_matching

        start = datetime(2026, 3, 1, 9, 33, tzinfo=UTC)
        run = Fields(dag_id="report", run_id="first", start_date=start)
        result = [
            load_health("s3://lake/orders")["default"].problem(start),
            pin(run, "s3://lake/orders", newest=12, lowest=0),
            tables_matching(Search("s3://lake/*", None, None, ()), timedelta.max),
        ]
    """
    airflow.setenv(AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}", **STRANGER)
    for kind in ("health", "pin", "tables"):
        [(key, value)] = stored(f"{kind}-variable-1.json").items()
        airflow.setenv(**{f"AIRFLOW_VAR_{key.upper()}": value})
    assert airflow.execute(source) == [
        "has been failing since 2026-03-01 09:32 UTC: access is denied",
        9,
        ["s3://lake/orders"],
    ]
