"""A JSON-lines file, synced to disk after each event."""

from __future__ import annotations

import mmap
import os
import re
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

import msgspec

from tablewatch._model.errors import ConfigError
from tablewatch._model.event import Event, GroupEvent
from tablewatch._plugins.sink import Sink
from tablewatch._sinks.refusal import refusal
from tablewatch._storage.address import local_path

_LOCK_SECONDS = 10


class FileSink(Sink):
    def __init__(self, path: Path) -> None:
        self._path = path
        self.identity = path.as_uri()
        self._lock = threading.Lock()

    def __call__(self, event: Event | GroupEvent) -> None:
        try:
            self._append(f"{event.to_json()}\n".encode())
        except OSError as error:
            raise refusal(
                self,
                event,
                error.strerror or str(error),
                "Check that it is a writable file and that its disk has room.",
            ) from None

    def _append(self, line: bytes) -> None:
        _make_folder(self._path.parent)
        # Opened for each event, so that the file can be rotated or removed at any time.
        with FileIO(self._path, "a+") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise OSError("it is not a regular file")
            with self._lock, _locked(file):
                end = _end_last_line(file)
                if end == 0:
                    _sync_folder(self._path.parent)
                try:
                    while line:
                        line = line[file.write(line) :]
                except OSError:
                    file.truncate(end)
                    raise
            os.fsync(file.fileno())


def _end_last_line(file: FileIO) -> int:
    """Make the file end with a whole line, and return its size."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 1, 0))
    if file.read(1) in (b"", b"\n"):
        return size
    with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as content:
        start = content.rfind(b"\n") + 1
        tail = content[start:]
    # A torn event was never confirmed, so it will be sent again. Other text is not ours to drop.
    if _is_torn(tail):
        return file.truncate(start)
    return size + file.write(b"\n")


def _is_torn(line: bytes) -> bool:
    try:
        msgspec.json.decode(line)
    except (ValueError, msgspec.DecodeError):
        # After a power cut, blocks that were never written read as zeros.
        return line.startswith((b"{", b"\0"))
    return False


@contextmanager
def _locked(file: FileIO) -> Iterator[None]:
    """Keep other processes out. One that has stalled makes this fail, not hang."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise OSError("another process keeps it locked") from None
            time.sleep(0.002)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)


def _make_folder(folder: Path) -> None:
    if not folder.exists():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    """A new file survives a power cut only once its name is on disk."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _path(url: str, folder: str) -> Path:
    text = re.sub(r"^//(localhost)?(?=/)|^//(?=[.~]+/)", "", url.partition(":")[2])
    path = local_path(text)
    if text.startswith("//") or not os.path.basename(path) or "\0" in path:
        raise ConfigError(
            f"the sink {url} does not name a file",
            "Write file:///absolute/events.jsonl or file:relative/events.jsonl.",
        )
    return Path(os.path.abspath(os.path.join(folder, os.path.expanduser(path))))


def resolve(url: str, folder: str) -> str:
    return _path(url, folder).as_uri()


def open_sink(url: str) -> Sink:
    return FileSink(_path(url, ""))
