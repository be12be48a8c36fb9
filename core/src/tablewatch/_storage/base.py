"""The one way to a file: `Storage` for plugins to read through, and its side that writes."""

from __future__ import annotations

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, BinaryIO, TypeVar

import msgspec

from tablewatch._storage.ahead import read_ahead
from tablewatch._storage.ranges import RangeFile

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

CHUNK_SIZE = 4 << 20
#: Up to this size, one request for a whole file is quicker than several for its parts.
SMALL_FILE = 8 << 20


class FileInfo(msgspec.Struct, frozen=True, gc=False):
    name: str
    size: int
    #: Seconds since 1970.
    modified: float
    #: Moves when the file is rewritten, and also when it is only copied or touched. It is a
    #: cache hint, and never evidence of recreation.
    tag: str


class Storage(ABC):
    """A folder. Paths are relative to it, use `/`, and are not URL-encoded; `""` is itself.

    Reading a missing file raises `FileNotFoundError`. Any other failure is a `TableError`.
    It may be used from several threads.
    """

    #: The folder on disk, or None in an object store.
    local_path: str | None = None

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url = url
        self.options = options

    @abstractmethod
    def stat(self, path: str) -> FileInfo | None:
        """None if there is no such file. On local disk a folder has a tag too."""

    @abstractmethod
    def files(self, folder: str = "", *, after: str = "", before: str = "") -> list[FileInfo]:
        """The files directly in a folder, sorted by name; none if the folder is missing.

        `after` and `before` bound the names, both exclusively. With either, an object store
        lists from that point on, through subfolders too, which are then dropped.
        """

    @abstractmethod
    def folders(self, folder: str = "") -> list[str]:
        """The names of the folders directly in a folder, sorted."""

    @abstractmethod
    def has_folder(self, folder: str) -> bool: ...

    @abstractmethod
    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes: ...

    @abstractmethod
    def chunks(self, path: str) -> Iterator[bytes]:
        """A file's content in pieces of a few megabytes."""

    @abstractmethod
    def local_copy(self, path: str) -> AbstractContextManager[str]:
        """A path on disk with the file's content, for a library that needs one."""

    def walk(self, enters: Callable[[str], bool] = bool) -> list[FileInfo]:
        """The files at any depth, named by their paths, in no order.

        `enters` says which folders to look in, given their paths. An object store is listed once.
        """
        found, waiting = self.files(), list(filter(enters, self.folders()))
        while waiting:
            folder = waiting.pop()
            found += (
                FileInfo(f"{folder}/{file.name}", file.size, file.modified, file.tag)
                for file in self.files(folder)
            )
            waiting += filter(enters, (f"{folder}/{name}" for name in self.folders(folder)))
        return found

    def open(self, path: str, size: int | None = None) -> BinaryIO:
        """A file that can seek. Give its `size` if the metadata has it, which saves a request."""
        if size is None:
            size = info.size if (info := self.stat(path)) else 0
        if size <= SMALL_FILE:
            return io.BytesIO(self.read(path))
        return io.BufferedReader(RangeFile(partial(self.read, path), size), 64 << 10)

    def ahead(
        self,
        fetch: Callable[[_Item], _Result],
        items: Iterable[_Item],
        size: Callable[[_Item], int] = lambda item: 0,
    ) -> Iterator[_Result]:
        """Like `map`, but in an object store the calls of `fetch` overlap, in threads.

        Results and errors come in order. `size` gives the bytes that an item's result will hold,
        by which those that are waiting are bounded.
        """
        return map(fetch, items) if self.local_path else read_ahead(fetch, items, size)


class WritableStorage(Storage):
    """What `open_storage` gives. Targets write through it, by way of `targets.Folder`."""

    @abstractmethod
    def create(self, path: str) -> BinaryIO:
        """A new file, written as a stream."""

    @abstractmethod
    def put(self, path: str, data: bytes, replace: bool) -> str:
        """Write a whole file at once, and give its ETag if that is known.

        Raise `FileExistsError` if there is one, unless it may `replace` it.
        """

    @abstractmethod
    def delete(self, *paths: str) -> None:
        """Delete those of the files that are there."""
