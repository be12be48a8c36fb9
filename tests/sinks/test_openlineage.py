import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from tablewatch import ConfigError, SinkError, open_sink
from tablewatch.lineage import dataset_name


@pytest.mark.parametrize(
    ("table", "namespace", "name"),
    [
        ("/data/orders/", "file", "/data/orders"),
        ("file:///data/caf%C3%A9%20x", "file", "/data/café x"),
        ("s3a://lake/sales/orders/", "s3://lake", "sales/orders"),
        ("s3://lake", "s3://lake", "/"),
        ("s3://lake/orders?branch=audit", "s3://lake", "orders"),
        ("s3://lake/orders/metadata/00001-a.metadata.json", "s3://lake", "orders"),
        ("gs://lake/orders", "gs://lake", "orders"),
        ("abfs://c@a.dfs.core.windows.net/x/y", "abfss://c@a.dfs.core.windows.net", "x/y"),
        ("databricks://host/main/sales/orders", "unity-catalog", "main.sales.orders"),
        ("iceberg://prod/sales.orders?branch=audit", "iceberg://prod", "sales.orders"),
    ],
)
def test_a_table_has_the_name_that_spark_gives_it(table, namespace, name):
    assert dataset_name(table) == (namespace, name)


def test_an_event_is_a_run_whose_output_is_the_new_version(receiver, event):
    event = replace(event, table="s3://lake/orders")
    open_sink(f"openlineage:{receiver.url}/base#namespace=lake")(event)
    assert [each.path for each in receiver.requests] == ["/base/api/v1/lineage"] * 2
    start, complete = (each.json() for each in receiver.requests)
    assert (start["eventType"], complete["eventType"]) == ("START", "COMPLETE")
    assert start["run"]["runId"] == complete["run"]["runId"]
    assert complete["job"]["namespace"] == "lake"
    assert complete["job"]["name"] == "default.s3://lake/orders"
    [output] = complete["outputs"]
    assert (output["namespace"], output["name"]) == ("s3://lake", "orders")
    assert output["facets"]["version"]["datasetVersion"] == "5184430069070270604"
    assert output["facets"]["storage"]["storageLayer"] == "iceberg"
    assert complete["run"]["facets"]["tablewatch_event"]["dedup_id"] == event.dedup_id


def test_a_redelivery_is_the_same_run_and_another_change_is_not(receiver, event):
    for each in (event, event, replace(event, dedup_id="other", change="recreated")):
        open_sink(f"openlineage:{receiver.url}")(each)
    first, again, other = (each.json() for each in receiver.requests[1::2])
    assert first["run"]["runId"] == again["run"]["runId"] != other["run"]["runId"]
    assert other["outputs"][0]["facets"]["lifecycleStateChange"]["lifecycleStateChange"] == "CREATE"


def test_a_group_is_a_run_whose_inputs_are_the_pinned_versions(receiver, group):
    open_sink(f"openlineage:{receiver.url}")(group)
    complete = receiver.requests[-1].json()
    assert complete["job"]["name"] == group.name
    assert {
        (each["namespace"], each["name"]): each["facets"].get("version", {}).get("datasetVersion")
        for each in complete["inputs"]
    } == {dataset_name(table): version for table, version in group.versions.items()}


def test_a_run_that_did_not_complete_is_not_delivered(receiver, event):
    receiver.replies = [200, 400]
    with pytest.raises(SinkError, match="HTTP 400"):
        open_sink(f"openlineage:{receiver.url}")(event)


@pytest.mark.parametrize("in_url", [True, False])
def test_the_usual_variables_are_used(receiver, event, monkeypatch, in_url):
    monkeypatch.setenv("OPENLINEAGE_API_KEY", "dummy")
    monkeypatch.setenv("OPENLINEAGE_NAMESPACE", "team")
    if not in_url:
        monkeypatch.setenv("OPENLINEAGE_URL", receiver.url)
    open_sink(f"openlineage:{receiver.url if in_url else ''}")(event)
    assert receiver.requests[-1].headers["authorization"] == "Bearer dummy"
    assert receiver.requests[-1].json()["job"]["namespace"] == "team"


def test_the_usual_file_is_used(receiver, event):
    transport = {"type": "http", "url": receiver.url, "endpoint": "mine"}
    Path("openlineage.yml").write_text(json.dumps({"transport": transport}))
    open_sink("openlineage:")(event)
    assert receiver.requests[-1].path == "/mine"


@pytest.mark.parametrize("place", ["file", "variables", "older variables"])
@pytest.mark.parametrize("same_host", [True, False])
def test_settings_go_only_to_the_host_that_they_are_for(
    receiver, event, monkeypatch, place, same_host
):
    url, auth = receiver.url if same_host else "http://127.0.0.1:9", {"type": "api_key"}
    transport = {"type": "http", "url": url, "endpoint": "mine", "auth": auth | {"apiKey": "key"}}
    transport["custom_headers"] = {"x-key": "key"}
    if place == "file":
        Path("openlineage.yml").write_text(json.dumps({"transport": transport}))
    elif place == "variables":
        monkeypatch.setenv("OPENLINEAGE__TRANSPORT", json.dumps(transport))
    else:
        for name, value in {"URL": url, "ENDPOINT": "mine", "API_KEY": "key"}.items():
            monkeypatch.setenv(f"OPENLINEAGE_{name}", value)
    open_sink(f"openlineage:{receiver.url}")(event)
    request = receiver.requests[-1]
    assert request.path == ("/mine" if same_host else "/api/v1/lineage")
    assert request.headers.get("authorization") == ("Bearer key" if same_host else None)
    assert same_host or "x-key" not in request.headers


def test_a_disabled_client_is_refused_with_a_host_too(receiver, monkeypatch):
    monkeypatch.setenv("OPENLINEAGE_DISABLED", "true")
    with pytest.raises(ConfigError, match="cannot confirm"):
        open_sink(f"openlineage:{receiver.url}")


@pytest.mark.parametrize(
    "settings", [{"OPENLINEAGE_DISABLED": "true"}, {"OPENLINEAGE__TRANSPORT__TYPE": "console"}]
)
def test_a_client_that_would_drop_events_is_refused(receiver, monkeypatch, settings):
    for name, value in (settings | {"OPENLINEAGE_URL": receiver.url}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match="cannot confirm"):
        open_sink("openlineage:")


def test_a_table_in_a_catalog_is_named_by_its_folder(receiver, event, group):
    event = replace(event, table="iceberg://prod/sales.orders", location="s3a://lake/orders/")
    sink = open_sink(f"openlineage:{receiver.url}")
    sink(event)
    sink(replace(group, events=(event,), versions={event.table: "1"}))
    single, grouped = (each.json() for each in receiver.requests[1::2])
    datasets = [*single["outputs"], *grouped["inputs"]]
    assert [(each["namespace"], each["name"]) for each in datasets] == [("s3://lake", "orders")] * 2
