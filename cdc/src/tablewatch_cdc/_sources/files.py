"""One file as a feed.

Applying a file twice changes nothing, since the auxiliary table knows its changes. The position
only saves that work: it is a digest of the last file.
"""

from __future__ import annotations

import hashlib
import time
from pathlib import Path

from msgspec.structs import replace

from tablewatch import Table
from tablewatch.plugin import FileInfo
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.state import AppliedFile, TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._sources.base import Source, Take
from tablewatch_cdc._sources.content import InputFile, named_columns
from tablewatch_cdc._sources.csv_layout import CSV_OPTIONS
from tablewatch_cdc._sources.file_batch import Advance, FileBatch
from tablewatch_cdc._sources.readers import CSV, fetched, format_of, read_file

_SMALL_BYTES = 8 << 20
# A disk's clock can be this coarse, so a file that is younger may change under the same tag.
_SETTLED_SECONDS = 2


class FileSource(Source):
    def __init__(self, address: Table, info: FileInfo, options: Options) -> None:
        self._address, self._options = address, options
        self._note(info)

    def is_idle(self) -> bool:
        tag, info = self._tag, self._address.storage.stat("")
        if info:
            self._note(info)
        return bool(info and info.tag == tag)

    def is_applied(self, state: TargetState, summary: Summary) -> bool:
        if not (last := state.last_file) or last.digest != self._digest():
            return False
        if not summary.read:
            summary.read, summary.rejected = last.read, last.rejected
            summary.duplicates = last.read - last.rejected
        return True

    def deliver(self, state: TargetState | None, take: Take, summary: Summary) -> None:
        digest = self._digest()

        def advance(state: TargetState, counts: Summary) -> TargetState:
            return replace(state, last_file=AppliedFile(digest, counts.read, counts.rejected))

        file = InputFile(self._address.storage, "", self._size)
        deliver_one(fetched(file), self._options, state, take, advance)

    def _note(self, info: FileInfo) -> None:
        is_young = (
            self._address.storage.local_path and time.time() - info.modified < _SETTLED_SECONDS
        )
        self._tag, self._size = None if is_young else info.tag, info.size

    def _digest(self) -> str:
        storage, digest = self._address.storage, hashlib.sha256(self._options.text.encode())
        # `_file` and the order of DMS's files come from the name.
        if self._options.feed or "_file" in named_columns(self._options):
            digest.update(self._address.url.encode())
        if storage.local_path and (self._tag is None or _is_small(storage.local_path)):
            for chunk in storage.chunks(""):
                digest.update(chunk)
        else:
            digest.update(f"{self._address.url} {self._tag}".encode())
        return digest.hexdigest()[:32]


def deliver_one(
    file: InputFile,
    options: Options,
    state: TargetState | None,
    take: Take,
    advance: Advance | None = None,
) -> None:
    with file.named_errors():
        if (format := format_of(file)) != CSV:
            options.refuse(CSV_OPTIONS, f"the source is {format}, not CSV", "Leave it out.")
    batch = FileBatch(state, options)
    batch.add(read_file(file, options, batch.known))
    batch.give(take, advance)


def _is_small(path: str) -> bool:
    return Path(path).stat().st_size <= _SMALL_BYTES
