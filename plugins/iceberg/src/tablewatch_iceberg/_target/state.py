"""Where an Iceberg target keeps its state, and what other writers have done since it was stored.

A rollback leaves properties alone and expiry takes snapshots away, so the state is stored twice:
in a property, for the newest commit, and in the header of each commit's manifest list. A summary
is no place for it, since every metadata file repeats all the summaries.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

import msgspec

from tablewatch import TableError
from tablewatch_iceberg._history.commits import BranchLine
from tablewatch_iceberg._metadata.avro import AvroFile
from tablewatch_iceberg._metadata.document import MAIN, IcebergMetadata
from tablewatch_iceberg._target.files import TargetFiles
from tablewatch_iceberg._target.metadata import Json, TargetMetadata

#: The first release kept the whole state under this name, as a property and in each summary. Both
#: now hold `MOVED`, which that release takes for a newer state and refuses.
MARK, MOVED = "tablewatch.apply", '{"schema":2}'
RECORD = "tablewatch.state"


class Record(msgspec.Struct, omit_defaults=True):
    """The state, and the table as the commit that stored it left it."""

    state: str
    snapshot_id: int | None = None
    sequence: int = 0
    schema_id: int | None = None
    #: Without the deleted ones. None if that is not known.
    rows: int | None = None
    #: Of all its files, as in the summary.
    size: int | None = None
    #: The records of its manifest list, less their partition bounds. They save a request.
    manifests: list[Any] | None = None

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


def find_record(metadata: TargetMetadata, files: TargetFiles) -> tuple[Record | None, list[Json]]:
    """The record that stands at the head, and the snapshots of other writers since then."""
    mark, stored = metadata.properties.get(MARK), metadata.properties.get(RECORD)
    newest = _decode(stored) if stored else None
    for index, snapshot in enumerate(metadata.ancestry):
        summary, id = snapshot.get("summary") or {}, snapshot["snapshot-id"]
        if MARK not in summary:
            continue
        if summary[MARK] != MOVED:
            record = Record(summary[MARK], id, schema_id=snapshot.get("schema-id"))
            record.rows = _count(snapshot, "total-records")
        elif newest and newest.snapshot_id == id:
            record = newest
        else:
            path = snapshot["manifest-list"]
            record = _decode(AvroFile(path, files.read(path)).header.get(RECORD))
        return record, metadata.ancestry[:index]
    if mark not in (None, MOVED):
        return Record(str(mark)), metadata.ancestry
    if mark is None and newest is None:
        return None, []
    if newest is None or not _leads_to(newest, metadata.ancestry):
        raise _lost()
    return newest, metadata.ancestry


def foreign_rows(
    metadata: TargetMetadata,
    record: Record,
    since: Sequence[Json],
    rows: int,
    adders: Collection[int],
) -> list[str]:
    """`rows` is what the table has now, and `adders` are the snapshots that added its files."""
    grown = record.rows is not None and rows > record.rows
    suspects = [each for each in since if _operation(each) not in ("replace", "delete")]
    # An append's rows are still there if its files are, or if nothing was deleted after it.
    intact = takewhile(lambda each: _operation(each) in ("append", "replace"), since)
    standing = {*adders, *(each["snapshot-id"] for each in intact)}
    appends = [
        each
        for each in suspects
        if _operation(each) == "append"
        and each["snapshot-id"] in standing
        # To compact, pyiceberg's users delete all rows and append them again.
        and _count(each, "added-data-files") != (_count(each, "total-data-files") or -1)
        and not _ends_an_update(metadata, each)
    ]
    found = [
        f"snapshot {each['snapshot-id']} ({_operation(each)}) added rows"
        for each in reversed(appends or (suspects if grown else []))
    ]
    return found or (["a snapshot that has since expired added rows"] if grown else [])


def _ends_an_update(metadata: TargetMetadata, append: Json) -> bool:
    """pyiceberg updates rows by deleting and appending them, in two snapshots of one commit."""
    parent = metadata.snapshots.get(append.get("parent-snapshot-id"))
    if not parent or MARK in parent.get("summary", ()):
        return False
    if _operation(parent) not in ("delete", "overwrite"):
        return False
    document = msgspec.json.decode(msgspec.json.encode(metadata.json), type=IcebergMetadata)
    pair = [document.by_id[each["snapshot-id"]] for each in (parent, append)]
    return BranchLine(document, MAIN, pair).is_partial(0)


def _leads_to(record: Record, ancestry: Sequence[Json]) -> bool:
    """False if the snapshots that are left show that the record's own was rolled back."""
    if record.snapshot_id is None or not ancestry:
        return record.snapshot_id is None
    oldest = ancestry[-1]
    if oldest["sequence-number"] != record.sequence + 1:
        return bool(oldest["sequence-number"] > record.sequence)
    if parent := oldest.get("parent-snapshot-id"):
        return bool(parent == record.snapshot_id)
    # pyiceberg forgets an expired parent, but a compaction's summary still tells its size.
    total, added, removed = (
        _count(oldest, f"{n}-files-size") for n in ("total", "added", "removed")
    )
    if _operation(oldest) == "replace" and total and added and removed:
        return total - added + removed == record.size
    return True


def _decode(text: str | None) -> Record:
    try:
        return msgspec.json.decode(text or "", type=Record)
    except msgspec.DecodeError:
        raise _lost() from None


def _lost() -> TableError:
    return TableError(
        "the target's state is lost: it was rolled back to a snapshot that has no record of it, "
        f"or the property {RECORD} was changed",
        "Put back the metadata from before that, or apply to a new target.",
    )


def _operation(snapshot: Json) -> str:
    return str((snapshot.get("summary") or {}).get("operation"))


def _count(snapshot: Json, name: str) -> int | None:
    text = str((snapshot.get("summary") or {}).get(name))
    return int(text) if text.isdecimal() else None
