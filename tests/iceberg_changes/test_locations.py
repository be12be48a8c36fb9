"""Files are read from where the table now lies, with the settings of its catalog if it has one."""

import shutil

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from tablewatch import ChangeSet, ChangeSetError, Table, TableError
from tablewatch_iceberg._sources import access
from tests.support.iceberg_catalogs import RestServer, sql_catalog
from tests.support.iceberg_files import HandTable
from tests.support.s3 import ACCESS_KEY, SECRET_KEY

ONE, TWO = (1, "east", "old"), (2, "east", "old")


def written_at(location, folder):
    """A table in `folder` whose metadata says that it lies at `location`. It holds `TWO`."""
    table = HandTable(folder)
    table.metadata["location"] = str(location)
    data = table.data([ONE, TWO])
    table.commit(data, table.position_deletes([(data["file_path"], 0)]))
    return table


def ids(table, **options):
    with Table(table, **options) as opened:
        changes = ChangeSet.between(opened, None)
    return sorted(changes.read(**options).read_all()["id"].to_pylist())


def test_a_copy_is_read_from_its_own_folder(tmp_path):
    original = written_at(tmp_path / "orders", tmp_path / "orders")
    copy = shutil.copytree(original.path, tmp_path / "a copy %41")
    for file in original.path.glob("*/*"):
        file.write_bytes(b"spoilt")
    assert ids(copy) == ids(copy / "metadata/v2.metadata.json") == [2]


@pytest.mark.parametrize("location", ["s3a://lake/t", "hdfs://127.0.0.1:9/t", "file:/t", "./a/t"])
def test_a_moved_table_is_read_wherever_it_was_written(tmp_path, location):
    assert ids(written_at(location, tmp_path / "orders").path) == [2]


def test_files_may_carry_an_earlier_name_of_the_folder(tmp_path):
    table = written_at("/first/name", tmp_path / "orders")
    table.metadata["location"] = "s3://lake/second"
    table.commit(table.data([ONE]))
    assert ids(table.path) == [1, 2]


def test_files_outside_the_folder_are_read_in_place(tmp_path, table):
    other = HandTable(tmp_path / "orders_elsewhere")
    table.commit(other.data([ONE]))
    assert ids(table.path) == ids(shutil.move(table.path, tmp_path / "moved")) == [1]


def test_a_moved_table_does_not_reach_back_to_another_store(tmp_path):
    table = written_at("s3://lake/orders", tmp_path / "orders")
    table.commit(table.data([ONE]) | {"file_path": "s3://lake/imported/1.parquet"})
    with pytest.raises(ChangeSetError, match=r"imported/1.parquet, which is outside its folder"):
        ids(table.path)


def test_a_table_is_read_through_its_catalog_and_on_its_branch(tmp_path):
    catalog = sql_catalog(tmp_path)
    table = catalog.create_table("sales.orders", pa.schema([("id", pa.int64())]))
    table.append(pa.table({"id": [1]}))
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "audit").commit()
    table.append(pa.table({"id": [2]}), branch="audit")
    with RestServer(catalog) as server:
        for uri in (catalog.properties["uri"], server.uri):
            options = {"catalog": {"uri": uri}}
            assert ids("iceberg://lake/sales.orders", options=options) == [1]
            assert ids("iceberg://lake/sales.orders?branch=audit", options=options) == [1, 2]


def _properties(server):
    keys = {"s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": SECRET_KEY}
    return {"s3.endpoint": server.endpoint, "s3.region": "us-east-1", **keys}


@pytest.fixture(params=["whole", "in ranges"])
def either_way(request, monkeypatch):
    if request.param == "in ranges":
        monkeypatch.setattr("tablewatch._storage.base.SMALL_FILE", 0)


@pytest.mark.s3
@pytest.mark.usefixtures("either_way")
def test_a_table_is_read_on_s3(tmp_path, s3_server, bucket):
    properties = {"uri": f"sqlite:///{tmp_path}/catalog.db", **_properties(s3_server)}
    catalog = SqlCatalog("lake", warehouse=bucket, **properties)
    catalog.create_namespace("sales")
    rows = pa.table({"id": [1, 2, 3], "region": ["a/b c", "100%", "é+"]})
    table = catalog.create_table("sales.orders", rows.schema)
    table.update_spec().add_identity("region").commit()
    table.append(rows)
    table.delete("id = 1")
    assert ids(table.location()) == [2, 3]
    assert ids("iceberg://lake/sales.orders", options={"catalog": properties}) == [2, 3]
    only_catalog = {"catalog": {"uri": properties["uri"]}}
    assert ids("iceberg://lake/sales.orders", options=only_catalog) == [2, 3]
    s3_server.delete(f"{table.location()}/data")
    with pytest.raises(ChangeSetError, match=r"parquet is (missing|gone)"):
        ids(table.location())


@pytest.mark.s3
def test_a_table_on_s3_reads_no_file_of_this_machine(tmp_path, s3_server, bucket):
    table = written_at(tmp_path / "orders", tmp_path / "orders")
    s3_server.upload(table.path, f"{bucket}/orders")
    assert ids(f"{bucket}/orders") == [2]
    table.commit(HandTable(tmp_path / "other").data([ONE]))
    s3_server.upload(table.path, f"{bucket}/orders")
    with pytest.raises(ChangeSetError, match="outside its folder and its store"):
        ids(f"{bucket}/orders")


@pytest.mark.s3
@pytest.mark.usefixtures("either_way")
def test_a_rest_catalogs_credentials_are_used_and_renewed(tmp_path, s3_server, monkeypatch):
    location = f"{s3_server.new_bucket()}/orders"
    table = written_at(location, tmp_path / "orders")
    s3_server.upload(table.path, location)
    config = _properties(s3_server)

    def reply():
        credentials = [{"prefix": location, "config": config}]
        return 200, {
            "defaults": {},
            "overrides": {},
            "metadata-location": f"{location}/metadata/v2.metadata.json",
            "metadata": table.metadata,
            "storage-credentials": credentials,
        }

    with RestServer(None) as server:
        server.reply = reply
        options = {"catalog": {"uri": server.uri}}
        assert ids("iceberg://lake/sales.orders", options=options) == [2]

        monkeypatch.setattr(access, "RENEW_SECONDS", 0)
        changes = ChangeSet.between(Table("iceberg://lake/sales.orders", options=options), None)
        stream = changes.read(options=options)
        config["s3.secret-access-key"] = "a-revoked-secret"
        with pytest.raises(TableError, match="denied") as raised:
            stream.read_all()
        assert "a-revoked-secret" not in str(raised.value)
