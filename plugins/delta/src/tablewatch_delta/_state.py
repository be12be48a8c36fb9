"""Finds a table's metadata and protocol at a version, reading as little as it can."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from tablewatch import TableError
from tablewatch.plugin import FileInfo, Storage, describe_error
from tablewatch_delta._actions import Protocol, Summary, TableMetadata, summarize
from tablewatch_delta._log import LOG, Listing

# Up to this many commits are cheaper to read than a Parquet checkpoint.
FEW_COMMITS = 20
# A checksum file that lists every data file is no shortcut.
_LARGEST_CHECKSUM = 4 << 20
_STATE_ACTIONS = """
    SELECT metaData, protocol FROM read_parquet(?, hive_partitioning = false)
    WHERE metaData.id IS NOT NULL OR protocol.minReaderVersion IS NOT NULL
    LIMIT 2
"""


class State(msgspec.Struct):
    """The part of a table's state that watching needs. A `.crc` file has the same shape."""

    metadata: TableMetadata | None = None
    protocol: Protocol | None = None


def state_at(
    storage: Storage,
    listing: Listing,
    version: int,
    read_commit: Callable[[int], Summary],
    after: int = -1,
    few: int = FEW_COMMITS,
) -> State:
    """The newest metadata and protocol up to `version`; None for one not set since `after`.

    A checkpoint is passed over if there are only a `few` commits before it, and all are there.
    """
    state = State()
    for found in _newest_first(storage, listing, version, read_commit, after, few):
        if found.metadata or found.protocol:
            state = State(state.metadata or found.metadata, state.protocol or found.protocol)
            if state.metadata and state.protocol:
                break
    return state


def _newest_first(
    storage: Storage,
    listing: Listing,
    top: int,
    read_commit: Callable[[int], Summary],
    after: int,
    few: int,
) -> Iterator[State | Summary]:
    versions = {*listing.commits, *listing.checkpoints, *listing.compactions}
    whole = top - after == sum(after < each <= top for each in listing.commits)
    failure = None
    for version in sorted((each for each in versions if after < each <= top), reverse=True):
        if version in listing.checkpoints and not (whole and version - after <= few):
            try:
                yield from _checksum(storage, listing.checksums.get(version))
                yield from (_checkpoint(storage, part) for part in listing.checkpoints[version])
            except _UnreadableCheckpointError as error:
                # It may be half-written, and the commits before it can still answer.
                failure = failure or error
        if version in listing.commits:
            yield read_commit(version)
        # It repeats the commits in its range, so it is worth reading only once some are gone.
        if (
            version in listing.compactions
            and listing.compactions[version][0] not in listing.commits
        ):
            yield summarize(storage, listing.compactions[version][1])
        # Past a hole, older files could give an id that has since been replaced.
        if failure and version - 1 > after and version - 1 not in listing.commits:
            raise failure


class _UnreadableCheckpointError(TableError):
    pass


def _checksum(storage: Storage, file: FileInfo | None) -> Iterator[State]:
    if file and file.size < _LARGEST_CHECKSUM:
        with suppress(ValueError, RecursionError, msgspec.DecodeError):  # The file is optional.
            yield msgspec.json.decode(storage.read(f"{LOG}/{file.name}"), type=State)


def _checkpoint(storage: Storage, file: FileInfo) -> State | Summary:
    """Sidecars hold only file actions, so they are never needed here."""
    if file.name.endswith(".json"):
        return summarize(storage, file)
    # pyarrow refuses the checkpoints of some older Spark writers; DuckDB reads them all.
    import duckdb

    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "threads": 1}
    try:
        with storage.local_copy(f"{LOG}/{file.name}") as path, duckdb.connect(config=offline) as db:
            # DuckDB takes a path as a pattern, and key=value folders in it as columns.
            literal = "".join(f"[{each}]" if each in "*?[" else each for each in path)
            rows = db.execute(_STATE_ACTIONS, [literal]).fetchall()
        metadata = next((row[0] for row in rows if row[0]), None)
        protocol = next((row[1] for row in rows if row[1]), None)
        return msgspec.convert({"metadata": metadata, "protocol": protocol}, State)
    except (duckdb.Error, msgspec.ValidationError) as error:
        raise _UnreadableCheckpointError(
            f"{LOG}/{file.name} is half-written or malformed ({describe_error(error)})",
            "If a writer is still at work, poll again; otherwise repair or restore that file.",
        ) from None
