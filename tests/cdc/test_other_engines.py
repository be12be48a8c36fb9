"""Partitions, merge-on-read, and targets that other engines read, alter and erase from."""

import itertools
from collections import Counter
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.table import StaticTable

from tablewatch import ChangeSet, ConfigError, TablewatchError
from tablewatch_cdc import ApplyError, apply
from tablewatch_cdc._target.stored import StoredTable
from tests.support.scd import (
    FORMATS,
    MODES,
    Crash,
    both_engines,
    crashing,
    feed,
    files,
    live_files,
    model,
    ordered,
    parquet,
    read,
    rows,
    shuffled,
    stream,
)

LAYOUTS = {
    "merge-on-read": {"merge_on_read": True},
    "partitioned": {"partition_by": "a"},
    "both": {"merge_on_read": True, "partition_by": ["a", "b"]},
}


def ours(target):
    table = ChangeSet.between(target, None).read().read_all().drop_columns("_change_type")
    return ordered(row.values() for row in table.to_pylist())


@pytest.mark.parametrize(
    ("layout", "mode", "format"),
    [
        ("merge-on-read", "scd1", "delta"),
        ("merge-on-read", "scd2_track_a", "iceberg"),
        ("partitioned", "scd1", "iceberg"),
        ("partitioned", "scd2", "delta"),
        ("both", "scd1", "iceberg"),
        ("both", "scd2_track_a", "delta"),
    ],
)
def test_shuffled_batches_converge_in_every_layout(target, layout, mode, format):
    first, records = stream(1, 600, 300), stream(2, 100, 300, range(40))
    feed(target, first, target_format=format, **LAYOUTS[layout], **MODES[mode])
    marked = False
    for batch in shuffled(records, 1, 3):
        feed(target, batch, **MODES[mode])
        marked |= any(file.deleted for file in live_files(target))
    assert rows(target) == ours(target) == model(first + records, **MODES[mode])
    assert marked == (layout != "partitioned")


@pytest.mark.parametrize("layout", ["merge-on-read", "both"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_crash_at_any_boundary_converges_with_compaction_beside_it(target, layout, format):
    records, mode = stream(0, 200, 100), MODES["scd2"]
    feed(target, records, target_format=format, **LAYOUTS[layout], **mode)
    # Every other boundary here, and the rest under the other layout.
    for boundary in itertools.count(layout == "both", 2):
        batch = stream(boundary + 1, 6, 100, range(boundary * 5, 40 + boundary * 5))
        before, records = records, records + batch
        try:
            with crashing(boundary):
                feed(target, batch, **mode)
            break
        except Crash:
            assert rows(target) in (model(before, **mode), model(records, **mode))
            if format == "delta":
                for table in (target, target / "_tablewatch_aux"):
                    DeltaTable(table).optimize.compact()
            feed(target, batch, **mode)
    assert boundary >= 8
    assert rows(target) == model(records, **mode)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_compaction_between_a_batchs_two_commits_loses_nothing(target, monkeypatch, layout):
    batches = [stream(number, 40, 200) for number in range(3)]
    for batch in batches[:2]:
        feed(target, batch, scd=2, **LAYOUTS[layout])
    real, commits = StoredTable.commit, itertools.count()

    def overtaken(*arguments):
        if next(commits) == 1:
            assert DeltaTable(target).optimize.compact()["numFilesRemoved"]
        return real(*arguments)

    monkeypatch.setattr(StoredTable, "commit", overtaken)
    feed(target, batches[2], scd=2)
    assert rows(target) == model([*itertools.chain(*batches)], scd=2)


def run(target, ids, seq, more=None, **options):
    table = {"id": list(ids), "seq": [seq] * len(ids), **(more or {})}
    return apply(parquet(target.parent, table), target, keys="id", sequence_by="seq", **options)


@pytest.mark.parametrize("format", FORMATS)
def test_merge_on_read_keeps_a_file_until_much_of_it_is_deleted(target, format):
    run(target, range(100), 1, target_format=format)
    (first,) = live_files(target)
    run(target, range(10), 2, merge_on_read=True)
    run(target, range(10, 30), 3)
    assert {file.location: file.deleted for file in live_files(target)}[first.location] == 30
    run(target, range(30, 60), 4)
    assert not any(file.deleted for file in live_files(target))
    assert Counter(read(target)["seq"].to_pylist()) == {1: 40, 2: 10, 3: 20, 4: 30}


@pytest.mark.parametrize("format", FORMATS)
def test_a_row_moves_between_partitions_that_readers_prune(target, format):
    days = [date(2026, 3, 1), date(2026, 3, 2), None]
    run(target, [1, 2, 3], 1, {"Day": days}, partition_by="day", target_format=format)
    run(target, [1, 3], 2, {"day": [days[1], days[0]]})
    assert rows(target, "id", "Day") == [(1, days[1]), (2, days[1]), (3, days[0])]
    if format == "delta":
        pruned = DeltaTable(target).to_pyarrow_dataset().get_fragments(pc.field("Day") == days[0])
    else:
        pruned = StaticTable.from_metadata(str(target)).scan("Day == '2026-03-01'").plan_files()
    assert len(list(pruned)) == 1 < len(live_files(target))
    with pytest.raises(ConfigError, match="the target is partitioned by Day"):
        run(target, [1], 3, partition_by="seq")


def test_a_value_that_cannot_be_a_partition_is_refused_before_the_target_is_made(target):
    with pytest.raises(ApplyError, match=r"id=1 would break .*'kind' holds no empty text"):
        run(target, [1], 1, {"kind": [""]}, partition_by="kind")
    assert not target.exists()


@pytest.mark.parametrize("scd", [1, 2])
@pytest.mark.parametrize("layout", [{}, {"merge_on_read": True, "partition_by": "kind"}], ids=len)
def test_the_change_feed_has_just_the_rows_that_changed(target, scd, layout):
    options = {"scd": scd, "delete_when": "kind = 'gone'", "except_columns": "seq"}
    run(target, range(9), 1, {"kind": ["a"] * 9}, **options, **layout)
    DeltaTable(target).alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    version = int(
        run(target, [1, 2, 3, 9], 2, {"kind": ["a", "b", "gone", "c"]}, **options).version
    )
    found = pa.table(DeltaTable(target).load_cdf(version, version).read_all())
    found = ordered(
        row.values() for row in found.select(["id", "kind", "_change_type"]).to_pylist()
    )
    before, after = "update_preimage", "update_postimage"
    scd1 = [(2, "a", before), (2, "b", after), (3, "a", "delete")]
    scd2 = [(id, "a", kind) for id in (2, 3) for kind in (before, after)] + [(2, "b", "insert")]
    assert found == ordered([*(scd1 if scd == 1 else scd2), (9, "c", "insert")])


@both_engines
def test_a_constraint_is_obeyed_and_a_refusal_jams_nothing(target, engine):
    run(target, [1], 1, {"x": [5]})
    DeltaTable(target).alter.add_constraint({"positive": "x > 0 AND x NOT IN (7, 8)"})
    before = files(target)
    with pytest.raises(ApplyError, match=r"id=2 would break .*positive.*Fix the source"):
        run(target, [1, 2], 2, {"x": [6, -1]}, engine=engine)
    assert files(target) == before
    run(target, [1, 2], 2, {"x": [6, 1]}, engine=engine)
    assert rows(target, "x") == [(1,), (6,)]


@pytest.mark.parametrize("table", ["", "_tablewatch_aux"])
def test_a_rule_that_cannot_be_tested_is_named(target, table):
    run(target, [1], 1, {"x": [5.5]})
    DeltaTable(target / table).alter.add_constraint({"whole": "CAST(x AS INT) = 5"})
    with pytest.raises(ApplyError, match=r"whole.*Take that (rule )?off"):
        run(target, [1], 2, {"x": [5.9]})
    DeltaTable(target / table).alter.drop_constraint("whole")
    assert run(target, [1], 2, {"x": [5.9]}).applied == 1


def test_a_foreign_append_is_named_and_deleting_its_rows_is_the_way_on(target):
    run(target, [1], 1)
    write_deltalake(target, pa.table({"id": [7], "seq": [1]}), mode="append")
    with pytest.raises(
        TablewatchError, match=r"another writer added rows.*version 2.*Delete those"
    ):
        run(target, [2], 2)
    DeltaTable(target).delete("id = 7")
    run(target, [2], 2)
    assert rows(target, "id") == [(1,), (2,)]


def test_half_an_erasure_is_refused_before_a_row_would_end_before_its_start(target):
    run(target, [4], 10, scd=2)
    DeltaTable(target / "_tablewatch_aux").delete("id = 4")
    with pytest.raises(ApplyError, match=r"missing from the auxiliary.*from the target too"):
        run(target, [4], 5, scd=2)
    DeltaTable(target).delete("id = 4")
    run(target, [4], 5, scd=2)
    assert rows(target) == [(4, 5, 5, None)]


def test_a_batch_of_new_keys_does_not_fail_a_compaction_that_is_under_way(target):
    for number in range(3):
        run(target, [number], number, scd=2)
    tables = [DeltaTable(target), DeltaTable(target / "_tablewatch_aux")]
    run(target, [10], 10, scd=2)
    assert [table.optimize.compact()["numFilesRemoved"] for table in tables] == [3, 3]


@pytest.mark.spark
@pytest.mark.parametrize("format", FORMATS)
def test_spark_writes_reads_erases_from_and_compacts_such_a_target(tmp_path, format):
    from tests.support.spark import iceberg_catalog, spark_session

    spark, target = spark_session(), tmp_path / "db" / "t"
    target.parent.mkdir()
    catalog = iceberg_catalog(spark, tmp_path)
    name = f"delta.`{target}`" if format == "delta" else f"{catalog}.db.t"
    first, second, third = stream(1, 300, 150), stream(2, 20, 150), stream(3, 20, 150)
    feed(target, first, scd=2, target_format=format, engine=spark, **LAYOUTS["both"])
    feed(target, second, scd=2, engine=spark)
    assert ordered(spark.table(name).collect()) == rows(target) == model(first + second, scd=2)

    erased = next(key for key, *_ in rows(target) if key not in {each[0] for each in third})
    if format == "iceberg":
        spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')")
    spark.sql(f"DELETE FROM {name} WHERE id = '{erased}'")
    feed(target, third[:10], scd=2)
    compact = (
        f"CALL {catalog}.system.rewrite_data_files('db.t', options => map('rewrite-all', 'true'))"
    )
    spark.sql(f"OPTIMIZE {name}" if format == "delta" else compact)
    feed(target, third[10:], scd=2, engine=spark)
    expected = [row for row in model(first + second + third, scd=2) if row[0] != erased]
    assert ordered(spark.table(name).collect()) == rows(target) == expected
