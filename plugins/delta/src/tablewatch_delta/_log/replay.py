"""Replays the log into the table as it stood at a version."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import unquote

import msgspec

from tablewatch import ChangeSetError, TableError
from tablewatch.plugin import FileInfo, Storage
from tablewatch.rows import RELOAD
from tablewatch_delta._log.actions import (
    Action,
    File,
    MalformedLogError,
    Metadata,
    Protocol,
    Transaction,
    read_actions,
)
from tablewatch_delta._log.checkpoints import STATE, read_checkpoint
from tablewatch_delta._log.folder import Folder
from tablewatch_delta._log.listing import LOG, Listing, list_log

# Writers make a checkpoint every 10 or 100 commits, so listing this far back usually finds one.
_LOOK_BACK = 200


@dataclass
class Snapshot:
    folder: Folder
    version: int = -1
    metadata: Metadata = field(default_factory=lambda: Metadata(""))
    protocol: Protocol = field(default_factory=Protocol)
    #: The live files by `Folder.resolve` of their paths; perhaps only those that were asked for.
    files: dict[str, File] = field(default_factory=dict)
    transactions: dict[str, Transaction] = field(default_factory=dict)
    #: The configuration of each domain that has not been removed.
    domains: dict[str, Any] = field(default_factory=dict)

    def apply(self, actions: list[Action]) -> tuple[list[File], list[File]]:
        """Go on by one commit. Give the files that stopped being live, and those that became so."""
        self.version += 1
        removed, added = [], []
        for action in actions:
            self.metadata = action.meta_data or self.metadata
            self.protocol = action.protocol or self.protocol
            if action.txn:
                self.transactions[str(action.txn.app_id)] = action.txn
            if domain := action.domain_metadata:
                self.domains[str(domain.domain)] = domain.configuration
                if domain.removed:
                    del self.domains[str(domain.domain)]
            if file := action.remove:
                path = self.folder.resolve(file.path)
                if path in self.files and self.files[path].vector_id == file.vector_id:
                    removed.append(self.files.pop(path))
        for file in (action.add for action in actions if action.add):
            path = self.folder.resolve(file.path)
            if path in self.files:
                removed.append(self.files[path])
            self.files[path] = file
            added.append(file)
        return removed, added


class _LastCheckpoint(msgspec.Struct):
    version: int


class Log:
    def __init__(self, storage: Storage, keep_commits: bool = False) -> None:
        """With `keep_commits` each commit is read once, and stays in memory."""
        self._storage = storage
        self._kept: dict[FileInfo, list[Action]] | None = {} if keep_commits else None
        self.folder = Folder(storage)

    def tail(self, since: int | None = None) -> Listing:
        """List from a version on, or else from the newest checkpoint, however long the log is."""
        if since is not None:
            return list_log(self._storage, since)
        # The file is only a hint: it may be missing, half-written, or name a checkpoint that is.
        with suppress(FileNotFoundError, ValueError, msgspec.DecodeError):
            hint = self._storage.read(f"{LOG}/_last_checkpoint")
            listing = list_log(
                self._storage, msgspec.json.decode(hint, type=_LastCheckpoint).version
            )
            if listing.checkpoints:
                return listing
        return list_log(self._storage)

    def between(self, start: int, end: int) -> Listing:
        """List up to `end`, from far enough back to rebuild `start` if that can be done."""
        files = partial(self._storage.files, LOG, before=f"{end + 1:020}")
        first = max(start - _LOOK_BACK, 0)
        listing = Listing(files(after=f"{first:020}"))
        if first and not any(version <= start for version in listing.checkpoints):
            listing = Listing(files())
        if listing.head != end and (head := self.tail(0).require_head()) < end:
            raise ChangeSetError(
                f"there is no version {end}: the log ends at {head}",
                "If the table was recreated or put back from a backup, reload it as it is now: "
                "`tablewatch changes TABLE --full`.",
            )
        return listing

    def actions(self, listing: Listing, version: int) -> list[Action]:
        file, kept = listing.commits[version], {} if self._kept is None else self._kept
        if file not in kept:
            kept[file] = read_actions(self._storage, file)
        return kept[file]

    def commits(self, listing: Listing, versions: Iterable[int]) -> Iterator[list[Action]]:
        """The actions of each version, in order."""
        return self._storage.ahead(
            partial(self.actions, listing), versions, lambda at: listing.commits[at].size
        )

    def snapshot(
        self, listing: Listing, version: int | None = None, paths: Collection[str] | None = None
    ) -> Snapshot:
        """The table at a version, or at the head. With `paths`, other files may be left out."""
        version = listing.require_head() if version is None else version
        failure = None
        for base in listing.bases(version):
            snapshot = Snapshot(self.folder)
            try:
                for actions in self._checkpoint(listing, base, STATE, paths):
                    snapshot.apply([action for action in actions if not action.remove])
            except (MalformedLogError, FileNotFoundError) as error:
                # It may be half-written, and the commits before it can still answer.
                failure = failure or error
                continue
            snapshot.version = base
            self.advance(snapshot, listing, version)
            if not snapshot.metadata.id or snapshot.protocol == Protocol():
                raise TableError(
                    "its log has no metaData or no protocol action",
                    "Restore the missing log files, or recreate the table.",
                )
            return snapshot
        raise failure or ChangeSetError(f"version {version} has expired from the log", RELOAD)

    def advance(self, snapshot: Snapshot, listing: Listing, version: int | None = None) -> None:
        """Apply the commits up to a version, or the head. The listing must hold them all."""
        version = listing.require_head() if version is None else version
        for actions in self.commits(listing, range(snapshot.version + 1, version + 1)):
            snapshot.apply(actions)

    def tombstones(self, listing: Listing, version: int) -> list[File]:
        """The `remove` actions of the checkpoint at a version."""
        parts = self._checkpoint(listing, version, ("sidecar", "remove"), None)
        return [action.remove for actions in parts for action in actions if action.remove]

    def _checkpoint(
        self, listing: Listing, version: int, kinds: Collection[str], paths: Collection[str] | None
    ) -> Iterator[list[Action]]:
        read = partial(read_checkpoint, self._storage, kinds=kinds, paths=paths)
        for actions in self._storage.ahead(read, listing.checkpoints.get(version, ()), _size):
            yield actions
            # Sidecars hold only file actions.
            if paths is None or paths:
                sidecars = [_sidecar(each.sidecar) for each in actions if each.sidecar]
                yield from self._storage.ahead(read, sidecars, _size)


def _sidecar(action: File) -> FileInfo:
    return FileInfo(
        f"_sidecars/{unquote(action.path).rpartition('/')[2]}", action.size_in_bytes or 0, 0, ""
    )


def _size(part: FileInfo) -> int:
    return part.size
