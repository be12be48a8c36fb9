"""The listener, called as Airflow calls it, with the OpenLineage provider's real transport."""

import uuid

import pytest

from tests.airflow_integration.lineage_schema import validate
from tests.support.receiver import Receiver
from tests.support.servers import wait_until

EVENT = {
    "change": "new_version",
    "table": "s3://lake/orders",
    "format": "iceberg",
    "table_id": "a",
    "version": "5184430069070270604",
    "timestamp": "2026-03-01T09:30:00.000Z",
    "dedup_id": "s3://lake/orders@a:5184430069070270604",
}
FORGET_SETTINGS = """
from airflow.providers.openlineage import conf
for setting in vars(conf).values():
    getattr(setting, "cache_clear", int)()
"""
EMIT = """
from datetime import UTC, datetime
from airflow.listeners.types import AssetEvent
from airflow.serialization.definitions.assets import SerializedAsset, SerializedAssetAlias
from tablewatch_airflow._lineage.listener import LineageListener

listener = LineageListener()
for given in events:
    asset = {"name": "orders", "uri": "s3://lake/orders", "group": "sales", "extra": {"tier": 1}}
    listener.on_asset_event_emitted(AssetEvent(
        asset=SerializedAsset(**asset | given.get("asset", {}), watchers=[]),
        extra=given["extra"],
        source_dag_id=None,
        source_task_id=given.get("task"),
        source_run_id=None,
        source_map_index=None,
        source_aliases=[SerializedAssetAlias(name="all_sales", group="")],
        partition_key="eu",
        partition_date=datetime(2026, 3, 1, tzinfo=UTC),
    ))
result = {"started": listener._thread is not None, "waiting": listener._queue.qsize()}
"""


def watched(payload=EVENT, **fields):
    return {"extra": {"from_trigger": True, "payload": payload}, **fields}


class Lineage(Receiver):
    def emit(self, *events, before=""):
        return self.airflow.execute(FORGET_SETTINGS + before + EMIT, events=events)

    def received(self, count):
        wait_until(lambda: len(self.requests) >= count, f"{count} lineage events")
        return [each.json() for each in self.requests]


@pytest.fixture
def lineage(airflow):
    with Lineage() as server:
        server.airflow = airflow
        transport = {"type": "http", "url": server.url, "timeout": 600, "retry": {"total": 0}}
        airflow.setenv(
            AIRFLOW__OPENLINEAGE__DISABLED="False", AIRFLOW__OPENLINEAGE__TRANSPORT=transport
        )
        yield server
    airflow.reset()
    airflow.execute(FORGET_SETTINGS)


def test_a_watchers_event_is_a_run_whose_output_is_the_version(lineage):
    lineage.emit(watched())
    start, complete = lineage.received(2)
    validate(start)
    assert complete == start | {"eventType": "COMPLETE"}
    assert start["eventType"] == "START"
    assert start["job"]["name"] == "asset_watcher:orders"
    assert start["job"]["facets"]["jobType"]["jobType"] == "ASSET_WATCHER"
    [output] = start["outputs"]
    assert (output["namespace"], output["name"]) == ("s3://lake", "orders")
    assert output["facets"]["version"]["datasetVersion"] == EVENT["version"]
    facet = start["run"]["facets"]["airflowAssetEvent"]
    assert facet["asset"] == {
        "name": "orders",
        "uri": "s3://lake/orders",
        "group": "sales",
        "extra": {"tier": 1},
    }
    assert facet["event"] == {
        **watched(),
        "partition_key": "eu",
        "partition_date": "2026-03-01T00:00:00+00:00",
        "source_aliases": ["all_sales"],
    }


def test_a_redelivery_is_the_same_run_and_nothing_else_is(lineage):
    timeless = watched(EVENT | {"timestamp": None})
    others = [watched(EVENT | {"dedup_id": "next"}), watched("theirs"), watched("theirs")]
    lineage.emit(watched(), watched(), timeless, timeless, *others)
    runs = [uuid.UUID(each["run"]["runId"]) for each in lineage.received(14)[::2]]
    assert (runs[0], runs[2]) == (runs[1], runs[3])
    assert len(set(runs)) == 5
    assert {run.version for run in runs} == {7}
    assert runs[0].int >> 80 == 1772357400000


def test_any_watchers_event_is_reported_without_its_large_extras(lineage):
    asset = {"uri": "queue", "extra": {"text": "x" * 16384}}
    lineage.emit(watched("é" * 8192, asset=asset))
    start, _ = lineage.received(2)
    validate(start)
    facet = start["run"]["facets"]["airflowAssetEvent"]
    assert "extra" not in facet["asset"] | facet["event"]
    assert [each["name"] for each in start["outputs"]] == ["queue"]


def test_events_of_tasks_and_of_the_api_are_left_to_others(lineage):
    events = [watched(task="publish"), {"extra": EVENT}, {"extra": None}, {"extra": "broken"}]
    assert lineage.emit(*events) == {"started": False, "waiting": 0}


@pytest.mark.parametrize("setting", ["SELECTIVE_ENABLE", "DISABLED"])
def test_it_is_silent_when_lineage_is_selective_or_off(airflow, lineage, setting):
    airflow.setenv(**{f"AIRFLOW__OPENLINEAGE__{setting}": "True"})
    assert lineage.emit(watched()) == {"started": False, "waiting": 0}


def test_it_stands_down_when_the_provider_has_the_hook(airflow, lineage):
    theirs = (
        "from airflow.providers.openlineage.plugins.listener import OpenLineageListener as it\n"
    )
    try:
        found = lineage.emit(watched(), before=f"{theirs}it.on_asset_event_emitted = print")
    finally:
        airflow.execute(f"{theirs}del it.on_asset_event_emitted")
    assert found == {"started": False, "waiting": 0}


def test_with_a_hanging_endpoint_the_overflow_is_dropped_with_a_warning(airflow, lineage):
    lineage.replies = ["hang"]
    assert lineage.emit(*[watched()] * 150)["waiting"] in (99, 100)
    assert "Dropped the lineage of an event of orders" in airflow.log.read_text()
    # The sender goes on after a failure.
    lineage.closing.set()
    lineage.received(200)
