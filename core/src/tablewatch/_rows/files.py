"""The files of the splits that are being read: fetched ahead, with errors that name them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

from tablewatch._model.errors import ChangeSetError, TablewatchError
from tablewatch._model.text import describe_error
from tablewatch._rows.parquet import ParquetScan
from tablewatch._rows.plan import Split, SplitFile
from tablewatch._rows.reader import RELOAD
from tablewatch._storage import Storage
from tablewatch._storage.base import SMALL_FILE

Locate = Callable[[str], tuple[Storage, str]]

_KEPT_BYTES = 32 << 20
# What is taken for a file whose size is unknown, or of which only the footer is fetched ahead.
_ASSUMED_BYTES = 2 << 20


class SplitFiles:
    """Core gives one to `ChangePlanner.read_split`. The split's own files are mostly at hand."""

    def __init__(self, locate: Locate, kept: KeptFiles, ready: dict[str, ParquetScan]) -> None:
        self._locate, self._kept, self._ready = locate, kept, ready

    def scan(self, file: SplitFile) -> ParquetScan:
        """Any Parquet file of the table. Core closes it when the split has been read."""
        if file.location not in self._ready:
            with file_errors(file.location):
                storage, path = self._locate(file.location)
                content = self._kept.get(file)
                self._ready[file.location] = ParquetScan(storage, path, file.size, content=content)
        return self._ready[file.location]

    def release(self, file: SplitFile) -> None:
        """Close a file's scan early, for a split with more files than may be open at once."""
        if scan := self._ready.pop(file.location, None):
            scan.close()

    def read(self, file: SplitFile, start: int = 0, length: int | None = None) -> bytes:
        if (content := self._kept.get(file)) is not None:
            return content[start : None if length is None else start + length]
        with file_errors(file.location):
            storage, path = self._locate(file.location)
            return storage.read(path, start, length)


class KeptFiles:
    """The newest small files that go with data files, since many splits may share one of those."""

    def __init__(self) -> None:
        self._contents: dict[str, bytes | None] = {}
        self._size = 0
        self._lock = threading.Lock()

    def get(self, file: SplitFile) -> bytes | None:
        return self._contents.get(file.location)

    def fetch(self, file: SplitFile, locate: Locate) -> None:
        with self._lock:
            if file.location in self._contents or (file.size or 0) > SMALL_FILE:
                return
            self._contents[file.location] = None
        storage, path = locate(file.location)
        with storage.open(path, file.size) as opened:
            if opened.seek(0, 2) > SMALL_FILE:
                return
            opened.seek(0)
            content = opened.read()
        with self._lock:
            self._contents[file.location] = content
            self._size += len(content)
            while self._size > _KEPT_BYTES:
                self._size -= len(self._contents.pop(next(iter(self._contents))) or b"")


def fetch_ahead(
    split: Split, locate: Locate, kept: KeptFiles, columns: Collection[str] | None
) -> dict[str, ParquetScan]:
    """Open a remote split's data file and fetch the others. What fails fails again in its turn."""

    def fetch(file: SplitFile) -> None:
        with suppress(Exception):
            if file is split.files[0]:
                ready[file.location] = ParquetScan(*locate(file.location), file.size, only=columns)
            else:
                kept.fetch(file, locate)

    ready: dict[str, ParquetScan] = {}
    if split.files[1:]:
        list(locate(split.files[0].location)[0].ahead(fetch, split.files))
    else:
        fetch(split.files[0])
    return ready


def bytes_ahead(split: Split, locate: Locate) -> int | None:
    """What `fetch_ahead` will hold, or None if the split takes no request."""
    if not split.files or locate(split.files[0].location)[0].local_path:
        return None
    size = split.files[0].size
    return size if size is not None and size <= SMALL_FILE else _ASSUMED_BYTES


def check_files(splits: list[Split], locate: Locate, *, ask: bool) -> None:
    """Fail for a file that is gone. In an object store that takes requests, made only if `ask`."""

    def check(location: str) -> None:
        storage, path = locate(location)
        if (ask or storage.local_path) and storage.stat(path) is None:
            raise _missing(location)

    locations = list(dict.fromkeys(file.location for split in splits for file in split.files))
    list(
        locate(locations[0])[0].ahead(check, locations)
        if ask and locations
        else map(check, locations)
    )


@contextmanager
def file_errors(location: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except TablewatchError:
        raise
    except FileNotFoundError:
        raise _missing(location) from None
    except (pa.ArrowException, OSError) as error:
        raise ChangeSetError(
            f"its file {location} cannot be read ({describe_error(error)})",
            "Check the table with its own engine.",
        ) from None


def _missing(location: str) -> ChangeSetError:
    return ChangeSetError(
        f"its file {location} is missing: VACUUM, expiry or a clean took it, or it was not copied",
        RELOAD,
    )
