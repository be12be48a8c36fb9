"""A catalog-managed table's folder, as it would be with every accepted commit published."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from typing import BinaryIO

from tablewatch.plugin import FileInfo, Storage
from tablewatch_delta._databricks.catalog import Ratified
from tablewatch_delta._databricks.errors import USE_A_WAREHOUSE, DatabricksDeltaTableError
from tablewatch_delta._log import LOG, commit_path

_VERSIONED = re.compile(r"([0-9]{20})\.(?:([0-9]{20})\.compacted\.json|.*)")


class RatifiedStorage(Storage):
    """Shows staged commits under their published names, and nothing past the catalog's version.

    It has no `local_path`, because the folder on disk is not the whole truth.
    """

    def __init__(self, storage: Storage, ratified: Ratified) -> None:
        super().__init__(storage.url, storage.options)
        self._storage = storage
        self._latest = ratified.latest_table_version
        self._staged = {
            commit_path(each.version): each
            for each in ratified.commits
            if each.version <= self._latest
        }

    def files(self, folder: str = "", *, after: str = "", before: str = "") -> list[FileInfo]:
        files = self._storage.files(folder, after=after, before=before)
        if folder != LOG:
            return files
        found = {file.name: file for file in files if _version(file.name) <= self._latest}
        published = max(map(_version, found), default=self._latest)
        if not before or before > f"{self._latest:020}.json":
            self._check_reach(published)
        for path in self._staged:
            file = self._info(path)
            if after < file.name and (not before or file.name < before):
                found[file.name] = file
        return [found[name] for name in sorted(found)]

    def stat(self, path: str) -> FileInfo | None:
        if path in self._staged:
            return self._info(path)
        folder, _, name = path.rpartition("/")
        return None if folder == LOG and _version(name) > self._latest else self._storage.stat(path)

    def folders(self, folder: str = "") -> list[str]:
        return self._storage.folders(folder)

    def has_folder(self, folder: str) -> bool:
        return self._storage.has_folder(folder)

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        with suppress(FileNotFoundError):
            if path in self._staged:
                return self._storage.read(self._staged_path(path), start, length)
        return self._storage.read(path, start, length)

    def open(self, path: str, size: int | None = None) -> BinaryIO:
        return self._storage.open(self._source(path), size)

    def chunks(self, path: str) -> Iterator[bytes]:
        return self._storage.chunks(self._source(path))

    def local_copy(self, path: str) -> AbstractContextManager[str]:
        return self._storage.local_copy(self._source(path))

    def _check_reach(self, published: int) -> None:
        """The catalog may cut its list short, which must not pass for the head or for a gap."""
        for version in range(published + 1, self._latest + 1):
            if commit_path(version) not in self._staged:
                raise DatabricksDeltaTableError(
                    f"the catalog is at version {self._latest}, but version {version} is neither "
                    "in the log nor among the catalog's commits",
                    f"Try again once it is published, or {USE_A_WAREHOUSE}.",
                )

    def _info(self, path: str) -> FileInfo:
        commit = self._staged[path]
        modified = commit.file_modification_timestamp / 1000
        return FileInfo(path.rpartition("/")[2], commit.file_size, modified, commit.file_name)

    def _source(self, path: str) -> str:
        is_there = path in self._staged and self._storage.stat(self._staged_path(path))
        return self._staged_path(path) if is_there else path

    def _staged_path(self, path: str) -> str:
        """The file there may be cleaned up as soon as it has been published."""
        return f"{LOG}/_staged_commits/{self._staged[path].file_name.rpartition('/')[2]}"


def _version(name: str) -> int:
    """The last version that a file of the log covers, or -1."""
    match = _VERSIONED.fullmatch(name)
    return int(match[2] or match[1]) if match else -1
