"""Chooses the files to read for a range of commits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from tablewatch.rows import Side
from tablewatch_delta._changes.effects import Effect
from tablewatch_delta._changes.feed import has_exact_feed
from tablewatch_delta._changes.layout import Layout
from tablewatch_delta._log import File
from tablewatch_delta._log.folder import Folder


@dataclass(frozen=True, slots=True)
class Read:
    """The live rows of one file, as one version saw them."""

    file: File
    layout: Layout
    #: None for a file of the change feed, whose rows say their own side.
    side: Side | None
    #: The same file as it was before, with another deletion vector. Only the rows on which the
    #: two vectors differ are then read, each for its own side.
    was: File | None = None

    @property
    def sides(self) -> set[Side]:
        if self.was:
            lost = {Side.REMOVED} if self.file.deletion_vector else set()
            return lost | ({Side.ADDED} if self.was.deletion_vector else set())
        return {self.side} if self.side else set(Side)


def plans(effects: Sequence[Effect], folder: Folder) -> Iterator[list[Read]]:
    """Sets of files that each give the range's change, the usually cheapest first.

    VACUUM may have taken the files of one and left those of another.
    """
    exact = folder.ahead(partial(has_exact_feed, folder=folder), effects)
    feed, others = [], []
    for effect, has_feed in zip(effects, exact, strict=True):
        if has_feed:
            feed += [Read(file, effect.after, None) for file in effect.feed]
        elif effect.changes_data:
            others.append(effect)
    if feed:
        yield feed + cancel_files(others, folder)
    yield cancel_files((effect for effect in effects if effect.changes_data), folder)
    if not all(effect.changes_data for effect in effects):
        yield cancel_files(effects, folder)


def cancel_files(effects: Iterable[Effect], folder: Folder) -> list[Read]:
    """The files that the commits removed and added, less those that came and went."""
    by_path: defaultdict[str, list[Read]] = defaultdict(list)
    for effect in effects:
        removed = [Read(file, effect.before, Side.REMOVED) for file in effect.removed]
        for read in removed + [Read(file, effect.after, Side.ADDED) for file in effect.added]:
            earlier = by_path[folder.resolve(read.file.path)]
            if earlier and earlier[-1].side != read.side and _same(earlier[-1].file, read.file):
                earlier.pop()
            else:
                earlier.append(read)
    return [read for reads in by_path.values() for read in _paired(reads)]


def _same(one: File, other: File) -> bool:
    return one.vector_id == other.vector_id and _same_partition(one, other)


def _same_partition(one: File, other: File) -> bool:
    return (one.partition_values or {}) == (other.partition_values or {})


def _paired(reads: list[Read]) -> Iterator[Read]:
    """Of one path, join each removal with an addition, so that the shared rows are not read."""
    removed = [read for read in reads if read.side is Side.REMOVED]
    added = [read for read in reads if read.side is Side.ADDED]
    for old, new in zip_longest(removed, added):
        if not (old and new and _same_partition(old.file, new.file)):
            yield from filter(None, (old, new))
        elif old.file.vector_id != new.file.vector_id:
            yield Read(new.file, new.layout, Side.ADDED, was=old.file)
