"""Chooses the files to read for a range of commits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from tablewatch.rows import Side
from tablewatch_delta._changes.effects import Effect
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
    def sides(self) -> tuple[Side, ...]:
        if self.was:
            vectors = {
                Side.REMOVED: self.file.deletion_vector,
                Side.ADDED: self.was.deletion_vector,
            }
            return tuple(side for side, vector in vectors.items() if vector)
        return (self.side,) if self.side else tuple(Side)


@dataclass(frozen=True, slots=True)
class CheckedFeed:
    """A commit's change feed that counts only if it has so many rows, which only its files say.

    An UPDATE by delta-rs (seen in 1.7) leaves out of the feed every old row that equals any new
    one, and the reverse. Where rows repeat, that drops real changes.
    """

    reads: list[Read]
    #: Both images of every updated row.
    rows: int
    #: The commit's data files, for when the count is another.
    instead: list[Read]


Choice = Callable[[], Sequence[Read | CheckedFeed]]


def choices(effects: Sequence[Effect], folder: Folder, feed_first: bool) -> list[Choice]:
    """Sets of files that each give the range's change, in the order in which to try them.

    VACUUM may have taken the files of one and left those of another.
    """
    changing = [effect for effect in effects if effect.changes_data]
    found: list[Choice] = [partial(cancel_files, changing, folder)]
    if any(effect.feed for effect in effects):
        found.insert(0 if feed_first else 1, partial(_with_feeds, effects, folder))
    # Where maintenance rewrote a changed file, the rows may be left only in what it wrote.
    maintained = _paths((effect for effect in effects if not effect.changes_data), folder)
    if maintained and not maintained.isdisjoint(_paths(changing, folder)):
        found.append(partial(cancel_files, effects, folder))
    return found


def _paths(effects: Iterable[Effect], folder: Folder) -> set[str]:
    return {folder.resolve(file.path) for each in effects for file in each.removed + each.added}


def _with_feeds(effects: Iterable[Effect], folder: Folder) -> list[Read | CheckedFeed]:
    feeds: list[Read | CheckedFeed] = []
    others = []
    for effect in effects:
        reads = [Read(file, effect.after, None) for file in effect.feed]
        if reads and not effect.is_by_delta_rs("UPDATE"):
            feeds += reads
        elif reads and (updated := _updated_rows(effect)):
            feeds.append(CheckedFeed(reads, 2 * updated, cancel_files([effect], folder)))
        elif effect.changes_data:
            others.append(effect)
    return [*feeds, *cancel_files(others, folder)]


def _updated_rows(effect: Effect) -> int | None:
    try:
        return int(effect.info["operationMetrics"]["num_updated_rows"])
    except (KeyError, TypeError, ValueError):
        return None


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
