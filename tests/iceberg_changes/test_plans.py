"""A plan is data: made from metadata alone, true of its rows, and readable anywhere."""

import pickle
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg import transforms

from tablewatch import Table
from tablewatch.rows import Plan, Side
from tablewatch_iceberg._changes import IcebergPlanner
from tests.support.iceberg_catalogs import sql_catalog
from tests.support.iceberg_files import BY_REGION, HandTable, column, with_id
from tests.support.iceberg_histories import random_history

EAST, WEST = (BY_REGION, ("east",)), (BY_REGION, ("west",))
ONE, TWO, THREE = ((id, "east", "old") for id in (1, 2, 3))
WORKER = """
import pickle, sys
from tablewatch import Table
from tablewatch.rows import Plan
from tablewatch_iceberg._changes import IcebergPlanner
rows = []
for folder, text in pickle.load(sys.stdin.buffer):
    for side, batch in IcebergPlanner(Table(folder)).run(Plan.from_json(text)):
        rows += [(folder, int(side), tuple(row.values())) for row in batch.to_pylist()]
pickle.dump(rows, sys.stdout.buffer)
"""


def plan_of(location, start=None, end=None, bounds=()):
    with Table(location) as table, closing(IcebergPlanner(table)) as planner:
        end = end or table.history(1).head.version
        return planner.plan(start, end, end, bounds)


def test_splits_with_deletes_are_read_in_a_process_that_has_no_metadata(tmp_path):
    tasks, expected = [], Counter()
    for seed in range(4):
        table, rows = random_history(tmp_path / str(seed), seed, commits=10)
        first, *_, last = rows
        for version, side in ((first, -1), (last, 1)):
            for row in rows[version]:
                expected[str(table.path), tuple(row.values())] += side
        # Planning has no data or delete file to open, and reading has no metadata.
        hidden = shutil.move(table.path / "data", tmp_path / "hidden")
        plan = plan_of(table.path, first, last)
        shutil.move(hidden, table.path / "data")
        shutil.rmtree(table.path / "metadata")
        for part in (replace(plan, splits=[split]) for split in plan.splits):
            assert Plan.from_json(part.to_json()) == part
            tasks.append((str(table.path), part.to_json()))
    assert all(any(kind in text for _, text in tasks) for kind in ("equality_ids", "blob"))
    output = subprocess.check_output([sys.executable, "-c", WORKER], input=pickle.dumps(tasks))
    for folder, side, row in pickle.loads(output):
        expected[folder, row] -= side
    assert not any(expected.values())


def test_a_split_has_its_files_sides_partition_and_exact_count(table):
    gone, stays = table.data([ONE], EAST), table.data([(1, "west", "a"), (2, "west", "b")], WEST)
    first = table.commit(gone, stays)
    new = table.data([ONE, TWO, THREE])
    vector, deletes = table.vector(new, [0]), table.equality_deletes([1], [(1,)], WEST)
    table.commit(new, vector, deletes, remove=[gone])

    def files(*entries):
        return [(each["file_path"], each["file_size_in_bytes"]) for each in entries]

    assert [
        (
            [(f"{table.path}/{file.location}", file.size) for file in split.files],
            *(split.sides, split.partition, split.rows),
        )
        for split in plan_of(table.path, first).splits
    ] == [
        (files(gone), (Side.REMOVED,), {"region": "east"}, 1),
        (files(new, vector), (Side.ADDED,), {}, 2),
        (files(stays, deletes), (Side.REMOVED,), {"region": "west"}, None),
    ]


ROW = {
    "at": datetime(2026, 3, 1, 7, 30, tzinfo=UTC),
    "day": date(1969, 12, 31),
    "price": Decimal("-12.50"),
    "name": "Zoë's long name, of more than sixteen letters",
    "id": 1234,
    "code": 1,
    "seen": datetime(2026, 3, 1, 7, 30, tzinfo=UTC),
    "raw": b"\xff\x00",
    "flag": True,
    "point": {"x": -7},
}


@pytest.fixture
def written(tmp_path):
    return sql_catalog(tmp_path).create_table("sales.orders", pa.Table.from_pylist([ROW]).schema)


def test_partition_fields_have_their_own_names_and_readable_values(written):
    expected = {}
    with written.update_spec() as spec:
        for name, source, transform, value in [
            ("at_hour", "at", transforms.HourTransform(), "2026-03-01-07"),
            ("day_month", "day", transforms.MonthTransform(), "1969-12"),
            ("when", "seen", transforms.IdentityTransform(), "2026-03-01T07:30:00.000000Z"),
            ("price", "price", transforms.IdentityTransform(), "-12.50"),
            ("raw", "raw", transforms.IdentityTransform(), "/wA="),
            ("initials", "name", transforms.TruncateTransform(3), "Zoë"),
            ("hundreds", "id", transforms.TruncateTransform(100), 1200),
            ("only", "code", transforms.BucketTransform(1), 0),
        ]:
            spec.add_field(source, transform, name)
            expected[name] = value
    schema = written.schema().as_arrow()
    written.append(pa.Table.from_pylist([ROW, {}], schema))
    plan = plan_of(written.location())
    assert Plan.from_json(plan.to_json()) == plan
    partitions = [split.partition for split in plan.splits]
    assert sorted(partitions, key=lambda each: bool(each["raw"])) == [
        dict.fromkeys(expected),
        expected,
    ]


@pytest.mark.parametrize(
    ("transform", "stored", "readable"),
    [("year", -1, "1969"), ("day", 20513, "2026-03-01"), ("hour", -1, "1969-12-31-23")],
)
def test_times_are_counted_from_1970(tmp_path, transform, stored, readable):
    spec = [{"source-id": 1, "field-id": 1000, "name": "p", "transform": transform}]
    table = HandTable(tmp_path / "t", columns=[column(1, "at", "timestamp")], specs=[spec])
    table.partition_types["p"] = "int"
    rows = pa.table([[None]], pa.schema([with_id("at", pa.timestamp("us"), 1)]))
    table.commit(table.data(rows, (0, (stored,))))
    assert [split.partition for split in plan_of(table.path).splits] == [{"p": readable}]


def test_bounds_are_given_where_asked_for_and_sure(written):
    written.append(pa.Table.from_pylist([ROW, {"id": 5}], written.schema().as_arrow()))
    [split] = plan_of(written.location(), bounds=[*ROW, "unknown"]).splits
    low, high = split.bounds.pop("name")
    assert low < ROW["name"] < high
    assert split.bounds == {
        "at": ("2026-03-01T07:30:00.000000Z",) * 2,
        "day": ("1969-12-31",) * 2,
        "price": ("-12.50",) * 2,
        "id": (5, 1234),
        "code": (1, 1),
        "seen": ("2026-03-01T07:30:00.000000Z",) * 2,
        "flag": (True, True),
    }
    assert plan_of(written.location()).splits[0].bounds == {}


def test_a_float_that_may_be_nan_has_no_bounds(tmp_path):
    rows = pa.table({"x": [1.0, float("nan")]})
    table = sql_catalog(tmp_path).create_table("sales.orders", rows.schema)
    table.append(rows)
    assert plan_of(table.location(), bounds=["x"]).splits[0].bounds == {}


@pytest.mark.parametrize(("compacted", "expected"), [([TWO], []), ([ONE, TWO], [(*ONE, "insert")])])
def test_a_compaction_under_equality_deletes_is_checked_when_it_is_read(table, compacted, expected):
    old = table.data([ONE, TWO])
    table.commit(old)
    start = table.commit(deletes := table.equality_deletes([1], [(1,)]))
    table.commit(table.data(compacted), remove=[old, deletes], operation="replace")
    plan = plan_of(table.path, start)
    assert [split.maintenance for split in plan.splits] == [True]
    with closing(IcebergPlanner(Table(table.path))) as planner:
        assert bool(list(planner.run(plan))) == bool(expected)
    assert table.changes(start) == expected
    assert [row[:4] for row in table.changes(start, per_commit=True)] == expected


def test_a_range_is_read_whole_if_a_file_that_was_compacted_away_is_gone(table):
    start = table.commit(table.data([ONE]))
    table.commit(replaced := table.data([TWO]))
    table.commit(table.data([TWO]), remove=[replaced], operation="replace")
    (table.path / replaced["file_path"]).unlink()
    assert table.changes(start) == [(*TWO, "insert")]


def test_a_manifest_that_two_lists_describe_differently_is_not_taken_from_the_first(table):
    first = table.commit(data := table.data([ONE]))
    table.commit(table.position_deletes([(data["file_path"], 0)]))
    # The same manifest, listed again with a sequence number that is later than the deletes'.
    listed = table.listed()
    listed[0] = (listed[0][0] | {"sequence_number": 3, "min_sequence_number": 3}, listed[0][1])
    table.commit()
    types = [row[3] for row in table.changes(first, per_commit=True)]
    assert types == ["delete", "insert"]
