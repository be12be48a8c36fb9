"""The two ways to one file: through core's storage, or with a catalog's own file settings."""

from __future__ import annotations

import io
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Protocol

import pyarrow as pa

from tablewatch import Table, TableError
from tablewatch.plugin import Storage, describe_error
from tablewatch_iceberg._source import current_metadata

if TYPE_CHECKING:
    from pyiceberg.io import FileIO

_FILE_PROPERTIES = ("s3.", "gcs.", "adls.", "hdfs.", "client.", "py-io-impl")
#: A catalog's credentials live for a quarter of an hour or more, and a read can take longer.
RENEW_SECONDS = 300


class Handle(Protocol):
    """A missing file raises `FileNotFoundError`."""

    @property
    def local_path(self) -> str | None: ...

    def size(self) -> int: ...

    def read(self, start: int = 0, length: int | None = None) -> bytes: ...


class StorageHandle:
    def __init__(self, storage: Storage, path: str) -> None:
        self._storage, self._path = storage, path
        self.local_path = storage.local_path and f"{storage.local_path}/{path}"

    def size(self) -> int:
        if info := self._storage.stat(self._path):
            return info.size
        raise FileNotFoundError(self._path)

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        return self._storage.read(self._path, start, length)


class CatalogFiles:
    """pyiceberg's file access for a table, which knows roles, signers and vended credentials."""

    def __init__(self, table: Table, config: dict[str, str]) -> None:
        from tablewatch_iceberg._catalogs import open_catalog

        self._table = table
        self._catalog = open_catalog(table, read_only=True)[0]
        self._lock = threading.Lock()
        self._use(config)
        names = [*self._catalog.properties, *config]
        self.is_configured = any(name.startswith(_FILE_PROPERTIES) for name in names)

    def file_io(self, url: str) -> FileIO:
        with self._lock:
            if self._config and time.monotonic() > self._renew_at:
                self._use(current_metadata(self._table).config)
            scheme = url.partition(":")[0]
            if scheme not in self._by_scheme:
                self._by_scheme[scheme] = self._catalog._load_file_io(self._config, url)
            return self._by_scheme[scheme]

    def _use(self, config: dict[str, str]) -> None:
        self._config = config
        self._by_scheme: dict[str, FileIO] = {}
        self._renew_at = time.monotonic() + RENEW_SECONDS


class CatalogHandle:
    local_path = None

    def __init__(self, files: CatalogFiles, url: str) -> None:
        self._files, self._url = files, url

    def size(self) -> int:
        with self._input() as file:
            return len(file)

    def read(self, start: int = 0, length: int | None = None) -> bytes:
        with self._input() as file, file.open() as stream:
            stream.seek(start)
            return bytes(stream.read() if length is None else stream.read(length))

    @contextmanager
    def _input(self) -> Iterator[Any]:
        try:
            yield self._files.file_io(self._url).new_input(self._url)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise TableError(
                f"its files cannot be read with the catalog's settings: {describe_error(error)}",
                "Check the catalog's storage properties, or pass storage options.",
            ) from None


def random_access(handle: Handle) -> pa.NativeFile:
    if handle.local_path:
        return pa.OSFile(handle.local_path)
    return pa.PythonFile(_Ranges(handle), mode="r")


class _Ranges(io.RawIOBase):
    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._size = handle.size()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        data = self._handle.read(self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data
