"""What a format plugin tells core about a table's history."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple, overload

import msgspec

from tablewatch._model.errors import ChangeSetError, TableError


class Kind(StrEnum):
    """What a commit did, judged by what it holds. What cannot be judged is `data`."""

    DATA = "data"
    MAINTENANCE = "maintenance"
    METADATA = "metadata"
    NOOP = "noop"


class Verdict(NamedTuple):
    """A commit's kind, with the reason that `tablewatch history` shows."""

    kind: Kind
    reason: str


class Continuity(StrEnum):
    """How a table's history relates to a position that was stored earlier."""

    CONTINUOUS = "continuous"
    GAP = "gap"
    RECREATED = "recreated"
    ROLLBACK = "rollback"


class Position(msgspec.Struct, frozen=True, gc=False):
    """Where a table stood. Core stores it and compares it, but never orders or parses it."""

    table_id: str | None
    #: None for a table or branch without commits.
    version: str | None
    #: Tells this commit from another with the same version. None if it is not known.
    fingerprint: str | None = None
    #: The plugin's own notes, such as a cache hint. JSON types only (lists, not tuples), so that
    #: a stored position equals a fresh one.
    state: dict[str, Any] = {}
    #: The folder of a table that is named through a catalog, if known. It holds no secret.
    location: str | None = None


class Commit(msgspec.Struct, frozen=True, gc=False):
    """One entry of a table's history."""

    #: Where the table stood after this commit. `read` must be able to resume from it.
    position: Position
    operation: str | None = None
    #: With a time zone.
    timestamp: datetime | None = None
    #: What the format's classifier, and any that refines it, judges by.
    details: Mapping[str, Any] = {}
    #: Every name that the commit gives for its writer: engine, user, job.
    writers: tuple[str, ...] = ()
    #: Free text that the writer attached; a property is written as `key=value`.
    user_metadata: tuple[str, ...] = ()
    #: The next commit was made in the same transaction, so no reader ever saw this version.
    partial: bool = False
    #: Set by core from the classifiers; a reader leaves these two alone.
    kind: Kind = Kind.DATA
    reason: str = "no classifier could judge it"
    #: Rows after less rows before, if what was read for the commit anyway says so exactly.
    net_rows: int | None = None

    @property
    def version(self) -> str | None:
        return self.position.version


class History(msgspec.Struct, frozen=True):
    """A reader's answer to "what happened since this position?"."""

    head: Position
    #: The commits after the position, oldest first. If there is no position, or it is not on the
    #: head's line, all that are retained. Core reads only those it needs: see `LazyCommits`.
    commits: Sequence[Commit] = ()
    #: What this history has at the position's version, provided that no commit after it is
    #: missing. Its fingerprint is None if only that commit itself has expired.
    found: Position | None = None
    #: Further evidence for the format's recreation detector.
    details: Mapping[str, Any] = {}


class Description(msgspec.Struct, frozen=True):
    """What `tablewatch doctor` and `tablewatch status` show about a table."""

    route: str = "storage"
    features: tuple[str, ...] = ()
    #: How long a commit is kept, where that is known.
    retention: timedelta | None = None
    warnings: tuple[str, ...] = ()


class HistoryReader(ABC):
    """Reads one table's history. It lives as long as the watch, so it may cache."""

    #: Core sets this before it reads. A reader that fetches in pages need look no further back.
    scan_limit = 1000

    @abstractmethod
    def read(self, since: Position | None) -> History:
        """Read the head and what follows `since`.

        For an unchanged table return `History(since, found=since)`, as cheaply as possible.
        Raise `TableNotFoundError` or `TableError` rather than report no change.
        """

    def locate(self, version: str) -> Position | None:
        """Give the position of a baseline or rewind, or None if the version is yet to come.

        An expired version gets a position too, for which `read` then finds nothing. A version
        that the table never had is a `TableError`.
        """
        for commit in reversed(self.read(None).commits):
            if commit.version == version:
                return commit.position
        raise TableError(
            f"version {version} is not in the history", "Pick one from `tablewatch history`."
        )

    def locate_time(self, time: datetime) -> Position:
        """Where the table stood at a time, which has a zone.

        A time before the retained history is a `ChangeSetError` that names the earliest one.
        """
        earliest = None
        for commit in reversed(self.read(None).commits):
            if commit.timestamp and not commit.partial:
                if commit.timestamp <= time:
                    return commit.position
                earliest = min(commit.timestamp, earliest or commit.timestamp)
        if earliest is None:
            raise ChangeSetError("its history has no commit with a time", "Give a version instead.")
        raise ChangeSetError(
            f"{time.isoformat()} is before its retained history",
            f"Use {earliest.isoformat()} or later, or read the whole table.",
        )

    def describe(self) -> Description:
        return Description()

    def close(self) -> None:  # noqa: B027
        """Release connections. The reader is not used again."""


class LazyCommits(Sequence[Commit]):
    """Commits that are loaded one by one, when core asks for them."""

    def __init__(self, count: int, load: Callable[[int], Commit]) -> None:
        self._indexes = range(count)
        self._load = load

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, index: int) -> Commit: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Commit]: ...
    def __getitem__(self, index: int | slice) -> Commit | Sequence[Commit]:
        if isinstance(index, slice):
            return [self._load(each) for each in self._indexes[index]]
        return self._load(self._indexes[index])


def compare_positions(since: Position, history: History) -> Continuity:
    """The recreation detector for a format that has none: compare id, then fingerprint."""
    if since.table_id and history.head.table_id and since.table_id != history.head.table_id:
        return Continuity.RECREATED
    found = history.found
    if found is None:
        return Continuity.GAP
    if since.fingerprint and found.fingerprint and since.fingerprint != found.fingerprint:
        return Continuity.RECREATED
    return Continuity.CONTINUOUS
