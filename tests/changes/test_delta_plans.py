"""Plans of a Delta table: made from the log alone, and read wherever they are sent."""

import json
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import Table
from tablewatch.rows import Plan, Side
from tablewatch_delta._changes import DeltaPlanner
from tests.support.change_sets import tuples
from tests.support.delta_files import Writer, add, field, remove, struct_of

FEED = {"delta.enableChangeDataFeed": "true"}
WORKER = """
import json, sys
from tablewatch import Table
from tablewatch.rows import Plan
from tablewatch_delta._changes import DeltaPlanner

rows = DeltaPlanner(Table(sys.argv[1]).storage).run(Plan.from_json(sys.stdin.read()))
print(json.dumps([[side, *row.values()] for side, batch in rows for row in batch.to_pylist()]))
"""


def plan(path, start, end, bounds=()):
    start = None if start is None else str(start)
    return DeltaPlanner(Table(path).storage).plan(start, str(end), str(end), bounds)


def rows_of(path, plan):
    batches = DeltaPlanner(Table(path).storage).run(Plan.from_json(plan.to_json()))
    return sorted((side, *row.values()) for side, batch in batches for row in batch.to_pylist())


def test_a_plan_is_read_by_a_process_that_has_no_log(tmp_path):
    columns = field("id", id=1), field("day", "string", 2)
    table = Writer(tmp_path, *columns, mapping="name", partitions=["day"])
    file = table.append({"col-1": [1, 2, 3]}, {"col-2": "monday"})
    table.commit(remove(file), add(table.without(file, [1])))
    table.commit(table.columns(field("key", id=1), columns[1]))
    table.append({"col-1": [4]}, {"col-2": "friday"})
    text = plan(tmp_path, 1, 4).to_json()
    (tmp_path / "_delta_log").rename(tmp_path / "aside")
    command = [sys.executable, "-c", WORKER, tmp_path]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == [[-1, 2, "monday"], [1, 4, "friday"]]


@pytest.mark.parametrize("columns", [["day"], ["note", "id"], ["day", "id"]])
@pytest.mark.parametrize("feed", ["true", "false"])
def test_a_plan_is_read_with_only_some_of_its_columns(tmp_path, columns, feed):
    row = {"id": 1, "day": "monday", "note": "a"}
    settings = {"delta.enableChangeDataFeed": feed}
    rows = pa.Table.from_pylist([row, row | {"id": 2}])
    write_deltalake(tmp_path, rows, partition_by="day", configuration=settings)
    DeltaTable(tmp_path).delete("id = 1")
    whole = plan(tmp_path, 0, 1)
    narrow = replace(whole, schema=pa.schema(map(whole.schema.field, columns)))
    places = [list(row).index(name) + 1 for name in columns]
    expected = sorted((each[0], *(each[at] for at in places)) for each in rows_of(tmp_path, whole))
    assert rows_of(tmp_path, narrow) == expected != []


def test_planning_opens_no_data_file(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1, 2]}), configuration=FEED)
    DeltaTable(tmp_path).update({"id": "5"}, predicate="id = 1")
    before = plan(tmp_path, 0, 1)
    for file in tmp_path.rglob("*.parquet"):
        file.unlink()
    assert plan(tmp_path, 0, 1) == before
    assert [split.files[0].location.partition("/")[0] for split in before.splits] == [
        "_change_data"
    ]
    assert [split.sides for split in before.fallback().splits] == [(Side.REMOVED,), (Side.ADDED,)]


def test_a_plan_holds_none_of_the_tables_properties(tmp_path):
    table = Writer(tmp_path, field("id"))
    changed = table.columns(field("id"))
    changed["metaData"]["configuration"]["fs.s3a.secret.key"] = "hunter2"
    table.commit(changed, add(table.file({"id": [1]})))
    assert "hunter2" not in plan(tmp_path, 0, 1).to_json()


@pytest.mark.parametrize("partition_by", [None, "id"])
def test_a_split_passes_over_a_feed_that_dropped_changes_by_itself(tmp_path, partition_by):
    rows = pa.table({"id": [1, 1, 2], "n": [0, 5, 0]})
    write_deltalake(tmp_path, rows, configuration=FEED, partition_by=partition_by)
    DeltaTable(tmp_path).update({"n": "5"})
    expected = [(-1, 1, 0), (-1, 1, 5), (-1, 2, 0), (1, 1, 5), (1, 1, 5), (1, 2, 5)]
    assert rows_of(tmp_path, plan(tmp_path, 0, 1)) == expected


def test_a_whole_feed_in_several_files_is_believed(tmp_path):
    rows = pa.table({"id": [1, 2, 3], "n": [0, 0, 0]})
    write_deltalake(tmp_path, rows, configuration=FEED, partition_by="id")
    DeltaTable(tmp_path).update({"n": "5"})
    for file in tmp_path.glob("id=*/*.parquet"):
        file.unlink()
    [split] = plan(tmp_path, 0, 1).splits
    assert (len(split.files), split.partition) == (3, None)
    assert len(tuples(tmp_path, 0)) == 6


def test_a_split_has_its_files_sides_rows_and_partition(tmp_path):
    table = Writer(tmp_path, field("id"), field("day", "date"), partitions=["day"])
    file = table.append({"id": [1, 2, 3]}, {"day": "2026-03-01"})
    fewer = table.without(file, [0])
    table.commit(remove(file), add(fewer))
    table.commit(remove(fewer), add(table.without(file, [1, 2])))
    table.commit(add(table.file({"id": [4]}, {"day": ""}), stats=None))

    def brief(start, end):
        whole = plan(tmp_path, start, end)
        [split] = whole.splits
        assert split.rows in (None, len(rows_of(tmp_path, replace(whole, splits=[split]))))
        return len(split.files), split.sides, split.rows, split.partition

    day = {"day": "2026-03-01"}
    assert plan(tmp_path, 0, 1).splits[0].files[0].size == file["size"]
    assert brief(0, 1) == (1, (Side.ADDED,), 3, day)
    assert brief(None, 2) == (2, (Side.ADDED,), 2, day)
    assert brief(1, 2) == (2, (Side.REMOVED,), 1, day)
    assert brief(2, 3) == (3, (Side.REMOVED, Side.ADDED), None, day)
    assert brief(3, 4) == (1, (Side.ADDED,), None, {"day": None})


@pytest.mark.parametrize("stats", ["commit", "json", "struct"])
def test_a_removed_file_has_the_bounds_of_its_add(tmp_path, stats):
    rows = {
        "id": [3, 1],
        "day": [date(2026, 3, 4), date(2026, 3, 1)],
        "at": [datetime(2026, 3, 1, 7, tzinfo=UTC), datetime(2026, 3, 4, 9, 0, 0, 999, UTC)],
        "price": pa.array([Decimal("0.10"), Decimal("12.30")], pa.decimal128(9, 2)),
        "place": [{"city": "Bern"}, {"city": "Oslo"}],
        "real": [1.0, float("nan")],
        "part": [7, 7],
    }
    as_struct = str(stats == "struct").lower()
    settings = FEED | {
        "delta.checkpoint.writeStatsAsStruct": as_struct,
        "delta.checkpoint.writeStatsAsJson": str(stats != "struct").lower(),
    }
    write_deltalake(tmp_path, pa.table(rows), partition_by="part", configuration=settings)
    if stats != "commit":
        DeltaTable(tmp_path).create_checkpoint()
        [checkpoint] = tmp_path.glob("_delta_log/*.parquet")
        fields = pq.read_schema(checkpoint).field("add").type
        assert (fields.get_field_index("stats") < 0) == (stats == "struct")
    DeltaTable(tmp_path).delete("id > 0")

    [split] = plan(tmp_path, 0, 1, [*rows, "place.city", "unknown"]).splits
    assert (split.rows, split.partition) == (2, {"part": 7})
    assert split.bounds == {
        "id": (1, 3),
        "day": ("2026-03-01", "2026-03-04"),
        "at": ("2026-03-01T07:00:00.000000Z", "2026-03-04T09:00:00.001000Z"),
        "price": ("0.10", "12.30"),
        "place.city": ("Bern", "Oslo"),
        "part": (7, 7),
    }
    assert plan(tmp_path, None, 0).splits[0].bounds == {}


@pytest.mark.parametrize("kept", ["a" * 32, "a" * 32 + "\ufffd", "a" * 32 + "\x7f"])
def test_a_text_that_statistics_cut_short_is_within_its_bounds(tmp_path, kept):
    table, text = Writer(tmp_path, field("note", "string")), "a" * 32 + "\U0001f600"
    stats = {"minValues": {"note": "a" * 32}, "maxValues": {"note": kept}}
    table.commit(add(table.file({"note": [text]}), stats=json.dumps(stats)))
    low, high = plan(tmp_path, 0, 1, ["note"]).splits[0].bounds["note"]
    assert low <= text <= high


def test_bounds_follow_a_column_through_a_rename_and_a_widening(tmp_path):
    table = Writer(tmp_path, field("p", struct_of(field("d", "date", 2)), 1), mapping="name")
    day = {"col-1": {"col-2": "2026-03-01"}}
    file = table.file({"col-1": [{"col-2": date(2026, 3, 1)}]})
    table.commit(add(file, stats=json.dumps({"minValues": day, "maxValues": day})))
    table.commit(table.columns(field("q", struct_of(field("at", "timestamp_ntz", 2)), 1)))
    [split] = plan(tmp_path, 0, 2, ["q.at", "p.d"]).splits
    assert split.bounds == {"q.at": ("2026-03-01T00:00:00.000000",) * 2}


@pytest.mark.parametrize(
    "stats",
    [
        "",
        "{not JSON",
        "[]",
        '{"numRecords": "many"}',
        '{"minValues": {"id": "x", "s": 1}, "maxValues": {"id": 1, "s": 2}}',
        '{"minValues": {"id": 1, "numRecords": 7}, "maxValues": null}',
    ],
)
def test_statistics_that_cannot_be_read_are_unknown(tmp_path, stats):
    table = Writer(tmp_path, field("id"), field("s", "string"))
    table.commit(add(table.file({"id": [1], "s": ["a"]}), stats=stats))
    [split] = plan(tmp_path, 0, 1, ["id", "s"]).splits
    assert (split.rows, split.partition, split.bounds) == (None, {}, {})
    assert tuples(tmp_path, 0) == [(1, "a", "insert")]
