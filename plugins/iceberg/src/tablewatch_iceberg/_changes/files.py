"""From the absolute paths in a table's metadata to the files, wherever the table now lies."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from tablewatch import ChangeSetError, Table
from tablewatch.plugin import Storage, open_storage
from tablewatch.rows import RELOAD
from tablewatch_iceberg._changes.handles import CatalogFiles, CatalogHandle, Handle, StorageHandle
from tablewatch_iceberg._metadata import Document

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(?://([^/]*))?(/.*|)", re.DOTALL)
_SCHEMES = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "abfs": "abfss"}
_OBJECT_STORES = ("s3:", "gs:", "abfss:")


class MissingFileError(ChangeSetError):
    """A file that the metadata names is not there."""


class Place(NamedTuple):
    """A path as stored, in one spelling. Iceberg's paths are not URL-encoded."""

    #: The scheme and bucket, or "" for the default file system.
    store: str
    path: str

    def below(self, root: Place) -> str | None:
        """The path from `root` to here, or None if this lies elsewhere."""
        prefix = root.path.rstrip("/") + "/"
        if self.store == root.store and self.path.startswith(prefix):
            return self.path.removeprefix(prefix)
        return None


@lru_cache(maxsize=4096)
def place_of(path: str) -> Place:
    if match := _URL.fullmatch(path):
        scheme, host, path = match.groups("")
        scheme = _SCHEMES.get(scheme.lower(), scheme.lower())
        # Hadoop's writers name one file with and without its file system, even in one table.
        if scheme not in ("file", "hdfs"):
            return Place(f"{scheme}://{host}", re.sub("/+", "/", path))
    return Place("", posixpath.normpath(re.sub("/+", "/", path)))


class Files:
    """Opens the files that a table's metadata names."""

    def __init__(
        self, table: Table, document: Document, location: str, manifest_lists: Iterable[str]
    ) -> None:
        self._options = table.storage_options
        self._home = stored = place_of(location)
        self._catalog: CatalogFiles | None = None
        self._folder: Storage | None = None
        self._roots: list[Place] = []
        if table.scheme == "iceberg":
            self._catalog = CatalogFiles(table, document.config)
        else:
            self._folder = folder = open_storage(document.location.rsplit("/", 2)[0], self._options)
            self._home = place_of(folder.local_path or folder.url)
            roots = {stored, self._home, *_earlier_roots(stored, folder, manifest_lists)}
            self._roots = sorted(roots, key=lambda root: -len(root.path))
        self._moved = self._home != stored
        self._is_local = bool(self._folder.local_path) if self._folder else _is_on_disk(location)

    def locate(self, path: str) -> Handle:
        place = place_of(path)
        for root in self._roots:
            if self._folder and (relative := place.below(root)) is not None:
                return StorageHandle(self._folder, relative)
        on_disk = _is_on_disk(path)
        at_home = self._is_local if on_disk else place.store and place.store == self._home.store
        # A copy never reaches back to another store, nor a remote table into this machine.
        if not at_home and (self._moved or on_disk):
            raise ChangeSetError(
                f"it names {path}, which is outside its folder and its store",
                "Read the table where it was written, or rewrite its paths with its own engine.",
            )
        if on_disk:
            folder, name = posixpath.split(place.path)
            return StorageHandle(open_storage(folder or "."), name)
        in_object_store = place.store.startswith(_OBJECT_STORES)
        if self._catalog and (
            not in_object_store or (self._catalog.is_configured and not self._options)
        ):
            return CatalogHandle(self._catalog, path)
        if not in_object_store:
            raise ChangeSetError(
                f"it names {path}, which is in no store that tablewatch reads",
                "Name the table through its catalog.",
            )
        return StorageHandle(open_storage(place.store, self._options), place.path.lstrip("/"))

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        with missing_as_error(path):
            return self.locate(path).read(start, length)

    def check(self, path: str) -> None:
        """Fail now for a file that cannot be read, where that takes no request."""
        handle = self.locate(path)
        if handle.local_path:
            with missing_as_error(path):
                handle.size()


@contextmanager
def missing_as_error(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise MissingFileError(
            f"its file {path.rpartition('/')[2]} is missing: "
            "it was cleaned up with an expired snapshot, deleted, or not copied",
            RELOAD,
        ) from None


def _is_on_disk(path: str) -> bool:
    return not place_of(path).store and not path.lower().startswith("hdfs:")


def _earlier_roots(stored: Place, folder: Storage, manifest_lists: Iterable[str]) -> list[Place]:
    """Other names that the folder has had: its manifest lists are here, but named under those."""
    samples = {}
    for store, path in map(place_of, manifest_lists):
        root, separator, name = path.rpartition("/metadata/")
        if separator and Place(store, root) != stored:
            samples[Place(store, root)] = f"metadata/{name}"
    return [root for root, sample in samples.items() if folder.stat(sample)]
