"""Watchers under Airflow's real servers. The tests share one stack, and each has its own table."""

import json
import shutil
import socket
import sys
import uuid
from types import SimpleNamespace

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.airflow_integration.lineage_schema import validate
from tests.airflow_integration.stack import Stack
from tests.support import delta
from tests.support import iceberg_catalogs as iceberg
from tests.support.airflow import ROOT, python
from tests.support.receiver import Receiver

pytestmark = [pytest.mark.airflow_stack, pytest.mark.timeout(900)]

DAGS = """
import json, time
from datetime import datetime
from pathlib import Path

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, AssetAll, AssetAny, AssetWatcher, task
from tablewatch_airflow import (
    ChangeSetDataflow, TableVersionProducerOperator, TableVersionSensor, table_asset,
    version_range, version_ranges, watched_asset, watched_assets,
)
from tests.airflow_integration.copying import merge
from tests.airflow_integration.crashing import CrashingTrigger

lake = Path({lake!r})

def consumer(name):
    asset = watched_asset(lake / name, name=name, poll_interval=0.5)
    with DAG(name, schedule=[asset], max_active_runs=1):
        @task(inlets=[asset])
        def read():
            changes = version_range()
            with open(lake / f"{{name}}.read", "a") as file:
                print(json.dumps([changes.from_version, changes.to_version]), file=file)
            while (lake / f"{{name}}.hold").exists():
                time.sleep(0.2)
        read()

consumer("orders")
consumer("busy")

copied = watched_asset(lake / "copied", name="copied", poll_interval=0.5)
with DAG("copied", schedule=[copied], max_active_runs=1):
    @task(inlets=[copied])
    def find():
        while (lake / "copied.hold").exists():
            time.sleep(0.2)
        return version_range()

    @task
    def load(changes):
        with open(lake / "copied.read", "a") as file:
            versions = [changes.from_version, *changes.unconfirmed, changes.to_version]
            print(json.dumps(versions), file=file)
        failing = (lake / "copied.fail").exists()
        merge(changes, lake / "copy", 1 if failing else None)
        assert not failing

    load(ChangeSetDataflow(find())) >> EmptyOperator(task_id="notify", trigger_rule="all_done")

many = watched_assets(lake / "many" / "*", poll_interval=0.5)
with DAG("many", schedule=AssetAny(*many), max_active_runs=1):
    @task(inlets=many)
    def changed():
        found = [[name[-1], c.from_version, c.to_version] for name, c in version_ranges().items()]
        with open(lake / "many.read", "a") as file:
            print(json.dumps(found), file=file)
    changed()

trigger = CrashingTrigger(lake / "crashing", poll_interval=0.5)
crashing = table_asset(lake / "crashing", name="crashing", watchers=[AssetWatcher("w", trigger)])
others = [watched_asset(lake / name, name=name, poll_interval=0.5) for name in ("quiet", "traced")]
# A watcher runs only while a DAG is scheduled on its asset. This one never starts.
never = table_asset(lake / "never")
with DAG("keeps_watchers", schedule=AssetAll(crashing, *others, *many, never)):
    EmptyOperator(task_id="nothing")

with DAG("tasks", schedule="@once", start_date=datetime(2026, 1, 1)):
    TableVersionSensor(
        task_id="wait", table=lake / "awaited", after_version=0, deferrable=True, poke_interval=0.5
    ) >> TableVersionProducerOperator(task_id="publish", table=lake / "awaited")
"""

# These need Airflow 3.3, or the Iceberg plugin, which the older releases are installed without.
NEWEST_DAGS = """
import json
from pathlib import Path

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, PartitionedAssetTimetable, task
from tablewatch_airflow import *

lake = Path({lake!r})

connected = watched_asset("iceberg://lake/sales.t", name="t", conn_id="lake", poll_interval=0.5)
broken = watched_asset("iceberg://lake/sales.u", name="u", conn_id="missing", poll_interval=0.5)
with DAG("connected", schedule=connected | broken):
    @task(inlets=[connected, broken])
    def find():
        assert version_range(broken).to_version is None
        return version_range(connected)

    @task
    def count(changes):
        (lake / "connected.read").write_text(json.dumps([changes.read().read_all().num_rows]))

    count(ChangeSetDataflow(find()))

with DAG("checks"):
    TableFreshnessOperator(task_id="well", tables=[connected], max_commit_age="1h")
    TableFreshnessOperator(task_id="broken", tables=[broken])

daily, by_day = watched_asset(lake / "daily", name="daily", poll_interval=0.5), Asset("by_day")
with DAG("keys", schedule=[daily], max_active_runs=1):
    TableVersionProducerOperator(
        task_id="keys", table=lake / "daily", outlets=[by_day], partition_by="day"
    )
with DAG("each_day", schedule=PartitionedAssetTimetable(assets=by_day)):
    EmptyOperator(task_id="nothing")
with DAG("mirror", schedule=[by_day], max_active_runs=1):
    TableApplyOperator(
        task_id="apply", source=lake / "daily", target=lake / "mirror", keys="id",
        resync="{{{{ False }}}}", skip_if_unchanged=False, inlets=[daily],
    ) >> EmptyOperator(task_id="after")
"""
NEWEST = python() == sys.executable


def add_orders(table, *rows, **options):
    columns = zip(("id", "day", "amount"), zip(*rows, strict=True), strict=True)
    write_deltalake(table, pa.table(dict(columns)), mode="append", **options)


class Lineage(Receiver):
    """Hangs, when told to, on watchers' events only: the provider's own would delay each task."""

    hanging = False

    def answer(self, request):
        self.requests.append(request)
        return "hang" if self.hanging and b'"asset_watcher:' in request.body else 200

    def of_job(self, name):
        return [each.json() for each in self.requests if each.json()["job"]["name"] == name]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    lake = tmp_path_factory.mktemp("lake")
    for name in ("orders", "busy", "copied", "crashing", "quiet", "traced", "awaited"):
        delta.append(lake / name)
    for name in "ab":
        delta.append(lake / "many" / name)
    add_orders(lake / "bronze", (1, "2026-03-03", 10), (2, "2026-03-04", 20))
    add_orders(lake / "daily", (1, "2026-03-03", 10), partition_by=["day"])
    catalog = iceberg.sql_catalog(lake)
    iceberg.append(catalog.create_table("sales.t", iceberg.ROWS.schema))
    connection = {
        "conn_type": "iceberg",
        "extra": {"type": "sql", "uri": catalog.properties["uri"]},
    }

    with Lineage() as lineage, socket.socket(type=socket.SOCK_DGRAM) as statsd:
        statsd.bind(("127.0.0.1", 0))
        transport = {"type": "http", "url": lineage.url, "timeout": 3600}
        stack = Stack(
            tmp_path_factory.mktemp("airflow"),
            DAGS.format(lake=str(lake)),
            AIRFLOW__METRICS__STATSD_ON=str(NEWEST),
            AIRFLOW__METRICS__STATSD_HOST="127.0.0.1",
            AIRFLOW__METRICS__STATSD_PORT=str(statsd.getsockname()[1]),
            AIRFLOW__OPENLINEAGE__DISABLED="False",
            AIRFLOW__OPENLINEAGE__TRANSPORT=json.dumps(transport),
            AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT="120",
            AIRFLOW_CONN_LAKE=json.dumps(connection),
            LAKE=str(lake),
        )
        if NEWEST:
            (stack.home / "dags" / "newest.py").write_text(NEWEST_DAGS.format(lake=str(lake)))
            shutil.copy(ROOT / "examples/airflow/medallion.py", stack.home / "dags")
        with stack:
            yield World(stack=stack, lake=lake, lineage=lineage, statsd=statsd)


class World(SimpleNamespace):
    def settle(self, name, version):
        """Wait until the watcher has read a version, and has nothing left to confirm."""

        def settled():
            checkpoint = self.stack.checkpoint((self.lake / name).as_uri())
            return checkpoint and (checkpoint["position"]["version"], checkpoint["pending"])

        self.stack.wait(lambda: settled() == (version, []), f"{name} to settle at {version}")

    def chain(self, name):
        return [(each["previous_version"], each["version"]) for each in self.stack.events(name)]

    def ranges(self, name):
        path = self.lake / f"{name}.read"
        return [tuple(json.loads(line)) for line in path.read_text().splitlines()]

    def wait_for_runs(self, dag_id, *states):
        self.stack.wait(lambda: self.stack.runs(dag_id) == [*states], f"{dag_id} to be {states}")

    def wait_for_keys(self, dag_id, count):
        """The partition keys of a DAG's runs, once so many have succeeded."""
        self.wait_for_runs(dag_id, *["success"] * count)
        sql = "select partition_key from dag_run where dag_id = ? order by id"
        return [key for (key,) in self.stack.query(sql, dag_id)]

    def wait_for_lineage(self, job, count):
        self.stack.wait(lambda: len(self.lineage.of_job(job)) >= count, f"lineage of {job}")
        return self.lineage.of_job(job)


def test_a_commit_starts_the_consumer_and_compaction_does_not(world):
    world.wait_for_runs("orders", "success")
    delta.append(world.lake / "orders")
    world.wait_for_runs("orders", "success", "success")
    delta.compact(world.lake / "orders")
    world.settle("orders", "2")

    assert world.chain("orders") == [(None, "0"), ("0", "1")]
    assert world.ranges("orders") == [(None, "0"), ("0", "1")]
    assert world.stack.runs("orders") == ["success", "success"]


@pytest.mark.airflow_versions
def test_a_busy_consumer_ends_at_the_newest_version(world):
    world.wait_for_runs("busy", "success")
    (world.lake / "busy.hold").touch()
    delta.append(world.lake / "busy")
    world.stack.wait(lambda: len(world.ranges("busy")) == 2, "the consumer to be busy")
    for version in ("2", "3"):
        delta.append(world.lake / "busy")
        world.settle("busy", version)
    (world.lake / "busy.hold").unlink()
    world.wait_for_runs("busy", "success", "success", "success")

    assert world.ranges("busy") == [(None, "0"), ("0", "1"), ("1", "3")]


@pytest.mark.airflow_versions
def test_a_copy_is_right_after_a_load_that_fails_in_a_green_run_and_after_a_clear(world):
    table, fail, hold = (world.lake / f"copied{end}" for end in ("", ".fail", ".hold"))

    def copy_after(runs):
        world.wait_for_runs("copied", *["success"] * runs)
        return json.loads((world.lake / "copy").read_text())

    assert copy_after(1) == [1]
    fail.touch()
    delta.append(table, 2, 3)
    assert copy_after(2) == [1, 2]
    fail.unlink()
    DeltaTable(table).delete("id = 2")
    assert copy_after(3) == [1, 3]
    assert world.ranges("copied") == [(None, "0"), ("0", "1"), ("0", "1", "2")]

    # Cleared alone, `find` is handed version 3, which `load` does not run again to apply.
    hold.touch()
    world.stack.clear("copied", "find")
    delta.append(table, 4)
    world.settle("copied", "3")
    hold.unlink()
    assert copy_after(4) == [1, 3, 4]


def test_the_example_goes_through_a_failure_a_clear_and_a_late_partition(world):
    bronze, silver, gold = (world.lake / name for name in ("bronze", "silver", "gold"))

    def totals():
        return {
            row["day"][-2:]: row["total"] for row in pa.table(DeltaTable(gold).scan()).to_pylist()
        }

    def summaries():
        return {each["version"]: each["summary"] for each in world.stack.events("silver")}.values()

    assert sorted(world.wait_for_keys("gold", 2)) == ["2026-03-03", "2026-03-04"]
    DeltaTable(silver).alter.add_constraint({"positive": "amount > 0"})
    add_orders(bronze, (3, "2026-03-04", -5), (4, "2026-03-04", 7))
    world.wait_for_runs("silver", "success", "failed")
    DeltaTable(bronze).delete("id = 3")
    assert world.wait_for_keys("gold", 3)[2:] == ["2026-03-04"]
    assert totals() == {"03": 10, "04": 27}

    # With its own range, the failed load would bring the bad row again.
    world.stack.clear("silver", "load", "publish", run=1)
    world.wait_for_runs("silver", *["success"] * 3)
    # That range is applied once more, since the cleared load might have stopped halfway.
    world.stack.trigger("silver")
    world.wait_for_runs("silver", *["success"] * 4)
    runs = 2 + sum(each["partitions"] == [{"day": "2026-03-04"}] for each in summaries())
    world.wait_for_keys("gold", runs)

    add_orders(bronze, (5, "2026-03-03", 1))
    assert world.wait_for_keys("gold", runs + 1)[runs:] == ["2026-03-03"]
    assert totals() == {"03": 11, "04": 27}


def test_a_small_task_gives_a_watchers_partitions_and_ordinary_dags_still_start(world):
    world.wait_for_keys("each_day", 1)
    world.wait_for_runs("mirror", "success")
    add_orders(world.lake / "daily", (2, "2026-03-01", 5))
    assert world.wait_for_keys("each_day", 2) == ["2026-03-03", "2026-03-01"]
    world.wait_for_runs("mirror", "success", "success")

    world.stack.trigger("mirror")
    world.wait_for_runs("mirror", *["success"] * 3)
    assert (
        world.stack.query("select state from task_instance where task_id = 'after'")
        == [("success",)] * 3
    )
    assert len(world.stack.events((world.lake / "mirror").as_uri())) == 2


def test_a_consumer_inherits_the_watchers_connection_while_another_table_has_no_event(world):
    world.wait_for_runs("connected", "success")
    assert world.ranges("connected") == [(1,)]


def test_a_broken_watch_shows_in_its_record_the_metrics_and_a_freshness_check(world):
    stack = world.stack
    stack.wait(lambda: stack.health("iceberg://lake/sales.t").get("last_commit"), "a good poll")
    stack.wait(lambda: stack.health("iceberg://lake/sales.u").get("error"), "a failed poll")
    assert "connection 'missing' is not defined" in stack.health("iceberg://lake/sales.u")["error"]

    stack.trigger("checks")
    world.wait_for_runs("checks", "failed")
    states = stack.query("select task_id, state from task_instance where dag_id = 'checks'")
    assert dict(states) == {"well": "success", "broken": "failed"}

    world.statsd.settimeout(120)
    wanted = {b"failing.iceberg_lake_sales_t_t:0|g", b"last_commit.iceberg_lake_sales_t_t:"}
    for _ in range(20_000):
        packet = world.statsd.recv(4096)
        if not (wanted := {each for each in wanted if b"tablewatch." + each not in packet}):
            break
    assert wanted == set()


@pytest.mark.airflow_versions
def test_a_dag_on_many_tables_catches_up_by_hand_after_a_pause_and_obeys_its_conf(world):
    stack = world.stack

    def last_read(start):
        count = len(world.ranges("many"))
        start()
        stack.wait(lambda: len(world.ranges("many")) > count, "a run")
        stack.wait(lambda: set(stack.runs("many")) == {"success"}, "its end")
        return list(world.ranges("many")[-1])

    for name in "ab":
        world.settle(f"many/{name}", "0")
    idle = "select 1 from asset_dag_run_queue where target_dag_id = 'many'"
    stack.wait(lambda: not stack.query(idle) and set(stack.runs("many")) == {"success"}, "the runs")

    stack.pause("many")
    delta.append(world.lake / "many" / "b")
    world.settle("many/b", "1")
    stack.pause("many", False)
    assert stack.query(idle) == []
    assert last_read(lambda: stack.trigger("many")) == [["b", "0", "1"]]
    assert last_read(lambda: stack.trigger("many", tablewatch={"full": True})) == [
        ["a", None, "0"],
        ["b", None, "1"],
    ]
    assert last_read(lambda: stack.clear("many", "changed", run=-2))[1] == ["b", None, "1"]


@pytest.fixture(scope="module")
def sensor_then_producer(world):
    state = "select state from task_instance where task_id = 'wait'"
    world.stack.wait(lambda: world.stack.query(state) == [("deferred",)], "the sensor to defer")
    delta.append(world.lake / "awaited")
    world.wait_for_runs("tasks", "success")


@pytest.mark.airflow_versions
def test_a_deferred_sensor_resumes_and_the_producer_publishes(world, sensor_then_producer):
    [event] = world.stack.events((world.lake / "awaited").as_uri())
    assert (event["change"], event["version"]) == ("enrollment", "1")


def test_the_producer_reports_its_version_to_openlineage(world, sensor_then_producer):
    events = {each["eventType"]: each for each in world.wait_for_lineage("tasks.publish", 2)}
    [output] = events["COMPLETE"]["outputs"]
    assert (output["namespace"], output["name"]) == ("file", str(world.lake / "awaited"))
    assert output["facets"]["version"]["datasetVersion"] == "1"
    assert events["COMPLETE"]["inputs"] == []
    assert world.lineage.of_job(f"asset_watcher:{(world.lake / 'awaited').as_uri()}") == []


def test_a_watchers_event_reaches_openlineage_and_a_hanging_endpoint_delays_nothing(world):
    start, complete = world.wait_for_lineage("asset_watcher:traced", 2)
    for event in (start, complete):
        validate(event)
    assert (start["eventType"], complete["eventType"]) == ("START", "COMPLETE")
    assert start["run"]["runId"] == complete["run"]["runId"]
    assert uuid.UUID(start["run"]["runId"]).version == 7
    assert complete["outputs"][0]["facets"]["version"]["datasetVersion"] == "0"
    reported = complete["run"]["facets"]["airflowAssetEvent"]["event"]["extra"]["payload"]
    assert reported["dedup_id"] == world.stack.events("traced")[0]["dedup_id"]

    world.lineage.hanging = True
    for version in ("1", "2"):
        delta.append(world.lake / "traced")
        world.settle("traced", version)
    assert world.chain("traced") == [(None, "0"), ("0", "1"), ("1", "2")]
    # Both were stored and confirmed while the first one's START was still unanswered.
    assert len(world.wait_for_lineage("asset_watcher:traced", 3)) == 3
    world.lineage.hanging = False


@pytest.mark.airflow_versions
def test_a_triggerer_that_is_killed_loses_nothing_and_catches_up(world):
    stack, table = world.stack, world.lake / "crashing"
    world.settle("crashing", "0")
    world.settle("quiet", "0")

    (stack.home / "after_yield").touch()
    delta.append(table)
    stack.wait_for_exit("triggerer")
    assert world.chain("crashing") == [(None, "0")]

    (stack.home / "before_save").touch()
    stack.start("triggerer")
    stack.wait_for_exit("triggerer")
    assert world.chain("crashing") == [(None, "0"), ("0", "1")]

    delta.append(table)
    delta.append(table)
    stack.start("triggerer")
    world.settle("crashing", "3")
    assert world.chain("crashing") == [(None, "0"), ("0", "1"), ("0", "1"), ("1", "3")]
    assert stack.events("crashing")[1] == stack.events("crashing")[2]

    # Its first event after three starts shows that the unchanged table did not fire.
    delta.append(world.lake / "quiet")
    world.settle("quiet", "1")
    assert world.chain("quiet") == [(None, "0"), ("0", "1")]
