"""Reads a target's head in two requests, however old the target is.

Each commit is followed by a note of all that a replay of the log would give. The note is only a
cache: it counts while the commit that it is for is in the log unchanged, and may be deleted.
"""

from __future__ import annotations

import gzip
import hashlib
import zlib
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import msgspec
import pyarrow.parquet as pq

from tablewatch import ChangeSetError, TableError
from tablewatch.plugin import FileInfo, Storage
from tablewatch_delta._log import (
    Action,
    Domain,
    File,
    Listing,
    Log,
    MalformedLogError,
    Snapshot,
    commit_path,
)
from tablewatch_delta._target.state import FOLDER, Record, find_record, follow, is_target
from tablewatch_delta._target.stats import row_count

NOTE = f"{FOLDER}/head.json.gz"


class Upkeep(msgspec.Struct, frozen=True):
    """What the next checkpoint and clean-up start from."""

    #: The version of the last checkpoint.
    checkpointed: int = 0
    #: That checkpoint, if it holds tombstones besides these.
    checkpoint: FileInfo | None = None
    tombstones: tuple[File, ...] = ()
    #: The log has nothing older.
    oldest: int = 0


class _Note(msgspec.Struct):
    version: int
    #: Of the commit's file.
    md5: str
    etag: str
    actions: list[Action]
    record: Record
    upkeep: Upkeep


@dataclass
class Head:
    snapshot: Snapshot
    upkeep: Upkeep = field(default_factory=Upkeep)
    #: None for a table that tablewatch did not make.
    record: Record | None = None
    foreign: list[str] = field(default_factory=list)

    def after(self, actions: list[Action]) -> Head:
        """The head that one more commit gives."""
        old = self.snapshot
        files, transactions, domains = dict(old.files), dict(old.transactions), dict(old.domains)
        copy = replace(old, files=files, transactions=transactions, domains=domains)
        new = Head(copy, self.upkeep)
        new.apply([actions])
        return new

    def apply(self, commits: list[list[Action]]) -> None:
        for actions in commits:
            self.snapshot.apply(actions)
        removed = (action.remove for actions in commits for action in actions if action.remove)
        tombstones = (*self.upkeep.tombstones, *removed)
        self.upkeep = msgspec.structs.replace(self.upkeep, tombstones=tombstones)

    def actions(self) -> list[Action]:
        """Those that make up the table, without tombstones."""
        snapshot = self.snapshot
        return [
            Action(protocol=snapshot.protocol),
            Action(meta_data=snapshot.metadata),
            *(Action(txn=txn) for txn in snapshot.transactions.values()),
            *(Action(domain_metadata=Domain(*each, False)) for each in snapshot.domains.items()),
            *(Action(add=file) for file in snapshot.files.values()),
        ]

    def note(self, commit: bytes, etag: str) -> bytes:
        assert self.record
        note = _Note(
            self.snapshot.version, _md5(commit), etag, self.actions(), self.record, self.upkeep
        )
        return gzip.compress(msgspec.json.encode(note), 1)


def read_head(storage: Storage) -> Head | None:
    log, note = Log(storage), _read_note(storage)
    listing = log.tail(note.version) if note else None
    if note and listing and _is_for(storage, note, listing):
        head = Head(Snapshot(log.folder, note.version - 1), note.upkeep, note.record)
        head.snapshot.apply(note.actions)
        if listing.head == note.version:
            return head
    else:
        note, listing = None, log.tail()
        if listing.head is None:
            return None
        try:
            head = from_checkpoint(log, listing, listing.head)
        except MalformedLogError:  # An older checkpoint can stand in.
            listing = log.tail(0)
            head = from_checkpoint(log, listing, listing.require_head())
    versions = range(head.snapshot.version + 1, listing.require_head() + 1)
    commits = dict(zip(versions, log.commits(listing, versions), strict=True))
    head.apply(list(commits.values()))
    if not head.snapshot.metadata.id:
        log.snapshot(listing)  # This words the error.

    whole = cache(lambda: log.tail(0))

    def actions_at(version: int) -> list[Action] | None:
        if version in commits:
            return commits[version]
        source = listing if version in listing.commits else whole()
        with suppress(FileNotFoundError):  # It was cleaned up a moment ago.
            return log.actions(source, version) if version in source.commits else None
        return None

    if not is_target(head.snapshot):
        return Head(head.snapshot)
    trail = follow(head.snapshot, actions_at)
    if not (note and trail.own and trail.own[0] == note.version):
        head.record = find_record(storage, head.snapshot, trail)
    assert head.record
    if head.record.rows is None and trail.own and trail.writes:
        with suppress(ChangeSetError, FileNotFoundError):
            head.record.rows = live_rows(storage, log.snapshot(whole(), trail.own[0]))
    head.foreign = trail.foreign(head.record, live_rows(storage, head.snapshot))
    return head


def from_checkpoint(log: Log, listing: Listing, version: int) -> Head:
    """The table at the newest checkpoint from which commits lead to a version."""
    failure: Exception | None = None
    for base in listing.bases(version):
        if base < 0:
            return Head(Snapshot(log.folder))
        try:
            upkeep = Upkeep(base, tombstones=tuple(log.tombstones(listing, base)))
            return Head(log.snapshot(listing, base), upkeep)
        except (MalformedLogError, FileNotFoundError) as error:
            # It may be half-written, and the commits before it can still answer.
            failure = failure or error
    raise failure or TableError(
        "the target's log lacks commits that no checkpoint stands for",
        "Put them back, or apply to a new target.",
    )


def live_rows(storage: Storage, snapshot: Snapshot) -> int:
    """A file whose statistics have no count gets one here, from its footer."""
    rows = 0
    for path, file in snapshot.files.items():
        if (count := row_count(file.stats)) is None:
            with storage.open(path, file.size) as content:
                count = pq.read_metadata(content).num_rows
            file.stats = f'{{"numRecords":{count}}}'
        rows += count - (file.deletion_vector.cardinality if file.deletion_vector else 0)
    return rows


def _read_note(storage: Storage) -> _Note | None:
    with suppress(FileNotFoundError, EOFError, gzip.BadGzipFile, zlib.error, msgspec.DecodeError):
        return msgspec.json.decode(gzip.decompress(storage.read(NOTE)), type=_Note)
    return None


def _is_for(storage: Storage, note: _Note, listing: Listing) -> bool:
    file = listing.commits.get(note.version)
    if file is None or not listing.is_whole_after(note.version):
        return False
    with suppress(FileNotFoundError):
        tagged = note.etag and file.tag.startswith(note.etag)
        return bool(tagged) or _md5(storage.read(commit_path(note.version))) == note.md5
    return False


def _md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
