"""Replays the log: the table at a version, and what each commit of a range did to its files.

A commit's actions alone do not say that: a writer may add a file that is already live, or remove
one without giving its partition. So they are applied to the files that were live before.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

from tablewatch import ChangeSetError, TableError, TableNotFoundError
from tablewatch.plugin import Storage
from tablewatch.rows import RELOAD
from tablewatch_delta._changes.actions import (
    Action,
    File,
    MalformedLogError,
    Metadata,
    Protocol,
    read_checkpoint,
    read_json,
)
from tablewatch_delta._changes.folder import Folder
from tablewatch_delta._changes.layout import Layout
from tablewatch_delta._commits import commit_time, writers
from tablewatch_delta._log import LOG, Listing, commit_path, list_log

# Writers make a checkpoint every 10 or 100 commits, so listing this far back usually finds one.
_LOOK_BACK = 200


@dataclass
class Snapshot:
    metadata: Metadata | None = None
    protocol: Protocol | None = None
    #: The live files by `Folder.resolve` of their paths; perhaps only those that were asked for.
    files: dict[str, File] = field(default_factory=dict)
    _layout: Layout | None = None

    @property
    def layout(self) -> Layout:
        if self.metadata is None or self.protocol is None:
            raise TableError(
                "its log has no metaData or no protocol action",
                "Restore the missing log files, or recreate the table.",
            )
        self._layout = self._layout or Layout(self.metadata, self.protocol)
        return self._layout

    def apply(self, actions: list[Action], folder: Folder) -> tuple[list[File], list[File]]:
        """Give the files that stopped being live, and those that became so."""
        removed, added = [], []
        for action in actions:
            if action.meta_data or action.protocol:
                self.metadata = action.meta_data or self.metadata
                self.protocol = action.protocol or self.protocol
                self._layout = None
            elif file := action.remove:
                path = folder.resolve(file.path)
                if path in self.files and self.files[path].vector_id == file.vector_id:
                    removed.append(self.files.pop(path))
        for file in (action.add for action in actions if action.add):
            path = folder.resolve(file.path)
            if path in self.files:
                removed.append(self.files[path])
            self.files[path] = file
            added.append(file)
        return removed, added


@dataclass(frozen=True)
class Effect:
    """What one commit did."""

    before: Layout
    after: Layout
    removed: list[File]
    added: list[File]
    #: False if the files only rearrange rows.
    changes_data: bool
    feed: list[File]
    #: Its `commitInfo`.
    info: dict[str, Any]
    timestamp: datetime | None

    def is_by_delta_rs(self, operation: str) -> bool:
        by_it = any(name.startswith("delta-rs") for name in writers(self.info))
        return by_it and self.info.get("operation") == operation


class Log:
    def __init__(self, storage: Storage, folder: Folder) -> None:
        self._storage = storage
        self._folder = folder

    def head(self) -> int:
        head = list_log(self._storage).head
        if head is None:
            raise TableNotFoundError(
                f"there is no Delta table here: {LOG} is missing or holds no commit",
                "Check the path.",
            )
        return head

    def snapshot(self, version: int, paths: Collection[str] | None = None) -> Snapshot:
        return self._snapshot(self._list(version, version), version, paths)

    def timestamp(self, version: int) -> datetime | None:
        file = self._storage.stat(commit_path(version))
        if file is None:  # A checkpoint is all that is left of it.
            return None
        return _timestamp(read_json(self._storage, commit_path(version)), file.modified)

    def effects(self, start: int, end: int) -> dict[int, Effect]:
        """The commits after `start`, up to `end`."""
        listing = self._list(start, end)
        versions = range(start + 1, end + 1)
        if not all(version in listing.commits for version in versions):
            raise ChangeSetError(f"commits after version {start} have expired from the log", RELOAD)
        commits = list(self._commits(versions))
        removes = {each.remove.path for actions in commits for each in actions if each.remove}
        adds = {each.add.path for actions in commits for each in actions if each.add}
        snapshot = self._snapshot(listing, start, _spellings(removes | adds))
        if any(self._folder.resolve(path) not in snapshot.files for path in removes - adds):
            # The checkpoint may spell that path in yet another way.
            snapshot = self._snapshot(listing, start, None)

        effects = {}
        for version, actions in zip(versions, commits, strict=True):
            before = snapshot.layout
            removed, added = snapshot.apply(actions, self._folder)
            files = (action.add or action.remove for action in actions)
            effects[version] = Effect(
                before,
                snapshot.layout,
                removed,
                added,
                changes_data=any(file and file.data_change is not False for file in files),
                feed=[action.cdc for action in actions if action.cdc],
                info=_info(actions),
                timestamp=_timestamp(actions, listing.commits[version].modified),
            )
        return effects

    def _list(self, start: int, end: int) -> Listing:
        """List up to `end`, from far enough back to rebuild `start` if that can be done."""
        files = partial(self._storage.files, LOG, before=f"{end + 1:020}")
        first = max(start - _LOOK_BACK, 0)
        listing = Listing(files(after=f"{first:020}"))
        if first and not any(version <= start for version in listing.checkpoints):
            listing = Listing(files())
        if listing.head != end and (head := self.head()) < end:
            raise ChangeSetError(
                f"there is no version {end}: the log ends at {head}",
                "If the table was recreated or put back from a backup, reload it as it is now: "
                "`tablewatch changes TABLE --full`.",
            )
        return listing

    def _snapshot(self, listing: Listing, version: int, paths: Collection[str] | None) -> Snapshot:
        failure = None
        for base in _bases(listing, version):
            snapshot = Snapshot()
            try:
                for actions in self._checkpoint(listing, base, paths):
                    snapshot.apply(actions, self._folder)
            except (MalformedLogError, FileNotFoundError) as error:
                # It may be half-written, and the commits before it can still answer.
                failure = failure or error
                continue
            for actions in self._commits(range(base + 1, version + 1)):
                snapshot.apply(actions, self._folder)
            return snapshot
        raise failure or ChangeSetError(f"version {version} has expired from the log", RELOAD)

    def _checkpoint(
        self, listing: Listing, version: int, paths: Collection[str] | None
    ) -> Iterator[list[Action]]:
        read = partial(read_checkpoint, self._storage, paths=paths)
        parts = [f"{LOG}/{part.name}" for part in listing.checkpoints.get(version, ())]
        for actions in self._folder.ahead(read, parts):
            yield actions
            names = [
                unquote(each.sidecar.path).rpartition("/")[2] for each in actions if each.sidecar
            ]
            yield from self._folder.ahead(read, [f"{LOG}/_sidecars/{name}" for name in names])

    def _commits(self, versions: Iterable[int]) -> Iterator[list[Action]]:
        return self._folder.ahead(partial(read_json, self._storage), map(commit_path, versions))


def _bases(listing: Listing, version: int) -> Iterator[int]:
    """The checkpoints from which commits lead to a version, newest first; -1 is the empty log."""
    for each in range(version, -1, -1):
        if each in listing.checkpoints:
            yield each
        if each not in listing.commits:
            return
    yield -1


def _spellings(paths: set[str]) -> set[str]:
    plain = set(map(unquote, paths))
    return paths | plain | {quote(path, safe="/=") for path in plain}


def _info(actions: list[Action]) -> dict[str, Any]:
    return next((each.commit_info for each in actions if isinstance(each.commit_info, dict)), {})


def _timestamp(actions: list[Action], modified: float) -> datetime:
    return commit_time(_info(actions)) or datetime.fromtimestamp(modified, UTC)
