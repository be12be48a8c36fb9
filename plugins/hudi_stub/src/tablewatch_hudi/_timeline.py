"""A table's properties, and the instants that its timeline's file names stand for."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from tablewatch import TableError, TableNotFoundError
from tablewatch.plugin import FileInfo, Storage

HOODIE = ".hoodie"
WRITES = ("commit", "deltacommit", "replacecommit")
UNDOS = ("rollback", "restore")
MAX_PROPERTIES_BYTES = 16 << 20
_NEWEST_VERSION = 9
_NAME = re.compile(r"([0-9]{14,30})(?:_([0-9]{14,30}))?(?:\.([a-z]+))??(\.requested|\.inflight)?")
_PROPERTY = re.compile(r"^[ \t]*(hoodie\.[\w.]+)[ \t]*[=:](.*)", re.MULTILINE)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))")
_ARCHIVE_FILE = re.compile(r"([0-9]+)_([0-9]+)_[0-9]+\.parquet")


class Instant(NamedTuple):
    """A completed instant. They sort by completion, where the table records it."""

    completed: str
    #: When it was requested, which is its version.
    time: str
    is_service: bool
    action: str
    path: str
    file: FileInfo

    @property
    def id(self) -> str:
        """A time alone is no key: in old tables a clean shares its commit's."""
        return f"{self.time}.{self.action}"


class Timeline:
    """The active timeline. Reading it takes two requests."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.properties = _read_properties(storage)
        version = self.properties.get("hoodie.table.version", "0")
        if not re.fullmatch("[0-9]{1,4}", version) or int(version) > _NEWEST_VERSION:
            raise TableError(
                f"it has Hudi table version {version[:20]!r}, "
                f"and this release reads up to {_NEWEST_VERSION}",
                "Upgrade tablewatch-hudi, or restore hoodie.properties.",
            )
        self.version = int(version)
        self._folders = [HOODIE, self._folder(HOODIE, "hoodie.timeline.path", "timeline")]
        self.completed: list[Instant] = []
        #: The action of each instant that was ever requested, by time.
        self.requested: dict[str, str] = {}
        #: The times of the writes that a savepoint keeps out of the archive.
        self.savepoints: set[str] = set()
        #: The plans of cleans, finished or not.
        self.clean_plans: list[Instant] = []
        self._request_files: dict[str, FileInfo] = {}
        self._add(self._folders[self.version >= 8])

    @property
    def pending(self) -> list[str]:
        done = {each.time for each in self.completed}
        return sorted(
            f"{time}.{action}" for time, action in self.requested.items() if time not in done
        )

    @cached_property
    def horizon(self) -> str:
        """A time before which writes may be in the archive; empty if there is none."""
        writes = {each.time for each in self.completed if not each.is_service}
        # `hoodie.archive.beyond.savepoint` passes over the writes that have a savepoint.
        oldest = min(writes - self.savepoints or writes, default="9")
        return oldest if self.may_have_archived() else ""

    @property
    def unbroken(self) -> list[Instant]:
        """The completed instants after which no write is missing, as far as names tell."""
        newest = max((last for _, last in self.archived_spans), default=self.horizon)
        return [each for each in self.completed if each.time >= min(self.horizon, newest)]

    def completion(self, instant: Instant) -> datetime | None:
        """A name is in the writer's zone unless the table says UTC; a file's time is not."""
        named = parse_time(instant.completed)
        exact = self.properties.get("hoodie.table.timeline.timezone") == "UTC"
        # Before table version 8 the name only says when the write began.
        exact = exact and instant.completed != instant.time
        # A file's time that is far from its name comes from a copy.
        if named and not exact and abs(named.timestamp() - instant.file.modified) < 86_400:
            return datetime.fromtimestamp(instant.file.modified, UTC)
        return named

    def add_other_layout(self) -> None:
        """An upgrade moves the instants first and changes the properties afterwards."""
        self._add(self._folders[self.version < 8])

    def may_have_archived(self, time: str | None = None) -> bool:
        """Whether there is an archive, and for all that its file names say it holds that time."""
        if self._storage.files(self._folder(HOODIE, "hoodie.archivelog.folder", "archived")):
            return True
        if time and self.archived_spans:
            return min(self.archived_spans)[0] <= time
        return bool(self._history_files)

    @cached_property
    def archived_spans(self) -> list[tuple[str, str]]:
        """The first and last time in each archive file. Names give them from table version 8."""
        matches = map(_ARCHIVE_FILE.fullmatch, self._history_files)
        return [(match[1], match[2]) for match in matches if match]

    def archive_files(self, time: str) -> list[str]:
        """The paths of the archive files whose span holds a time."""
        matches = filter(None, map(_ARCHIVE_FILE.fullmatch, self._history_files))
        return [f"{self._history}/{each[0]}" for each in matches if each[1] <= time <= each[2]]

    @property
    def _history(self) -> str:
        return self._folder(self._folders[1], "hoodie.timeline.history.path", "history")

    @cached_property
    def _history_files(self) -> list[str]:
        return [file.name for file in self._storage.files(self._history)]

    def _add(self, folder: str) -> None:
        completed = {each.id: each for each in self.completed}
        for file in self._storage.files(folder):
            match = _NAME.fullmatch(file.name)
            time, end, action, state = match.groups() if match else (None,) * 4
            path = f"{folder}/{file.name}"
            if time and state == ".requested":
                self._request_files[time] = file
                if action == "clean":
                    self.clean_plans.append(Instant(time, time, True, action, path, file))
            if time and state and action != "savepoint":
                # A commit's is a bare <time>.inflight.
                self.requested[time] = action or self.requested.get(time, "commit")
            elif time and action and not state:
                instant = Instant(end or time, time, action not in WRITES, action, path, file)
                completed[instant.id] = instant
        # A savepoint bears the time of the write that it marks. As the head it would read as that.
        writes = {each.time for each in completed.values() if not each.is_service}
        self.savepoints |= {time for time in writes if f"{time}.savepoint" in completed}
        marks = {f"{time}.savepoint" for time in self.savepoints}
        self.completed = sorted(completed[id] for id in completed.keys() - marks)
        if self.version < 8:
            self.completed = self._by_file_times(self.completed)

    def _by_file_times(self, instants: list[Instant]) -> list[Instant]:
        """Put writers that ran side by side in the order of their files, as Hudi does.

        How long one ran is the time between its first and last file. In a copy of the table, whose
        file times say nothing, that is next to none or even negative, and the names give the order.
        """
        took = {
            each.id: each.file.modified - self._request_files.get(each.time, each.file).modified
            for each in instants
            if not each.is_service
        }
        if min(took.values(), default=0) < 0:
            return instants
        runs: list[list[Instant]] = []
        busy_until = 0.0
        for each in instants:
            began = named.timestamp() if (named := parse_time(each.time)) else busy_until
            if began >= busy_until or not runs:
                runs.append([])
            runs[-1].append(each)
            busy_until = max(busy_until, began + took.get(each.id, 0))
        return [each for run in runs for each in sorted(run, key=lambda one: one.file.modified)]

    def _folder(self, parent: str, setting: str, default: str) -> str:
        name = self.properties.get(setting) or default
        if not name.isprintable() or {"", ".", ".."} & set(name.split("/")):
            raise TableError(
                f"its {setting} is not a folder within {HOODIE}", "Restore hoodie.properties."
            )
        return f"{parent}/{name}"


def parse_time(time: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(f"{time[:8]}T{time[8:14]}.{time[14:17]:0<3}Z")
    return None


def _unescaped(match: re.Match[str]) -> str:
    if match[1]:
        return chr(int(match[1], 16))
    return {"n": "\n", "r": "\r", "t": "\t"}.get(match[2], match[2])


def _read_properties(storage: Storage) -> dict[str, str]:
    # Hudi replaces the file by deleting it, and keeps a backup meanwhile.
    exists = False
    for name in ("hoodie.properties", "hoodie.properties.backup", "hoodie.properties"):
        with suppress(FileNotFoundError):
            content = bytearray()
            for chunk in storage.chunks(f"{HOODIE}/{name}"):
                content += chunk
                if len(content) > MAX_PROPERTIES_BYTES:
                    raise TableError(
                        f"its {name} is over the limit of {MAX_PROPERTIES_BYTES >> 20} MiB",
                        "Restore it.",
                    )
            exists = True
            found = _PROPERTY.findall(content.decode("utf-8-sig", "replace"))
            if found:
                return {key: _ESCAPE.sub(_unescaped, value.strip()) for key, value in found}
    if exists:
        raise TableError("its hoodie.properties holds no property", "Poll again, or restore it.")
    raise TableNotFoundError(
        f"there is no Hudi table here: {HOODIE}/hoodie.properties is missing",
        "Check the path. If the table is being recreated, poll again.",
    )
