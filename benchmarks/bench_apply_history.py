"""Whether a batch costs more as the history grows.

The batches are those of bench_apply. One table is given 100 of them first, and another none. The
two then take turns, and the figure compares their medians of five batches.
"""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench_apply import KEYS, applier, batch, medians
from benchmarks.harness import Result, within


def run(folder: Path) -> Iterator[Result]:
    paths = [batch(folder, KEYS, number) for number in range(106)]
    for scd in (1, 2):
        old, new = (applier(folder / f"{name}{scd}", scd) for name in ("old", "new"))
        new(paths[0])
        medians([old], paths[:101])
        late, early = medians([old, new], paths[101:])
        yield within(f"SCD{scd}, a batch after 100", late, early, "the first", 2)
