"""Turns the files that were chosen into splits, which another process can read."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import msgspec

from tablewatch.rows import Side, Split, SplitFile
from tablewatch_delta._changes.layout import Layout
from tablewatch_delta._changes.reads import CheckedFeed, Read
from tablewatch_delta._changes.statistics import Statistics, row_count
from tablewatch_delta._changes.vectors import vector_path
from tablewatch_delta._log import Vector
from tablewatch_delta._log.folder import Folder


class Part(msgspec.Struct, omit_defaults=True, gc=False):
    """A `Read`, as data."""

    file: SplitFile
    #: Its place in the plan's `details`, a list of `Layout.text` that starts with the result's.
    layout: int
    side: Side | None = None
    partition_values: dict[str, str | None] | None = None
    vector: Vector | None = None
    #: Whether only the rows are wanted on which `vector` differs from `old_vector`.
    compared: bool = False
    old_vector: Vector | None = None


class Details(msgspec.Struct, omit_defaults=True, gc=False):
    """A split's `details`: one part, or those of a `CheckedFeed`."""

    parts: list[Part]
    feed_rows: int | None = None
    instead: list[Part] = []


class Splitter:
    def __init__(self, target: Layout, folder: Folder, bounds: Collection[str]) -> None:
        self.target = target
        self._folder = folder
        self._bounds = bounds
        self._layouts: dict[Layout, tuple[int, Statistics]] = {}

    def split(self, reads: Iterable[Read | CheckedFeed]) -> tuple[list[Split], list[str]]:
        """The splits, and the details of their plan."""
        splits = [
            self._file(each) if isinstance(each, Read) else self._feed(each) for each in reads
        ]
        return splits, [layout.text for layout in (self.target, *self._layouts)]

    def _file(self, read: Read) -> Split:
        part, statistics = self._part(read), self._layouts[read.layout][1]
        vectors = (
            vector_path(each, self._folder) for each in (part.vector, part.old_vector) if each
        )
        return Split(
            (part.file, *(SplitFile(path) for path in dict.fromkeys(vectors) if path)),
            read.sides,
            row_count(read),
            statistics.partition(read.file),
            statistics.bounds(read.file),
            msgspec.to_builtins(Details([part])),
        )

    def _feed(self, feed: CheckedFeed) -> Split:
        parts, instead = ([*map(self._part, reads)] for reads in (feed.reads, feed.instead))
        first, *others = (
            self._layouts[read.layout][1].partition(read.file) for read in feed.reads + feed.instead
        )
        return Split(
            tuple(part.file for part in parts),
            tuple(Side),
            partition=first if all(each == first for each in others) else None,
            details=msgspec.to_builtins(Details(parts, feed.rows, instead)),
        )

    def _part(self, read: Read) -> Part:
        if read.layout not in self._layouts:
            statistics = Statistics(read.layout, self.target, self._bounds)
            self._layouts[read.layout] = len(self._layouts) + 1, statistics
        file = read.file
        return Part(
            SplitFile(self._folder.resolve(file.path), file.size or None),
            self._layouts[read.layout][0],
            read.side,
            file.partition_values,
            file.deletion_vector,
            read.was is not None,
            read.was.deletion_vector if read.was else None,
        )
