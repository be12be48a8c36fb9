"""The one identity with which the files of a table in a catalog are reached."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from pyiceberg.io import FileIO, InputFile

from tablewatch import Table, TableError
from tablewatch.plugin import FileInfo, Storage, describe_error, open_storage
from tablewatch_iceberg._internals import load_file_io
from tablewatch_iceberg._metadata.places import is_on_disk, place_of
from tablewatch_iceberg._sources.catalogs import catalog_errors, open_catalog
from tablewatch_iceberg._sources.properties import storage_options
from tablewatch_iceberg._sources.rest_client import RestClient

#: A catalog's credentials live for a quarter of an hour or more, and a read can take longer.
RENEW_SECONDS = 300


class CatalogAccess:
    """The table's storage options if it has any; else its catalog's properties and credentials."""

    def __init__(self, table: Table) -> None:
        self._given = table.storage_options
        self._catalog, self._identifier = open_catalog(table, read_only=True)
        self._lock = threading.RLock()
        self._vended: dict[str, dict[str, str]] = {"": {}}
        self._renew_at = -math.inf
        self._opened: dict[tuple[str, str], Storage | FileIO] = {}

    def options(self, url: str) -> dict[str, Any] | None:
        """The storage options for a file, for the next minutes. None if it takes `file_io`."""
        if is_on_disk(url):
            return {}
        if self._given and place_of(url).in_object_store:
            return self._given
        with self._lock:
            prefix = self._prefix(url)
            properties = {**self._catalog.properties, **self._vended[prefix]}
        return storage_options(properties, place_of(url).store)

    def file_io(self, url: str) -> FileIO:
        with self._lock, catalog_errors(self._catalog.name):
            prefix = self._prefix(url)
            return load_file_io(self._catalog, self._vended[prefix], url)

    def reach(self, url: str) -> Storage | FileIO:
        """The root of a remote file's store, or pyiceberg's way to the file."""
        store = place_of(url).store
        with self._lock:
            key = store, self._prefix(url)
            if key not in self._opened:
                options = self.options(url)
                opened = self.file_io(url) if options is None else open_storage(store, options)
                self._opened[key] = opened
            return self._opened[key]

    def _prefix(self, url: str) -> str:
        """The longest prefix that has credentials, which are first renewed if they are due."""
        wanted = not (self._given and place_of(url).in_object_store)
        if wanted and isinstance(self._catalog, RestClient) and time.monotonic() > self._renew_at:
            with catalog_errors(self._catalog.name):
                self._vended = self._catalog.file_settings(self._identifier)
            self._renew_at, self._opened = time.monotonic() + RENEW_SECONDS, {}
        return max((each for each in self._vended if url.startswith(each)), key=len)


class CatalogStorage(Storage):
    """Remote files by their whole URLs. Each request has the credentials of its moment."""

    def __init__(self, table: Table) -> None:
        super().__init__(table.location, {})
        self._access = CatalogAccess(table)

    def stat(self, path: str) -> FileInfo | None:
        if isinstance(way := self._access.reach(path), Storage):
            return way.stat(_key(path))
        with _input(way, path) as file:
            return FileInfo(path.rpartition("/")[2], len(file), 0, "") if file.exists() else None

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        if isinstance(way := self._access.reach(path), Storage):
            return way.read(_key(path), start, length)
        with _input(way, path) as file, file.open() as stream:
            stream.seek(start)
            return bytes(stream.read() if length is None else stream.read(length))

    def chunks(self, path: str) -> Iterator[bytes]:
        if isinstance(way := self._access.reach(path), Storage):
            yield from way.chunks(_key(path))
        else:
            with _input(way, path) as file, file.open() as stream:
                yield from iter(lambda: bytes(stream.read(4 << 20)), b"")

    def files(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("a catalog names its tables' files, which are read in place")

    folders = has_folder = local_copy = files


def _key(url: str) -> str:
    return place_of(url).path.lstrip("/")


@contextmanager
def _input(io: FileIO, url: str) -> Iterator[InputFile]:
    try:
        yield io.new_input(url)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise TableError(
            f"its files cannot be read with the catalog's settings: {describe_error(error)}",
            "Check the catalog's storage properties, or pass storage options.",
        ) from None
