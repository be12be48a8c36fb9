"""The route without a warehouse, against Unity Catalog's open-source server."""

import json
import os
import shutil
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests

from tablewatch import ChangeSet, Table, TableNotFoundError
from tests.databricks.loopback.fixtures import forget_workspaces
from tests.support import cli
from tests.support.change_sets import tuples
from tests.support.delta import append, compact, info, metadata
from tests.support.delta_files import Writer, add, field, struct_of
from tests.support.java_servers import class_path, java_server
from tests.support.watching import accept, poll

pytestmark = pytest.mark.unity_catalog

HOST = "127.0.0.1:8080"
API = f"http://{HOST}/api/2.1/unity-catalog"
SETTINGS = {
    "server.properties": "server.env=dev\nserver.authorization=disable\n",
    "hibernate.properties": "hibernate.connection.driver_class=org.h2.Driver\n"
    "hibernate.connection.url=jdbc:h2:mem:uc;DB_CLOSE_DELAY=-1\nhibernate.hbm2ddl.auto=update\n",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unity")
    (folder / "etc/conf").mkdir(parents=True)
    for name, text in SETTINGS.items():
        (folder / "etc/conf" / name).write_text(text)
    artifact = "io.unitycatalog:unitycatalog-server:0.8.0"
    jars = class_path("unity-catalog", [artifact], ["com.linecorp.armeria:armeria-bom:1.35.0"])
    main = "io.unitycatalog.server.UnityCatalogServer"
    with java_server(jars, main, "-p", "8080", folder=folder, ready_url=f"{API}/catalogs"):
        yield


def call(path, body=None, method="POST"):
    reply = requests.request(method, f"{API}/{path}", json=body, timeout=60)
    assert reply.ok, reply.text
    return reply


class Schema:
    """The schema `sales`, in a catalog of its own."""

    def __init__(self, folder):
        self.catalog = f"c{uuid.uuid4().hex}"
        self.url = f"databricks://{HOST}/{self.catalog}/sales"
        call("catalogs", {"name": self.catalog, "storage_root": (folder / "managed").as_uri()})
        call("schemas", {"name": "sales", "catalog_name": self.catalog})

    def register(self, path, name="orders", format="DELTA"):
        column = {"name": "id", "type_text": "bigint", "type_name": "LONG", "position": 0}
        table = {"name": name, "catalog_name": self.catalog, "schema_name": "sales"}
        table |= {"table_type": "EXTERNAL", "data_source_format": format}
        columns = [column | {"type_json": json.dumps(field("id"))}]
        call("tables", table | {"storage_location": path.as_uri(), "columns": columns})
        return f"{self.url}/{name}"


@pytest.fixture
def schema(server, tmp_path, monkeypatch):
    forget_workspaces(monkeypatch)
    monkeypatch.setenv("DATABRICKS_HOST", f"http://{HOST}")
    monkeypatch.setenv("DATABRICKS_TOKEN", "dummy-token")
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", os.devnull)
    return Schema(tmp_path)


@pytest.mark.parametrize("folder", ["orders", "café orders"])
def test_an_external_tables_life(schema, tmp_path, watch, folder):
    path = tmp_path / folder
    append(path, 1)
    watching = watch(schema.register(path))
    assert poll(watching) + poll(watching) == ["enrollment ->0"]
    append(path, 2)
    compact(path)
    [event] = watching.poll(accept)
    assert ChangeSet.from_event(event).read().read_all()["id"].to_pylist() == [2]

    call(f"tables/{schema.catalog}.sales.orders", method="DELETE")
    with pytest.raises(TableNotFoundError):
        poll(watching)
    shutil.rmtree(path)
    append(path, 9)
    url = schema.register(path)
    assert poll(watching) == ["recreated 1->0"]
    assert tuples(url, None) == [(9, "insert")]


def test_a_managed_tables_commits_are_seen_once_the_catalog_accepts_them(schema, tmp_path, watch):
    tables = f"delta/v1/catalogs/{schema.catalog}/schemas/sales"
    staging = call(f"{tables}/staging-tables", {"name": "orders"}).json()
    required, now = staging["required-protocol"], time.time_ns() // 10**6
    properties = {name: value for name, value in staging["required-properties"].items() if value}
    table = Writer(tmp_path / "draft", field("id"))
    table.path, table.head = Path(urlsplit(staging["location"]).path), -1
    staged = table.path / "_delta_log/_staged_commits"
    staged.mkdir(parents=True)
    features = {f"{each}Features": required[f"{each}-features"] for each in ("reader", "writer")}
    table.commit(
        info("CREATE TABLE", inCommitTimestamp=now),
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        metadata(table.id, **properties),
    )
    created = {"name": "orders", "table-type": "MANAGED", "location": staging["location"]}
    created |= {"columns": struct_of(field("id")), "properties": properties, "protocol": required}
    call(f"{tables}/tables", created | {"last-commit-timestamp-ms": now})

    def stage(version, id):
        file = staged / f"{version:020}.{uuid.uuid4()}.json"
        actions = [info("WRITE", inCommitTimestamp=now + version), add(table.file({"id": [id]}))]
        size = file.write_text("\n".join(map(json.dumps, actions)))
        commit = {"version": version, "file-name": file.name, "file-size": size}
        return commit | dict.fromkeys(["timestamp", "file-modification-timestamp"], now + version)

    def ratify(commit):
        same_table = {"type": "assert-table-uuid", "uuid": staging["table-id"]}
        update = {"action": "add-commit", "commit": commit}
        call(f"{tables}/tables/orders", {"requirements": [same_table], "updates": [update]})

    watching = watch(f"{schema.url}/orders")
    assert poll(watching) == ["enrollment ->0"]
    stage(1, id=-1)
    assert poll(watching) == []
    ratify(stage(1, id=1))
    ratify(stage(2, id=2))
    assert poll(watching) == ["new_version 0->2"]
    assert tuples(f"{schema.url}/orders", 0) == [(1, "insert"), (2, "insert")]


def test_a_wildcard_finds_delta_tables_past_the_first_page(schema, tmp_path):
    for number in range(101):
        schema.register(tmp_path / f"a{number}", f"a{number}")
    schema.register(tmp_path / "notes", "z_notes", format="CSV")
    append(tmp_path / "orders")
    url = schema.register(tmp_path / "orders", "z_orders")
    events = cli.json_lines("watch", f"databricks://{HOST}/{schema.catalog}/*/z*", "--once")
    assert [event["table"] for event in events] == [url]


def test_the_route_is_described(schema, tmp_path):
    append(tmp_path / "orders")
    with Table(schema.register(tmp_path / "orders")) as table:
        assert table.describe().route == "Unity Catalog and storage"
