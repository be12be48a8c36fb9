"""Where a target's metadata is committed. Here, that is the table's own folder."""

from __future__ import annotations

import gzip
import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from tablewatch import Table, TableError, TableNotFoundError
from tablewatch.plugin import FileInfo, Storage
from tablewatch.targets import CommitConflictError, Folder
from tablewatch_iceberg._metadata.document import Document, unpack
from tablewatch_iceberg._metadata.names import SUFFIXES, file_number
from tablewatch_iceberg._metadata.places import place_of
from tablewatch_iceberg._sources.opening import current_metadata
from tablewatch_iceberg._target.files import TargetFiles
from tablewatch_iceberg._target.metadata import TargetMetadata, Update

# Iceberg's removal of orphan files passes over folders whose names start with an underscore.
AUXILIARY = "_tablewatch_aux"
_HINT = "version-hint.text"
_MOST_DELETED = 1000


class Home(ABC):
    files: TargetFiles

    @abstractmethod
    def load(self) -> TargetMetadata | None: ...

    @abstractmethod
    def create(self, metadata: TargetMetadata) -> None: ...

    @abstractmethod
    def commit(self, base: TargetMetadata, update: Update) -> list[str]:
        """Commit on top of `base`, and give the metadata files that its log no longer names."""

    @abstractmethod
    def auxiliary(self) -> Home: ...


class FolderHome(Home):
    """Iceberg's file-system layout: whoever creates `v<N>.metadata.json` has committed."""

    def __init__(self, table: Table) -> None:
        self._table, self._folder = table, Folder(table.storage)
        self.files = TargetFiles(self._reach)

    def load(self) -> TargetMetadata | None:
        listed = self._table.storage.files("metadata")
        versions = _versions(listed)
        by_catalog = any(f.name.endswith(SUFFIXES) and f.name[0].isdigit() for f in listed)
        file = versions[max(versions)] if versions else None
        if file is None or by_catalog:
            try:
                document = current_metadata(self._table)
            except TableNotFoundError:
                return None
        else:
            document = self._read(file)
        document.metadata  # noqa: B018  This refuses one that is damaged.
        metadata = TargetMetadata(msgspec.json.decode(document.content), file)
        if not any(name.startswith("tablewatch.") for name in metadata.properties):
            return metadata
        if file is None or not document.location.endswith(f"/{file.name}"):
            # The table may also have been created a moment ago.
            if file is None and _versions(self._table.storage.files("metadata")):
                return self.load()
            raise TableError(
                "the target cannot be written by this path",
                "Name its folder, or iceberg://<catalog>/<namespace>.<table> if it has a catalog.",
            )
        if _real(metadata.json["location"]) != _real(self._folder.location):
            raise TableError(
                f"the target was made at {metadata.json['location']}, "
                "and Iceberg's paths are absolute",
                "Move it back, or apply to a new target.",
            )
        self._mend_hint(listed, max(versions))
        return metadata

    def create(self, metadata: TargetMetadata) -> None:
        json = metadata.json | {"location": self._folder.location}
        self._put(
            TargetMetadata(json), None, lambda now: now.json["table-uuid"] == json["table-uuid"]
        )

    def commit(self, base: TargetMetadata, update: Update) -> list[str]:
        def landed(now: TargetMetadata) -> bool:
            if update.snapshot["snapshot-id"] in now.snapshots:
                return True
            if now.ancestry[-1]["sequence-number"] > update.snapshot["sequence-number"]:
                raise TableError(
                    "other writers went so far meanwhile that this commit cannot be traced",
                    "Nothing is lost; run again.",
                )
            return False

        following = base.updated(update, self._location(base.origin.name))
        versions = self._put(following, base.origin, landed)
        oldest = _number(base.origin) + 1 - len(following.json["metadata-log"])
        old = sorted(number for number in versions if number < oldest)[:_MOST_DELETED]
        return [self._location(versions[number].name) for number in old]

    def auxiliary(self) -> FolderHome:
        table = self._table
        url = f"{table.location}/{AUXILIARY}"
        return FolderHome(Table(url, storage_options=table.storage_options, plugins=table.plugins))

    def _put(
        self,
        metadata: TargetMetadata,
        base: FileInfo | None,
        landed: Callable[[TargetMetadata], bool],
    ) -> dict[int, FileInfo]:
        number, content = _number(base) + 1 if base else 1, msgspec.json.encode(metadata.json)
        # Two writers exclude each other only if they give the version the same name.
        packed = metadata.properties.get("write.metadata.compression-codec", "").lower() == "gzip"
        location = self._location(f"v{number}{'.gz' * packed}.metadata.json")
        self._folder.put(location, gzip.compress(content) if packed else content)
        self._write_hint(number)
        versions = _versions(self._table.storage.files("metadata", after="v"))
        if (head := max(versions, default=number)) > number:
            self._write_hint(head)
            # Old versions are deleted, oldest first. So if the base is gone, this number may have
            # been free only because its file was deleted too.
            if base not in versions.values():
                now = TargetMetadata(msgspec.json.decode(self._read(versions[head]).content))
                if not landed(now):
                    self._folder.delete(location)
                    raise CommitConflictError
        return versions

    def _mend_hint(self, listed: list[FileInfo], number: int) -> None:
        """A run may have died before it wrote the hint, and some readers look no further."""
        # Most object stores tag a file with its MD5, which saves reading it.
        digest = hashlib.md5(str(number).encode(), usedforsecurity=False).hexdigest()
        if not any(file.name == _HINT and file.tag.startswith(digest) for file in listed):
            hint = b""
            with suppress(FileNotFoundError):
                hint = self._table.storage.read(f"metadata/{_HINT}")
            if not hint.strip().isdigit() or int(hint) < number:
                self._write_hint(number)

    def _write_hint(self, number: int) -> None:
        self._folder.put(self._location(_HINT), str(number).encode(), replace=True)

    def _read(self, file: FileInfo) -> Document:
        content = self._table.storage.read(f"metadata/{file.name}")
        return Document(self._location(file.name), unpack(file.name, content))

    def _location(self, name: str) -> str:
        return f"{self._folder.location}/metadata/{name}"

    def _reach(self, path: str) -> Storage:
        if place_of(path).store != place_of(self._folder.location).store:
            raise TableError(
                f"the target names {path}, which is outside its store",
                "Keep its files in its own store, or apply to a new target.",
            )
        return self._table.storage


def _versions(listed: Iterable[FileInfo]) -> dict[int, FileInfo]:
    numbered = ((file_number(file.name), file) for file in listed if file.name.startswith("v"))
    return {number.value: file for number, file in numbered if number}


def _number(file: FileInfo) -> int:
    return max(_versions([file]))


def _real(location: str) -> tuple[str, str]:
    store, path = place_of(location)
    return store, path.rstrip("/") if store else os.path.realpath(path)
