"""What a change touched, from metadata alone: perhaps wider than the truth, never narrower."""

import shutil
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import combinations
from uuid import UUID

import pyarrow as pa
import pytest

from tablewatch import ChangeSet, ConfigError, Table
from tablewatch.rows import json_values
from tablewatch_iceberg._changes import IcebergPlanner
from tests.support.iceberg_files import BY_REGION, HandTable, column, with_id
from tests.support.iceberg_histories import assert_summary_covers, random_history

EAST, WEST = (BY_REGION, ("east",)), (BY_REGION, ("west",))
ONE, TWO, THREE = ((id, "east", "old") for id in (1, 2, 3))
UNCHANGED = {"added": [], "dropped": [], "renamed": {}, "retyped": []}


def summary(table, start, by=()):
    return ChangeSet.between(table.path, start).summary(by)


@pytest.mark.parametrize("seed", range(4))
def test_a_summary_covers_the_real_rows(tmp_path, seed):
    table, rows = random_history(tmp_path / "orders", seed, commits=7)
    for start, end in combinations([None, *rows], 2):
        assert_summary_covers(ChangeSet.between(table.path, start, end))


def test_a_summary_needs_no_data_file_and_passes_over_compactions(table):
    west, east = table.data([(9, "west", "old")], WEST), table.data([ONE, TWO, THREE], EAST)
    start = table.commit(west, east, first := table.vector(east, [0]))
    table.commit(table.data([(9, "west", "old")], WEST), remove=[west], operation="replace")
    table.commit(table.vector(east, [0, 1]), remove=[first])
    new = table.data([(id, "east", None) for id in (4, 5, 6)], EAST) | {"file_format": "ORC"}
    table.commit(new)
    shutil.rmtree(table.path / "data")
    assert summary(table, start, ["ID", "note"]) == {
        "net_rows": 2,
        "files_added": 1,
        "files_removed": 0,
        "partitions": [{"region": "east"}],
        "bounds": {"ID": {"min": 1, "max": 6}, "note": {"min": "old", "max": "old"}},
        "columns": UNCHANGED,
    }
    with pytest.raises(ConfigError, match="no column 'typo'"):
        summary(table, start, "typo")


def test_a_compaction_under_equality_deletes_does_not_widen_it(table):
    table.commit(old := table.data([(1, "west", "a"), (2, "west", "a")], WEST))
    start = table.commit(table.equality_deletes([1], [(1,)]))
    table.commit(table.data([(2, "west", "a")], WEST), remove=[old], operation="replace")
    table.commit(table.data([THREE], EAST))
    found = summary(table, start)
    assert (found["net_rows"], found["partitions"]) == (1, [{"region": "east"}])


def test_net_rows_are_unknown_where_deletes_may_overlap_or_miss(table):
    start = table.commit(data := table.data([ONE, TWO]))
    table.commit(table.position_deletes([(data["file_path"], 0)]))
    assert summary(table, start)["net_rows"] == -1
    head = table.commit(table.position_deletes([(data["file_path"], 0)]))
    assert summary(table, start)["net_rows"] is None
    table.commit(table.equality_deletes([1], [(2,)]))
    assert summary(table, head)["net_rows"] is None


def test_columns_go_by_id_and_one_that_was_added_again_has_no_old_bounds(tmp_path):
    columns = [column(1, "id", "int"), column(2, "region", "string"), column(3, "note", "string")]
    table = HandTable(tmp_path / "t", columns=columns)
    start = table.commit(old := table.data([ONE]))
    table.evolve(
        [column(1, "id", "long"), column(2, "area", "string"), column(4, "note", "string")]
    )
    table.commit(remove=[old])
    found = summary(table, start, "note")
    assert found["bounds"] == {"note": None}
    assert found["columns"] == {
        "added": ["note"],
        "dropped": ["note"],
        "renamed": {"region": "area"},
        "retyped": ["id"],
    }
    del table.metadata["snapshots"][0]["schema-id"]
    table.save()
    assert summary(table, start)["columns"] is None


def test_a_filter_opens_no_file_of_another_partition(table):
    west = table.data([(9, "west", "old")], WEST) | {"lower_bounds": [], "upper_bounds": []}
    start = table.commit()
    table.commit(west, table.data([ONE, TWO], EAST))
    (table.path / west["file_path"]).write_bytes(b"spoilt")
    for per_commit in (False, True):
        rows = table.changes(
            start, columns=["note", "id"], where="region = 'east'", per_commit=per_commit
        )
        assert [row[:2] for row in rows] == [("old", 1), ("old", 2)]


def _one_partition(tmp_path, type, transform, avro, value):
    """A table whose one file has no bounds of its own for the column `c`."""
    spec = [{"source-id": 2, "field-id": 1000, "name": "p", "transform": transform}]
    columns = [column(1, "id", "long"), column(2, "c", type)]
    table = HandTable(tmp_path / "t", columns=columns, specs=[spec])
    table.partition_types["p"] = avro
    table.commit(
        table.data(pa.table([[1]], pa.schema([with_id("id", pa.int64(), 1)])), (0, (value,)))
    )
    return table


@pytest.mark.parametrize(
    ("type", "transform", "avro", "value", "bounds"),
    [
        ("string", "identity", "string", "a", ("a", "a")),
        ("string", "identity", "string", None, (None, None)),
        ("double", "identity", "double", float("nan"), None),
        ("string", "truncate[2]", "string", "ab", ("ab", "ac")),
        ("string", "truncate[2]", "string", "a", ("a", "a")),
        ("long", "truncate[10]", "long", -10, (-10, -1)),
        ("decimal(9, 2)", "truncate[50]", "bytes", b"\x64", ("1.00", "1.49")),
        ("date", "year", "int", 54, ("2024-01-01", "2024-12-31")),
        ("date", "month", "int", 649, ("2024-02-01", "2024-02-29")),
        (
            "timestamp",
            "day",
            "int",
            1,
            ("1970-01-02T00:00:00.000000", "1970-01-02T23:59:59.999999"),
        ),
        (
            *("timestamptz", "hour", "int", 25),
            ("1970-01-02T01:00:00.000000Z", "1970-01-02T01:59:59.999999Z"),
        ),
        ("date", "month", "int", 0, None),
        ("long", "bucket[4]", "int", 1, None),
    ],
)
def test_a_partition_bounds_its_source_column(tmp_path, type, transform, avro, value, bounds):
    found = summary(_one_partition(tmp_path, type, transform, avro, value), None, "c")["bounds"]
    assert found == {"c": bounds and dict(zip(("min", "max"), bounds, strict=True))}


# The values and their hashes are the examples in Iceberg's specification.
@pytest.mark.parametrize(
    ("type", "value", "hash"),
    [
        ("int", 34, 2017239379),
        ("decimal(9, 2)", Decimal("14.20"), -500754589),
        ("date", date(2017, 11, 16), -653330422),
        ("timestamptz", datetime(2017, 11, 16, 22, 31, 8, tzinfo=UTC), -2047944441),
        ("string", "iceberg", 1210000089),
        ("uuid", UUID("f79c3e09-677c-4bbd-a479-3f349cb785e7"), 1488055340),
    ],
)
@pytest.mark.parametrize("off_by", [0, 1])
def test_a_value_can_only_be_in_its_own_bucket(tmp_path, type, value, hash, off_by):
    bucket = (hash & 0x7FFFFFFF) % 1000 + off_by
    table = _one_partition(tmp_path, type, "bucket[1000]", "int", bucket)
    with closing(IcebergPlanner(Table(table.path))) as planner:
        plan = planner.plan(None, table.head, table.head)
        stored = value.bytes if type == "uuid" else value
        [spelled] = json_values(pa.array([stored], plan.schema.field("c").type))
        assert planner.may_hold(plan, plan.splits[0], "c", spelled) == (not off_by)
        assert planner.may_hold(plan, plan.splits[0], "id", 5)
