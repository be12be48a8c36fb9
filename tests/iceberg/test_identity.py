"""A table in a catalog has one identity, with which all of its files are reached."""

import pytest
from pyiceberg.catalog.sql import SqlCatalog

from tablewatch import ChangeSet, Table
from tablewatch_cdc import apply
from tablewatch_iceberg._sources.access import CatalogAccess
from tablewatch_iceberg._sources.properties import storage_options
from tests.support.iceberg_catalogs import RestServer, named
from tests.support.iceberg_files import HandTable
from tests.support.s3 import ACCESS_KEY, SECRET_KEY

URL = "iceberg://lake/sales.orders"
AZURE = "abfss://data@lake.dfs.core.windows.net"


@pytest.mark.parametrize(
    ("store", "properties", "options"),
    [
        ("s3://lake", {"uri": "sqlite://", "gcs.oauth2.token": "other"}, {}),
        (
            "s3://lake",
            {"client.region": "a", "s3.region": "b", "client.session-token": "t"},
            {"region": "b", "session_token": "t"},
        ),
        (
            "s3://lake",
            {"s3.endpoint": "127.0.0.1:9", "s3.connect-timeout": "1.5"},
            {"endpoint": "https://127.0.0.1:9", "connect_timeout": "1500ms"},
        ),
        ("gs://lake", {"gcs.oauth2.token": "t"}, {"bearer_token": "t"}),
        (
            AZURE,
            {"adls.sas-token.lake.dfs.core.windows.net": "sig=a", "adls.sas-token.other": "sig=b"},
            {"sas_key": "sig=a"},
        ),
        ("s3://lake", {"s3.region": "a", "s3.signer": "S3V4RestSigner"}, None),
        ("s3://lake", {"s3.region": "a", "client.role-arn": "arn"}, None),
        ("s3://lake", {"py-io-impl": "my.FileIO"}, None),
        ("oss://lake", {}, None),
    ],
)
def test_properties_become_storage_options_where_they_can(store, properties, options):
    assert storage_options(properties, store) == options


def test_vended_credentials_go_by_prefix_and_give_way_to_storage_options():
    def vended(prefix, token):
        return {"prefix": prefix, "config": {"gcs.oauth2.token": token}}

    with RestServer(None) as server:
        server.reply = lambda: (
            200,
            {
                "defaults": {},
                "overrides": {},
                "metadata": {},
                "metadata-location": "gs://a/t/metadata/v1.metadata.json",
                "storage-credentials": [vended("gs://a/t", "own"), vended("gs://a/t/data", "data")],
            },
        )
        given = Table(URL, options={"catalog": {"uri": server.uri}}, storage_options={"a": "b"})
        assert CatalogAccess(given).options("gs://a/t/data/1") == {"a": "b"}
        assert len(server.requests) == 1
        access = CatalogAccess(named(uri=server.uri))
        urls = ["gs://a/t/metadata/1", "gs://a/t/data/1", "gs://b/imported/1"]
        assert [access.options(url)["bearer_token"] for url in urls] == ["own", "data", "own"]
        assert server.headers[-1]["X-Iceberg-Access-Delegation"] == "vended-credentials"


def test_a_catalog_that_cannot_vend_leaves_its_properties(table, server):
    access = CatalogAccess(named(uri=server.uri, **{"gcs.oauth2.token": "configured"}))
    server.refusals = [(400, b"")]
    assert access.options("gs://lake/1") == {"bearer_token": "configured"}
    assert "X-Iceberg-Access-Delegation" not in server.headers[-1]


@pytest.mark.s3
@pytest.mark.parametrize("given", ["storage options", "properties", "properties for pyiceberg"])
def test_a_catalogs_target_is_written_and_read_with_its_own_identity(
    tmp_path, s3_server, bucket, monkeypatch, given
):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy-key")
    catalog = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": bucket}
    keys = {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
    keys |= {"endpoint": s3_server.endpoint, "region": "us-east-1"}
    properties = catalog | {f"s3.{name.replace('_', '-')}": value for name, value in keys.items()}
    arguments = {
        "storage options": {"options": {"catalog": catalog}, "storage_options": keys},
        "properties": {"options": {"catalog": properties}},
        "properties for pyiceberg": {
            "options": {
                "catalog": properties | {"py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO"}
            }
        },
    }[given]
    for id in (1, 2):
        (tmp_path / "feed.jsonl").write_text(f'{{"id": {id}, "at": {id}}}')
        apply(tmp_path / "feed.jsonl", Table(URL, **arguments), keys="id", sequence_by="at")
    changes = ChangeSet.between(Table(URL, **arguments), None)
    assert sorted(changes.read(**arguments).read_all()["id"].to_pylist()) == [1, 2]
    written = SqlCatalog("lake", **properties).load_table("sales.orders")
    assert sorted(written.scan().to_arrow()["id"].to_pylist()) == [1, 2]


@pytest.mark.s3
@pytest.mark.parametrize("per_commit", [False, True])
def test_each_file_is_fetched_once_and_never_asked_for_its_size(
    tmp_path, s3_server, bucket, s3_requests, per_commit
):
    table = HandTable(tmp_path / "orders")
    first, *_ = [table.commit(table.data([(id, "east", "old")])) for id in range(41)]
    s3_server.upload(table.path, f"{bucket}/orders")
    changes = ChangeSet.between(f"{bucket}/orders", first)
    s3_requests.clear()
    assert len(changes.read(per_commit=per_commit).read_all()) == 40
    files = [each for each in s3_requests if each.endswith((".avro", ".parquet"))]
    assert len(files) == len(set(files)) == 80 + (41 if per_commit else 2)
    assert not any(each.startswith("HEAD") for each in s3_requests)
