"""After a refusal, what the message advises works, and the history is kept."""

import shutil
from datetime import time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import ConfigError, TablewatchError
from tablewatch_cdc import ApplyError, apply
from tests.support.scd import FORMATS, both_engines, feed, parquet, read


def put(source, mode="overwrite", **columns):
    schema_mode = "overwrite" if mode == "overwrite" else "merge"
    write_deltalake(source, pa.table(columns), mode=mode, schema_mode=schema_mode)


def versions(target, column="v"):
    found = sorted(read(target).to_pylist(), key=lambda row: (row["id"], row["__START_AT"]))
    return [row[column] for row in found]


@both_engines
@pytest.mark.parametrize("format", FORMATS)
def test_a_column_whose_type_changed_can_be_left_out_and_come_back(source, target, format, engine):
    options = {"keys": "id", "scd": 2, "engine": engine, "delete_when": "fee < 0"}
    put(source, id=[1], v=["a"], fee=[2.5])
    apply(source, target, target_format=format, **options)
    put(source, id=[1], v=["b"], fee=[3.5])
    put(source, id=[1], v=["c"], fee=[Decimal("7.25")])
    with pytest.raises(ApplyError, match=r"'fee' was double and is now decimal.*add --except fee"):
        apply(source, target, **options)
    apply(source, target, except_columns="fee", **options)
    put(source, id=[1], v=["d"], fee=[8.5])
    apply(source, target, **options)
    assert versions(target) == list("abcd")
    assert versions(target, "fee") == [2.5, 3.5, None, 8.5]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"id": [1, 1], "v": ["x", "y"]}, "duplicate keys"),
        ({"id": [1, None], "v": ["x", "y"]}, "the key 'id' is null"),
        ({"id": ["one"], "v": ["x"]}, "'id' was int64 and is now string"),
        ({"id": [1], "v": [7]}, "'v' was string and is now int64"),
        ({"id": [1], "v": ["x"], "__tw_x": [1]}, "is reserved"),
    ],
)
def test_a_resync_passes_over_a_mirrors_bad_commit_and_no_other(source, target, bad, message):
    put(source, id=[1], v=["a"])
    apply(source, target, keys="id", scd=2)
    put(source, id=[1], v=["b"])
    put(source, **bad)
    for value in "cd":
        put(source, id=[1], v=[value])
    with pytest.raises(ApplyError, match=f"{message}.*run again with --resync"):
        apply(source, target, keys="id", scd=2)
    assert apply(source, target, keys="id", scd=2, resync=True).history_gap
    assert versions(target) == list("abcd")
    assert not apply(source, target, keys="id", scd=2).committed


def test_a_resync_passes_over_a_feed_tables_bad_record_once_it_is_fixed(source, target):
    options = {"keys": "id", "sequence_by": "seq", "scd": 2}
    put(source, id=[1], v=["a"], seq=[1])
    apply(source, target, **options)
    put(source, "append", id=[1], v=["b"], seq=[2])
    put(source, "append", id=[1, 1], v=["c", "d"], seq=[3, None])
    with pytest.raises(ApplyError, match=r"'seq' is null.*Fix the source.*with --resync"):
        apply(source, target, **options)
    DeltaTable(source).update({"seq": "4"}, predicate="seq IS NULL")
    DeltaTable(source).delete("seq = 2")
    apply(source, target, resync=True, **options)
    assert versions(target) == list("abcd")


@pytest.mark.parametrize(
    "column",
    [
        {"n": [timedelta(1)]},
        {"t": [time(1)]},
        {"n": pa.array([1], pa.timestamp("ns"))},
        {"__START_AT": [1]},
        {"__tw_batch": [1]},
        {"big": [0.5]},
        {"list": [[0.5]]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_a_column_that_is_refused_can_be_left_out(target, column):
    def run(value, seq, more, **options):
        source = parquet(target.parent, {"id": [1], "v": [value], "seq": [seq], **more})
        apply(source, target, keys="id", sequence_by="seq", scd=2, **options)

    run("a", 1, {"big": [2**53 + 1], "list": [[2**53 + 1]]})
    with pytest.raises(TablewatchError, match="--except"):
        run("b", 2, column)
    run("b", 2, column, except_columns=list(column))
    assert versions(target) == ["a", "b"]
    assert versions(target, "big") == [2**53 + 1, None]


def test_a_condition_that_fails_on_a_row_can_be_mended(target):
    feed(target, [("1", "A", "x", "U", 1)], scd=2, delete_when="CAST(id AS INT) < 0")
    with pytest.raises(ConfigError, match=r"the condition .* fails"):
        feed(target, [("k", "B", "x", "U", 2)], scd=2, delete_when="CAST(id AS INT) < 0")
    feed(target, [("k", "B", "x", "U", 2)], scd=2, delete_when="TRY_CAST(id AS INT) < 0")
    assert versions(target, "a") == ["A", "B"]


def test_tables_that_are_out_of_step_go_on_once_they_are_restored(tmp_path, target):
    def run(seq):
        return feed(target, [("k", str(seq), "x", "U", seq)], scd=2)

    auxiliary = target / "_tablewatch_aux"
    head = int([run(seq).version for seq in range(3)][-1])
    DeltaTable(target).restore(1)
    with pytest.raises(ApplyError, match=r"set back by 2 batches.*Bring the target forward"):
        run(3)
    DeltaTable(target).restore(head)
    shutil.move(auxiliary, tmp_path / "backup")
    with pytest.raises(ApplyError, match=r"auxiliary table is missing.*Restore it"):
        run(3)
    shutil.move(tmp_path / "backup", auxiliary)
    head = int(run(3).version)
    put(target, "append", id=["other"], x=[1])
    with pytest.raises(ApplyError, match=r"changed the columns.*restore the table"):
        run(4)
    DeltaTable(target).restore(head)
    run(4)
    assert versions(target, "a") == list("01234")

    DeltaTable(auxiliary).restore(3)
    with pytest.raises(ApplyError, match=r"older than the target.*set the target back as far"):
        run(5)
    DeltaTable(target).restore(3)
    run(5)
    assert versions(target, "a") == list("0125")
