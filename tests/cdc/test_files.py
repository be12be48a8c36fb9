"""A batch costs like its change: files stay small and clustered, and few are read."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from tablewatch.targets import DataFile
from tablewatch_cdc import ApplyError, apply
from tablewatch_cdc._engines.duckdb import DuckDBEngine
from tablewatch_cdc._target import rewrite, upkeep
from tests.support.scd import (
    FORMATS,
    both_engines,
    feed,
    files,
    live_files,
    model,
    parquet,
    read,
    rows,
    stream,
)

FILE_ROWS = 4096


@pytest.fixture
def small_files(monkeypatch):
    for module in (rewrite, upkeep):
        monkeypatch.setattr(module, "FILE_ROWS", FILE_ROWS)
    monkeypatch.setattr(upkeep, "ONE_KEY_ROWS", FILE_ROWS * 5 // 2)
    monkeypatch.setattr(upkeep, "_SMALL_ROWS", FILE_ROWS // 5)


def run(target, ids, seq, **options):
    ids = list(ids)
    source = parquet(target.parent, {"id": ids, "v": [seq] * len(ids), "seq": [seq] * len(ids)})
    return apply(source, target, keys="id", sequence_by="seq", **options)


def depth(spans):
    """The most ranges that cover one key."""
    return max(sum(low <= start <= high for low, high in spans) for start, _ in spans)


def spans(target):
    return [(file.lows["id"], file.highs["id"]) for file in live_files(target)]


@pytest.mark.parametrize("format", FORMATS)
def test_one_key_rewrites_one_file_of_a_large_target(target, format):
    run(target, [n * 7919 % 300_000 for n in range(300_000)], 1, target_format=format)
    before = {file.location for file in live_files(target)}
    assert (len(before), depth(spans(target))) == (3, 1)
    run(target, [150_000], 2)
    (new,) = (file for file in live_files(target) if file.location not in before)
    assert new.rows < 110_000
    assert sum(read(target)["v"].to_pylist()) == 300_001


@pytest.mark.usefixtures("small_files")
@pytest.mark.parametrize("scd", [1, 2])
def test_only_files_whose_bounds_have_a_key_are_read(target, monkeypatch, scd):
    run(target, range(8 * FILE_ROWS), 1, scd=scd)
    scan, scanned = DuckDBEngine.scan, set()

    def noted(engine, locations, schema, open, numbers=()):
        scanned.update(locations if numbers else ())
        return scan(engine, locations, schema, open, numbers)

    monkeypatch.setattr(DuckDBEngine, "scan", noted)
    run(target, [5, 7 * FILE_ROWS + 5, 10**6], 2, scd=scd)
    assert len(scanned) == 2
    assert read(target)["v"].to_pylist().count(2) == 3


@pytest.mark.usefixtures("small_files")
@pytest.mark.parametrize("merge_on_read", [False, True])
def test_random_new_keys_end_up_in_ranges_that_hardly_overlap(target, merge_on_read):
    keys = random.Random(1).sample(range(10**9), 12 * FILE_ROWS)
    for number in range(12):
        run(target, keys[number::12], number, merge_on_read=merge_on_read)
    assert depth(spans(target)) <= 4
    assert max(file.rows for file in live_files(target)) <= FILE_ROWS * 5 // 4
    assert sorted(read(target)["id"].to_pylist()) == sorted(keys)


@pytest.mark.parametrize("batch", [1, 300, 30_000])
def test_the_choice_of_files_keeps_order_over_thousands_of_batches(batch):
    """The policy alone, on files that are only ranges of evenly spread keys."""
    pick, held = random.Random(batch).random, []

    def add(rows, low, high):
        held.append(upkeep.Extent(pick(), DataFile("", rows, {}, {}), low, high))

    def merge(chosen, rows=0, bounds=()):
        held[:] = [each for each in held if each not in chosen]
        rows += sum(each.file.rows for each in chosen)
        bounds = [*bounds, *(bound for each in chosen for bound in each[2:])]
        low, high, pieces = min(bounds), max(bounds), -(-rows // 100_000)
        width = (high - low) / pieces
        for piece in range(pieces):
            add(
                rows // pieces, low + piece * width, low + (piece + 1) * width - 1e-12 * bool(width)
            )

    for _ in range(3000 if batch < 1000 else 300):
        bounds = [pick()] * 2 if batch == 1 else [pick() / batch, 1 - pick() / batch]
        merge(upkeep.to_fold(held, *bounds), batch, bounds)
        for crowd in list(upkeep.to_sort_together(held)):
            merge(crowd)
    assert depth([each[2:] for each in held]) <= 10
    assert len(held) <= 15 + sum(each.file.rows for each in held) // 50_000


@both_engines
@pytest.mark.usefixtures("small_files")
def test_another_engines_one_large_file_is_cut_when_it_is_touched(target, engine):
    run(target, range(2 * FILE_ROWS), 1, scd=2)
    run(target, range(FILE_ROWS), 2, scd=2)
    DeltaTable(target).optimize.compact()
    run(target, [1], 3, scd=2, engine=engine)
    sizes = {(file.rows, file.nulls["__END_AT"] > 0) for file in live_files(target)}
    assert max(sizes)[0] <= FILE_ROWS * 5 // 4
    assert all(file.nulls["__END_AT"] in (0, file.rows) for file in live_files(target))
    assert len(read(target)) == 3 * FILE_ROWS + 1


def test_a_late_change_leaves_the_files_of_later_rows_alone(target):
    for seq in (10, 20, 30, 40):
        run(target, [1], seq, scd=2)
    before = {file.location for file in live_files(target)}
    run(target, [1], 15, scd=2)
    assert len(before - {file.location for file in live_files(target)}) == 1
    assert sorted(read(target)["v"].to_pylist()) == [10, 15, 20, 30, 40]


def test_columns_named_like_duckdbs_own_do_not_hide_a_rows_position(target):
    for seq, ids in enumerate([[1, 2], [2]]):
        table = {"id": ids, "file_index": [9] * len(ids), "file_row_number": [seq] * len(ids)}
        apply(parquet(target.parent, table), target, keys="id", sequence_by="file_row_number")
    assert sorted(read(target)["file_row_number"].to_pylist()) == [0, 1]


def test_running_out_of_memory_names_the_setting_and_jams_nothing(target, monkeypatch):
    documents = [random.Random(n).randbytes(10_000).hex() for n in range(2000)]
    source = parquet(target.parent, {"id": range(2000), "doc": documents, "seq": [1] * 2000})
    options = {"keys": "id", "sequence_by": "seq"}
    apply(source, target, **options)
    before = files(target)
    change = parquet(target.parent, {"id": [1], "doc": ["new"], "seq": [2]})
    monkeypatch.setenv("TABLEWATCH_APPLY_MEMORY", "30MB")
    with pytest.raises(ApplyError, match=r"out of memory at its limit of 30MB.*_APPLY_MEMORY"):
        apply(change, target, **options)
    assert files(target) == before
    monkeypatch.delenv("TABLEWATCH_APPLY_MEMORY")
    assert apply(change, target, **options).applied == 1


def test_a_history_that_does_not_fit_at_once_is_made_some_keys_at_a_time(target, monkeypatch):
    keep, refused = DuckDBEngine.keep, []

    def limited(engine, query):
        if "lag(" in query and not refused:
            refused.append(query)
            raise ApplyError("out of memory")
        return keep(engine, query)

    monkeypatch.setattr(DuckDBEngine, "keep", limited)
    feed(target, records := stream(1), scd=2)
    assert refused
    assert rows(target) == model(records, scd=2)


@pytest.mark.spark
def test_spark_writes_field_ids_itself(target):
    from tests.support.spark import spark_session

    source = parquet(target.parent, pa.table({"id": [1], "s": [{"a": 1}], "seq": [1]}))
    options = {"target_format": "iceberg", "engine": spark_session()}
    apply(source, target, keys="id", sequence_by="seq", **options)
    (file,) = live_files(target)
    assert "parquet-mr" in pq.read_metadata(file.location).created_by
    schema = pq.read_schema(file.location)
    assert all(field.metadata for field in [*schema, *schema.field("s").type])
