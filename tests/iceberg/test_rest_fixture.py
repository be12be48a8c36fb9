"""Against the REST server of Iceberg's own Java project."""

import uuid

import pyarrow as pa
import pytest
import requests
from pyiceberg.catalog import load_catalog

from tablewatch import ChangeSet, Table, TableNotFoundError
from tablewatch_cdc import apply
from tests.support import cli
from tests.support.java_servers import class_path, java_server
from tests.support.watching import accept, poll

pytestmark = pytest.mark.iceberg_rest

URI = "http://127.0.0.1:8181"
ARTIFACTS = [
    "org.apache.iceberg:iceberg-open-api:1.11.0:test-fixtures",
    "org.apache.iceberg:iceberg-core:1.11.0",
    "org.apache.iceberg:iceberg-core:1.11.0:tests",
    "org.eclipse.jetty.ee10:jetty-ee10-servlet:12.1.15",
    "org.eclipse.jetty.compression:jetty-compression-server:12.1.15",
    "org.eclipse.jetty.compression:jetty-compression-gzip:12.1.15",
    "org.apache.hadoop:hadoop-client-api:3.4.2",
    "org.apache.hadoop:hadoop-client-runtime:3.4.2",
    "org.xerial:sqlite-jdbc:3.50.3.0",
]


def rows(*ids):
    return pa.table({"id": pa.array(ids, pa.int64())})


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """Starts the server, and gives the SQLite file that it keeps its catalog in."""
    folder = tmp_path_factory.mktemp("rest")
    env = {"CATALOG_WAREHOUSE": f"file://{folder}/w", "CATALOG_URI": f"jdbc:sqlite:{folder}/c.db"}
    jars, main = class_path("iceberg-rest", ARTIFACTS), "org.apache.iceberg.rest.RESTCatalogServer"
    with java_server(jars, main, folder=folder, ready_url=f"{URI}/v1/config", env=env):
        yield folder / "c.db"


@pytest.fixture
def catalog(database, monkeypatch):
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", URI)
    return load_catalog("lake", uri=URI)


@pytest.fixture
def space(catalog):
    name = f"n{uuid.uuid4().hex}"
    catalog.create_namespace(name)
    return name


@pytest.fixture
def table(catalog, space):
    return catalog.create_table((space, "t"), rows().schema)


@pytest.fixture
def replies(monkeypatch):
    """Every reply that this process receives from now on."""
    seen, send = [], requests.Session.send

    def record(session, request, **options):
        seen.append(send(session, request, **options))
        return seen[-1]

    monkeypatch.setattr(requests.Session, "send", record)
    return seen


def test_a_tables_life_is_reported(catalog, space, table, watching):
    watch = watching(f"iceberg://lake/{space}.t")

    def changes():
        return [event.change for event in watch.poll(accept)]

    assert changes() == []
    table.append(rows(1, 2))
    first = table.current_snapshot().snapshot_id
    assert changes() == ["new_version"]
    table.append(rows())
    assert changes() == []
    table.delete("id = 1")
    [event] = watch.poll(accept)
    assert ChangeSet.from_event(event).read().read_all().to_pylist() == [
        {"id": 1, "_change_type": "delete"}
    ]
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    assert changes() == ["rollback"]
    catalog.drop_table(table.name())
    with pytest.raises(TableNotFoundError):
        changes()
    catalog.create_table(table.name(), rows().schema).append(rows(1))
    assert changes() == ["recreated"]


def test_an_idle_poll_is_not_modified_and_no_poll_asks_for_credentials(
    space, table, watching, replies
):
    table.append(rows(1))
    assert "gzip" in requests.get(f"{URI}/v1/namespaces/{space}/tables/t").headers["ETag"]
    replies.clear()
    poll(watching(f"iceberg://lake/{space}.t"))
    assert not any("X-Iceberg-Access-Delegation" in each.request.headers for each in replies)
    replies.clear()
    assert poll(watching(f"iceberg://lake/{space}.t")) == []
    assert [each.status_code for each in replies] == [304]


def test_wildcards_find_namespaces_of_any_name(catalog, space, tmp_path):
    names = ["a b", "a+b", "plain", "équipe", "販売"]
    for name in names:
        for levels in ([space, name], [space, name, "x"]):
            requests.post(f"{URI}/v1/namespaces", json={"namespace": levels}).raise_for_status()
        catalog.create_table((space, name, "x", "t"), rows().schema).append(rows(1))
    pattern = f"iceberg://lake/{space}.*.*.t"
    events = cli.json_lines("watch", pattern, "--once", "--state", tmp_path / "state.db")
    assert {event["table"] for event in events} == {
        Table(f"iceberg://lake/{space}.{name}.x.t").url for name in names
    }


def test_javas_sql_catalog_is_set_by_variable(database, space, table, monkeypatch):
    table.append(rows(1))
    monkeypatch.setenv("PYICEBERG_CATALOG__REST_BACKEND__URI", f"sqlite:///{database}")
    head = Table(f"iceberg://rest_backend/{space}.t").history().head
    assert head.version == str(table.current_snapshot().snapshot_id)


def test_a_table_is_mirrored_into_the_catalog(catalog, space, table):
    for write in (lambda: table.append(rows(1, 2, 3)), lambda: table.delete("id = 2")):
        write()
        apply(f"iceberg://lake/{space}.t", f"iceberg://lake/{space}.copy", keys="id")
    assert sorted(catalog.load_table((space, "copy")).scan().to_arrow()["id"].to_pylist()) == [1, 3]
