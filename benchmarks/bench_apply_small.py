"""Small batches: into a large target beside deltalake's MERGE, and after thousands of others.

The large target has the keys of bench_apply, ten million of them. The peer merges the same file
into a table that deltalake loaded from the same rows. For SCD2 its one MERGE closes the current
rows and inserts their successors. Each figure is the median of three batches.

The small feed gives ten rows a batch, scattered over 10,000 keys. One target is given 2,000 such
batches and another 20. The two then take turns, and the figure compares medians of 21 batches.
"""

import os
import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from benchmarks.bench_apply import KEYS, applier, batch, medians, merge
from benchmarks.harness import Result, at_most, faster, within

#: Below 1, everything is smaller: enough to see that it runs.
_SCALE = float(os.environ.get("TABLEWATCH_BENCH_SCALE", "1"))
_LARGE, _BATCHES = int(10 * KEYS * _SCALE), int(2000 * _SCALE)


def run(folder: Path) -> Iterator[Result]:
    yield from _large_target(folder)
    yield from _many_batches(folder)


def _large_target(folder: Path) -> Iterator[Result]:
    load = batch(folder, _LARGE, 0)
    scattered = [_changes(folder, 1000, _LARGE, number) for number in range(1, 4)]
    single = [_changes(folder, 1, _LARGE, number) for number in range(4, 7)]
    for scd, peer in [(1, merge), (2, _merge_history)]:
        theirs = partial(peer, folder / f"peer{scd}")
        theirs(load)
        for paths, what, merge_on_read, times in [
            (scattered, "1,000 scattered keys, merge-on-read", True, 10),
            (single, "one key", False, 5),
        ]:
            ours = partial(
                applier(folder / f"{scd}{merge_on_read}", scd), merge_on_read=merge_on_read
            )
            ours(load)
            mine, other = medians([ours, theirs], paths)
            yield faster(
                f"SCD{scd}, into {_LARGE:,} keys, {what}", mine, other, "deltalake MERGE", times
            )


def _many_batches(folder: Path) -> Iterator[Result]:
    paths = [_changes(folder, 10, 10_000, 10 + number) for number in range(_BATCHES + 21)]
    for format in ("delta", "iceberg"):
        appliers: list[Callable[[Path], object]] = [
            partial(applier(folder / f"{format}-{age}", 2), target_format=format)
            for age in ("old", "new")
        ]
        medians(appliers[:1], paths[:_BATCHES])
        medians(appliers[1:], paths[:20])
        late, early = medians(appliers, paths[_BATCHES:])
        yield within(f"{format}, SCD2, batch {_BATCHES:,}", late, early, "batch 20", 1.5)
        files = (folder / f"{format}-old").rglob("*")
        size = sum(f.stat().st_size for f in files if f.is_file() and f.name[:5] != "part-")
        yield at_most(f"{format}, metadata of both tables by then", size / 1e6, 50, "MB")


def _changes(folder: Path, count: int, keys: int, number: int) -> Path:
    path, ids = folder / f"small-{number}.parquet", random.Random(number).sample(range(keys), count)
    values = {"name": f"new {number}", "city": "city 0", "amount": 0.5, "seq": number * 2 * _LARGE}
    pq.write_table(pa.table({"id": ids} | {n: [v] * count for n, v in values.items()}), path)
    return path


def _merge_history(table: Path, path: Path) -> None:
    rows = "id, name, city, amount, seq AS start, NULL::BIGINT AS finish"
    if not table.exists():
        write_deltalake(table, pa.table(duckdb.sql(f"SELECT {rows} FROM '{path}'")))
        return
    # Each change is there twice: once to match the current row, and once to match nothing.
    both = f"SELECT {rows}, id AS match FROM '{path}' UNION ALL SELECT {rows}, -1 FROM '{path}'"
    on = "t.id = s.match AND t.finish IS NULL"
    merger = DeltaTable(table).merge(pa.table(duckdb.sql(both)), on, "s", "t")
    merger = merger.when_matched_update({"finish": "s.start"})
    merger.when_not_matched_insert_all("s.match = -1", except_cols=["match"]).execute()
