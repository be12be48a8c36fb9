"""Where a Delta target keeps its state, and what other writers have done since it was stored.

A property would take a `metaData` action in every commit, which fails whatever else is being
committed, and a `commitInfo` is lost when the log is cleaned up. So the state is a file, written
before the commit, and the commit names it by the version of a `txn` action, which checkpoints keep.
"""

from __future__ import annotations

import hashlib
import re
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tablewatch import TableError
from tablewatch.plugin import Storage
from tablewatch_delta._log import Action, File, Metadata, Snapshot

#: The `appId` of the transaction, and the property that holds the state until the first batch, as
#: it always did in the first release. Then it holds `MOVED`, which that release takes for a newer
#: state and refuses.
NAME, MOVED = "tablewatch.apply", '{"schema":2}'
_BARE_MARK = re.compile(r'\{"schema":\d+\}')
ENGINE = "tablewatch"
# VACUUM passes over folders whose names start with an underscore.
FOLDER = "_tablewatch_state"
_NUMBERS_PER_VERSION = 10**6
_MOST_SEARCHED = 200

_Key = tuple[str, tuple[str, int] | None]


class Record(msgspec.Struct, omit_defaults=True):
    """The state, and the table as the commit that stored it left it."""

    state: str
    #: Without the deleted ones. None if that is not known.
    rows: int | None = None
    #: See `digest`.
    files: str = ""
    #: See `type_marks`.
    types: dict[str, int] = {}
    #: In milliseconds since 1970.
    time: int = 0


@dataclass
class Trail:
    """What was found on the way back from the head to our last commit that stands."""

    #: That commit's version and actions, unless the log ends before it.
    own: tuple[int, list[Action]] | None = None
    restored: bool = False
    #: Commits that added files with new data, and those of them that are still plain appends.
    writes: list[str] = field(default_factory=list)
    appends: list[str] = field(default_factory=list)

    def foreign(self, record: Record, rows: int) -> list[str]:
        grown = record.rows is not None and rows > record.rows
        others = (self.writes or ["a commit that has since expired"]) if grown else []
        return [f"{name} added rows" for name in reversed(self.appends or others)]


def follow(head: Snapshot, actions_at: Callable[[int], list[Action] | None]) -> Trail:
    """A RESTORE leaves transactions alone, so the commits that it undid are passed over here."""
    # `live` are the files whose rows are all still there, if need be in compacted files.
    trail, live = Trail(), _keys(head, head.files.values())
    files = set(live)
    # While it is set: the files that a RESTORE brought back, and the version that it named.
    wanted: tuple[set[_Key], float] | None = None
    for version in range(head.version, -1, -1):
        if (actions := actions_at(version)) is None:
            break
        info = next((a.commit_info for a in actions if isinstance(a.commit_info, dict)), {})
        added = [action.add for action in actions if action.add]
        removed = [action.remove for action in actions if action.remove]
        if wanted and files == wanted[0] and version <= wanted[1]:
            wanted = None
        if wanted is None:
            if info.get("engineInfo") == ENGINE:
                trail.own = version, actions
                break
            if info.get("operation") == "RESTORE":
                named = str((info.get("operationParameters") or {}).get("version"))
                wanted = set(files), int(named) if named.isdecimal() else version
                trail.restored = True
            elif new := _keys(head, (file for file in added if file.data_change is not False)):
                trail.writes.append(f"version {version} ({info.get('operation', 'unnamed')})")
                trail.appends += trail.writes[-1:] if not removed and new & live else []
            elif added and _keys(head, added) <= live:
                live |= _keys(head, (file for file in removed if file.data_change is False))
        files = files - _keys(head, added) | _keys(head, removed)
    return trail


def is_target(head: Snapshot) -> bool:
    """A table that was replaced keeps its transactions, but not its properties."""
    return _mark(head.metadata) is not None


def find_record(storage: Storage, head: Snapshot, trail: Trail) -> Record:
    mark = str(_mark(head.metadata))
    if mark != MOVED and _BARE_MARK.fullmatch(mark):
        return Record(mark)  # A later release has moved the state again, and `apply` says so.
    for action in trail.own[1] if trail.own else ():
        if action.txn:
            return _read(storage, action.txn.version)
        if action.meta_data and (older := _mark(action.meta_data)) not in (None, MOVED):
            return Record(str(older))
    if mark != MOVED:
        return Record(mark)
    txn, files = head.transactions.get(NAME), digest(head)
    last = None if trail.restored or txn is None else _read(storage, txn.version)
    times = (file.modification_time or 0 for file in head.files.values())
    if last and (last.files == files or max(times, default=0) > last.time):
        return last
    # The commits that would tell are gone. Other files, none of them newer, may mean a RESTORE.
    names = [file.name for file in storage.files(FOLDER, before=":")][::-1][:_MOST_SEARCHED]
    for record in storage.ahead(lambda name: _read(storage, int(name[:20])), names):
        if record.files == files:
            return record
    if last is None:
        raise TableError(
            "the target was restored to a version whose state cannot be traced",
            "Restore a later version, or apply to a new target.",
        )
    return last


def digest(snapshot: Snapshot) -> str:
    keys = sorted(_keys(snapshot, snapshot.files.values()))
    return hashlib.sha256(msgspec.json.encode(keys)).hexdigest()[:32]


def new_number(version: int) -> int:
    """Writers that race for one version must not take each other's file."""
    return version * _NUMBERS_PER_VERSION + secrets.randbelow(_NUMBERS_PER_VERSION)


def record_path(number: int) -> str:
    return f"{FOLDER}/{number:020}.json"


def records_before(storage: Storage, version: int) -> list[str]:
    """The paths of the records that no version from that one on can need."""
    files = storage.files(FOLDER, before=f"{(version + 1) * _NUMBERS_PER_VERSION:020}")
    versions = {
        file.name: int(file.name[:20]) // _NUMBERS_PER_VERSION
        for file in files
        if file.name[:20].isdecimal()
    }
    newest = max(versions.values(), default=0)
    return [f"{FOLDER}/{name}" for name, each in versions.items() if each < newest]


def _read(storage: Storage, number: int) -> Record:
    try:
        return msgspec.json.decode(storage.read(record_path(number)), type=Record)
    except (FileNotFoundError, msgspec.DecodeError):
        raise TableError(
            f"the target's state, {record_path(number)}, is missing or corrupt",
            "Put that file back, or apply to a new target.",
        ) from None


def _mark(metadata: Metadata) -> Any:
    return (metadata.configuration or {}).get(NAME)


def _keys(snapshot: Snapshot, files: Iterable[File]) -> set[_Key]:
    return {(snapshot.folder.resolve(file.path), file.vector_id) for file in files}
