"""A table's properties, and the instants that its timeline's file names stand for."""

from __future__ import annotations

import re
from contextlib import suppress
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
        self._add(self._folders[self.version >= 8])

    @property
    def pending(self) -> list[str]:
        done = {each.time for each in self.completed}
        return sorted(
            f"{time}.{action}" for time, action in self.requested.items() if time not in done
        )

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

    @cached_property
    def _history_files(self) -> list[str]:
        history = self._folder(self._folders[1], "hoodie.timeline.history.path", "history")
        return [file.name for file in self._storage.files(history)]

    def _add(self, folder: str) -> None:
        completed = {each.id: each for each in self.completed}
        for file in self._storage.files(folder):
            match = _NAME.fullmatch(file.name)
            time, end, action, state = match.groups() if match else (None,) * 4
            if time and state and action != "savepoint":
                # A commit's is a bare <time>.inflight.
                self.requested[time] = action or self.requested.get(time, "commit")
            elif time and action and not state:
                path = f"{folder}/{file.name}"
                instant = Instant(end or time, time, action not in WRITES, action, path, file)
                completed[instant.id] = instant
        # A savepoint bears the time of the write that it marks. As the head it would read as that.
        writes = {each.time for each in completed.values() if not each.is_service}
        self.savepoints |= {time for time in writes if f"{time}.savepoint" in completed}
        marks = {f"{time}.savepoint" for time in self.savepoints}
        self.completed = sorted(completed[id] for id in completed.keys() - marks)

    def _folder(self, parent: str, setting: str, default: str) -> str:
        name = self.properties.get(setting) or default
        if not name.isprintable() or {"", ".", ".."} & set(name.split("/")):
            raise TableError(
                f"its {setting} is not a folder within {HOODIE}", "Restore hoodie.properties."
            )
        return f"{parent}/{name}"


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
                return {key: value.strip() for key, value in found}
    if exists:
        raise TableError("its hoodie.properties holds no property", "Poll again, or restore it.")
    raise TableNotFoundError(
        f"there is no Hudi table here: {HOODIE}/hoodie.properties is missing",
        "Check the path. If the table is being recreated, poll again.",
    )
