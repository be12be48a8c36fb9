"""A Parquet or JSON-lines file as a feed.

Applying a file twice changes nothing, since the auxiliary table knows its changes. The position
only saves that work: it is a digest of the last file.
"""

from __future__ import annotations

import hashlib
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from tablewatch import Table
from tablewatch.plugin import FileInfo, describe_error
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.schemas import source_columns
from tablewatch_cdc._model.state import AppliedFile, TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._sources.base import Delivery, Source, Take
from tablewatch_cdc._sources.json_lines import JsonLines
from tablewatch_cdc._sources.parquet import ParquetFile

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
        digest, known = self._digest(), source_columns(state)
        with self._local_copy() as path:
            with _errors(self._address.url), path.open("rb") as file:
                content: ParquetFile | JsonLines
                if file.read(4) == b"PAR1":
                    content = ParquetFile(path, self._address, self._options, known)
                else:
                    content = JsonLines(path, self._options, known)
            # A file of JSON without records says nothing even of its columns.
            if len(content.schema):
                take(_FileDelivery(content, self._address.url, digest))

    def _note(self, info: FileInfo) -> None:
        is_young = (
            self._address.storage.local_path and time.time() - info.modified < _SETTLED_SECONDS
        )
        self._tag = None if is_young else info.tag

    def _digest(self) -> str:
        storage, digest = self._address.storage, hashlib.sha256(self._options.text.encode())
        if storage.local_path and (self._tag is None or _is_small(storage.local_path)):
            for chunk in storage.chunks(""):
                digest.update(chunk)
        else:
            digest.update(f"{self._address.url} {self._tag}".encode())
        return digest.hexdigest()[:32]

    @contextmanager
    def _local_copy(self) -> Iterator[Path]:
        storage = self._address.storage
        if storage.local_path:
            yield Path(storage.local_path)
            return
        with tempfile.TemporaryDirectory(prefix="tablewatch-apply-") as folder:
            # The suffix says whether it is compressed.
            path = Path(folder, "source").with_suffix(Path(self._address.location).suffix)
            with path.open("wb") as copy:
                copy.writelines(storage.chunks(""))
            yield path


class _FileDelivery(Delivery):
    def __init__(self, content: ParquetFile | JsonLines, url: str, digest: str) -> None:
        self._content, self._url, self._digest, self.schema = content, url, digest, content.schema

    def load(self, engine: Engine) -> Relation:
        with _errors(self._url):
            return self._content.load(engine)

    def advance(self, state: TargetState, counts: Summary) -> TargetState:
        return replace(state, last_file=AppliedFile(self._digest, counts.read, counts.rejected))


def _is_small(path: str) -> bool:
    return Path(path).stat().st_size <= 8 << 20


@contextmanager
def _errors(url: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise RefusedError(
            f"the file cannot be read ({describe_error(error).partition(': ')[2]})",
            "Give Parquet, or UTF-8 text with one JSON object a line and one type a column.",
            url,
        ) from None
