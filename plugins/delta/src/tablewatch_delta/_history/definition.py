"""Finds a table's metadata and protocol at a version, reading as little as it can."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from tablewatch.plugin import FileInfo, Storage
from tablewatch_delta._history.summary import Summary, summarize
from tablewatch_delta._log import LOG, Listing, MalformedLogError, Metadata, Protocol
from tablewatch_delta._log.checkpoints import DEFINITION, read_checkpoint

# Up to this many commits are cheaper to read than a Parquet checkpoint, unless they are large.
FEW_COMMITS = 20
_FEW_BYTES = 1 << 20
# A checksum file that lists every data file is no shortcut.
_LARGEST_CHECKSUM = 4 << 20


class Definition(msgspec.Struct):
    """What a table is, apart from its files. A `.crc` file has the same shape."""

    metadata: Metadata | None = None
    protocol: Protocol | None = None


def definition_at(
    storage: Storage,
    listing: Listing,
    version: int,
    read_commit: Callable[[int, int], Summary],
    after: int = -1,
    few: int = FEW_COMMITS,
) -> Definition:
    """The newest metadata and protocol up to `version`; None for one not set since `after`.

    A checkpoint is passed over if there are only a `few` commits before it, and all are there.
    """
    newest = Definition()
    for found in _newest_first(storage, listing, version, read_commit, after, few):
        if found.metadata or found.protocol:
            newest = Definition(
                newest.metadata or found.metadata, newest.protocol or found.protocol
            )
            if newest.metadata and newest.protocol:
                break
    return newest


def _newest_first(
    storage: Storage,
    listing: Listing,
    top: int,
    read_commit: Callable[[int, int], Summary],
    after: int,
    few: int,
) -> Iterator[Definition | Summary]:
    versions = {*listing.commits, *listing.checkpoints, *listing.compactions}
    whole = top - after == sum(after < each <= top for each in listing.commits)

    def is_dearer(checkpoint: int) -> bool:
        """Than reading the commits that it stands for."""
        if not whole or checkpoint - after > few:
            return False
        sizes = (listing.commits[each].size for each in range(after + 1, checkpoint + 1))
        return few > FEW_COMMITS or sum(sizes) < _FEW_BYTES

    useful = {each for each in listing.checkpoints if after < each <= top and not is_dearer(each)}
    failure, floor = None, max(useful, default=after) + 1
    for version in sorted((each for each in versions if after < each <= top), reverse=True):
        if version in useful:
            try:
                yield from _checksum(storage, listing.checksums.get(version))
                yield from (_checkpoint(storage, part) for part in listing.checkpoints[version])
            except MalformedLogError as error:
                # It may be half-written, and the commits before it can still answer.
                failure, floor = failure or error, after + 1
        if version in listing.commits:
            yield read_commit(version, min(floor, version))
        # It repeats the commits in its range, so it is worth reading only once some are gone.
        if (
            version in listing.compactions
            and listing.compactions[version][0] not in listing.commits
        ):
            yield summarize(storage, listing.compactions[version][1])
        # Past a hole, older files could give an id that has since been replaced.
        if failure and version - 1 > after and version - 1 not in listing.commits:
            raise failure


def _checksum(storage: Storage, file: FileInfo | None) -> Iterator[Definition]:
    if file and file.size < _LARGEST_CHECKSUM:
        with suppress(ValueError, RecursionError, msgspec.DecodeError):  # The file is optional.
            yield msgspec.json.decode(storage.read(f"{LOG}/{file.name}"), type=Definition)


def _checkpoint(storage: Storage, file: FileInfo) -> Definition | Summary:
    """Sidecars hold only file actions, so they are never needed here."""
    if file.name.endswith(".json"):
        return summarize(storage, file)
    actions = read_checkpoint(storage, file, DEFINITION)
    metadata = next((each.meta_data for each in actions if each.meta_data), None)
    return Definition(metadata, next((each.protocol for each in actions if each.protocol), None))
