"""Applying a batch of changes to a Delta table with DuckDB, beside dlt and a plain MERGE.

A batch is a Parquet file that changes a tenth of the keys, picked at random: nine updates for each
insert, with a sequence above that of every earlier batch. Each contender starts from the same
loaded keys, and is timed in this process from the file to the commit, taking turns, as the median
of five batches. dlt is given the row hashes that it would otherwise compute. Peak memory is that
of a `tablewatch apply` process.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from benchmarks.harness import Result, at_most, peak_megabytes, within
from tablewatch_cdc import apply

KEYS = 1_000_000
_REPEAT = 5


def batch(folder: Path, keys: int, number: int) -> Path:
    """Batch 0 loads the keys."""
    path = folder / f"{keys}-{number}.parquet"
    if not path.exists():
        changed = f"hash(range, {number}) % 100 < 9 OR range >= {keys}" if number else "true"
        new = keys // 100 if number else 0
        duckdb.execute(
            "SET enable_progress_bar = false;"
            f"COPY (SELECT range + (range >= {keys})::INT * {new * number} AS id,"
            f" 'name ' || hash(range, {number}) % 1000000 AS name,"
            f" 'city ' || range % 500 AS city, (hash(range, {number}) % 100000) / 100 AS amount,"
            f" {number}::BIGINT * {2 * keys} + range AS seq"
            f" FROM range({keys + new}) WHERE {changed}) TO ?",
            [str(path)],
        )
    return path


def applier(target: Path, scd: int, engine: object = "duckdb") -> Callable[[Path], object]:
    options = {"keys": "id", "sequence_by": "seq", "except_columns": "seq" if scd == 2 else ()}
    return partial(apply, target=target, scd=scd, engine=engine, **options)


def medians(contenders: list[Callable[[Path], object]], paths: list[Path]) -> list[float]:
    times: list[list[float]] = [[] for _ in contenders]
    for path in paths:
        for contender, own in zip(contenders, times, strict=True):
            start = time.perf_counter()
            contender(path)
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def run(folder: Path) -> Iterator[Result]:
    def batches(keys: int, first: int, count: int = _REPEAT) -> list[Path]:
        return [batch(folder, keys, number) for number in range(first, first + count)]

    ours = [applier(folder / f"scd{scd}", scd) for scd in (1, 2)]
    contenders = [*ours, partial(merge, folder / "merged"), _dlt(folder)]
    medians(contenders, batches(KEYS, 0, 1))
    *first, merged, dlt = medians(contenders, batches(KEYS, 1))
    size = f"{KEYS // 10:,} changes into {KEYS:,} keys"
    yield within(f"SCD1, {size}", first[0], merged, "deltalake MERGE", 1.5)
    yield within(f"SCD2, {size}", first[1], dlt, "dlt scd2 into DuckDB", 1)

    for scd, small in enumerate(first, 1):
        target = folder / f"large{scd}"
        load, *changes, last = batches(10 * KEYS, 0, 5)
        applier(target, scd)(load)
        (large,) = medians([applier(target, scd)], changes)
        yield within(f"SCD{scd}, ten times the size", large, small, "the size above", 12)
        command = [Path(sys.executable).with_name("tablewatch"), "apply", last, target, "--key=id"]
        command += ["--sequence-by=seq", f"--scd={scd}", *["--except=seq"] * (scd - 1)]
        peak = peak_megabytes(command)
        yield at_most(f"SCD{scd}, ten times the size, peak memory", peak, 2000, "MB")


def merge(table: Path, path: Path) -> None:
    changes = pq.read_table(path)
    if not table.exists():
        write_deltalake(table, changes)
        return
    merger = DeltaTable(table).merge(changes, "t.id = s.id", source_alias="s", target_alias="t")
    merger.when_matched_update_all().when_not_matched_insert_all().execute()


def _dlt(folder: Path) -> Callable[[Path], object]:
    os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", RUNTIME__LOG_LEVEL="ERROR")
    os.environ.update(DLT_DATA_DIR=str(folder / "dlt"))
    import dlt

    destination = dlt.destinations.duckdb(str(folder / "peer.duckdb"))
    pipeline = dlt.pipeline("bench", destination=destination, dataset_name="scd")
    # With a merge key, dlt retires only the keys that a batch has. The sequence is its row hash.
    scd2 = {"disposition": "merge", "strategy": "scd2", "row_version_column_name": "seq"}

    def load(path: Path) -> object:
        rows = dlt.resource([pq.read_table(path)], name="t", write_disposition=scd2, merge_key="id")
        return pipeline.run(rows)

    return load
