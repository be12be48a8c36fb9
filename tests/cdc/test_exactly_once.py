"""A crash, a rerun or a second applier ends in the same target."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from deltalake import DeltaTable
from pyiceberg.catalog import load_catalog

from tablewatch import Table
from tablewatch_cdc import apply
from tablewatch_cdc._target.stored import StoredTable
from tests.support.scd import (
    FORMATS,
    MODES,
    OPTIONS,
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
    stream,
)

MODE = MODES["scd2_track_a"]


@pytest.mark.parametrize(("format", "mode"), [("delta", "scd1"), ("iceberg", "scd2_track_a")])
def test_a_crash_at_any_boundary_of_the_first_run_converges(tmp_path, format, mode):
    records, options = stream(1, 30, 20), MODES[mode]
    for boundary in itertools.count():
        target = tmp_path / str(boundary)
        try:
            with crashing(boundary):
                feed(target, records, target_format=format, **options)
            break
        except Crash:
            feed(target, records, target_format=format, **options)
            assert rows(target) == model(records, **options)
    assert boundary >= 12


@pytest.mark.parametrize(("format", "mode"), [("delta", "scd2_track_a"), ("iceberg", "scd1")])
def test_readers_never_see_half_a_batch_and_a_rerun_finishes_it(tmp_path, format, mode):
    target, options, records = tmp_path / "target", MODES[mode], stream(0, 40, 10)
    feed(target, records, target_format=format, **options)
    for boundary in itertools.count():
        batch = stream(boundary + 1, 20, 10, range(boundary * 5, 40 + boundary * 5))
        before, records = records, records + batch
        try:
            with crashing(boundary):
                feed(target, batch, **options)
            break
        except Crash:
            assert rows(target) in (model(before, **options), model(records, **options))
            feed(target, batch, **options)
            assert rows(target) == model(records, **options)
    assert boundary >= 8


def test_a_logged_batch_is_finished_by_a_run_with_other_input(tmp_path):
    target, (first, second, third) = tmp_path / "target", shuffled(stream(1, 90), 1, 3)
    feed(target, first, **MODE)
    with pytest.raises(Crash), crashing(5):
        feed(target, second, **MODE)
    feed(target, third, **MODE)
    assert rows(target) == model(first + second + third, **MODE)


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    properties = {"uri": f"sqlite:///{tmp_path}/catalog.db", "warehouse": f"file://{tmp_path}"}
    for name, value in properties.items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{name.upper()}", value)
    return load_catalog("lake", **properties)


@pytest.mark.parametrize("home", [*FORMATS, "catalog"])
@pytest.mark.parametrize("commit", [0, 1], ids=["log", "target"])
def test_a_run_that_is_overtaken_tries_again(tmp_path, monkeypatch, catalog, home, commit):
    target = "iceberg://lake/db.scd" if home == "catalog" else tmp_path / "target"
    options = OPTIONS | MODE | {"target_format": home.replace("catalog", "iceberg")}
    batches = shuffled(stream(2, 60, 8), 1, 3)
    first, ours, theirs = (parquet(tmp_path, feed_table(batch)) for batch in batches)
    apply(first, target, **options)
    real, commits = StoredTable.commit, itertools.count()

    def overtaken(*arguments):
        if next(commits) == commit:
            apply(theirs, target, **options)
        return real(*arguments)

    monkeypatch.setattr(StoredTable, "commit", overtaken)
    assert apply(ours, target, **options).read == len(batches[1])
    table = catalog.load_table("db.scd").scan().to_arrow() if home == "catalog" else read(target)
    expected = model([record for batch in batches for record in batch], **MODE)
    assert ordered(row.values() for row in table.to_pylist()) == expected


@pytest.mark.parametrize("format", FORMATS)
def test_appliers_that_start_together_lose_nothing(tmp_path, format):
    target, records = tmp_path / "target", stream(3, 90)
    with ThreadPoolExecutor() as pool:
        batches = shuffled(records, 1, 3)
        list(pool.map(lambda batch: feed(target, batch, target_format=format, **MODE), batches))
    assert rows(target) == model(records, **MODE)


def test_a_target_that_is_dropped_from_a_catalog_starts_afresh(tmp_path, catalog):
    url = "iceberg://lake/db.scd"
    apply(parquet(tmp_path, {"id": [1], "old": [1], "seq": [9]}), url, keys="id", sequence_by="seq")
    catalog.drop_table("db.scd")
    summary = apply(parquet(tmp_path, {"id": [1], "seq": [2]}), url, keys="id", sequence_by="seq")
    assert catalog.load_table("db.scd").scan().to_arrow().to_pylist() == [{"id": 1, "seq": 2}]
    assert Table(url).history().head.version == summary.version


def test_compaction_and_vacuum_of_both_tables_change_nothing(tmp_path):
    target, records = tmp_path / "target", stream(4, 120)
    for batch in shuffled(records, 1, 3):
        feed(target, batch, **MODE)
        for table in map(DeltaTable, (target, target / "_tablewatch_aux")):
            table.optimize.compact()
            table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
            table.create_checkpoint()
    assert rows(target) == model(records, **MODE)
