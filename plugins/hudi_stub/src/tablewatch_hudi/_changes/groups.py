"""File groups, and the slice of each that a version reads: a base file and the logs on top of it.

Active writes name their files, so one that the cleaner took is missed rather than passed over.
The files of archived writes are found by listing their partition.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tablewatch import ChangeSetError
from tablewatch.rows import RELOAD
from tablewatch_hudi._changes.line import Line, Write, with_files
from tablewatch_hudi._content import Stat, total

_BASE = re.compile(r"([^._][^_]*)_.+_([0-9]{14,30})\.\w+")
_LOG = re.compile(r"\.([^_]+)_([0-9]{14,30})\.log\.[0-9]+(?:_[0-9-]+)?")
#: The place of a write that is in the archive, and so in every version.
_ARCHIVED = -1

#: A partition's path and a file id.
Key = tuple[str, str]


class File(NamedTuple):
    path: str
    #: The time in its name. Before table version 8, a log has that of its base file.
    time: str
    is_log: bool
    #: The place of the write that made it, or appended to it.
    place: int = _ARCHIVED
    stat: Stat = Stat()
    #: For a base file its rows, and for a log how many it adds to them, if that is known.
    rows: int | None = None


class Slice(NamedTuple):
    base: File | None = None
    logs: tuple[File, ...] = ()

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(file.path for file in (self.base, *self.logs) if file))

    @property
    def rows(self) -> int | None:
        return total(file.rows for file in (self.base, *self.logs) if file)


@dataclass
class _Group:
    files: list[File] = field(default_factory=list)
    #: The place of the write that ended it.
    replaced: int | None = None


class Groups:
    """What the active timeline says of each group, and after `find` what its folder does."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._groups: dict[Key, _Group] = defaultdict(_Group)
        #: By partition that was listed, the size of each file's path.
        self.sizes: dict[str, dict[str, int]] = {}
        for write in line.writes(0, len(line.instants)):
            for key in write.content.replaced:
                self._groups[key].replaced = write.place
            for stat in write.content.written:
                if found := _parse(stat.path or ""):
                    key, file = found
                    rows = write.content.net_rows_of(stat) if file.is_log else stat.num_writes
                    file = file._replace(place=write.place, stat=stat, rows=rows)
                    self._groups[key].files.append(file)

    def keys(self) -> list[Key]:
        return sorted(self._groups)

    def find(self, partitions: Iterable[str]) -> None:
        """List partitions, to add the files of archived writes."""
        storage, line = self._line.storage, self._line
        new = sorted(set(partitions).difference(self.sizes))
        for partition, files in zip(new, storage.ahead(storage.files, new), strict=True):
            sizes = self.sizes[partition] = {_join(partition, f.name): f.size for f in files}
            if line.timeline.horizon:
                for key, file in filter(None, map(_parse, {*sizes, *self._doomed[partition]})):
                    if line.is_archived(file.time) or self._may_hold_archived_blocks(file):
                        self._groups[key].files.append(file)

    def find_all(self) -> None:
        self.find(partition for partition, _ in self._groups)
        if self._line.timeline.horizon:
            self.find(self._walk())

    def slice(self, key: Key, count: int) -> Slice:
        """A group's files once `count` of the active writes had completed."""
        group = self._groups[key]
        if group.replaced is not None and group.replaced < count:
            return Slice()
        files = sorted((f for f in group.files if f.place < count), key=lambda f: (f.time, f.path))
        base = next((file for file in reversed(files) if not file.is_log), None)
        since = base.time if base else ""
        # A compaction takes in the logs that were complete when it was requested.
        logs = (
            file
            for file in files
            if file.is_log
            and (
                file.time >= since
                or (self._line.timeline.version >= 8 and self._line.completion(file.time) > since)
            )
        )
        return Slice(base, tuple(logs))

    def known_rows(self, key: Key, count: int) -> int | None:
        """How many rows a group had, if the active timeline says."""
        return self.slice(key, count).rows if self._is_known(key, count) else None

    def known_files(self, key: Key, count: int) -> int | None:
        if self._line.timeline.properties.get("hoodie.table.type") != "MERGE_ON_READ":
            return 1
        return len(self.slice(key, count).paths) if self._is_known(key, count) else None

    def present(self, key: Key, count: int) -> Slice:
        """As `slice`, in a partition that was listed, having checked that nothing is missing."""
        found, group = self.slice(key, count), self._groups[key]
        for path in found.paths:
            if path not in self.sizes[key[0]]:
                raise _cleaned(f"its file {path}")
        if group.replaced is not None and group.replaced < count:
            return found
        # The archive's files are known only if they are there, or if a later write tells of them.
        later = [file for file in group.files if file.place >= count]
        followed = [time for file in later if (time := file.stat.follows)]
        needed = max(filter(self._line.is_archived, followed), default="")
        newest = max((file.time for file in (found.base, *found.logs) if file), default="")
        if needed > newest or not (newest or later or group.replaced is None):
            raise _cleaned(f"an old file of its group {_join(*key)}")
        # The cleaner takes whole slices, so the files beneath a log are as gone as the log is.
        if (log := self._log_on_archive(group, count)) and log.path not in self.sizes[key[0]]:
            raise _cleaned(f"its file {log.path}")
        return found

    def _log_on_archive(self, group: _Group, count: int) -> File | None:
        """A later log that may have been written on top of a version's archived files.

        From table version 8 a log does not tell what lies beneath it. Only a compaction's base file
        does, by following the log's own time if the group began with that log.
        """
        first = next((file for file in group.files if file.place != _ARCHIVED), None)
        timeline = self._line.timeline
        if not (timeline.horizon and first and first.is_log and first.place >= count):
            return None
        if timeline.version < 8:
            return first if self._line.is_archived(first.time) else None
        return None if any(file.stat.follows == first.time for file in group.files) else first

    def _is_known(self, key: Key, count: int) -> bool:
        """Whether no file of an archived write can be in a slice."""
        group, base = self._groups[key], self.slice(key, count).base
        if not self._line.timeline.horizon or (
            group.replaced is not None and group.replaced < count
        ):
            return True
        is_new = bool(group.files) and not (group.files[0].is_log or group.files[0].stat.follows)
        return base is not None or is_new

    def _may_hold_archived_blocks(self, file: File) -> bool:
        """Before table version 8, a log's name does not say which writes are in it."""
        timeline = self._line.timeline
        return file.is_log and timeline.version < 8 and file.time < timeline.horizon

    @cached_property
    def _doomed(self) -> dict[str, list[str]]:
        """The files that cleans have taken or will, by which a half-cleaned slice is noticed."""
        paths: dict[str, list[str]] = defaultdict(list)
        for plan in self._line.storage.ahead(self._line.read, self._line.timeline.clean_plans):
            for partition, files in (plan.file_paths_to_be_deleted_per_partition or {}).items():
                names = ((file.file_path or "").rpartition("/")[2] for file in files)
                paths[partition] += (_join(partition, name) for name in names)
        return paths

    def _walk(self) -> Iterator[str]:
        """Every partition: as for Hudi, a folder with a marker, inside no other."""
        storage = self._line.storage

        def look(folder: str) -> tuple[str, list[str] | None]:
            names = self.sizes.get(folder) or (file.name for file in storage.files(folder))
            if any(".hoodie_partition_metadata" in name for name in names):
                return folder, None
            return folder, [_join(folder, n) for n in storage.folders(folder) if n != ".hoodie"]

        level = [""]
        while level:
            found = list(storage.ahead(look, level))
            yield from (folder for folder, inner in found if inner is None)
            level = [each for _, inner in found for each in inner or ()]


def keys_of(write: Write) -> set[Key]:
    """The groups that a write changed."""
    keys = set(write.content.replaced)
    for stat in write.content.written:
        if not (found := _parse(stat.path or "")):
            raise ChangeSetError(
                f"the instant {write.instant.id} names the file {stat.path}, of no known kind",
                "Read this range with Hudi's own engine.",
            )
        keys.add(found[0])
    return keys


def changed_groups(writes: Iterable[Write]) -> set[Key]:
    """The groups that hold every row that some writes changed, before and after.

    Clustering moves rows between the groups of a partition. Those are left out unless one of them
    also had its rows changed, and then they can only be compared together.
    """
    keys: set[Key] = set()
    moves: list[Collection[Key]] = []
    for write in with_files(writes):
        if write.changes_rows:
            keys |= keys_of(write)
        elif write.content.replaced:
            by_partition = defaultdict(list)
            for key in keys_of(write):
                by_partition[key[0]].append(key)
            moves += by_partition.values()
    while joined := [move for move in moves if 0 < len(keys.intersection(move)) < len(move)]:
        keys.update(*joined)
    return keys


def _parse(path: str) -> tuple[Key, File] | None:
    partition, _, name = path.rpartition("/")
    match = _BASE.fullmatch(name) or _LOG.fullmatch(name)
    if not match or ".." in partition.split("/"):
        return None
    return (partition, match[1]), File(path, match[2], match.re is _LOG)


def _join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def _cleaned(what: str) -> ChangeSetError:
    return ChangeSetError(f"{what} is gone: the cleaner removed it, or it was not copied", RELOAD)
