"""Tables in SQL, REST and other catalogs, through pyiceberg's real clients."""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from botocore.stub import Stubber
from pyiceberg.catalog.sql import SqlCatalog

from tablewatch import ConfigError, Table, TableError, TableNotFoundError
from tablewatch_iceberg._sources.catalogs import discover, open_catalog
from tests.support import cli
from tests.support.iceberg_catalogs import (
    ROWS,
    append,
    hive_metastore,
    named,
)
from tests.support.watching import accept, poll

URL = "iceberg://lake/sales.orders"


class OtherCatalog(SqlCatalog):
    """A kind of catalog that the plugin has never heard of."""


def test_the_command_line_takes_a_catalog_configured_the_pyiceberg_way(table, catalog, tmp_path):
    (tmp_path / ".pyiceberg.yaml").write_text(
        f"catalog:\n  lake:\n    uri: {catalog.properties['uri']}\n"
    )
    command = ["watch", f"{URL}?branch=main", "--once", "--state", tmp_path / "state.db"]
    [event] = cli.json_lines(*command, env={"PYICEBERG_HOME": str(tmp_path)})
    assert (event["table"], event["table_id"]) == (URL, str(table.metadata.table_uuid))
    assert event["version"] == str(table.current_snapshot().snapshot_id)
    assert event["location"] == table.location()


def test_given_properties_override_configured_ones(table, catalog, monkeypatch):
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", "sqlite://")
    assert named(uri=catalog.properties["uri"]).history().commits


@pytest.mark.parametrize("name", ["my_lake", "my-lake", "My__Lake"])
def test_a_catalog_of_any_name_is_set_by_the_variable_that_the_error_names(
    tmp_path, monkeypatch, name
):
    catalog = SqlCatalog(name, uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("sales")
    head = append(catalog.create_table("sales.orders", ROWS.schema))
    with pytest.raises(ConfigError) as raised:
        Table(f"iceberg://{name}/sales.orders").history()
    monkeypatch.setenv(raised.value.advice.split()[-1].rstrip("."), catalog.properties["uri"])
    assert Table(f"iceberg://{name}/sales.orders").history().head.version == head


def test_spellings_of_a_catalog_table_are_one_table():
    spellings = [f"{URL}/", f"{URL}?branch=main", "ICEBERG://lake/sales/%6Frders"]
    assert {Table(each).url for each in spellings} == {URL}


def test_wrong_names_get_clear_errors(table, catalog):
    with pytest.raises(ConfigError, match="lacks a namespace"):
        Table("iceberg://lake/orders")
    with pytest.raises(ConfigError, match="PYICEBERG_CATALOG__NOWHERE__URI"):
        Table("iceberg://nowhere/sales.orders").history()
    with pytest.raises(TableNotFoundError, match="has no such table"):
        named("iceberg://lake/sales.typo", **catalog.properties).history()


def test_watching_creates_nothing_in_a_database(tmp_path):
    with pytest.raises(TableError, match="cannot be read"):
        named(uri=f"sqlite:///{tmp_path}/other.db").history()
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        assert database.execute("SELECT * FROM sqlite_master").fetchall() == []


def test_an_idle_poll_of_a_sql_catalog_reads_only_the_pointer(table, catalog, watching):
    poll(watching(named(**catalog.properties)))
    Path(table.metadata_location.removeprefix("file://")).unlink()
    assert poll(watching(named(**catalog.properties))) == []
    with pytest.raises(TableError, match="which is missing"):
        named(**catalog.properties).history()


def test_any_other_kind_of_catalog_is_loaded_whole(table, catalog, watching):
    properties = {"py-catalog-impl": f"{__name__}.OtherCatalog", **catalog.properties}
    watch = watching(named(**properties))
    [first] = watch.poll(accept)
    assert poll(watch) == []
    second = append(table)
    assert poll(watch) == [f"new_version {first.version}->{second}"]
    assert "each poll loads the table" in watch.table.describe().warnings[0]


@pytest.mark.parametrize("kind", ["glue", "dynamodb"])
def test_aws_catalogs_are_asked_only_for_the_pointer(table, watching, kind):
    """botocore's stubber stands in for the service."""
    location = table.metadata_location
    properties = {"type": kind, f"{kind}.region": "us-east-1"}
    with pytest.MonkeyPatch.context() as patch:
        ensure = "pyiceberg.catalog.dynamodb.DynamoDbCatalog._ensure_catalog_table_exists_or_create"
        patch.setattr(ensure, lambda self: None)
        client, _ = open_catalog(named(**properties), read_only=True)
    call, reply = {
        "glue": (
            "get_table",
            {"Table": {"Name": "t", "Parameters": {"metadata_location": location}}},
        ),
        "dynamodb": ("get_item", {"Item": {"p.metadata_location": {"S": location}}}),
    }[kind]
    with Stubber(getattr(client, kind)) as stubber:
        stubber.add_response(call, reply)
        stubber.add_response(call, reply)
        watch = watching(named(**properties))
        assert poll(watch) == [f"enrollment ->{table.current_snapshot().snapshot_id}"]
        Path(location.removeprefix("file://")).unlink()
        assert poll(watch) == []


def test_a_hive_metastore_is_asked_only_for_the_pointer(table, watching):
    location = table.metadata_location
    with hive_metastore({("sales", "orders"): location}) as uri:
        watch = watching(named(uri=uri))
        assert poll(watch) == [f"enrollment ->{table.current_snapshot().snapshot_id}"]
        Path(location.removeprefix("file://")).unlink()
        assert poll(watch) == []
        with pytest.raises(TableNotFoundError):
            named("iceberg://lake/sales.typo", uri=uri).history()


@pytest.mark.s3
@pytest.mark.parametrize("credentials", ["the catalog's", "the environment's"])
def test_a_catalogs_table_in_an_object_store(catalog, s3_server, bucket, monkeypatch, credentials):
    files = {
        "s3.endpoint": s3_server.endpoint,
        "s3.region": "us-east-1",
        "s3.access-key-id": os.environ["AWS_ACCESS_KEY_ID"],
        "s3.secret-access-key": os.environ["AWS_SECRET_ACCESS_KEY"],
    }
    writer = SqlCatalog("lake", **catalog.properties, **files)
    head = append(writer.create_table("sales.orders", ROWS.schema, f"{bucket}/orders"))
    if credentials == "the catalog's":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy-key")
        catalog = writer
    assert named(**catalog.properties).history().head.version == head


def test_an_idle_poll_of_a_rest_catalog_is_one_conditional_request(table, server, watching):
    poll(watching(named(uri=server.uri)))
    server.requests.clear()
    assert poll(watching(named(uri=server.uri))) == []
    assert server.requests == [("/v1/main/namespaces/sales/tables/orders", 304)]


def test_a_rest_catalog_without_etags_works_and_says_so(table, server, watching):
    server.etags = False
    watch = watching(named(uri=server.uri))
    [first] = watch.poll(accept)
    assert poll(watch) == []
    second = append(table)
    assert poll(watch) == [f"new_version {first.version}->{second}"]
    assert "no ETag" in watch.table.describe().warnings[0]


def test_many_tables_opened_at_once_share_one_client(table, server):
    with ThreadPoolExecutor(8) as pool:
        heads = set(pool.map(lambda _: named(uri=server.uri).history().head.version, range(8)))
    assert len(heads) == 1
    assert [path for path, _ in server.requests].count("/v1/config") == 1


def test_vended_credentials_reach_no_checkpoint(table, server, watching):
    server.config = {"s3.secret-access-key": "vended-dummy-secret"}
    watch = watching(named(uri=server.uri))
    poll(watch)
    assert "vended" not in repr(watch.checkpoint()).replace("test_vended", "")


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((403, b""), "denies access"),
        ((503, b"token dummy-token-1234 is busy"), "cannot be read"),
        ((200, b"<html>Sign in</html>"), "damaged"),
        ((200, b'{"metadata": {}}'), "damaged"),
    ],
)
def test_a_failing_catalog_is_an_error_and_the_checkpoint_stays(
    table, server, watching, reply, message
):
    watch = watching(named(uri=server.uri, **{"header.X-Token": "dummy-token-1234"}))
    poll(watch)
    before = watch.checkpoint()
    server.reply = lambda: reply
    with pytest.raises(TableError, match=message) as caught:
        poll(watch)
    assert "dummy-token-1234" not in str(caught.value)
    assert watch.checkpoint() == before


@pytest.mark.parametrize("route", ["sql", "rest"])
def test_patterns_find_tables(catalog, server, route):
    for namespace in ("sales.eu", "salts", "é %41", "é %41.eu"):
        catalog.create_namespace(namespace)
    for name in ("sales.orders", ("sales", "odd name.1"), "sales.eu.orders", "salts.orders"):
        catalog.create_table(name, ROWS.schema)
    catalog.create_table("é %41.eu.t", ROWS.schema, f"{catalog.properties['warehouse']}/t")
    options = {"catalog": catalog.properties if route == "sql" else {"uri": server.uri}}

    def found(pattern):
        urls = discover(f"iceberg://lake/{pattern}", options)
        assert all(Table(url, options=options).history().head.table_id for url in urls)
        return [url.removeprefix("iceberg://lake/") for url in urls]

    assert found("sales.*") == ["sales.odd%20name%2E1", "sales.orders"]
    assert found("sal*.ord*") == ["sales.orders", "salts.orders"]
    assert found("*.*.*") == ["sales.eu.orders", "é%20%2541.eu.t"]
    with pytest.raises(TableNotFoundError, match="no such namespace"):
        found("typo.*")
