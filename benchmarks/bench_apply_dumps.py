"""Applying a full dump to an SCD2 table in Delta, beside dlt's scd2 into DuckDB.

Each day's dump is a Parquet file in which 1% of the rows differ from the day before, picked at
random: eight updates for each insert and each delete. The contenders take turns, and are timed in
this process from the file to the commit, as the median of three dumps. dlt is given the row hashes
that it would otherwise compute. Peak memory is that of a `tablewatch apply` process.
"""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb
import pyarrow.parquet as pq

from benchmarks.bench_apply import medians
from benchmarks.harness import Result, at_most, peak_megabytes, within
from tablewatch_cdc import Dumps, apply

ROWS = 1_000_000


def dump(folder: Path, rows: int, day: int) -> Path:
    """A row's lot, from 0 to 999, says on which day it is updated or deleted."""
    path, lot = folder / str(rows) / f"2026-03-{day:02}.parquet", "hash(range) % 1000"
    path.parent.mkdir(exist_ok=True)
    duckdb.execute(
        "SET enable_progress_bar = false;"
        "COPY (SELECT *, hash(id, name)::VARCHAR AS row_hash FROM (SELECT range AS id,"
        f" 'name ' || hash(range, {lot} < {8 * day}) % 1000000 AS name,"
        " 'city ' || range % 500 AS city, (hash(range, 1) % 100000) / 100 AS amount"
        f" FROM range({rows + rows // 1000 * day}) WHERE {lot} < {1000 - day})) TO ?",
        [str(path)],
    )
    return path


def run(folder: Path) -> Iterator[Result]:
    def ours(path: Path) -> object:
        dumps = Dumps(snapshot_at=path.stem)
        target = folder / "small"
        return apply(path, target, keys="id", scd=2, except_columns="row_hash", dumps=dumps)

    first, *later = (dump(folder, ROWS, day) for day in range(1, 5))
    contenders = [ours, _dlt(folder)]
    medians(contenders, [first])
    own, dlt = medians(contenders, later)
    yield within(f"A dump of {ROWS:,} rows, 1% changed", own, dlt, "dlt scd2 into DuckDB", 1)

    for day, what in [(1, "first"), (3, "next"), (2, "backfilled")]:
        path = dump(folder, 10 * ROWS, day)
        command = [Path(sys.executable).with_name("tablewatch"), "apply", path, folder / "large"]
        command += ["--key=id", "--scd=2", "--except=row_hash", f"--snapshot-at={path.stem}"]
        peak = peak_megabytes(command)
        yield at_most(f"Ten times the size, {what} dump, peak memory", peak, 1500, "MB")


def _dlt(folder: Path) -> Callable[[Path], object]:
    os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", RUNTIME__LOG_LEVEL="ERROR")
    os.environ.update(DLT_DATA_DIR=str(folder / "dlt"))
    import dlt

    destination = dlt.destinations.duckdb(str(folder / "peer.duckdb"))
    pipeline = dlt.pipeline("bench", destination=destination, dataset_name="scd")
    scd2 = {"disposition": "merge", "strategy": "scd2", "row_version_column_name": "row_hash"}

    def load(path: Path) -> object:
        return pipeline.run(dlt.resource([pq.read_table(path)], name="t", write_disposition=scd2))

    return load
