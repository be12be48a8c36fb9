"""What Delta tables can hold is either read exactly or refused by name."""

import json
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import ChangeSet, ChangeSetError, ConfigError, TableError
from tests.support.change_sets import assert_is_difference, read, scan, tuples
from tests.support.delta_files import Writer, add, field, remove, struct_of

UPDATE = [(1, "new", "delete"), (1, "paid", "insert")]


def vacuum(path):
    DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False)


def test_rows_that_a_rewrite_only_copied_do_not_appear(orders):
    assert tuples(orders, 1, 2) == UPDATE


def test_files_that_did_not_change_are_not_needed(orders):
    untouched = set(DeltaTable(orders, 1).file_uris()) - set(DeltaTable(orders, 0).file_uris())
    (orders / untouched.pop().rpartition("/")[2]).unlink()
    assert tuples(orders, 1, 2) == UPDATE


def test_a_compaction_is_not_read(orders):
    DeltaTable(orders).optimize.compact()
    (orders / DeltaTable(orders).file_uris()[0].rpartition("/")[2]).unlink()
    assert tuples(orders, 1, 3) == UPDATE


def test_either_the_feed_or_the_data_files_are_enough(tmp_path):
    path, copy = tmp_path / "table", tmp_path / "copy"
    rows = pa.table({"id": [1, 2], "status": ["new", "new"]})
    write_deltalake(path, rows, configuration={"delta.enableChangeDataFeed": "true"})
    DeltaTable(path).update({"status": "'paid'"}, predicate="id = 1")
    shutil.copytree(path, copy, ignore=shutil.ignore_patterns("_change_data"))
    for file in path.glob("*.parquet"):
        file.unlink()
    assert tuples(path, 0) == tuples(copy, 0) == UPDATE


def test_a_feed_from_which_deltalake_dropped_changes_is_not_believed(tmp_path):
    rows = pa.table({"id": [1, 1, 1, 2], "n": [0, 0, 5, 0]})
    write_deltalake(tmp_path, rows, configuration={"delta.enableChangeDataFeed": "true"})
    DeltaTable(tmp_path).update({"n": "5"})
    assert_is_difference(
        read(tmp_path, 0), rows.to_pylist(), scan(tmp_path, 1).to_pylist(), ["id", "n"]
    )


def test_appends_that_were_compacted_and_vacuumed_are_read_from_what_is_left(tmp_path):
    DeltaTable.create(tmp_path, pa.schema({"id": pa.int64()}))
    for id in (1, 2):
        write_deltalake(tmp_path, pa.table({"id": [id]}), mode="append")
    DeltaTable(tmp_path).optimize.compact()
    vacuum(tmp_path)
    assert tuples(tmp_path, 0) == [(1, "insert"), (2, "insert")]


def test_vacuumed_files_are_an_error_before_any_row_that_offers_the_reload(orders):
    vacuum(orders)
    changes = ChangeSet.between(orders, 0)
    with pytest.raises(ChangeSetError, match=r"orders: .*VACUUM.*--full"):
        changes.read()
    assert len(changes.full().read().read_all()) == 4


def test_an_expired_start_is_an_error_that_offers_the_reload(orders):
    DeltaTable(orders).create_checkpoint()
    for version in (0, 1):
        (orders / "_delta_log" / f"{version:020}.json").unlink()
    for start in (0, 1):
        with pytest.raises(ChangeSetError, match=r"expired.*--full"):
            read(orders, start)
    assert len(read(orders, None)) == 4


def test_a_half_written_checkpoint_is_passed_over(orders):
    (orders / "_delta_log" / f"{1:020}.checkpoint.parquet").write_bytes(b"PAR1")
    assert tuples(orders, 1, 2) == UPDATE


def test_a_start_far_from_any_checkpoint_is_found(tmp_path):
    table = Writer(tmp_path, field("id"))
    file = table.append({"id": [1]})
    for _ in range(250):
        table.commit({"commitInfo": {}})
    table.commit(remove(file))
    assert tuples(tmp_path, table.head - 1) == [(1, "delete")]


@pytest.mark.parametrize("feed", ["true", "false"])
def test_a_merge_that_adds_a_column_is_no_replacement(tmp_path, feed):
    settings = {"delta.enableChangeDataFeed": feed}
    write_deltalake(tmp_path, pa.table({"id": [1, 2]}), configuration=settings)
    write_deltalake(tmp_path, pa.table({"id": [3]}), mode="append")
    DeltaTable(tmp_path).merge(
        pa.table({"id": [1], "note": ["new"]}), "t.id = s.id", "s", "t", merge_schema=True
    ).when_matched_update_all().execute()
    expected = [(1, "new", "insert"), (1, None, "delete"), (3, None, "insert")]
    assert tuples(tmp_path, 0) == expected
    per_commit = ChangeSet.between(tmp_path, 0).read(per_commit=True).read_all()
    assert per_commit["_commit_version"].to_pylist() == ["1", "2", "2"]


def test_a_replaced_table_is_refused(orders):
    DeltaTable.create(orders, DeltaTable(orders).schema(), mode="overwrite")
    for per_commit in (False, True):
        with pytest.raises(ChangeSetError, match=r"replaced after version 0 \(its id was"):
            read(orders, 0, per_commit=per_commit)


@pytest.mark.parametrize(
    ("start", "end", "error", "message"),
    [
        (2, 1, ConfigError, "version 2 comes after version 1"),
        (0, 9, ChangeSetError, "no version 9: the head is 2"),
        ("-1", 2, ConfigError, "not a Delta version"),
    ],
)
def test_a_range_that_is_none_is_refused(orders, start, end, error, message):
    with pytest.raises(error, match=message):
        read(orders, start, end)


def test_old_rows_take_the_columns_of_the_last_version(tmp_path):
    point = struct_of(field("x", "integer", 3))
    table = Writer(
        tmp_path, field("a", id=1), field("p", point, 2), field("z", id=4), mapping="name"
    )
    stored = pa.array([{"col-3": 5}, None], pa.struct({"col-3": pa.int32()}))
    file = table.append({"col-1": [1, 2], "col-2": stored, "col-4": [0, 0]})
    point = struct_of(field("y", "string", 5), field("renamed", "long", 3))
    table.commit(table.columns(field("p", point, 2), field("b", id=1), field("a", id=6)))
    assert tuples(tmp_path, 1) == []
    table.commit(remove(file))
    assert read(tmp_path, 1).to_pylist() == [
        {"p": {"y": None, "renamed": 5}, "b": 1, "a": None, "_change_type": "delete"},
        {"p": None, "b": 2, "a": None, "_change_type": "delete"},
    ]


def test_fields_are_mapped_inside_lists_and_maps(tmp_path):
    items = {"type": "array", "elementType": struct_of(field("x", id=2)), "containsNull": True}
    type = {"type": "map", "keyType": "string", "valueType": items, "valueContainsNull": True}
    table = Writer(tmp_path, field("m", type, 1), mapping="name")
    stored = pa.map_("string", pa.list_(pa.struct({"col-2": pa.int64()})))
    values = [[("k", [{"col-2": 0}])], None, [], [("k", None), ("l", [None, {"col-2": 1}])]]
    file = table.file({"col-1": pa.array(values, stored)})
    table.commit(add(table.without(file, [0])))
    expected = [None, [], [("k", None), ("l", [None, {"x": 1}])]]
    assert read(tmp_path, 0)["m"].to_pylist() == expected


def test_in_id_mode_a_stored_name_means_nothing(tmp_path):
    table = Writer(tmp_path, field("a", id=1), field("b", id=2), mapping="id")
    stored = pa.schema([pa.field("col-1", pa.int64(), metadata={"PARQUET:field_id": "2"})])
    table.append(pa.table([[7]], schema=stored))
    assert tuples(tmp_path, 0) == [(None, 7, "insert")]
    table.append({"other": [7]})
    with pytest.raises(ChangeSetError, match="no field ids"):
        read(tmp_path, 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"id": ["1"]}, "column 'id' changed from int64 to string"),
        ({"other": [1]}, "none of its columns"),
    ],
)
def test_old_rows_that_do_not_fit_the_new_columns_are_refused(orders, rows, message):
    write_deltalake(orders, pa.table(rows), mode="overwrite", schema_mode="overwrite")
    with pytest.raises(ChangeSetError, match=rf"{message}.*--full"):
        read(orders, 2)


def test_partition_values_of_every_type_come_from_the_log(tmp_path):
    row = {
        "id": 1,
        "flag": True,
        "number": -7,
        "real": 1.5,
        "price": Decimal("12.30"),
        "day": date(2026, 3, 1),
        "instant": datetime(2026, 3, 1, 9, 30, 0, 123456, UTC),
        "wall": datetime.fromisoformat("2026-03-01 09:30"),
        "text": "a=b/c %20+",
        "bytes": b"a\xff",
    }
    rows = pa.Table.from_pylist([row, {"id": 2}])
    write_deltalake(tmp_path, rows, partition_by=list(row)[1:])
    DeltaTable(tmp_path).create_checkpoint()
    DeltaTable(tmp_path).delete()
    assert_is_difference(read(tmp_path, 0), rows.to_pylist(), [], list(row))


@pytest.mark.parametrize("type", ["string", "binary", "long", "date"])
def test_an_empty_partition_value_is_null(tmp_path, type):
    table = Writer(tmp_path, field("id"), field("p", type), partitions=["p"])
    file = table.append({"id": [1]}, {"p": ""})
    assert tuples(tmp_path, 0) == [(1, None, "insert")]
    table.commit(remove(file), add(table.file({"id": [1]}, {"p": None})))
    assert tuples(tmp_path, 1) == []


@pytest.mark.parametrize("commits", ["one", "two", "no remove"])
@pytest.mark.parametrize("deleted", [[], [1]])
def test_a_file_added_again_under_another_partition_moves_its_rows(tmp_path, commits, deleted):
    table = Writer(tmp_path, field("id"), field("day", "string"), partitions=["day"])
    file = table.append({"id": [1, 2]}, {"day": "monday"})
    moved = add(
        table.without(file, deleted) if deleted else file, partitionValues={"day": "friday"}
    )
    if commits == "two":
        table.commit(remove(file))
    table.commit(*[remove(file)] * (commits == "one"), moved)
    left = [(1, "monday", "delete"), (2, "monday", "delete")]
    entered = [(1, "friday", "insert"), (2, "friday", "insert")][: 2 - len(deleted)]
    assert tuples(tmp_path, 1) == sorted(left + entered)


def test_a_file_whose_figures_say_zero_is_still_read(tmp_path):
    table = Writer(tmp_path, field("id"))
    file = table.file({"id": [1]}) | {"size": 0, "stats": '{"numRecords":0}'}
    zeros = {"operation": "WRITE", "operationMetrics": {"numFiles": "0", "numOutputRows": "0"}}
    table.commit({"commitInfo": zeros}, add(file))
    assert tuples(tmp_path, 0) == [(1, "insert")]
    assert len(read(tmp_path, 0, per_commit=True)) == 1


def test_an_empty_feed_is_not_believed_because_its_metrics_say_zero(tmp_path):
    table = Writer(tmp_path, field("id"))
    file = table.append({"id": [1]})
    feed = table.file(pa.schema({"id": pa.int64(), "_change_type": pa.string()}).empty_table())
    about = {"operation": "UPDATE", "engineInfo": "delta-rs:py-1.7.0"}
    about["operationMetrics"] = {"num_updated_rows": 0}
    table.commit({"commitInfo": about}, {"cdc": feed}, remove(file), add(table.file({"id": [2]})))
    assert tuples(tmp_path, 1) == [(1, "delete"), (2, "insert")]


def test_a_column_that_comes_back_is_seen_without_the_highest_column_id(tmp_path):
    table = Writer(tmp_path, field("a", id=1), field("b", id=2), mapping="name")
    table.append({"col-1": [1], "col-2": [5]})
    dropped = table.columns(field("a", id=1))
    del dropped["metaData"]["configuration"]["delta.columnMapping.maxColumnId"]
    table.commit(dropped)
    table.commit(table.columns(field("a", id=1), field("b", id=2)))
    assert tuples(tmp_path, 2) == [(1, 5, "insert"), (1, None, "delete")]


@pytest.mark.parametrize("numbers", [(1, 2), (2, 3), (1, 2, 4)])
def test_rows_are_not_read_from_a_checkpoint_that_lacks_a_part(orders, numbers):
    whole, log = tuples(orders, None), orders / "_delta_log"
    DeltaTable(orders).create_checkpoint()
    checkpoint = log / f"{2:020}.checkpoint.parquet"
    rows = pq.read_table(checkpoint)
    checkpoint.unlink()
    # The part that is missing is the one with the files.
    rows = rows.filter(rows["add"].is_null())
    for number in numbers:
        pq.write_table(rows, log / f"{2:020}.checkpoint.{number:010}.{3:010}.parquet")
    assert tuples(orders, None) == whole != []


def test_a_remove_without_its_partition_takes_it_from_the_add(tmp_path):
    table = Writer(tmp_path, field("id"), field("day", "string"), partitions=["day"])
    file = table.append({"id": [1]}, {"day": "monday"})
    table.commit(remove({"path": file["path"]}))
    assert tuples(tmp_path, 1) == [(1, "monday", "delete")]


def test_a_vector_selects_rows_across_batches_and_row_groups(tmp_path):
    table = Writer(tmp_path, field("id"))
    file = table.append({"id": range(300_000)}, row_group_size=100_000)
    rows = [0, 65_535, 65_536, 99_999, 200_000, 299_999]
    table.commit(remove(file), add(table.without(file, rows)))
    assert read(tmp_path, 1)["id"].to_pylist() == rows
    assert read(tmp_path, None)["id"].to_pylist() == sorted(scan(tmp_path, 2)["id"].to_pylist())


def test_an_inline_vector_with_rusts_padding_is_read(tmp_path):
    table = Writer(tmp_path, field("id"))
    file = table.without(table.file({"id": range(5)}), [3], inline=True)
    vector = file["deletionVector"]
    vector["pathOrInlineDv"] = vector["pathOrInlineDv"][:-5] + "##093"
    table.commit(add(file))
    assert read(tmp_path, 0)["id"].to_pylist() == [0, 1, 2, 4]


def test_a_damaged_vector_or_data_file_is_refused(tmp_path):
    table = Writer(tmp_path, field("id"))
    file = table.append({"id": [1, 2]})
    table.commit(remove(file), add(table.without(file, [1])))
    (vector,) = tmp_path.glob("*.bin")
    content = bytearray(vector.read_bytes())
    content[-6] ^= 1
    vector.write_bytes(content)
    with pytest.raises(ChangeSetError, match="fails its checksum"):
        read(tmp_path, 1)
    (tmp_path / file["path"]).write_bytes(b"not Parquet")
    with pytest.raises(ChangeSetError, match=f"{file['path']} cannot be read"):
        read(tmp_path, 0, 1)


def test_a_malformed_commit_is_an_error(orders):
    changes = ChangeSet.between(orders, 0)
    (orders / "_delta_log" / f"{1:020}.json").write_text('{"add": {"pa')
    with pytest.raises(TableError, match="half-written or malformed"):
        changes.read()


def test_a_shallow_clone_is_read_from_its_source_but_not_from_another_store(tmp_path):
    source = Writer(tmp_path / "a source", field("id"))
    file = source.append({"id": [1]})
    clone, url = Writer(tmp_path / "clone", field("id")), (source.path / file["path"]).as_uri()
    clone.commit(add(file, path=url))
    clone.commit(remove(file, path=url.replace("file://", "file:")))
    assert tuples(clone.path, 0, 1) == [(1, "insert")]
    assert tuples(clone.path, 1, 2) == [(1, "delete")]
    clone.commit(add(file, path="s3://elsewhere/file.parquet"))
    with pytest.raises(ChangeSetError, match="another store"):
        read(clone.path, 2)


def test_what_cannot_be_honoured_is_refused_by_name(tmp_path):
    feature = Writer(tmp_path / "feature", field("id"), features=["teleportation"])
    with pytest.raises(ChangeSetError, match="reader feature teleportation"):
        read(feature.path, None)
    type = Writer(tmp_path / "type", field("span", "interval day"))
    with pytest.raises(ChangeSetError, match="'span' has the type interval day"):
        read(type.path, None)
    variant = Writer(tmp_path / "variant", field("v", "variant"), features=["variantShredding"])
    variant.append({"v": [{"metadata": b"\1\0\0", "value": b"", "typed_value": 1}]})
    with pytest.raises(ChangeSetError, match="'v' is shredded"):
        read(variant.path, None)


def test_ancient_dates_in_sparks_legacy_calendar_are_refused(tmp_path):
    table, footer = Writer(tmp_path, field("day", "date")), {"org.apache.spark.version": "2.4.8"}
    for day in (date(1600, 1, 1), date(1, 1, 1)):
        table.append(pa.table({"day": [day]}).replace_schema_metadata(footer))
    assert tuples(tmp_path, 0, 1) == [(date(1600, 1, 1), "insert")]
    with pytest.raises(ChangeSetError, match="legacy calendar"):
        read(tmp_path, 1)


def test_sparks_int96_times_are_read_beyond_the_range_of_nanoseconds(tmp_path):
    table, time = Writer(tmp_path, field("at", "timestamp")), datetime(9999, 12, 31, tzinfo=UTC)
    table.append({"at": [time]}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert tuples(tmp_path, 0) == [(time, "insert")]


def test_each_commit_has_its_version_and_time(orders):
    def time(version):
        lines = (orders / "_delta_log" / f"{version:020}.json").read_text().splitlines()
        (info,) = [each["commitInfo"] for each in map(json.loads, lines) if "commitInfo" in each]
        return datetime.fromtimestamp(info["timestamp"] / 1000, UTC)

    rows = read(orders, 0, key="id", per_commit=True).to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        (4, "new", "insert", "1", time(1)),
        (1, "new", "update_preimage", "2", time(2)),
        (1, "paid", "update_postimage", "2", time(2)),
    ]
    assert {row[-2:] for row in tuples(orders, None, 1, per_commit=True)} == {("1", time(1))}


def test_a_column_mark_goes_only_when_a_field_does(tmp_path):
    def marks(value, **how):
        write_deltalake(tmp_path, pa.table({"s": [value]}), **how)
        schema = ChangeSet.between(tmp_path, None).read().schema
        return set(json.loads(schema.metadata[b"tablewatch.column_marks"]))

    first = marks({"a": 1})
    assert first < marks({"a": 1, "b": 2}, mode="append", schema_mode="merge")
    assert first - marks({"b": 2}, mode="overwrite", schema_mode="overwrite")
