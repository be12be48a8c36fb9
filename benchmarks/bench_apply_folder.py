"""One new file in a landing folder of 100,000, beside listing the folder and applying that file.

Each file has one record in JSON lines, and all of them have been applied before. The peer is the
least that can find a new or rewritten file, `os.scandir` with a `stat` of each, and then `apply`
of the new file by its name to a copy of the target. Each figure is the median of seven files.
"""

import os
import shutil
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Result, seconds, within
from tablewatch_cdc import apply

#: Below 1, the folder is smaller: enough to see that it runs.
_FILES = int(100_000 * float(os.environ.get("TABLEWATCH_BENCH_SCALE", "1")))


def run(folder: Path) -> Iterator[Result]:
    landing, target, copy = folder / "landing", folder / "target", folder / "copy"
    landing.mkdir()
    for number in range(_FILES):
        _write(landing, number)
    assert apply(landing, target, keys="id", sequence_by="seq").files == _FILES
    shutil.copytree(target, copy)

    ours, peers = [], []
    for number in range(_FILES, _FILES + 7):
        new = _write(landing, number)
        peers.append(seconds(partial(_list_and_apply, new, copy), 1))
        ours.append(seconds(partial(_apply_one, landing, target), 1))
    what = f"one new file in a folder of {_FILES:,}"
    medians = statistics.median(ours), statistics.median(peers)
    yield within(what, *medians, "the listing and that file's apply", 2)


def _write(landing: Path, number: int) -> Path:
    path = landing / f"changes-{number:07}.jsonl"
    path.write_text(f'{{"id": {number}, "name": "name {number}", "seq": {number}}}\n')
    return path


def _list_and_apply(new: Path, target: Path) -> None:
    with os.scandir(new.parent) as entries:
        assert len([(entry.name, entry.stat().st_mtime_ns) for entry in entries]) > _FILES
    assert apply(new, target).applied == 1


def _apply_one(landing: Path, target: Path) -> None:
    assert apply(landing, target).files == 1
