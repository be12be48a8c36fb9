"""A change set on Spark: two cores beside one, and the driver's memory at ten times the size.

Every file of a Delta table is rewritten to change one row in a hundred, so all rows go through the
shuffle. One warm JVM serves all runs; for one core, it and its Python workers are pinned to that
core. Memory is the peak of the driver's Python process and of its JVM's live heap, with executors
in processes of their own. It needs Linux.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.harness import Result, at_most, faster, seconds
from tablewatch import ChangeSet
from tests.support.spark import spark_session

FILE_ROWS, FILES = 200_000, 20


def run(folder: Path) -> Iterator[Result]:
    tables = [write(folder / "small", FILES // 10), write(folder / "large", FILES)]
    # In a process that has not written the tables.
    command = [sys.executable, "-m", "benchmarks.bench_spark", *map(str, tables)]
    subprocess.run([*command, str(folder / "figures")], check=True)
    two, one, small, large = json.loads((folder / "figures").read_text())
    what = f"Spark nets a rewrite of {FILES * FILE_ROWS:,} rows"
    yield faster(f"{what} on two cores", two, one, "one core", 1.7)
    what = f"Spark's driver memory for it: {large:.0f} MB, and {small:.0f} MB at a tenth the size"
    yield at_most(what, large / small, 1.2, "times")


def write(path: Path, files: int) -> Path:
    import duckdb
    from deltalake import write_deltalake

    for version in range(2):
        rows = duckdb.sql(f"""
            SELECT id, id // {FILE_ROWS} AS file, 'customer ' || hash(id) % 100000 AS name,
                id % 9973 + (id % 100 = 0)::INTEGER * {version} AS amount
            FROM range({files * FILE_ROWS}) AS t(id)
        """)
        write_deltalake(path, rows.to_arrow_reader(), mode="overwrite", partition_by="file")
    return path


def net(spark, table: str) -> None:
    from tablewatch.spark import read_changes

    counts = read_changes(spark, ChangeSet.between(table, 0), "id").groupBy("_change_type").count()
    (before, after) = counts.collect()
    assert before["count"] == after["count"] > 0


def pin(cores: set[int]) -> None:
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            for thread in process.threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)


def timed(spark, small: str, large: str) -> float:
    net(spark, small)
    return seconds(lambda: net(spark, large), repeat=2)


def driver_megabytes(spark, table: str) -> float:
    runtime, peak = spark._jvm.Runtime.getRuntime(), 0
    with ThreadPoolExecutor() as pool:
        job = pool.submit(net, spark, table)
        while wait([job], 0.5).not_done:
            runtime.gc()
            heap = runtime.totalMemory() - runtime.freeMemory()
            peak = max(peak, heap + psutil.Process().memory_info().rss)
        job.result()
    return peak / 2**20


def measure(small: str, large: str) -> list[float]:
    first, second, *_ = sorted(os.sched_getaffinity(0))
    pin({first, second})
    spark = spark_session(tiny=False)
    net(spark, large)
    two, settings = timed(spark, small, large), spark.sparkContext.getConf()
    spark.stop()
    pin({first})
    one = timed(spark.builder.config(conf=settings).master("local[1]").getOrCreate(), small, large)
    pin({first, second})
    spark = spark_session(executors=1, tiny=False)
    return [two, one, driver_megabytes(spark, small), driver_megabytes(spark, large)]


if __name__ == "__main__":
    Path(sys.argv[3]).write_text(json.dumps(measure(*sys.argv[1:3])))
