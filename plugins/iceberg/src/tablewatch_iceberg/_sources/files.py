"""From the absolute paths in a table's metadata to the files, wherever the table now lies."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any

from tablewatch import ChangeSetError, Table
from tablewatch.plugin import Storage, open_storage, split_url
from tablewatch.rows import RELOAD
from tablewatch_iceberg._metadata.avro import AvroFile
from tablewatch_iceberg._metadata.definition import TableDefinition
from tablewatch_iceberg._metadata.document import Document
from tablewatch_iceberg._metadata.manifests import Entry, Manifest, entries_in, manifests_in
from tablewatch_iceberg._metadata.names import SUFFIXES
from tablewatch_iceberg._metadata.places import Place, is_on_disk, place_of


class MissingFileError(ChangeSetError):
    """A file that the metadata names is not there."""


class Locator:
    """Finds a location's storage with no metadata, so a process that only reads needs none.

    A location is a path within the table's folder, an absolute path on disk, or a URL.
    """

    def __init__(self, table: Table) -> None:
        self._open = cache(lambda root: open_storage(root, table.storage_options))
        self._catalog: Storage | None = None
        #: A table in a catalog has none.
        self.folder: Storage | None = None
        if table.scheme == "iceberg":
            from tablewatch_iceberg._sources.access import CatalogStorage

            self._catalog = CatalogStorage(table)
        else:
            url = table.location
            self.folder = self._open(url.rsplit("/", 2)[0] if url.endswith(SUFFIXES) else url)

    def locate(self, location: str) -> tuple[Storage, str]:
        url = split_url(location)
        if url.scheme in ("", "file"):
            if self.folder and not os.path.isabs(url.path):
                return self.folder, url.path
            folder, name = os.path.split(url.path)
            return self._open(folder or "."), name
        if self._catalog:
            return self._catalog, location
        return self._open(url.root), place_of(location).path.lstrip("/")


class TableFiles:
    """The files that one version of a table's metadata names. Threads may share it."""

    def __init__(self, locator: Locator, document: Document) -> None:
        self.definition = definition = TableDefinition(document)
        self._metadata = document.metadata
        self._locate = locator.locate
        self._seen: dict[str, Any] = {}
        self._home = stored = place_of(definition.location)
        self._roots: list[Place] = []
        if folder := locator.folder:
            lists = filter(None, (each.manifest_list for each in definition.snapshots.values()))
            self._home = place_of(folder.local_path or folder.url)
            roots = {stored, self._home, *_earlier_roots(stored, folder, lists)}
            self._roots = sorted(roots, key=lambda root: -len(root.path))
        self._moved = self._home != stored
        #: Its `ahead` overlaps requests, unless the table is on disk.
        self.storage = folder or self._locate(f"{definition.location}/metadata")[0]

    def location(self, path: str) -> str:
        """What `Locator` takes for a path in the metadata."""
        place = place_of(path)
        for root in self._roots:
            if (relative := place.below(root)) is not None:
                return relative
        local = is_on_disk(path)
        at_home = self.storage.local_path if local else place.store == (self._home.store or None)
        # A copy never reaches back to another store, nor a remote table into this machine.
        if not at_home and (self._moved or local):
            raise ChangeSetError(
                f"it names {path}, which is outside its folder and its store",
                "Read the table where it was written, or rewrite its paths with its own engine.",
            )
        if self._roots and not (local or place.in_object_store):
            raise ChangeSetError(
                f"it names {path}, which is in no store that tablewatch reads",
                "Name the table through its catalog.",
            )
        return os.path.abspath(place.path) if local else path

    def manifests(self, snapshot_id: int) -> list[Manifest]:
        has_files = self._metadata.by_id[snapshot_id].summary().get("total-data-files", "0") != "0"
        snapshot = self.definition.snapshots[snapshot_id]
        return manifests_in(self._avro, snapshot, has_files, self._seen)

    def entries(self, manifests: list[Manifest], bounded: Collection[int] = ()) -> Iterator[Entry]:
        def read(manifest: Manifest) -> list[Entry]:
            return entries_in(self._avro, self.definition, manifest, bounded)

        if len(manifests) < 2:
            return chain.from_iterable(map(read, manifests))
        return chain.from_iterable(self.storage.ahead(read, manifests, lambda each: each.size))

    def _avro(self, path: str) -> AvroFile:
        storage, name = self._locate(self.location(path))
        try:
            return AvroFile(path, storage.read(name))
        except FileNotFoundError:
            raise MissingFileError(
                f"its file {path.rpartition('/')[2]} is missing: "
                "it was cleaned up with an expired snapshot, deleted, or not copied",
                RELOAD,
            ) from None


def _earlier_roots(stored: Place, folder: Storage, manifest_lists: Iterable[str]) -> list[Place]:
    """Other names that the folder has had: its manifest lists are here, but named under those."""
    samples = {}
    for sample in {each.rpartition("/")[0]: each for each in manifest_lists}.values():
        store, path = place_of(sample)
        root, separator, name = path.rpartition("/metadata/")
        if separator and Place(store, root) != stored:
            samples[Place(store, root)] = f"metadata/{name}"
    return [root for root, sample in samples.items() if folder.stat(sample)]
