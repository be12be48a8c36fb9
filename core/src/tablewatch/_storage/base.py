"""The storage interface that plugins read through."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import msgspec

CHUNK_SIZE = 4 << 20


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
