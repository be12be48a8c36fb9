"""Reads a Delta table's history straight from its log."""

from __future__ import annotations

import logging
import sys
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from tablewatch import ChangeSetError, TableError
from tablewatch.plugin import Description, History, HistoryReader, LazyCommits, Position, Storage
from tablewatch_delta._history.commits import CommitFiles
from tablewatch_delta._history.definition import FEW_COMMITS, Definition, definition_at
from tablewatch_delta._history.detector import fingerprints_differ
from tablewatch_delta._log import LOG, Listing, commit_path, list_log, parse_version
from tablewatch_delta._log.actions import commit_time, retention

log = logging.getLogger("tablewatch.delta")

_ATTEMPTS = 3
# How far behind a time to look for a commit with a later one, as from a clock that was ahead.
_CLOCK_SKEW_COMMITS = 100
_CATALOG_FEATURES = {
    "catalogManaged",
    "catalogOwned-preview",
    "coordinatedCommits-preview",
    "managedCommit",
}
_MAY_LAG = (
    "its catalog decides what is committed, so its log may lag; "
    "watch it through the catalog to see commits as they are made"
)


class _LogMovedError(Exception):
    """The log changed under a read in a way that a commit cannot explain."""


class LogReader(HistoryReader):
    """A position's state holds `tag` and `folder` (cache hints), and `catalog_managed`."""

    def __init__(self, storage: Storage, url: str) -> None:
        self._storage = storage
        self._url = url
        self._warned = False
        # What was last read, so that paging through a backlog reads nothing twice.
        self._head: Position | None = None
        self._files: CommitFiles | None = None

    def read(self, since: Position | None) -> History:
        for _ in range(_ATTEMPTS):
            with suppress(FileNotFoundError, _LogMovedError):
                history = self._read(since)
                if not self._warned and history.head.state.get("catalog_managed"):
                    self._warned = True
                    self._warn_of_lag()
                return history
        raise TableError("its log keeps being rewritten while it is read", "Poll again.")

    def locate(self, version: str) -> Position | None:
        number = parse_version(version)
        listing = self._list(0)
        if listing.head is None or number > listing.head:
            return None
        files = self._files = CommitFiles(self._storage, listing, self._files)
        # Where the log no longer says which id an old version had, it is taken to be today's.
        metadata = definition_at(self._storage, listing, number, files.summary).metadata
        table_id = metadata.id if metadata else self.read(None).head.table_id
        fingerprint = files.summary(number).fingerprint if number in listing.commits else None
        return Position(table_id, str(number), fingerprint)

    def locate_time(self, time: datetime) -> Position:
        listing = self._list(0)
        files = self._files = CommitFiles(self._storage, listing, self._files)
        # The oldest version that can be rebuilt and has a time.
        found = listing.require_head()
        first = max(min(listing.bases(found), default=found + 1), 0)
        first += first not in listing.commits
        times = {}
        for version in range(found, first - 1, -1):
            if version < found - _CLOCK_SKEW_COMMITS:
                break
            times[version] = commit_time(
                files.summary(version, first).info, listing.commits[version]
            )
            # No commit was there before those that precede it, whatever its writer's clock said.
            if times[version] > time:
                found = version - 1
        if found >= first and (position := self.locate(str(found))):
            return position
        if first not in times:
            raise ChangeSetError("its log has no commit with a time", "Give a version instead.")
        raise ChangeSetError(
            f"{time.isoformat()} is before its retained history",
            f"Use {times[first].isoformat()} or later, or read the whole table.",
        )

    def describe(self) -> Description:
        listing = self._list(0)
        files = CommitFiles(self._storage, listing)
        found = definition_at(self._storage, listing, listing.require_head(), files.summary)
        features = found.protocol.features if found.protocol else set()
        settings = (found.metadata.configuration if found.metadata else None) or {}
        return Description(
            features=tuple(sorted(features)),
            retention=retention(settings),
            warnings=(_MAY_LAG,) if features & _CATALOG_FEATURES else (),
        )

    def _warn_of_lag(self) -> None:
        log.warning("%s: %s.", self._url, _MAY_LAG)

    def _list(self, start: int) -> Listing:
        listing = list_log(self._storage, start)
        if listing.head is None and start:
            listing = list_log(self._storage)
        listing.require_head()
        return listing

    def _read(self, since: Position | None) -> History:
        earlier, self._files = self._files, None
        # Taken before the listing, so that a change during it shows at the next poll.
        folder = self._storage.stat(LOG) if self._storage.local_path else None
        hints = {"folder": folder.tag} if folder else {}
        if since is None:
            return self._history(CommitFiles(self._storage, self._list(0), earlier), None, hints)
        version = int(since.version or 0)
        if folder and since.state.get("folder") == folder.tag and self._is_head(since, version):
            return History(since, found=since)

        listing = self._list(version)
        file = listing.file_at(version)
        trusted = file is not None and file.tag == since.state.get("tag")
        if trusted and listing.head == version:
            moved = hints and since.state.get("folder") != hints["folder"]
            head = replace(since, state=since.state | hints) if moved else since
            return History(head, found=since)
        if not (trusted and listing.is_whole_after(version)):
            # The id must be read afresh. A second listing also closes a hole that was only a
            # commit landing during the first.
            listing = self._list(0)
            file = listing.file_at(version)
            trusted = trusted and file is not None and file.tag == since.state.get("tag")
        files = CommitFiles(self._storage, listing, earlier)
        return self._history(files, since, hints, trusted and listing.is_whole_after(version))

    def _is_head(self, since: Position, version: int) -> bool:
        """The folder's tag alone could miss a change within one tick of the file system's clock."""
        file = self._storage.stat(commit_path(version))
        if file is None or file.tag != since.state.get("tag"):
            return False
        return self._storage.stat(commit_path(version + 1)) is None

    def _history(
        self,
        files: CommitFiles,
        since: Position | None,
        hints: dict[str, str],
        trusted: bool = False,
    ) -> History:
        """`trusted`: the position's file has not moved, and every commit after it is there."""
        listing = files.listing
        head, state = self._read_head(listing, files, since if trusted else None)
        version = int(since.version or 0) if since else -1
        found, replaced = since if trusted else None, False
        if since and not trusted:
            fingerprint = files.summary(version).fingerprint if version in listing.commits else None
            replaced = fingerprints_differ(since.fingerprint, fingerprint)
            if listing.is_whole_after(version):
                found = Position(head.table_id, since.version, fingerprint)
        # What was read is one table's only if the file that it rests on is still the same.
        anchor = listing.file_at(version if trusted else listing.require_head())
        again = anchor and self._storage.stat(f"{LOG}/{anchor.name}")
        if not anchor or not again or again.tag != anchor.tag:
            raise _LogMovedError
        self._head, self._files = head, files

        follows = since and found and not replaced and since.table_id == head.table_id
        versions = sorted(each for each in listing.commits if not follows or each > version)
        return History(
            replace(head, state=head.state | hints),
            LazyCommits(len(versions), lambda at: files.commit(versions[at], head.table_id, state)),
            found,
            {"replaced": replaced},
        )

    def _read_head(
        self, listing: Listing, files: CommitFiles, known: Position | None
    ) -> tuple[Position, dict[str, Any]]:
        version = listing.require_head()
        file = listing.file_at(version)
        fingerprint = files.summary(version).fingerprint if version in listing.commits else None
        tag, last = file and file.tag, self._head
        if known and last and (last.version, last.state["tag"]) == (str(version), tag):
            known, found = last, Definition()
        else:
            after = int(known.version or 0) if known else -1
            # With no scan limit every commit is about to be read anyway.
            few = self.scan_limit if self.scan_limit == sys.maxsize else FEW_COMMITS
            found = definition_at(self._storage, listing, version, files.summary, after, few)

        table_id = found.metadata.id if found.metadata else known and known.table_id
        if not isinstance(table_id, str):
            raise TableError(
                "its log has no metaData action, in any commit or checkpoint",
                "Restore the missing log files, or recreate the table.",
            )
        if found.protocol:
            managed = bool(found.protocol.features & _CATALOG_FEATURES)
        else:
            managed = bool(known and known.state.get("catalog_managed"))
        state = {"catalog_managed": True} if managed else {}
        return Position(table_id, str(version), fingerprint, {**state, "tag": tag}), state
