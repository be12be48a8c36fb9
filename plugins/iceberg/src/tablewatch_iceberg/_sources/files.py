"""From the absolute paths in a table's metadata to the files, wherever the table now lies."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

from tablewatch import ChangeSetError, Table
from tablewatch.plugin import Storage, open_storage
from tablewatch.rows import RELOAD
from tablewatch_iceberg._metadata.definition import TableDefinition
from tablewatch_iceberg._metadata.document import Document
from tablewatch_iceberg._metadata.manifests import (
    Entry,
    Manifest,
    parse_manifest,
    parse_manifest_list,
)
from tablewatch_iceberg._metadata.places import Place, is_on_disk, place_of


class MissingFileError(ChangeSetError):
    """A file that the metadata names is not there."""


class TableFiles:
    """Opens the files that a table's metadata names."""

    def __init__(self, table: Table, document: Document) -> None:
        self.definition = definition = TableDefinition(document)
        self._metadata = document.metadata
        self._options = table.storage_options
        self._home = stored = place_of(definition.location)
        self._catalog: Storage | None = None
        self._folder: Storage | None = None
        self._roots: list[Place] = []
        if table.scheme == "iceberg":
            from tablewatch_iceberg._sources.access import CatalogStorage

            self._catalog = CatalogStorage(table)
        else:
            lists = filter(None, (each.manifest_list for each in definition.snapshots.values()))
            self._folder = folder = open_storage(document.location.rsplit("/", 2)[0], self._options)
            self._home = place_of(folder.local_path or folder.url)
            roots = {stored, self._home, *_earlier_roots(stored, folder, lists)}
            self._roots = sorted(roots, key=lambda root: -len(root.path))
        self._moved = self._home != stored
        self._is_local = (
            bool(self._folder.local_path) if self._folder else is_on_disk(definition.location)
        )
        #: Its `ahead` overlaps requests, unless the table is on disk.
        self.storage = self._folder or self.locate(f"{definition.location}/metadata")[0]

    def locate(self, path: str) -> tuple[Storage, str]:
        place = place_of(path)
        for root in self._roots:
            if self._folder and (relative := place.below(root)) is not None:
                return self._folder, relative
        local = is_on_disk(path)
        at_home = self._is_local if local else place.store and place.store == self._home.store
        # A copy never reaches back to another store, nor a remote table into this machine.
        if not at_home and (self._moved or local):
            raise ChangeSetError(
                f"it names {path}, which is outside its folder and its store",
                "Read the table where it was written, or rewrite its paths with its own engine.",
            )
        if local:
            return on_disk(path)
        if self._catalog:
            return self._catalog, path
        if not place.in_object_store:
            raise ChangeSetError(
                f"it names {path}, which is in no store that tablewatch reads",
                "Name the table through its catalog.",
            )
        return open_storage(place.store, self._options), place.path.lstrip("/")

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        storage, name = self.locate(path)
        with missing_as_error(path):
            return storage.read(name, start, length)

    def check(self, path: str) -> None:
        """Fail now for a file that cannot be read, where that takes no request."""
        storage, name = self.locate(path)
        with missing_as_error(path):
            if storage.local_path and not storage.stat(name):
                raise FileNotFoundError

    def manifests(self, snapshot_id: int) -> list[Manifest]:
        summary = self._metadata.by_id[snapshot_id].summary()
        has_files = summary.get("total-data-files", "0") != "0"
        return parse_manifest_list(self.read, self.definition.snapshots[snapshot_id], has_files)

    def entries(self, manifests: list[Manifest], bounded: Collection[int] = ()) -> Iterator[Entry]:
        parse = partial(parse_manifest, self.read, self.definition, bounded=bounded)
        return chain.from_iterable(self.storage.ahead(parse, manifests, lambda each: each.size))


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


def on_disk(path: str) -> tuple[Storage, str]:
    folder, name = posixpath.split(place_of(path).path)
    return open_storage(folder or "."), name


def _earlier_roots(stored: Place, folder: Storage, manifest_lists: Iterable[str]) -> list[Place]:
    """Other names that the folder has had: its manifest lists are here, but named under those."""
    samples = {}
    for store, path in map(place_of, manifest_lists):
        root, separator, name = path.rpartition("/metadata/")
        if separator and Place(store, root) != stored:
            samples[Place(store, root)] = f"metadata/{name}"
    return [root for root, sample in samples.items() if folder.stat(sample)]
