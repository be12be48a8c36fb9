"""A landing folder or a glob as a feed: each file that the target has not had, in batches."""

from __future__ import annotations

import logging
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile

from msgspec.structs import replace

from tablewatch import ConfigError, Table, TableNotFoundError
from tablewatch.plugin import FileInfo
from tablewatch.targets import CommitConflictError, TargetWriter
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.seen import SeenFiles
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._model.types import INSTANT
from tablewatch_cdc._model.values import parse_time, to_text
from tablewatch_cdc._sources.base import Source, Take, TimeAsked
from tablewatch_cdc._sources.content import CODECS, InputFile
from tablewatch_cdc._sources.file_batch import FileBatch
from tablewatch_cdc._sources.listing import Listing, is_passed_over
from tablewatch_cdc._sources.readers import CSV, JSON, PARQUET, fetched, format_by_name, read_file
from tablewatch_cdc._sources.seen import SeenRecord, digest
from tablewatch_cdc._sources.small_files import FEWEST, can_join, is_small, joined

log = logging.getLogger("tablewatch")

# A batch ends at any of these. The first of a new target has its digests in its commit.
_FILES, _FIRST_FILES, _BYTES, _HELD_BYTES = 10_000, 1000, 1 << 30, 128 << 20
# How coarse a disk's clock is, if its times have fractions and if not.
_TICK_SECONDS, _COARSE_SECONDS = 0.02, 2
# Formats with more types go first, so that the others' values take those.
_RANKS = {PARQUET: 0, JSON: 1, None: 2, CSV: 3}


class _StillWrittenError(RefusedError):
    """Some file of a batch is no longer as it was listed."""


class FolderSource(Source):
    def __init__(
        self, address: Table, options: Options, writer: TargetWriter | None, target: Table | None
    ) -> None:
        self._listing, self._options = Listing(address, target), options
        self._record, self._storage = SeenRecord(writer), self._listing.storage
        self._files = self._listing.files()
        self._address = address.url
        self._joins = can_join(options)
        self._listed_at = time.monotonic()
        #: The last record that the files were held against, and those that it lacks.
        self._new: tuple[SeenFiles, list[FileInfo]] | None = None

    def is_idle(self) -> bool:
        files = self._listing.files()
        return files == self._files or set(files) <= set(self._files)

    def is_applied(self, state: TargetState, summary: Summary) -> bool:
        return not self._unseen(state.seen)

    def deliver(self, state: TargetState | None, take: Take, summary: Summary) -> None:
        if state and self._address in state.sources:
            # Its data files may be of commits that never were.
            raise TableNotFoundError("this table has lost its log", "Restore it.", self._address)
        waiting = deque(self._unseen(state.seen if state else SeenFiles()))
        if not waiting and not state:
            log.warning("%s: there are no files to apply", self._listing.url)
        self._let_settle(waiting)
        if len(waiting) > 1 and self._options.snapshot_at:
            self._refuse_parts(list(waiting), state, take)
        while waiting:
            taken: list[FileInfo] = []
            try:
                state = self._apply(self._gather(state, waiting, taken), taken, state, take)
            except CommitConflictError:
                raise
            except Exception as error:
                if changed := self._changed(taken):
                    log.warning("%s is changing, so it is left for later", self._url(min(changed)))
                elif self._joins and len(taken) >= FEWEST and isinstance(error, RefusedError):
                    self._joins = False
                else:
                    raise
                waiting.extendleft(reversed([f for f in taken if f.name not in changed]))

    def _refuse_parts(self, files: list[FileInfo], state: TargetState | None, take: Take) -> None:
        """The first part of a dump, applied as the whole, would delete the keys of the others."""
        if parse_time(self._options.snapshot_at or "") is not None:
            raise RefusedError(
                f"{len(files):,} new files cannot each be the whole table at one time",
                "Give a column with --snapshot-at COL, or join the parts of a dump into one file.",
                self._listing.url,
            )
        names: dict[int, str] = {}
        for file in files:
            times: list[int] = []
            batch = FileBatch(state, self._options)
            batch.kind = TimeAsked(times.append)
            # A bad file is refused in its turn, after the dumps before it.
            with suppress(RefusedError, ConfigError, FileNotFoundError):
                batch.add(read_file(next(self._fetched([file])), self._options, batch.known))
                batch.give(take)
            if times and (other := names.setdefault(times[0], file.name)) != file.name:
                raise RefusedError(
                    f"{other} and {file.name} cannot each be the whole table at "
                    f"{to_text(times[0], INSTANT)}",
                    "Join the parts of a dump into one file. If one file corrects or repeats the "
                    "other, move the other away.",
                    self._listing.url,
                )

    def _unseen(self, seen: SeenFiles) -> list[FileInfo]:
        if self._new is None or self._new[0] != seen:
            had, root = self._record.digests(seen), self._listing.root
            new = (f for f in self._files if digest(f"{root}/{f.name}", f.tag) not in had)
            files = [file for file in new if not is_passed_over(file.name)]
            files.sort(key=lambda file: file.name)
            # Dumps may come in any order, but are cheapest oldest first.
            self._new = seen, files if self._options.snapshot_at else sorted(files, key=_kind)
        return self._new[1]

    def _gather(
        self, state: TargetState | None, waiting: deque[FileInfo], taken: list[FileInfo]
    ) -> FileBatch:
        """Move the files of the next batch from `waiting` to `taken`."""
        batch, size, held = FileBatch(state, self._options), 0, 0
        most = 1 if self._options.snapshot_at else _FILES if state else _FIRST_FILES
        if self._joins and self._gather_small(batch, waiting, taken, most):
            return batch
        files = self._fetched(list(islice(waiting, most)))
        while waiting and len(taken) < most and size < _BYTES and held < _HELD_BYTES:
            taken.append(waiting.popleft())
            content = read_file(next(files), self._options, batch.known)
            if not batch.add(content):
                waiting.appendleft(taken.pop())
                break
            size, held = size + content.file.size, held + content.held
        return batch

    def _gather_small(
        self, batch: FileBatch, waiting: deque[FileInfo], taken: list[FileInfo], most: int
    ) -> bool:
        kind = _kind(waiting[0])
        alike = list(takewhile(lambda file: _kind(file) == kind, islice(waiting, most)))
        if len(alike) < FEWEST or not is_small(alike[0]):
            return False
        taken += (waiting.popleft() for _ in alike)
        texts = self._storage.ahead(lambda file: self._storage.read(file.name), alike)
        if file := joined(alike[0].name, texts, self._options):
            return batch.add(read_file(file, self._options, batch.known))
        waiting.extendleft(reversed(alike))
        taken.clear()
        return False

    def _apply(
        self, batch: FileBatch, files: list[FileInfo], before: TargetState | None, take: Take
    ) -> TargetState | None:
        after = before

        def advance(state: TargetState, counts: Summary) -> TargetState:
            nonlocal after
            if self._changed(files, ask_store=False):
                raise _StillWrittenError("a file changed as it was read", "", self._listing.url)
            digests = (digest(self._url(file.name), file.tag) for file in files)
            seen = self._record.extended(state.seen, digests, has_target=bool(before))
            after, counts.files = replace(state, seen=seen), len(files)
            return after

        batch.give(take, advance)
        if before and after:
            self._record.drop_replaced(before.seen, after.seen)
        return after

    def _fetched(self, files: list[FileInfo]) -> Iterator[InputFile]:
        def fetch(file: FileInfo) -> InputFile:
            return fetched(InputFile(self._storage, file.name, file.size))

        return self._storage.ahead(fetch, files, lambda file: file.size)

    def _changed(self, files: list[FileInfo], ask_store: bool = True) -> set[str]:
        """An object is written whole, so whichever version of it was read is good."""
        if not self._storage.local_path:
            files = files[-1:] * ask_store
        now = ((file, self._storage.stat(file.name)) for file in files)
        return {file.name for file, found in now if not found or found.tag != file.tag}

    def _let_settle(self, files: Iterable[FileInfo]) -> None:
        """Wait until any further write to a file on disk would give it another tag.

        Text that ends within a line is likely still being written, and gets time to show that.
        """
        if not self._storage.local_path:
            return
        pause = _TICK_SECONDS - (time.monotonic() - self._listed_at)
        for file in files:
            left = _COARSE_SECONDS - (time.time() - file.modified)
            if pause < left <= _COARSE_SECONDS and (not file.modified % 1 or self._is_cut(file)):
                pause = left
        time.sleep(max(pause, 0))

    def _is_cut(self, file: FileInfo) -> bool:
        is_text = os.path.splitext(file.name)[1] not in CODECS and format_by_name(file.name) == CSV
        with suppress(FileNotFoundError):
            return is_text and self._storage.read(file.name, file.size - 1, 1) not in b"\r\n"
        return False

    def _url(self, name: str) -> str:
        return f"{self._listing.root}/{name}"


def _kind(file: FileInfo) -> tuple[int, bool]:
    return _RANKS[format_by_name(file.name)], not is_small(file)
