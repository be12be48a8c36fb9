"""What consumers are handed. `nox -s airflow_versions` repeats this on 2.11."""

import json

import pytest

from tablewatch import ChangeSet
from tests.support import delta

DAG = """
from datetime import datetime
from airflow import DAG
from airflow.decorators import task
from tablewatch_airflow import pinned_version, table_asset, version_range

asset = table_asset({table!r})
with DAG({dag_id!r}, schedule=[asset], start_date=datetime(2026, 1, 1)):
    @task(inlets=[asset])
    def read(sql, dag_run=None):
        if dag_run.conf.get("fail") == "read":
            raise RuntimeError
        changes = version_range({table!r})
        assert pinned_version(asset) == changes.to_version
        return {{"changes": changes.to_dict(), "sql": sql}}

    @task
    def load(found, dag_run=None):
        if dag_run.conf.get("fail") == "load":
            raise RuntimeError

    load(read(
        "AS OF {{{{ macros.tablewatch.pinned_version() }}}} "
        "AFTER {{{{ macros.tablewatch.version_range().from_version }}}}"
    ))
"""


class Consumer:
    def __init__(self, airflow, dag_id, table):
        self.airflow, self.dag_id, self.table = airflow, dag_id, table.as_uri()
        airflow.add_dags(DAG.format(dag_id=dag_id, table=str(table)))
        if airflow.release >= (3, 0):
            # Only this puts the asset in the database.
            airflow.test(dag_id)

    def event(self, version, change="new_version", **fields):
        event = {"schema": 1, "change": change, "table": self.table, "format": "delta"}
        event |= {"table_id": "a", "version": str(version)} | fields
        return {"dedup_id": f"{event['table']}@{event['table_id']}:{version}"} | event

    def store(self, *extras):
        asset = "dataset" if self.airflow.release < (3, 0) else "asset"
        self.airflow.execute(
            "import time\nfor extra in extras: query(sql, extra=extra, uri=uri); time.sleep(0.002)",
            sql=f"insert into {asset}_event ({asset}_id, extra, timestamp) "
            f"select id, :extra, strftime('%Y-%m-%d %H:%M:%f000') from {asset} where uri = :uri",
            extras=[json.dumps(each) for each in extras],
            uri=self.table,
        )

    def run(self, *extras, **conf):
        self.store(*extras)
        self.last = self.airflow.test(self.dag_id, **conf)
        self.found = self.last.xcoms.get("read", {}).get("return_value")
        changes = self.found and ChangeSet.from_dict(self.found["changes"])
        return changes and (changes.from_version, changes.to_version)


def watched(payload):
    return {"from_trigger": True, "payload": payload}


@pytest.fixture
def consumer(airflow, dag_id, tmp_path):
    return Consumer(airflow, dag_id, tmp_path / "orders")


def test_ranges_follow_each_other_through_both_shapes_duplicates_and_foreign_events(consumer):
    event = consumer.event
    assert consumer.run(event(2, "enrollment"), event(3)) == (None, "3")
    iceberg_shape = event(6) | {"table": "sales.orders", "table_url": consumer.table}
    foreign = [{}, watched("text"), {"version": "99"}, event(98, table="s3://lake/other")]
    late = [event(5), event(3)]
    assert consumer.run(watched(event(5)), watched(iceberg_shape), *late, *foreign) == ("3", "6")
    assert consumer.found["sql"] == "AS OF 6 AFTER 3"
    # A duplicate, and the enrollment that follows a cleaned checkpoint, bring nothing.
    assert consumer.run(event(5), event(6, "enrollment")) == ("6", "6")


def test_a_range_is_handed_over_again_until_its_run_has_succeeded(consumer):
    event = consumer.event
    consumer.run(event(1))
    assert consumer.run(event(2), fail="read") is None
    assert consumer.run(event(3), fail="load") == ("1", "3")
    assert consumer.run(event(4)) == ("1", "4")
    # The first failure came after a template had been handed version 2.
    assert consumer.found["changes"]["unconfirmed"] == ["2", "3"]


def test_a_break_anywhere_in_the_range_calls_for_the_whole_table(consumer):
    event = consumer.event
    consumer.run(event(1))
    assert consumer.run(event(0, "recreated", dedup_id="again"), event(2)) == (None, "2")
    assert consumer.run(event(7, history_gap=True), event(8)) == (None, "8")
    assert consumer.run(event(9, "from_a_later_release")) == (None, "9")
    assert consumer.run(event(8, "rollback", dedup_id="back")) == ("9", "8")


def test_a_slower_producer_does_not_take_the_consumer_back(consumer):
    fast = consumer.event(4, name="fast", timestamp="2026-03-01T09:31:00.000Z")
    slow = consumer.event(3, name="slow", timestamp="2026-03-01T09:30:00.000Z")
    assert consumer.run(fast, slow) == (None, "4")


def test_the_range_reads_as_the_changed_rows(consumer, tmp_path):
    for id in (1, 2, 3):
        delta.append(tmp_path / "orders", id)
    consumer.run(consumer.event(0, table_id=None))
    consumer.run(consumer.event(2, table_id=None))
    rows = ChangeSet.from_dict(consumer.found["changes"]).read().read_all()
    assert sorted(rows["id"].to_pylist()) == [2, 3]


def test_there_is_no_version_before_the_first_event(consumer):
    consumer.run({})
    assert "no version has been published yet" in consumer.last.errors["read"][0]


def test_an_asset_that_is_no_inlet_is_a_clear_error(airflow, dag_id):
    airflow.add_dags(DAG.format(dag_id=dag_id, table="/orders").replace("(inlets=[asset])", ""))
    assert "Give the task inlets=[asset]" in airflow.test(dag_id).errors["read"][0]
