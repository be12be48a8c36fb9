"""The offsets and batches of a stream, asked for as Spark asks. tests/spark runs real queries."""

import json
import shutil
from functools import partial

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.types import StringType

from tablewatch import ChangeSetError, CheckpointError, ConfigError, Table, TableRecreatedError
from tablewatch._changes.spread.stream import Stream
from tests.support.iceberg_catalogs import compact, expire, sql_catalog


class Query:
    def __init__(self, table, at=None, **options):
        self.stream, self.at = Stream(partial(Table, table), **options), at
        if at:
            assert self.stream.tasks(at, at) is None

    def batch(self):
        """Its rows, oldest commit first. None if Spark would run no batch."""
        end = json.loads(json.dumps(self.stream.next_offset()))
        start, self.at = self.at or self.stream.first_offset(), end
        return None if start == end else self.between(start, end)

    def between(self, start, end):
        job, self.tasks = self.stream.tasks(start, end) or (None, [])
        self.rows = [r for task in self.tasks for b in job.read([task]) for r in b.to_pylist()]
        self.rows.sort(key=lambda row: (row["_commit_timestamp"], row["id"], row["_change_type"]))
        return [(row["_change_type"], row["id"]) for row in self.rows]


def ids(*numbers, **others):
    return pa.table({"id": pa.array(numbers, pa.int64()), **others})


def test_a_stream_is_the_whole_table_and_then_bounded_commits_across_restarts(tmp_path):
    append = partial(write_deltalake, tmp_path, mode="append")
    append(ids(1, 2))
    append(ids(3))
    query = Query(tmp_path, max_commits=2)
    assert query.batch() == [("insert", 1), ("insert", 2), ("insert", 3)]
    assert query.batch() is None
    DeltaTable(tmp_path).optimize.compact()
    assert query.batch() == []
    assert query.tasks == []
    before = query.at
    DeltaTable(tmp_path).delete("id = 2")
    append(ids(4))
    DeltaTable(tmp_path).optimize.compact()
    append(ids(5))
    append(ids(1, 6), mode="overwrite")
    append(ids(7))
    assert query.batch() == [("delete", 2), ("insert", 4)]
    restarted = Query(tmp_path, query.at, max_commits=2)
    restarted.between(before, query.at)
    assert restarted.rows == query.rows
    deletes = [("delete", each) for each in (3, 4, 5)]
    assert restarted.batch() == [("insert", 5), *deletes, ("insert", 6)]
    assert [restarted.batch(), restarted.batch()] == [[("insert", 7)], None]
    assert Query(tmp_path, from_version="7").batch() == [("insert", 7)]
    with pytest.raises(ConfigError, match="no such version"):
        Query(tmp_path, from_version="99").batch()


def test_a_commit_is_shared_out_by_partition_unless_a_key_could_move(tmp_path):
    write_deltalake(tmp_path, ids(1, 2, 3, day=list("abb")), partition_by="day")
    write_deltalake(tmp_path, ids(1, 2, 3, day=list("aab")), mode="overwrite")
    for key, tasks, types in [
        ([], 2, ["delete", "insert"]),
        (["ID", "Day"], 2, ["delete", "insert"]),
        (["id"], 1, ["update_postimage", "update_preimage"]),
    ]:
        query = Query(tmp_path, key=key, from_version="0")
        assert query.batch() == [(type, 2) for type in types]
        assert len(query.tasks) == tasks


def test_iceberg_gives_overwrites_and_rollbacks_in_order_and_outlives_expiry(tmp_path):
    table = sql_catalog(tmp_path).create_table("sales.orders", ids().schema)
    query = Query(table.location(), max_commits=1)
    assert query.batch() == []
    table.append(ids(1, 2))
    first = table.current_snapshot().snapshot_id
    table.overwrite(ids(2, 3))
    assert query.batch() == [("insert", 1), ("insert", 2)]
    assert query.batch() == [("delete", 1), ("insert", 3)]
    overwritten = query.rows[0]["_commit_timestamp"]
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    assert query.batch() == [("insert", 1), ("delete", 3)]
    assert query.rows[0]["_commit_timestamp"] > overwritten
    compact(table)
    assert query.batch() == []
    expire(table)
    table.append(ids(4))
    middle = table.current_snapshot().snapshot_id
    table.delete("id = 1")
    table.maintenance.expire_snapshots().by_id(middle).commit()
    query = Query(table.location(), query.at)
    assert query.batch() == [("delete", 1), ("insert", 4)]
    table.append(ids(5))
    expire(table)
    with pytest.raises(ChangeSetError, match=r"expired.* new checkpointLocation"):
        query.batch()


def test_a_recreated_or_other_table_stops_a_stream_also_in_a_repeated_batch(tmp_path):
    for name in ("orders", "other"):
        write_deltalake(tmp_path / name, ids(1))
    query = Query(path := tmp_path / "orders")
    query.batch()
    with pytest.raises(CheckpointError, match="of another table"):
        Query(tmp_path / "other", query.at)
    shutil.rmtree(path)
    for number in range(2):
        write_deltalake(path, ids(number), mode="append")
    restarted = Query(path, query.at)
    repeat = partial(restarted.between, restarted.stream.first_offset(), query.at)
    for action in (repeat, restarted.batch, query.batch):
        with pytest.raises(TableRecreatedError, match=r"recreated.* new checkpointLocation"):
            action()
    assert Query(path).batch() == [("insert", 0), ("insert", 1)]


def test_a_stored_offset_is_resumed_and_a_newer_one_is_refused(tmp_path):
    for number in range(2):
        write_deltalake(tmp_path, ids(number), mode="append")
    position = {"table_id": DeltaTable(tmp_path).metadata().id, "version": "0"}
    stored = {"schema": 1, "table": tmp_path.as_uri(), "format": "delta", "position": position}
    query = Query(tmp_path, stored | {"clock": "2999-01-01T00:00:00Z"})
    assert query.batch() == [("insert", 1)]
    assert query.rows[0]["_commit_timestamp"].isoformat() == "2999-01-01T00:00:00.000001+00:00"
    with pytest.raises(CheckpointError, match="newer release"):
        Query(tmp_path, query.at | {"schema": 2})


@pytest.mark.parametrize("path", [("v",), ("s", "a")])
def test_a_column_that_is_replaced_under_its_name_stops_a_stream(tmp_path, path):
    nested = [{"a": "x", "b": "x", "c": "x"}]
    data = ids(1, v=["x"], s=nested, gone=pa.array([nested]), old=["x"])
    table = sql_catalog(tmp_path).create_table("sales.orders", data.schema)
    table.append(data)
    query = Query(table.location())
    query.batch()
    with table.update_schema() as update:
        update.delete_column("gone").delete_column(("s", "c")).rename_column("old", "new")
    table.append(ids(2))
    assert query.batch() == [("insert", 2)]
    table.update_schema().delete_column(path).commit()
    table.update_schema().add_column(path, StringType()).commit()
    table.append(ids())
    with pytest.raises(ChangeSetError, match=r"a column was replaced.* new checkpointLocation"):
        query.batch()
