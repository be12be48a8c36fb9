"""Which files a batch writes again beyond those that it must, so that the table stays in shape.

A file that is rewritten keeps its own keys, and so its place and size. New keys go to a new file,
and two things then keep such files from piling up:

- A few small files that lie near the new rows are folded into their file.
- Where many full files cover one key, the widest are sorted together and cut again. Each comes
  out narrower, so even random keys end up in ranges that hardly overlap.

Both do a little at a time, and there is never a batch that pays for all the others.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from tablewatch.targets import DataFile
from tablewatch_cdc._engines.base import FILE_BYTES, FILE_ROWS

#: A batch of one key writes no more rows than this.
ONE_KEY_ROWS = 250_000
_SMALL_ROWS, _SMALL_BYTES = 20_000, 4 << 20
# Folding removes files, which fails a compaction that is under way, so it waits for this many.
_SMALL_FILES = 12
# Each is a request in an object store.
_FOLDED = 3
# How many full files may cover one key, and how many are sorted together at most.
_DEEPEST, _SORTED_TOGETHER = 3, 8


class Extent(NamedTuple):
    """A file, with its range in the column by which such files are found."""

    number: int
    file: DataFile
    low: Any
    high: Any


def is_small(file: DataFile) -> bool:
    return 0 < file.rows - file.deleted < _SMALL_ROWS and (file.size or 0) < _SMALL_BYTES


def weight(file: DataFile) -> int:
    """Its rows, or for wide ones as many as would cost the same to write."""
    return max(file.rows - file.deleted, (file.size or 0) * FILE_ROWS // FILE_BYTES)


def is_much_deleted(rows: int, deleted: int) -> bool:
    """A few deleted rows cost a reader little, whatever their share."""
    return deleted > rows // 2 or deleted > max(rows // 5, 10_000)


def to_fold(files: Sequence[Extent], low: Any, high: Any) -> list[Extent]:
    """The small files to write together with new rows that range from `low` to `high`."""
    small = [each for each in files if is_small(each.file)]
    below: list[Extent] = []
    above: list[Extent] = []
    overlapping = []
    for each in small:
        if None in (low, each.low, each.high) or (each.low <= high and each.high >= low):
            overlapping.append(each)
        else:
            (below if each.high < low else above).append(each)
    if len(overlapping) < _FOLDED and len(small) < _SMALL_FILES:
        return []
    overlapping.sort(key=lambda each: each.file.rows)
    below.sort(key=lambda each: each.high, reverse=True)
    above.sort(key=lambda each: each.low)
    # From one side only if it has enough, so that the new file spans no third one.
    nearest = max(below, above, key=len) + min(above, below, key=len)
    # A table that is far behind catches up by more at a time.
    return [*overlapping, *nearest][: max(_FOLDED, (len(small) - _SMALL_FILES) // 2)]


def to_sort_together(files: Sequence[Extent]) -> Iterator[list[Extent]]:
    """Sets of files that cover one key, the widest first. No file is in two sets."""
    # Equal bounds are those of keys that differ only beyond them, where sorting would not help.
    known = {(f.low, f.high): f for f in files if None not in (f.low, f.high) and f.low < f.high}
    left = [each for each in known.values() if not is_small(each.file)]
    points = sorted({bound for each in left for bound in (each.low, each.high)})
    ranks = {f.number: range(bisect_left(points, f.low), bisect_left(points, f.high)) for f in left}
    while len(left) > _DEEPEST:
        steps = [0] * len(points)
        for each in left:
            steps[ranks[each.number].start] += 1
            steps[ranks[each.number].stop] -= 1
        depths = list(accumulate(steps))
        if max(depths) <= _DEEPEST:
            return
        point = depths.index(max(depths))
        covering = [each for each in left if point in ranks[each.number]]
        covering.sort(key=lambda each: len(ranks[each.number]), reverse=True)
        # The narrowest is likely in its place already.
        chosen = covering[:-1][:_SORTED_TOGETHER]
        yield chosen
        taken = {each.number for each in chosen}
        left = [each for each in left if each.number not in taken]
