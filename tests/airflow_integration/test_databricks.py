"""Unity Catalog tables in real Airflow, with the provider's connection and a loopback workspace."""

import uuid

import pytest

from tests.airflow_integration.test_watcher import Remote
from tests.databricks.loopback.fixtures import running_workspace
from tests.support.delta import add, info
from tests.support.docs import snippets

pytestmark = pytest.mark.databricks

TOKEN = "dapi-dummy-token"
HEADER = """
from airflow import DAG
from airflow.providers.databricks.assets.databricks import UnityTableIdentity
from tablewatch_airflow import *
"""


@pytest.fixture
def workspace(airflow, log, tmp_path_factory, monkeypatch):
    with running_workspace(tmp_path_factory.mktemp("workspace"), monkeypatch) as workspace:
        needed = ("REQUESTS_CA_BUNDLE", "AWS_ENDPOINT_URL", "DATABRICKS_CONFIG_FILE")
        airflow.setenv(**{name: workspace.environment()[name] for name in needed})
        connect(airflow, workspace.host, password=TOKEN)
        yield workspace


@pytest.fixture
def name(workspace, log):
    """Tests share Airflow's database, so each has a table of its own."""
    name = ("main", "sales", f"t{uuid.uuid4().hex[:8]}")
    workspace.register(log.path, name)
    return name


def connect(airflow, host, **fields):
    connection = {"conn_type": "databricks", "host": host, **fields}
    airflow.setenv(AIRFLOW_CONN_DATABRICKS_DEFAULT=connection)


def add_producer(airflow, dag_id, host, name, **arguments):
    airflow.add_dags(f"""{HEADER}
with DAG({dag_id!r}, default_args={{"conn_id": "meant_for_others"}}):
    DatabricksDeltaTableVersionProducerOperator(
        task_id="publish", unity_table=UnityTableIdentity({host!r}, *{name!r}), **{arguments!r}
    )
""")


def test_the_documented_dag_publishes_each_data_version_once(airflow, workspace, log):
    workspace.register(log.path)
    [source] = snippets("docs/databricks.md", __file__)
    airflow.add_dags(source.replace("adb-123.azuredatabricks.net", workspace.host))
    assert airflow.test("publish_orders").states == {"publish": "success"}
    log.optimize()
    assert airflow.test("publish_orders").states == {"publish": "skipped"}
    log.commit(info("MERGE", inCommitTimestamp=1772357400000), add())
    log.optimize()
    workspace.warehouse.queries.clear()
    airflow.test("publish_orders")

    first, second = airflow.events(workspace.url())
    identity = {"host": workspace.host, "catalog": "main", "schema": "sales", "table": "orders"}
    expected = {
        "version": "2",
        "observed_version": "3",
        "previous_version": "0",
        "table_identity": identity,
        "operation": "MERGE",
        "timestamp": "2026-03-01T09:30:00.000Z",
        "change": "new_version",
        "delta_table_id": log.id,
        "databricks_delta_checkpoint_key": "publish_orders.publish",
        "dedup_id": f"databricks://{workspace.host}/main/sales/orders@{log.id}:2",
    }
    assert first["change"] == "enrollment"
    assert {field: second[field] for field in expected} == expected
    assert len(workspace.warehouse.queries) == 2
    assert TOKEN not in str(second) + airflow.log.read_text()


def test_no_warehouse_is_used_unless_the_task_names_one(airflow, workspace, name, dag_id, log):
    extra = {"http_path": "/sql/1.0/warehouses/abc123", "service_principal_oauth": True}
    connect(
        airflow, workspace.host, login="dummy-client", password="dummy-client-secret", extra=extra
    )
    log.write()
    add_producer(airflow, dag_id, workspace.host, name, baseline_version=0, on_recreation="fail")
    airflow.test(dag_id)
    [event] = airflow.events(workspace.url(name))
    assert (event["change"], event["previous_version"]) == ("new_version", "0")
    assert workspace.warehouse.sessions_opened == 0
    log.recreate()
    assert "was recreated" in airflow.test(dag_id).errors["publish"][0]


def test_ignored_operations_replace_the_kinds_within_the_row_limit(
    airflow, workspace, name, dag_id, log
):
    connect(airflow, workspace.address, login="token", password=TOKEN)
    arguments = {"ignored_operations": ["write"], "max_history_rows": 3, "baseline_version": 0}
    path = "/sql/1.0/warehouses/abc123"
    add_producer(airflow, dag_id, workspace.host, name, http_path=path, **arguments)
    log.optimize()
    log.write()
    airflow.test(dag_id)
    [event] = airflow.events(workspace.url(name))
    assert (event["version"], event["operation"]) == ("1", "OPTIMIZE")
    limits = {each.split()[-1] for each in workspace.warehouse.queries if "HISTORY" in each}
    assert limits == {"4"}


def test_a_connection_to_another_host_sends_nothing(airflow, workspace, name, dag_id):
    extra = {"service_principal_oauth": True}
    connect(airflow, workspace.host, login="dummy-client", password="dummy-secret", extra=extra)
    host = workspace.host.replace("127.0.0.1", "localhost")
    add_producer(airflow, dag_id, host, name, sql_warehouse_name="analytics")
    [error] = airflow.test(dag_id).errors["publish"]
    assert error.startswith("DatabricksDeltaTableError")
    assert "credentials are for the host" in error
    assert workspace.requests == []


def test_wrong_arguments_fail_when_the_dag_is_parsed(airflow, dag_id):
    with pytest.raises(AssertionError, match="both sql_warehouse_name and http_path"):
        add_producer(
            airflow, dag_id, "localhost", ("a", "b", "c"), sql_warehouse_name="a", http_path="/b"
        )


def test_the_sensor_takes_the_url_and_the_connection(airflow, workspace, name, dag_id, log):
    log.write()
    airflow.add_dags(f"""{HEADER}
with DAG({dag_id!r}):
    TableVersionSensor(
        task_id="wait", table={workspace.url(name, warehouse="analytics")!r}, after_version=0,
        conn_id="databricks_default", timeout=5,
    )
""")
    event = airflow.test(dag_id).xcoms["wait"]["return_value"]
    assert (event["table"], event["version"]) == (workspace.url(name), "1")
    assert workspace.warehouse.queries


def test_the_watcher_takes_the_url_and_the_connection(airflow, workspace, name, log):
    triggerer = Remote(airflow)
    try:
        triggerer.connect("unity", conn_type="databricks", host=workspace.host, password=TOKEN)
        triggerer.start("orders", table=workspace.url(name), conn_id="unity")
        assert triggerer.chain("orders", 1) == [(None, "0")]
        log.write()
        assert triggerer.chain("orders", 2) == [(None, "0"), ("0", "1")]
    finally:
        triggerer.do("it.close()")
