"""The producer's partition keys. `nox -s airflow_versions` repeats this on 2.11."""

import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

DAG = """
from airflow import DAG
from airflow.decorators import task
from tablewatch_airflow import TableVersionProducerOperator

with DAG({dag_id!r}, schedule=None):
    @task
    def rebuild(key):
        return key

    producer = TableVersionProducerOperator(task_id="publish", table={table!r}, partition_by={by!r})
    rebuild.expand(key=producer.output)
"""


@pytest.fixture
def table(tmp_path):
    return tmp_path / "orders"


def write(table, *days):
    rows = pa.table({"id": range(len(days)), "day": pa.array(days, "string"), "n": [7] * len(days)})
    write_deltalake(table, rows, mode="append", partition_by=["day", "n"])


@pytest.fixture
def mapped(airflow, dag_id, table):
    def deploy(by):
        airflow.add_dags(DAG.format(dag_id=dag_id, table=str(table), by=by))

        def run():
            run = airflow.test(dag_id)
            keys = [each["return_value"] for id, each in run.xcoms.items() if "rebuild" in id]
            return run.errors or sorted(keys)

        return run

    return deploy


def test_only_touched_partitions_are_keys_and_a_task_maps_over_them(airflow, table, mapped):
    run = mapped("day")
    write(table, "03-01", "03-03")
    assert run() == ["03-01", "03-03"]
    write(table, "03-03", None)
    DeltaTable(table).optimize.compact()
    assert run() == ["03-03", "__null__"]

    if airflow.release >= (3, 3):
        keys = airflow.execute(
            "result = [row[0] for row in query(sql, uri=uri)]",
            sql="select partition_key from asset_event e join asset a on a.id = e.asset_id "
            "where uri = :uri and json_extract(e.extra, '$.version') = '1'",
            uri=table.as_uri(),
        )
        # The event without a key starts the DAGs that are not partitioned.
        assert sorted(keys, key=str) == ["03-03", None, "__null__"]
    assert run() == []


def test_unknown_partitions_give_all_that_there_are_and_a_key_that_says_so(table, mapped):
    run = mapped(["day", "n"])
    write(table, "03-01")
    assert run() == ["03-01|7"]
    shutil.rmtree(table)
    write(table, "03-02")
    assert run() == ["03-02|7", "__unknown__"]


def test_a_field_that_does_not_partition_the_table_fails_the_task(airflow, table, mapped):
    write(table, "03-01")
    [error] = mapped("id")()["publish"]
    assert "not partitioned by id. Choose partition_by from: day, n." in error
    assert airflow.events(table.as_uri()) == []
