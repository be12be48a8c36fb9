"""Finds the current metadata of a table that is named by its folder or by a metadata file."""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import quote, unquote

from tablewatch import Table, TableError, TableNotFoundError
from tablewatch.plugin import FileInfo, Storage, open_storage
from tablewatch_iceberg._metadata.document import DamagedError, Document, check_size, unpack
from tablewatch_iceberg._metadata.names import SUFFIXES, file_number
from tablewatch_iceberg._sources.base import Known
from tablewatch_iceberg._sources.choice import Chooser

_FOLDER = "metadata"
_ONE_REQUEST = 1000
_FULL_LISTING_SECONDS = 300
# Some writers fill a file in place, and cleanup may take one between the listing and the read.
_PAUSES = (0.02, 0.1)


def recognizes(storage: Storage) -> bool:
    if storage.url.endswith(SUFFIXES):
        return True
    return any(name.endswith(SUFFIXES) for name in _list(storage, _FOLDER))


class FolderSource:
    route = "storage"

    def __init__(self, table: Table) -> None:
        self._named = None
        url = f"{table.location}/{_FOLDER}"
        self._local = table.scheme == "file"
        if table.location.endswith(SUFFIXES):
            url, _, name = table.location.rpartition("/")
            self._named = unquote(name) if self._local else name
        self._storage = open_storage(url, table.storage_options)
        self._chooser = Chooser(self._storage, self._read, self._named)
        # The last full listing: what it chose, and until when or what it stays good.
        self._chosen: str | None = None
        self._folder_tag: str | None = None
        self._good_until = 0.0

    def current(self) -> Document:
        document = self._fetch(None)
        assert document is not None
        return document

    def changed(self, known: Known) -> Document | None:
        return None if self._is_idle(known) else self._fetch(known)

    def earlier(self, current: Document, name: str) -> Document:
        return self._read(name)

    def warnings(self) -> list[str]:
        number = file_number(self._chosen or "")
        if number and number.by_catalog:
            return [
                "a catalog commits this table, so its folder may hold files of failed commits; "
                "watch it as iceberg://<catalog>/<namespace>.<table> to be sure"
            ]
        return []

    def _is_idle(self, known: Known) -> bool:
        """Whether a look that is cheaper than a full listing shows that nothing has moved."""
        name = self._chosen
        if name is None or self._url(name) != known.location:
            return False
        if self._local:
            folder, file = self._storage.stat(""), self._storage.stat(name)
            return bool(folder and file and (folder.tag, file.tag) == (self._folder_tag, known.tag))
        number = file_number(name)
        if number is None or time.monotonic() > self._good_until:
            return False
        width = "{:05d}" if number.by_catalog else "v{}"
        first, following = width.format(number.value), width.format(number.value + 1)
        # From 9 to 10 the names do not sort as the numbers do.
        if len(first) != len(following) or number.value > 10**6:
            return False
        files = self._storage.files(after=first, before=f"{following}/")
        return [each.tag for each in files if file_number(each.name)] == [known.tag]

    def _fetch(self, known: Known | None) -> Document | None:
        for pause in _PAUSES:
            with suppress(DamagedError, FileNotFoundError):
                return self._fetch_once(known)
            time.sleep(pause)
        try:
            return self._fetch_once(known)
        except FileNotFoundError:
            raise TableError("its metadata files vanish as they are read", "Poll again.") from None

    def _fetch_once(self, known: Known | None) -> Document | None:
        self._chosen = None
        # Taken before the listing, so that a change during it shows at the next poll.
        folder_tag = _settled_tag(self._storage.stat("")) if self._local else None
        files = {} if self._local else {each.name: each for each in self._storage.files()}
        last = known and known.location.rpartition("/")[2]
        name = self._chooser.choose(_list(self._storage, "") if self._local else files, files, last)
        if name is None:
            raise TableNotFoundError(
                "there is no such metadata file"
                if self._named
                else f"there is no Iceberg table here: {_FOLDER} is missing or holds no metadata",
                "Check the path. If the table is being recreated, poll again.",
            )
        file = files.get(name) or self._stat(name)
        document = None
        if known != (self._url(name), file.tag):
            document = self._read(name, file)
            document.metadata  # noqa: B018  A half-written file fails here, to be read again.
        self._chosen, self._folder_tag = name, folder_tag
        large = len(files) > _ONE_REQUEST
        self._good_until = time.monotonic() + _FULL_LISTING_SECONDS if large else 0.0
        return document

    def _read(self, name: str, file: FileInfo | None = None) -> Document:
        file = file or self._stat(name)
        check_size(name, file.size)
        return Document(self._url(name), unpack(name, self._storage.read(name)), file.tag)

    def _stat(self, name: str) -> FileInfo:
        if file := self._storage.stat(name):
            return file
        raise FileNotFoundError(name)

    def _url(self, name: str) -> str:
        return f"{self._storage.url}/{quote(name) if self._local else name}"


def _list(storage: Storage, folder: str) -> Collection[str]:
    # Names alone are five times as fast as `files`, which also says why a folder cannot be read.
    if storage.local_path:
        with suppress(OSError):
            return os.listdir(os.path.join(storage.local_path, folder))
    return [file.name for file in storage.files(folder)]


def _settled_tag(folder: FileInfo | None) -> str | None:
    """A folder's tag, unless a change within the same tick of its clock could still hide."""
    if folder is None:
        return None
    tick = 0.02 if folder.modified % 1 else 2
    return folder.tag if abs(time.time() - folder.modified) > tick else None
