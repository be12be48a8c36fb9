"""Spark runs the same rules on the same tables, and reads what either engine writes."""

import threading

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tablewatch import ConfigError, Table
from tablewatch_cdc import ApplyError, apply
from tests.support.multisets import multiset
from tests.support.scd import (
    FORMATS,
    MODES,
    OPTIONS,
    TYPED,
    Crash,
    crashing,
    feed,
    feed_table,
    model,
    ordered,
    parquet,
    read,
    rows,
    shuffled,
    spark_results,
    stream,
    typed_batch,
)
from tests.support.spark import spark_session

pytestmark = pytest.mark.spark


@pytest.fixture
def spark():
    return spark_session()


def read_by(spark, target, format):
    return spark.read.format(format).load(str(target))


@pytest.mark.parametrize(
    ("mode", "format"), [("scd1", "iceberg"), ("scd2", "delta"), ("scd2_track_a", "iceberg")]
)
def test_every_key_matches_sparks_own_results(spark, target, mode, format):
    batches, expected = spark_results(mode)
    for batch in batches:
        feed(target, batch, target_format=format, engine=spark, **MODES[mode])
    assert rows(target) == ordered(read_by(spark, target, format).collect()) == expected


@pytest.mark.parametrize("scd", [1, 2])
def test_shuffled_batches_converge_while_the_table_moves_between_engines(spark, target, scd):
    options, records = {"scd": scd, "ignore_null_updates": scd == 2}, stream(1)
    if scd == 1:
        records.append((None, None, None, "T", 7))
    truncates = {"truncate_when": "op = 'T'"} if scd == 1 else {}
    batches = shuffled(records, 2, 4)
    for batch, engine in zip(batches, [spark, "duckdb", spark, "duckdb"], strict=True):
        feed(target, batch, engine=engine, **options, **truncates)
    assert rows(target) == model(records, **options)
    feed(target, further := stream(2, 100), engine=spark, **options, **truncates)
    assert rows(target) == model(records + further, **options)


def test_a_crash_at_every_boundary_converges(spark, target):
    records = stream(0, 20, 5)
    feed(target, records, scd=2)
    for boundary in range(8):
        batch = [(f"k{key}", str(boundary), "x", "U", 30 + boundary) for key in range(3)]
        before, records = records, records + batch
        with pytest.raises(Crash), crashing(boundary):
            feed(target, batch, scd=2, engine=spark)
        assert rows(target) in (model(before, scd=2), model(records, scd=2))
        feed(target, batch, scd=2, engine=spark if boundary == 3 else "duckdb")
        assert rows(target) == model(records, scd=2)


@pytest.mark.parametrize("format", FORMATS)
def test_types_survive_both_engines_and_spark_reads_them(spark, tmp_path, format):
    target = tmp_path / ("a [b] é=1'" if format == "delta" else "a b")
    options = {"keys": "id", "sequence_by": ["seq", "id"], "except_columns": "seq", "scd": 2}
    for seq, filled, engine in [(1, True, spark), (3, False, "duckdb"), (2, True, spark)]:
        source = parquet(tmp_path, typed_batch(seq, filled))
        apply(source, target, target_format=format, engine=engine, **options)
    values = {name: column[0].as_py() for name, column in TYPED.items()}
    for table in (read(target), read_by(spark, target, format).toArrow()):
        found = sorted(table.to_pylist(), key=lambda row: row["__START_AT"]["seq"])
        assert [{name: row[name] for name in TYPED} for row in found] == [
            values,
            dict.fromkeys(TYPED),
        ]


def test_both_engines_pick_the_same_winner_among_nested_values(spark, tmp_path):
    rivals = [[None], [1], [], None, [1, None], [1, 0]]
    pairs = [(one, other) for one in rivals for other in rivals]
    table = pa.table(
        {
            "id": [number for number in range(len(pairs)) for _ in "ab"],
            "v": [{"list": each} for pair in pairs for each in pair],
            "seq": [1] * 2 * len(pairs),
        }
    )
    for name, engine in [("spark", spark), ("duckdb", "duckdb")]:
        apply(
            parquet(tmp_path, table), tmp_path / name, keys="id", sequence_by="seq", engine=engine
        )
    assert rows(tmp_path / "spark") == rows(tmp_path / "duckdb")


def test_a_mirror_runs_on_spark_and_the_session_keeps_its_settings(spark, tmp_path, target):
    spark.sql("SELECT 1")  # Delta's extension sets options of its own at the first query.
    source, settings = tmp_path / "source", spark.conf.getAll
    write_deltalake(source, pa.table({"id": [1, 2], "v": [1, 1]}))
    apply(source, target, keys="id", engine="spark")
    write_deltalake(source, pa.table({"id": [2, 3], "v": [1, 2]}), mode="overwrite")
    apply(source, target, keys="id", engine="spark")
    assert rows(target) == [(2, 1), (3, 2)]
    write_deltalake(source, pa.table({"id": [2], "v": [5]}), mode="append")
    with pytest.raises(ApplyError, match="duplicate keys, such as id=2"):
        apply(source, target, keys="id", engine="spark")
    assert spark.conf.getAll == settings


def test_an_executor_reads_a_table_and_gives_what_duckdb_does(spark, tmp_path, monkeypatch):
    from tablewatch_cdc._engines.spark import SparkEngine

    monkeypatch.setattr(SparkEngine, "load", None)
    source = tmp_path / "source"
    for commits in ([True], [False, True]):
        for filled in commits:
            write_deltalake(source, pa.table(typed_batch(1, filled)), mode="overwrite")
        for name, engine in [("spark", spark), ("duckdb", "duckdb")]:
            apply(source, tmp_path / name, keys="id", scd=2, engine=engine)
    found = [read(tmp_path / name).to_pylist() for name in ("spark", "duckdb")]
    assert multiset(found[0]) == multiset(found[1])
    assert len(found[0]) == 3


def test_the_driver_reads_a_table_whose_credentials_cannot_travel(spark, target, caplog):
    write_deltalake(source := target.with_name("source"), pa.table({"id": [1]}))
    apply(Table(source, options={"client": threading.Lock()}), target, keys="id", engine=spark)
    assert rows(target) == [(1,)]
    assert "The driver reads the source" in caplog.text


def test_a_job_that_fails_is_an_error_and_text_sequences_are_checked(spark, target):
    with pytest.raises(ConfigError, match=r"the condition .* fails"):
        feed(target, stream(1, 5), engine=spark, delete_when="CAST(id AS INT) = 1")
    source = parquet(target.parent, {"id": [1, 1], "seq": ["42.987", "42.1204"]})
    with pytest.raises(ApplyError, match="numbers as text"):
        apply(source, target, keys="id", sequence_by="seq", engine=spark)


def test_executor_processes_do_the_work_and_no_rows_reach_the_driver(target, monkeypatch):
    from tablewatch_cdc._engines.spark import SparkEngine

    spark, fetch, sizes = spark_session(executors=2), SparkEngine.fetch, []

    def counted(*arguments):
        sizes.append(len(result := fetch(*arguments)))
        return result

    monkeypatch.setattr(SparkEngine, "fetch", counted)
    monkeypatch.setattr(SparkEngine, "load", None)
    records = stream(5, 3000, 500)
    *files, third = shuffled(records, 1, 3)
    first, second = (parquet(target.parent, feed_table(each)) for each in files)
    apply(first, target, scd=2, engine=spark, **OPTIONS)
    apply(spark.read.parquet(str(second)).repartition(3), target, scd=2, **OPTIONS)
    write_deltalake(source := target.with_name("feed"), feed_table(third))
    apply(source, target, scd=2, engine=spark, **OPTIONS)
    assert rows(target) == model(records, scd=2)
    assert max(sizes) < 10
    assert len(spark.sparkContext._jsc.sc().statusTracker().getExecutorInfos()) == 3
