"""The target depends on the set of changes alone."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from tablewatch_cdc import apply
from tests.support.scd import (
    FORMATS,
    MODES,
    feed,
    files,
    model,
    parquet,
    read,
    rows,
    shuffled,
    spark_results,
    stream,
)

NULLS = {"ignore_null_updates": True}
ALL_MODES = MODES | {"scd1_nulls": NULLS, "scd2_nulls": MODES["scd2_track_a"] | NULLS}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("mode", MODES)
def test_every_key_matches_sparks_own_results(target, mode, format):
    batches, expected = spark_results(mode)
    for batch in batches:
        feed(target, batch, target_format=format, **MODES[mode])
    assert rows(target) == expected


@pytest.mark.parametrize("mode", ALL_MODES)
def test_order_and_batching_change_neither_rows_nor_hidden_state(tmp_path, mode):
    options = ALL_MODES[mode]
    records, further = stream(1), stream(2, 150)
    at_once, by_parts = tmp_path / "at_once", tmp_path / "by_parts"
    feed(at_once, sorted(records, key=lambda record: record[-1]), **options)
    for batch in shuffled(records, 3, 4):
        feed(by_parts, batch, **options)
    assert rows(at_once) == rows(by_parts) == model(records, **options)
    for each in (at_once, by_parts):
        feed(each, further, **options)
        assert rows(each) == model(records + further, **options)


@pytest.mark.parametrize("mode", ["scd1", "scd2", "scd2_nulls"])
def test_a_lateness_limit_rejects_only_what_is_past_it_and_bounds_the_log(target, mode):
    options, accepted, horizon = ALL_MODES[mode], [], -1
    for number in range(7):
        batch = stream(number, 60, 8, range(max(20 * number - 12, 0), 20 * number + 20))
        summary = feed(target, batch, max_lateness=6, **options)
        timely = [record for record in batch if record[-1] >= horizon]
        assert summary.rejected == len(batch) - len(timely)
        accepted += timely
        horizon = max(record[-1] for record in accepted) - 6
    assert rows(target) == model(accepted, **options)
    assert len(read(target / "_tablewatch_aux")) < 150
    # What the log has forgotten stays rejected without the option.
    assert feed(target, [("k1", "Z", "z", "U", 3)], **options).rejected == 1


def test_batches_in_order_with_one_change_a_key_follow_the_same_rules(target):
    records = []
    for seq in range(4):
        records += (batch := list({each[0]: each for each in stream(seq, 90, 60, [seq])}.values()))
        feed(target, batch, scd=2)
    assert rows(target) == model(records, scd=2)


def test_a_late_upsert_does_not_revive_a_deleted_key(target):
    feed(target, [("k", None, None, "D", 20)])
    assert not feed(target, [("k", "A", "x", "U", 10)]).committed
    assert rows(target) == []


@pytest.mark.parametrize("scd", [1, 2])
def test_ties_and_duplicates_are_counted_and_a_replay_commits_nothing(target, scd):
    batch = [("k", "A", "x", "U", 1), ("k", "B", "x", "U", 1), ("k", "B", "x", "I", 1)]
    first = feed(target, batch, scd=scd)
    assert (first.read, first.applied, first.ties, first.duplicates) == (3, 1, 1, 1)
    assert rows(target, "a") == [("B",)]
    before = files(target)
    again = feed(target, batch, scd=scd)
    assert (again.committed, again.applied, again.version) == (False, 0, first.version)
    assert files(target) == before
    assert feed(target, [("k", None, None, "D", 1)], scd=scd).ties == 1
    assert rows(target) == []


@pytest.mark.parametrize("options", [{}, NULLS])
def test_a_truncate_voids_what_is_not_newer_whenever_it_arrives(target, options):
    records = [*stream(4, 120), (None, None, None, "T", 9), (None, None, None, "T", 18)]
    for batch in shuffled(records, 6, 4):
        feed(target, batch, truncate_when="op = 'T'", **options)
    assert rows(target) == model(records, **options) != []
    assert not feed(target, records, truncate_when="op = 'T'", **options).committed


@pytest.mark.parametrize("format", FORMATS)
def test_composite_keys_and_sequences_in_any_letter_case(target, format):
    def run(**columns):
        source = parquet(target.parent, columns)
        order = ["DAY", "n"]
        apply(source, target, keys=["Shop", "ID"], scd=2, sequence_by=order, columns="V",
              target_format=format)  # fmt: skip

    run(shop=[1, 1, 2], id=[7, 7, 7], v=["a", "c", "z"], day=[1, 2, 1], n=[9, 1, 1])
    run(SHOP=[1], Id=[7], V=["b"], day=[1], N=[10])
    run(shop=[1], id=[7], v=["late"], day=[1], n=[2])

    def at(day, n):
        return {"day": day, "n": n}

    assert rows(target) == [
        (1, 7, "a", at(1, 9), at(1, 10)),
        (1, 7, "b", at(1, 10), at(2, 1)),
        (1, 7, "c", at(2, 1), None),
        (1, 7, "late", at(1, 2), at(1, 9)),
        (2, 7, "z", at(1, 1), None),
    ]


def test_a_batch_in_order_reads_neither_history_nor_the_log(target):
    for seq in range(3):
        feed(target, [("k", str(seq), "x", "U", seq)], scd=2)

    hidden = [
        path
        for path in target.rglob("part-*.parquet")
        if "_tablewatch_aux" in path.parts or not pq.read_table(path)["__END_AT"].null_count
    ]
    for path in hidden:
        path.rename(path.with_suffix(".hidden"))
    feed(target, [("k", "3", "x", "U", 3)], scd=2)
    for path in hidden:
        path.with_suffix(".hidden").rename(path)
    assert len(hidden) == 5
    assert rows(target, "a", "__END_AT") == [("0", 1), ("1", 2), ("2", 3), ("3", None)]


def test_small_files_are_merged(target):

    for number in range(18):
        source = parquet(target.parent, pa.table({"id": [number], "seq": [number]}))
        apply(source, target, keys="id", sequence_by="seq")
    for table in (target, target / "_tablewatch_aux"):
        assert len(DeltaTable(table).file_uris()) <= 12
        assert sorted(read(table)["id"].to_pylist()) == list(range(18))


def test_a_run_is_split_by_an_untracked_column_that_is_younger_than_the_log(target):
    def run(id, a, seq, **more):
        source = parquet(target.parent, {"id": [id], "a": [a], "seq": [seq], **more})
        options = {"scd": 2, "track": "a", "except_columns": "seq", "max_lateness": 5}
        apply(source, target, keys="id", sequence_by="seq", **options)

    for id, seq in [(1, 1), (2, 20), (2, 21)]:
        run(id, "A", seq)
    run(1, "A", 30, b=["new"])
    run(1, "B", 28)
    assert rows(target)[:3] == [
        (1, "A", "new", 30, None),
        (1, "A", None, 1, 28),
        (1, "B", None, 28, 30),
    ]
