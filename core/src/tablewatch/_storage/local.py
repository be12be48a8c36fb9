"""Storage on local disk, by plain system calls: an idle poll is a few of them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO

from tablewatch._model.errors import TableError
from tablewatch._storage.address import local_path
from tablewatch._storage.base import CHUNK_SIZE, FileInfo, WritableStorage

_MISSING = (FileNotFoundError, NotADirectoryError)
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_FIRST_READ = 64 << 10


class LocalStorage(WritableStorage):
    local_path: str

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self.local_path = local_path(url)

    def stat(self, path: str) -> FileInfo | None:
        try:
            return _info(path.rpartition("/")[2], os.stat(self._full(path)))
        except _MISSING:
            return None
        except OSError as error:
            raise _failure(error) from None

    def files(self, folder: str = "", *, after: str = "", before: str = "") -> list[FileInfo]:
        found = []
        for entry in self._entries(folder):
            name = entry.name
            try:
                if name > after and (not before or name < before) and entry.is_file():
                    found.append(_info(name, entry.stat()))
            except FileNotFoundError:
                continue  # Deleted since it was listed.
            except OSError as error:
                raise _failure(error) from None
        return sorted(found, key=attrgetter("name"))

    def folders(self, folder: str = "") -> list[str]:
        return sorted(entry.name for entry in self._entries(folder) if entry.is_dir())

    def walk(self, enters: Callable[[str], bool] = bool) -> list[FileInfo]:
        found, waiting = [], [""]
        while waiting:
            prefix = waiting.pop()
            for entry in self._entries(prefix):
                try:
                    if entry.is_file():
                        # Not by the entry, which would keep each answer until the folder is done.
                        found.append(_info(prefix + entry.name, os.stat(entry.path)))
                    elif entry.is_dir() and enters(prefix + entry.name):
                        waiting.append(f"{prefix}{entry.name}/")
                except FileNotFoundError:
                    continue
                except OSError as error:
                    raise _failure(error) from None
        return found

    def has_folder(self, folder: str) -> bool:
        return self.stat(f"{folder}/.".lstrip("/")) is not None

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        # For the small files of a log, this takes half the time of `open`.
        try:
            descriptor = os.open(self._full(path), _READ_FLAGS)
            try:
                if start:
                    os.lseek(descriptor, start, os.SEEK_SET)
                left = sys.maxsize if length is None else length
                pieces = [os.read(descriptor, _FIRST_READ if left > _FIRST_READ else left)]
                while pieces[-1] and (left := left - len(pieces[-1])):
                    pieces.append(os.read(descriptor, min(left, 4 * len(pieces[-1]))))
                return b"".join(pieces)
            finally:
                os.close(descriptor)
        except OSError as error:
            error.filename = self._full(path)
            raise _read_failure(error) from None

    def chunks(self, path: str) -> Iterator[bytes]:
        try:
            with open(self._full(path), "rb", buffering=0) as file:
                while chunk := file.read(CHUNK_SIZE):
                    yield chunk
        except OSError as error:
            raise _read_failure(error) from None

    @contextmanager
    def local_copy(self, path: str) -> Iterator[str]:
        self.read(path, length=0)  # Fails the way that the other reads do.
        yield self._full(path)

    def open(self, path: str, size: int | None = None) -> BinaryIO:
        try:
            return open(self._full(path), "rb")
        except OSError as error:
            raise _read_failure(error) from None

    def create(self, path: str) -> BinaryIO:
        file = Path(self._full(path))
        file.parent.mkdir(parents=True, exist_ok=True)
        return file.open("wb")

    def put(self, path: str, data: bytes, replace: bool) -> str:
        folder, slash, _ = path.rpartition("/")
        draft = f"{folder}{slash}.{os.urandom(16).hex()}.tmp"
        try:
            with self.create(draft) as file:
                file.write(data)
            (os.replace if replace else os.link)(self._full(draft), self._full(path))
        finally:
            self.delete(draft)
        return ""

    def delete(self, *paths: str) -> None:
        for path in paths:
            with suppress(*_MISSING):
                os.unlink(self._full(path))

    def _full(self, path: str) -> str:
        return f"{self.local_path}/{path}" if path else self.local_path

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._full(folder)) as entries:
                return list(entries)
        except _MISSING:
            return []
        except OSError as error:
            raise _failure(error) from None


def _info(name: str, stat: os.stat_result) -> FileInfo:
    # The inode's change time moves even when a copy keeps the modification time.
    return FileInfo(name, stat.st_size, stat.st_mtime, f"{stat.st_size}-{stat.st_ctime_ns}")


def _read_failure(error: OSError) -> Exception:
    if isinstance(error, _MISSING):
        return FileNotFoundError(error.errno, error.strerror, error.filename)
    return _failure(error)


def _failure(error: OSError) -> TableError:
    if isinstance(error, PermissionError):
        return TableError(
            f"access to {error.filename} is denied", "Give this user read access to the table."
        )
    return TableError(
        f"{error.filename} cannot be read: {error.strerror}", "Check the path and its disk."
    )
