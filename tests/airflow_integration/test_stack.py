"""Watchers under Airflow's real servers. The tests share one stack, and each has its own table."""

import json
import uuid
from types import SimpleNamespace

import pytest
from deltalake import DeltaTable

from tests.airflow_integration.lineage_schema import validate
from tests.airflow_integration.stack import Stack
from tests.support import delta
from tests.support.receiver import Receiver

pytestmark = [pytest.mark.airflow_stack, pytest.mark.timeout(900)]

DAGS = """
import json, time
from datetime import datetime
from pathlib import Path

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, AssetAll, AssetWatcher, task
from tablewatch_airflow import (
    ChangeSetDataflow, TableVersionProducerOperator, TableVersionSensor, table_asset,
    version_range, watched_asset,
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

trigger = CrashingTrigger(lake / "crashing", poll_interval=0.5)
crashing = table_asset(lake / "crashing", name="crashing", watchers=[AssetWatcher("w", trigger)])
others = [watched_asset(lake / name, name=name, poll_interval=0.5) for name in ("quiet", "traced")]
# A watcher runs only while a DAG is scheduled on its asset. This one never starts.
with DAG("keeps_watchers", schedule=AssetAll(crashing, *others, table_asset(lake / "never"))):
    EmptyOperator(task_id="nothing")

with DAG("tasks", schedule="@once", start_date=datetime(2026, 1, 1)):
    TableVersionSensor(
        task_id="wait", table=lake / "awaited", after_version=0, deferrable=True, poke_interval=0.5
    ) >> TableVersionProducerOperator(task_id="publish", table=lake / "awaited")
"""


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
    with Lineage() as lineage:
        transport = {"type": "http", "url": lineage.url, "timeout": 3600}
        with Stack(
            tmp_path_factory.mktemp("airflow"),
            DAGS.format(lake=str(lake)),
            AIRFLOW__OPENLINEAGE__DISABLED="False",
            AIRFLOW__OPENLINEAGE__TRANSPORT=json.dumps(transport),
            AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT="120",
        ) as stack:
            yield World(stack=stack, lake=lake, lineage=lineage)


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
