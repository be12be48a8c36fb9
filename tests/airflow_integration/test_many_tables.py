"""`watched_assets`, as a DAG file calls it."""

import shutil
import threading

import pytest

from tests.support import iceberg_catalogs as iceberg
from tests.support.delta import Log
from tests.support.docs import snippets

FIND = """
from tablewatch_airflow import watched_assets

assets = watched_assets(pattern, **arguments)
result = {each.uri.rpartition("/")[2]: each.watchers[0].trigger.conn_id for each in assets}
"""


def test_a_list_serves_until_its_refresh_and_outlives_a_failure_to_list(airflow, tmp_path):
    def find(refresh):
        arguments = {"refresh": refresh, "exclude": "tmp_*"}
        return list(airflow.execute(FIND, pattern=f"{tmp_path}/lake/*", arguments=arguments))

    with pytest.raises(AssertionError, match="there is no such folder"):
        find("1h")
    for name in ("a", "tmp_a"):
        Log(tmp_path / "lake" / name)
    assert find("1h") == ["a"]
    Log(tmp_path / "lake" / "b")
    assert find("1h") == ["a"]
    airflow.setenv(_AIRFLOW_PARSING_CONTEXT_DAG_ID="a worker's parse")
    assert find(0) == ["a"]
    airflow.reset()
    assert find(0) == ["a", "b"]
    shutil.rmtree(tmp_path / "lake")
    assert find(0) == ["a", "b"]


def test_a_namespace_is_listed_once_with_the_connection(airflow, tmp_path):
    with iceberg.RestServer(iceberg.sql_catalog(tmp_path)) as server:
        for name in "ab":
            server.catalog.create_table(f"sales.{name}", iceberg.ROWS.schema)
        airflow.setenv(AIRFLOW_CONN_MANY={"conn_type": "iceberg", "host": server.uri})
        call = {"pattern": "iceberg://many/sales.*", "arguments": {"conn_id": "many"}}
        assert airflow.execute(FIND, **call) == {"sales.a": "many", "sales.b": "many"}
        server.requests.clear()
        assert len(airflow.execute(FIND, **call)) == 2
        assert server.requests == []


def test_a_catalog_that_hangs_leaves_the_last_list_in_time_for_the_parse(
    airflow, tmp_path, monkeypatch
):
    with iceberg.RestServer(iceberg.sql_catalog(tmp_path)) as server:
        server.catalog.create_table("sales.a", iceberg.ROWS.schema)
        airflow.setenv(AIRFLOW_CONN_SLOW={"conn_type": "iceberg", "host": server.uri})
        call = {"pattern": "iceberg://slow/sales.*", "arguments": {"conn_id": "slow", "refresh": 0}}
        assert list(airflow.execute(FIND, **call)) == ["sales.a"]
        over = threading.Event()
        monkeypatch.setattr(server.catalog, "list_tables", lambda *_: over.wait() and [])
        airflow.setenv(AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT="1")
        try:
            assert list(airflow.execute(FIND, **call)) == ["sales.a"]
        finally:
            over.set()
    assert "listing the tables took over 0.5 s" in airflow.log.read_text()


def test_the_documented_dag_has_an_inlet_for_each_table(airflow, tmp_path):
    for name in ("a", "b", "tmp_c"):
        Log(tmp_path / "sales" / name)
    [source] = snippets("docs/airflow.md", __file__)
    airflow.add_dags(source.replace("/data/", f"{tmp_path}/"))
    assert airflow.execute("result = len(dags['load_sales'].tasks[0].inlets)") == 2


def test_a_watched_asset_takes_an_assets_fields_beside_the_triggers(airflow):
    found = airflow.execute("""
        from tablewatch_airflow import watched_asset

        asset = watched_asset("/a", group="sales", extra={"owner": "ops"}, poll_interval=5)
        result = [asset.group, asset.extra, asset.watchers[0].trigger.poll_interval]
    """)
    assert found == ["sales", {"owner": "ops"}, 5]
