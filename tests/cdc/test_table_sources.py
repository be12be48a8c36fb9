"""A table as a feed, and a table whose own history is mirrored."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog import load_catalog
from pyiceberg.types import LongType

from tablewatch import ChangeSetError, ConfigError
from tablewatch_cdc import ApplyError, apply
from tests.support.scd import (
    OPTIONS,
    both_engines,
    feed_table,
    files,
    model,
    read,
    rows,
    shuffled,
    stream,
)


def table(**values):
    return pa.table({"id": list(values), "v": list(values.values())})


def put(source, mode="overwrite", **values):
    write_deltalake(source, table(**values), mode=mode)


def mirror(source, target, **options):
    return apply(source, target, keys="id", scd=2, **options)


def history(target):
    """Each key's values in order, with a dot for each time that it was deleted."""
    found = {}
    records = sorted(read(target).to_pylist(), key=lambda row: (row["id"], row["__START_AT"]))
    for row, after in zip(records, [*records[1:], {}], strict=True):
        end = row["__END_AT"]
        assert end is None or end > row["__START_AT"]
        deleted = end and (row["id"], end) != (after.get("id"), after.get("__START_AT"))
        found[row["id"]] = found.get(row["id"], "") + str(row["v"]) + "." * bool(deleted)
    return found


def set_time(source, version, time):
    path = source / "_delta_log" / f"{version:020}.json"
    actions = [json.loads(line) for line in path.read_text().splitlines()]
    next(each for each in actions if "commitInfo" in each)["commitInfo"]["timestamp"] = time
    path.write_text("".join(json.dumps(each) + "\n" for each in actions))


def test_a_new_mirror_replays_the_commits_from_a_version(source, target):
    for values in [{"a": 0}, {"a": 1, "b": 1}, {"a": 2, "b": 1}, {"a": 3}]:
        put(source, **values)
    with pytest.raises(ConfigError, match=r"not in the table's history.*lists is 0"):
        mirror(source, target, from_version=9)
    with pytest.raises(ConfigError, match="--from does not apply: it is for mirrored"):
        mirror(source, target, from_version=1, sequence_by="v")
    assert not mirror(source, target, from_version=1).history_gap
    assert history(target) == {"a": "123", "b": "1."}
    made = {each["version"]: each["timestamp"] for each in DeltaTable(source).history()}
    assert min(rows(target, "__START_AT")) == (datetime.fromtimestamp(made[1] / 1000, UTC),)

    put(source, a=4)
    assert mirror(source, target, from_version="1").applied == 1
    with pytest.raises(ConfigError, match="the target started from 1"):
        mirror(source, target, from_version=0)


def test_a_replay_starts_at_the_first_version_that_can_be_read(source, target):
    put(source, a=0)
    (vacuumed,) = source.glob("*.parquet")
    for value in (1, 2):
        put(source, a=value)
    vacuumed.unlink()
    assert mirror(source, target, from_version=0).history_gap
    assert history(target) == {"a": "12"}


def test_a_feed_table_is_read_from_where_the_target_stands(source, target):
    records = stream(1, 90)
    for batch in shuffled(records, 1, 3):
        write_deltalake(source, feed_table(batch), mode="append")
        assert apply(source, target, scd=2, **OPTIONS).read == len(batch)
    assert rows(target) == model(records, scd=2)
    before = files(target)
    DeltaTable(source).optimize.compact()
    assert not apply(source, target, scd=2, **OPTIONS).committed
    assert files(target) == before


def test_records_that_leave_a_feed_before_they_are_read_still_count(source, target):
    options = {"keys": "id", "sequence_by": "v", "delete_when": "_change_type = 'delete'"}
    write_deltalake(source, table(a=1).append_column("_change_type", [["insert"]]))
    apply(source, target, **options)
    more = table(a=2, b=2).append_column("_change_type", [["delete", "insert"]])
    write_deltalake(source, more, mode="append")
    DeltaTable(source).delete()
    apply(source, target, **options)
    assert rows(target, "id", "v") == [("b", 2)]


@pytest.mark.parametrize("each_time", [True, False])
def test_a_mirror_has_every_commit_and_an_overwrite_invents_nothing(source, target, each_time):
    put(source, a=1, b=1, c=1)
    mirror(source, target)
    for step in [
        lambda: put(source, a=1, b=2, d=1),
        lambda: DeltaTable(source).update({"v": "3"}, predicate="id = 'b'"),
        lambda: put(source, "append", c=1),
    ]:
        step()
        if each_time:
            mirror(source, target)
    assert mirror(source, target).committed != each_time
    assert history(target) == {"a": "1", "b": "123", "c": "1.1", "d": "1"}


def test_the_sequence_is_the_commits_time_forced_upward(source, target):
    for version, time in enumerate([5000, 5000, 1000, 9000]):
        put(source, a=version)
        set_time(source, version, time)
        if version == 0:
            mirror(source, target)
    mirror(source, target)
    start, tick = datetime.fromtimestamp(5, UTC), timedelta(microseconds=1)
    times = [start, start + tick, start + 2 * tick, datetime.fromtimestamp(9, UTC)]
    assert rows(target, "v", "__START_AT") == list(enumerate(times))


@pytest.mark.parametrize("cause", ["recreation", "gap", "vacuum"])
def test_a_mirror_resynchronises_by_comparing(source, target, cause, caplog):
    put(source, a=1, b=1, c=1)
    mirror(source, target)
    if cause == "recreation":
        shutil.rmtree(source)
    put(source, a=7)
    put(source, a=1, b=2, d=1)
    if cause == "recreation":
        set_time(source, 1, 1000)
    elif cause == "vacuum":
        DeltaTable(source).vacuum(0, dry_run=False, enforce_retention_duration=False)
    else:
        DeltaTable(source).create_checkpoint()
        for version in (0, 1):
            (source / "_delta_log" / f"{version:020}.json").unlink()
    assert mirror(source, target).applied == 3
    assert history(target) == {"a": "1", "b": "12", "c": "1.", "d": "1"}
    assert "reading the whole table" in caplog.text
    assert not mirror(source, target).committed


def test_a_mirror_follows_columns_that_come_and_go(source, target):
    put(source, a=1, b=1)
    apply(source, target, keys="id")
    wider = table(c=1).append_column("w", [["x"]])
    write_deltalake(source, wider, mode="append", schema_mode="merge")
    apply(source, target, keys="id")
    assert rows(target) == [("a", 1, None), ("b", 1, None), ("c", 1, "x")]
    narrower = pa.table({"id": ["a", "c"], "w": [None, "x"]})
    write_deltalake(source, narrower, mode="overwrite", schema_mode="overwrite")
    apply(source, target, keys="id")
    assert rows(target) == [("a", None, None), ("c", None, "x")]


def test_a_mirror_rereads_old_rows_when_a_name_means_another_column(tmp_path, target):
    catalog = load_catalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    lake = catalog.create_table("db.t", table(a=1).schema)
    lake.append(table(a=1))
    apply(lake.location(), target, keys="id")
    lake.update_schema().rename_column("v", "old").commit()
    lake.update_schema().add_column("v", LongType()).commit()
    lake.append(table(b=2))
    apply(lake.location(), target, keys="id")
    assert rows(target, "id", "old", "v") == [("a", 1, None), ("b", None, 2)]


def test_a_mirror_follows_a_field_that_goes(source, target):
    put(source, a={"x": 1, "y": 2})
    apply(source, target, keys="id")
    write_deltalake(source, table(a={"x": 1}), mode="overwrite", schema_mode="overwrite")
    apply(source, target, keys="id")
    assert rows(target) == [("a", {"x": 1, "y": None})]


def test_an_iceberg_overwrite_upsert_and_rollback_are_each_one_step(tmp_path, target):
    catalog = load_catalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    lake = catalog.create_table("db.t", table(a=1).schema)
    assert not mirror(lake.location(), target).committed
    lake.append(table(a=1, b=1))
    first = lake.current_snapshot().snapshot_id
    mirror(lake.location(), target)
    lake.overwrite(table(a=1, b=2))
    lake.upsert(table(b=3, c=1), ["id"])
    mirror(lake.location(), target)
    lake.manage_snapshots().rollback_to_snapshot(first).commit()
    mirror(lake.location(), target)
    assert history(target) == {"a": "1", "b": "1231", "c": "1."}


def test_duplicate_keys_are_refused_until_a_resync(source, target):
    write_deltalake(source, pa.concat_tables([table(a=1, b=1), table(b=1)]))
    with pytest.raises(ApplyError, match="duplicate keys, such as id=b"):
        mirror(source, target)
    assert not target.exists()
    put(source, a=1, b=1)
    mirror(source, target)
    before = files(target)
    put(source, "append", a=2)
    put(source, a=2, b=1)
    with pytest.raises(ApplyError, match="duplicate keys, such as id=a"):
        mirror(source, target)
    assert files(target) == before
    mirror(source, target, resync=True)
    assert history(target) == {"a": "12", "b": "1"}


def test_a_mirror_of_another_table_needs_a_resync(source, target, tmp_path):
    put(source, a=1)
    mirror(source, target)
    put(tmp_path / "other", b=1)
    with pytest.raises(ConfigError, match="mirrors another table"):
        mirror(tmp_path / "other", target)
    mirror(tmp_path / "other", target, resync=True)
    assert history(target) == {"a": "1.", "b": "1"}


def remove_files_of(source, *versions):
    for version in versions:
        for line in (source / "_delta_log" / f"{version:020}.json").read_text().splitlines():
            if add := json.loads(line).get("add"):
                (source / add["path"]).unlink()


@both_engines
@pytest.mark.parametrize("each_time", [True, False])
def test_a_soft_deleted_row_never_touches_its_keys_live_row(source, target, each_time, engine):
    put(source, a=-1, b=1)
    options = {"delete_when": "v < 0", "engine": engine}
    mirror(source, target, **options)
    for step in [
        lambda: put(source, "append", a=2, b=-1),
        lambda: DeltaTable(source).delete("v < 0"),
        lambda: DeltaTable(source).update({"v": "-2"}, predicate="id = 'b'"),
        lambda: put(source, "append", b=3),
    ]:
        step()
        if each_time:
            mirror(source, target, **options)
    mirror(source, target, resync=each_time, **options)
    assert history(target) == {"a": "2", "b": "1.3"}


def test_a_mirror_compares_its_rows_again_under_another_condition(source, target):
    put(source, a=1, b=2)
    mirror(source, target, delete_when="v = 1")
    mirror(source, target, delete_when="v = 2")
    assert history(target) == {"a": "1", "b": "2."}


@pytest.mark.parametrize("options", [{"sequence_by": "v"}, {}], ids=["feed", "mirror"])
def test_a_column_that_comes_and_goes_within_one_run_keeps_its_values(source, target, options):
    put(source, a=1)
    mirror(source, target, **options)
    for value in (2, 3):
        wider = table(a=value).append_column("city", [[f"c{value}"]])
        write_deltalake(source, wider, mode="overwrite", schema_mode="merge")
    write_deltalake(source, table(a=4), mode="overwrite", schema_mode="overwrite")
    put(source, a=5)
    assert not mirror(source, target, **options).history_gap
    assert rows(target, "v", "city") == [(1, None), (2, "c2"), (3, "c3"), (4, None), (5, None)]


def test_an_iceberg_feed_keeps_the_values_of_a_column_that_it_drops(tmp_path, target):
    catalog = load_catalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    wide = [table(a=value).append_column("city", [[f"c{value}"]]) for value in (1, 2)]
    lake = catalog.create_table("db.t", wide[0].schema)
    lake.append(wide[0])
    mirror(lake.location(), target, sequence_by="v")
    lake.append(wide[1])
    lake.update_schema().delete_column("city").commit()
    lake.append(table(a=3))
    mirror(lake.location(), target, sequence_by="v")
    assert rows(target, "v", "city") == [(1, "c1"), (2, "c2"), (3, None)]


@pytest.mark.parametrize("options", [{"sequence_by": "v"}, {}], ids=["feed", "mirror"])
@pytest.mark.parametrize(
    ("gone", "left"), [([0], "0123456"), ([0, 1, 4], "02356"), ([], "0123456")]
)
def test_every_commit_that_can_be_read_is_applied(source, target, options, gone, left):
    put(source, a=0)
    mirror(source, target, **options)
    for value in range(1, 7):
        put(source, a=value)
    remove_files_of(source, *gone)
    assert mirror(source, target, **options).history_gap == bool(gone)
    assert history(target) == {"a": left}
    assert not mirror(source, target, **options).committed


def test_commits_are_applied_while_no_whole_version_can_be_read(source, target):
    put(source, a=1, b=1)
    mirror(source, target)
    put(source, "append", x=1)
    DeltaTable(source).update({"v": "2"}, predicate="id = 'a'")
    DeltaTable(source).update({"v": "3"}, predicate="id = 'a'")
    hidden = shutil.copytree(source, source.with_name("hidden"))
    remove_files_of(source, 1)
    with pytest.raises(ChangeSetError):
        mirror(source, target)
    assert history(target) == {"a": "123", "b": "1"}
    # The position remembers that the table has yet to be compared.
    shutil.copytree(hidden, source, dirs_exist_ok=True)
    mirror(source, target)
    assert history(target) == {"a": "123", "b": "1", "x": "1"}


def test_the_commits_that_outlive_a_gap_in_the_log_are_applied(source, target):
    put(source, a=0)
    mirror(source, target)
    for value in range(1, 6):
        put(source, a=value)
        if value == 3:
            DeltaTable(source).create_checkpoint()
    for version in range(3):
        (source / "_delta_log" / f"{version:020}.json").unlink()
    assert mirror(source, target).history_gap
    assert history(target) == {"a": "0345"}


def test_iceberg_appends_whose_summaries_are_all_zeros_are_mirrored(tmp_path, target):
    catalog = load_catalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    lake = catalog.create_table("db.t", table(a=1).schema)
    lake.append(table(a=1))
    mirror(lake.location(), target)
    lake.append(table(b=2))
    lake.append(table(c=3))
    path = Path(lake.metadata_location.removeprefix("file://"))
    metadata = json.loads(path.read_text())
    for snapshot in metadata["snapshots"][1:]:
        totals = {name: "0" for name in snapshot["summary"] if name.startswith("total-")}
        snapshot["summary"] = {"operation": "append", **totals}
    path.write_text(json.dumps(metadata))
    assert mirror(lake.location(), target).applied == 2
    assert history(target) == {"a": "1", "b": "2", "c": "3"}
