"""What a Delta table's log says that a change touched."""

import json

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import ChangeSet, ConfigError
from tests.support.change_sets import tuples
from tests.support.delta_files import Writer, add, field, remove

SAME_COLUMNS = {"added": [], "dropped": [], "renamed": {}, "retyped": []}


def summary(path, start, end=None, by=()):
    return ChangeSet.between(path, start, end).summary(by)


def write(path, day, *ids, **options):
    rows = pa.table({"id": ids, "day": [day] * len(ids), "at": [{"x": each} for each in ids]})
    write_deltalake(path, rows, partition_by="day", **{"mode": "append"} | options)


@pytest.mark.parametrize("feed", ["true", "false"])
def test_maintenance_does_not_widen_it_and_no_data_file_is_needed(tmp_path, feed):
    write(tmp_path, "monday", 1, configuration={"delta.enableChangeDataFeed": feed})
    write(tmp_path, "monday", 2)
    write(tmp_path, "friday", 3)
    write(tmp_path, "sunday", 4, 5)
    write(tmp_path, "friday", 6, 7)
    DeltaTable(tmp_path).optimize.compact()
    DeltaTable(tmp_path).delete("id = 4")
    for file in tmp_path.rglob("*.parquet"):
        file.unlink()
    assert summary(tmp_path, 3, by=["ID", "at.x", "day"]) == {
        "net_rows": 1,
        "files_added": 2,
        "files_removed": 1,
        "partitions": [{"day": "friday"}, {"day": "sunday"}],
        "bounds": {
            "ID": {"min": 4, "max": 7},
            "at.x": {"min": 4, "max": 7},
            "day": {"min": "friday", "max": "sunday"},
        },
        "columns": SAME_COLUMNS,
    }
    assert summary(tmp_path, 4, 5)["partitions"] == []
    assert summary(tmp_path, None)["columns"]["added"] == ["id", "day", "at"]
    with pytest.raises(ConfigError, match="no column 'month'"):
        summary(tmp_path, 3, by="month")


def test_vectors_give_exact_net_rows_even_without_statistics(tmp_path):
    table = Writer(tmp_path, field("id"))
    file = table.file({"id": range(5)}) | {"stats": None}
    table.commit(add(first := table.without(file, [0])))
    table.commit(remove(first), add(table.without(file, [1, 2, 3])))
    found = summary(tmp_path, 1)
    assert (found["net_rows"], found["files_added"], found["files_removed"]) == (-2, 1, 1)
    assert summary(tmp_path, 0)["net_rows"] is None


def test_a_column_that_is_replaced_touches_every_file(tmp_path):
    day = field("day", "string", 2)
    table = Writer(tmp_path, field("n", id=1), day, mapping="name", partitions=["day"])
    stats = {"numRecords": 1, "minValues": {"col-1": 7}, "maxValues": {"col-1": 7}}
    table.commit(add(table.file({"col-1": [7]}, {"col-2": "monday"}), stats=json.dumps(stats)))
    table.commit(table.columns(field("renamed", id=1), day, field("new", id=3)))
    table.commit(table.columns(field("renamed", id=4), day, field("new", id=3)))
    quiet, loud = summary(tmp_path, 1, 2), summary(tmp_path, 2, 3)
    assert quiet["partitions"] == []
    assert quiet["columns"] == SAME_COLUMNS | {"added": ["new"], "renamed": {"n": "renamed"}}
    assert (loud["net_rows"], loud["partitions"]) == (0, [{"day": "monday"}])
    assert loud["columns"] == SAME_COLUMNS | {"added": ["renamed"], "dropped": ["renamed"]}


def test_rows_that_cannot_be_read_still_have_counts_and_columns(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1, 2]}))
    write_deltalake(tmp_path, pa.table({"id": ["a"]}), mode="overwrite", schema_mode="overwrite")
    found = summary(tmp_path, 0, by="id")
    assert (found["net_rows"], found["partitions"], found["bounds"]) == (-1, None, {"id": None})
    assert found["columns"]["retyped"] == ["id"]


def test_a_new_partitioning_gives_the_partitions_of_both(tmp_path):
    table = Writer(tmp_path, field("id"), field("day", "string"), partitions=["day"])
    old = table.append({"id": [1]}, {"day": "monday"})
    table.partitions = ["id"]
    columns = table.columns(field("id"), field("day", "string"))
    table.commit(columns, remove(old), add(table.file({"day": ["friday"]}, {"id": "2"})))
    assert summary(tmp_path, 1)["partitions"] == [{"day": "monday"}, {"id": 2}]


def test_a_column_of_nulls_has_no_bounds_to_add(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1]}))
    write_deltalake(tmp_path, pa.table({"id": pa.nulls(2, pa.int64())}), mode="append")
    assert summary(tmp_path, 0, by="id")["bounds"] == {"id": {"min": None, "max": None}}
    assert summary(tmp_path, None, by="id")["bounds"] == {"id": {"min": 1, "max": 1}}


@pytest.mark.parametrize("feed", ["true", "false"])
@pytest.mark.parametrize("where", ["day = 'friday'", "id >= 3"])
def test_a_condition_needs_no_file_that_cannot_meet_it(tmp_path, feed, where):
    write(tmp_path, "monday", 1, 2, configuration={"delta.enableChangeDataFeed": feed})
    write(tmp_path, "friday", 3, 4)
    DeltaTable(tmp_path).delete("id % 2 = 1")
    for file in tmp_path.rglob("day=monday/*.parquet"):
        file.unlink()
    assert tuples(tmp_path, 1, columns=["id"], where=where) == [(3, "delete")]
