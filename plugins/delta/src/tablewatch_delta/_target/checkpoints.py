"""Checkpoints a target's log and cleans it up, as its properties say."""

from __future__ import annotations

import time
from contextlib import suppress
from datetime import timedelta

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from tablewatch.plugin import FileInfo, Storage
from tablewatch.targets import CommitConflictError, Folder
from tablewatch_delta._log import LOG, Action, File, Listing, Log, Metadata
from tablewatch_delta._log.actions import retention
from tablewatch_delta._target.head import Head, Upkeep, from_checkpoint
from tablewatch_delta._target.rules import is_on, setting
from tablewatch_delta._target.state import records_before

# Every checkpoint repeats a week of tombstones, so large ones are written less often.
_INTERVAL, _LARGE_BYTES, _LARGE_INTERVAL = 10, 64 << 10, 100
_FIRST_LISTED = 300

_TEXTS, _NAMES = pa.map_(pa.string(), pa.string()), pa.list_(pa.string())
_TEXT, _INT, _LONG, _FLAG = pa.string(), pa.int32(), pa.int64(), pa.bool_()
_VECTOR = {"storageType": _TEXT, "pathOrInlineDv": _TEXT, "offset": _INT}
_VECTOR |= {"sizeInBytes": _INT, "cardinality": _LONG}
_FILE = {"path": _TEXT, "partitionValues": _TEXTS, "size": _LONG, "dataChange": _FLAG}
_FILE |= {"deletionVector": pa.struct(_VECTOR)}
_ACTIONS = {
    "txn": {"appId": _TEXT, "version": _LONG, "lastUpdated": _LONG},
    "add": _FILE | {"modificationTime": _LONG, "tags": _TEXTS, "stats": _TEXT},
    "remove": _FILE | {"deletionTimestamp": _LONG, "extendedFileMetadata": _FLAG},
    "metaData": {
        "id": _TEXT,
        "name": _TEXT,
        "description": _TEXT,
        "format": pa.struct({"provider": _TEXT, "options": _TEXTS}),
        "schemaString": _TEXT,
        "partitionColumns": _NAMES,
        "configuration": _TEXTS,
        "createdTime": _LONG,
    },
    "protocol": {
        "minReaderVersion": _INT,
        "minWriterVersion": _INT,
        "readerFeatures": _NAMES,
        "writerFeatures": _NAMES,
    },
    "domainMetadata": {"domain": _TEXT, "configuration": _TEXT, "removed": _FLAG},
}
_SCHEMA = pa.schema({name: pa.struct(fields) for name, fields in _ACTIONS.items()})


def is_due(head: Head, staggered: bool) -> bool:
    """An auxiliary table's are `staggered`, so that no batch pays for two checkpoints."""
    metadata, upkeep = head.snapshot.metadata, head.upkeep
    # Any other kind of checkpoint is left to the engine that asked for it.
    if (
        is_on(metadata, "delta.checkpoint.writeStatsAsStruct")
        or setting(metadata, "delta.checkpoint.writeStatsAsJson") == "false"
        or setting(metadata, "delta.checkpointPolicy") == "v2"
    ):
        return False
    interval = (
        _LARGE_INTERVAL
        if upkeep.checkpoint and upkeep.checkpoint.size > _LARGE_BYTES
        else _INTERVAL
    )
    if (declared := setting(metadata, "delta.checkpointInterval") or "").isdecimal():
        interval = max(int(declared), 1)
    shift = interval // 2 * staggered
    return (head.snapshot.version + shift) // interval > (upkeep.checkpointed + shift) // interval


def write_checkpoint(storage: Storage, head: Head) -> Upkeep:
    folder, version = Folder(storage), head.snapshot.version
    actions = [*head.actions(), *(Action(remove=file) for file in _tombstones(storage, head))]
    rows = msgspec.to_builtins(actions)
    for row in rows:
        row.get("add", row.get("remove", {}))["dataChange"] = False
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.Table.from_pylist(rows, _SCHEMA), sink, store_schema=False, write_statistics=False
    )
    content, name = sink.getvalue().to_pybytes(), f"{version:020}.checkpoint.parquet"
    with suppress(CommitConflictError):  # Another writer's is as good.
        folder.put(f"{folder.location}/{LOG}/{name}", content)
        hint = msgspec.json.encode({"version": version, "size": len(rows)})
        folder.put(f"{folder.location}/{LOG}/_last_checkpoint", hint, replace=True)
    return Upkeep(version, FileInfo(name, len(content), 0, ""), oldest=head.upkeep.oldest)


def clean_up(storage: Storage, head: Head) -> Upkeep:
    """Delete what lies before a checkpoint, if all of it is older than the table wants it."""
    upkeep, kept = head.upkeep, log_retention(head.snapshot.metadata)
    if kept is None:
        return upkeep
    cutoff, count = time.time() - kept.total_seconds(), _FIRST_LISTED
    while True:
        end = min(upkeep.oldest + count, upkeep.checkpointed)
        files = storage.files(LOG, after=f"{upkeep.oldest:020}", before=f"{end + 1:020}")
        listing = Listing(files)
        young = [version for version, file in listing.commits.items() if file.modified > cutoff]
        if young or end == upkeep.checkpointed:
            break
        count *= 4
    first = max(
        (each for each in listing.checkpoints if each <= min(young, default=end)), default=0
    )
    if old := [f"{LOG}/{file.name}" for file in files if file.name < f"{first:020}"]:
        folder = Folder(storage)
        folder.delete(
            *(f"{folder.location}/{path}" for path in old + records_before(storage, first))
        )
    return replace(upkeep, oldest=max(first, min(listing.commits, default=0)))


def log_retention(metadata: Metadata) -> timedelta | None:
    names = ("delta.enableExpiredLogCleanup", "delta.logRetentionDuration")
    return retention({name: value for name in names if (value := setting(metadata, name))})


def _tombstones(storage: Storage, head: Head) -> list[File]:
    """The removed files that VACUUM must still leave alone."""
    log, upkeep, snapshot = Log(storage), head.upkeep, head.snapshot
    files = upkeep.tombstones
    try:
        if upkeep.checkpoint:
            files = (*log.tombstones(Listing([upkeep.checkpoint]), upkeep.checkpointed), *files)
    except FileNotFoundError:  # Another writer's checkpoint has replaced it.
        listing = log.tail(0)
        again = from_checkpoint(log, listing, snapshot.version)
        again.apply(
            list(log.commits(listing, range(again.snapshot.version + 1, snapshot.version + 1)))
        )
        files = again.upkeep.tombstones
    duration = setting(snapshot.metadata, "delta.deletedFileRetentionDuration") or "1 week"
    kept = retention({"delta.logRetentionDuration": duration})
    cutoff = -1 if kept is None else (time.time() - kept.total_seconds()) * 1000
    newest = {(log.folder.resolve(file.path), file.vector_id): file for file in files}
    live = {(path, file.vector_id) for path, file in snapshot.files.items()}
    return [
        f for key, f in newest.items() if key not in live and (f.deletion_timestamp or 0) > cutoff
    ]
