"""DuckDB beside Spark as the engine of `apply`, on this one machine.

SCD2 into Delta, with the batches of bench_apply. DuckDB loads the keys, and the engines then take
turns on that one table. Spark runs on two local cores in a session that is already warm, so its
start-up is not counted. The figure is the median of three batches, or one at ten million keys.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench_apply import KEYS, applier, batch, medians
from benchmarks.harness import Result, show
from tests.support.spark import spark_session


def run(folder: Path) -> Iterator[Result]:
    spark = spark_session(tiny=False, memory="4g")
    for number in range(2):
        applier(folder / "warm", 2, spark)(batch(folder, 10_000, number))
    for keys, repeat in [(KEYS, 3), (10 * KEYS, 1)]:
        target = folder / str(keys)
        load, *paths = (batch(folder, keys, number) for number in range(1 + 2 * repeat))
        applier(target, 2)(load)
        (embedded,) = medians([applier(target, 2)], paths[:repeat])
        (distributed,) = medians([applier(target, 2, spark)], paths[repeat:])
        yield Result(
            f"SCD2, {keys // 10:,} changes into {keys:,} keys, DuckDB",
            show(embedded),
            f"{show(distributed)}, Spark as the engine",
            f"{distributed / embedded:.1f}x faster",
            "-",
            None,
        )
