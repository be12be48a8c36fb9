"""A table's writes in the order in which they completed, which is what gives a version its rows.

The table at a version holds every write that completed no later than that instant. So a writer that
started first and finished last is in no range but the one that ends at or passes its own version.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from importlib.util import find_spec
from typing import NamedTuple

from tablewatch import ChangeSetError
from tablewatch.plugin import Storage
from tablewatch.rows import RELOAD, ParquetScan
from tablewatch_hudi._content import Content, read_content
from tablewatch_hudi._timeline import UNDOS, Instant, Timeline

_ARCHIVE_COLUMNS = ("instantTime", "completionTime", "action")


class Write(NamedTuple):
    #: Its place in the line. A version is a number of places: the writes below it are in the table.
    place: int
    instant: Instant
    content: Content

    @property
    def changes_rows(self) -> bool:
        return not self.content.service and self.content.file_counts(self.instant.action) != (0, 0)


class UnknownChangeError(ChangeSetError):
    """The timeline does not say what happened in a range."""


class Line:
    """It reads the timeline once, and each instant at most once."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.timeline = Timeline(storage)
        self.instants = [each for each in self.timeline.completed if not each.is_service]
        self.places = {each.time: place for place, each in enumerate(self.instants)}
        self.read = cache(partial(read_content, storage, self.timeline))
        self._archive_file = cache(self._read_archive_file)

    def span(self, start: str | None, end: str | None) -> tuple[int, int]:
        """How many of the active writes the table holds at either end of a range."""
        low, high = self.count(start), self.count(end)
        if start is not None and (end is None or high < low):
            raise ChangeSetError(
                f"version {start} completed after version {end}",
                "Give them in the order of `tablewatch history`. "
                f"If an event gave this range: {RELOAD}",
            )
        return low, high

    def count(self, version: str | None) -> int:
        if version is None:
            return 0
        if version not in self._versions:
            raise self._no_such(version)
        instant, count = self._versions[version]
        if count < len(self.instants) and self._archived_after(instant):
            raise UnknownChangeError(f"writes after version {version} were archived", RELOAD)
        if instant.is_service and self._undone_before(instant, count):
            raise UnknownChangeError(f"a write before version {version} was rolled back", RELOAD)
        return count

    def instant(self, version: str) -> Instant:
        return self._versions[version][0]

    def writes(self, low: int, high: int) -> Iterator[Write]:
        places = range(low, high)
        contents = self.storage.ahead(self.read, self.instants[low:high])
        return map(Write, places, self.instants[low:high], contents)

    def is_archived(self, time: str) -> bool:
        """Whether a file of this time, which no active write names, counts as committed."""
        timeline = self.timeline
        return (
            time < timeline.horizon and time not in self.places and time not in timeline.requested
        )

    def completion(self, time: str) -> str:
        """When a write completed. Before table version 8, and if unknown, when it was requested."""
        if time in self.places:
            return self.instants[self.places[time]].completed
        files = map(self._archive_file, self.timeline.archive_files(time))
        return next((each[time] for each in files if time in each), time)

    @cached_property
    def _versions(self) -> dict[str, tuple[Instant, int]]:
        versions: dict[str, tuple[Instant, int]] = {}
        count = 0
        for instant in self.timeline.completed:
            count += not instant.is_service
            # In old tables a clean shares its commit's time.
            if not (instant.is_service and instant.time in self.places):
                versions[instant.time] = instant, count
        return versions

    @cached_property
    def _unbroken(self) -> set[str]:
        return {each.time for each in self.timeline.unbroken}

    def _no_such(self, version: str) -> ChangeSetError:
        for each in self.timeline.completed:
            if each.completed == version:
                return ChangeSetError(
                    f"{version} is when an instant completed, and a version is when it began",
                    f"Give {each.time}.",
                )
        if not re.fullmatch("[0-9]{14,30}", version):
            return ChangeSetError(
                f"version {version} is not an instant's time, such as 20260301093000000",
                "Pick one from `tablewatch history`, or use --since or --full.",
            )
        return UnknownChangeError(
            f"version {version} is not in its active timeline: it was archived or rolled back, "
            "or the table was recreated",
            RELOAD,
        )

    def _archived_after(self, instant: Instant) -> bool:
        if instant.time not in self._unbroken:
            return True
        # The archive takes writes as they started, so it may hold one that finished after this.
        spans = self.timeline.archived_spans
        if not spans or not find_spec("pyarrow"):
            return False
        files = map(self._archive_file, self.timeline.archive_files(max(last for _, last in spans)))
        return any(max(each.values(), default="") > instant.completed for each in files)

    def _undone_before(self, instant: Instant, count: int) -> bool:
        """A write can be undone only if it is the newest, but a later clean may stay."""
        newest = self.instants[count - 1].time if count else ""
        later = self.timeline.completed[self.timeline.completed.index(instant) + 1 :]
        undone = (time for each in later if each.action in UNDOS for time in self.read(each).undone)
        return any(newest < time < instant.completed for time in undone)

    def _read_archive_file(self, path: str) -> dict[str, str]:
        scan = ParquetScan(self.storage, path, only=_ARCHIVE_COLUMNS)
        try:
            rows = [row for _, batch in scan.batches(_ARCHIVE_COLUMNS) for row in batch.to_pylist()]
        finally:
            scan.close()
        return {
            row["instantTime"]: row["completionTime"] or row["instantTime"]
            for row in rows
            if row["action"].endswith("commit")
        }


def with_files(writes: Iterable[Write]) -> Iterator[Write]:
    """The writes, each of which must list its files."""
    for write in writes:
        counts = write.content.file_counts(write.instant.action)
        if None in counts or not all(stat.path for stat in write.content.written):
            raise UnknownChangeError(
                f"the instant {write.instant.id} does not say which files it changed",
                "Read this range with Hudi's own engine.",
            )
        yield write
