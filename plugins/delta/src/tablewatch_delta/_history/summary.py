"""Reads a JSON file of actions into a summary, in bounded memory."""

from __future__ import annotations

from typing import Any
from zlib import crc32

import msgspec

from tablewatch.plugin import FileInfo, Storage
from tablewatch_delta._log.actions import Line, Metadata, Protocol, parse


class _Flag(msgspec.Struct, rename="camel", gc=False):
    """The decoder skips the rest of a file action without building it."""

    data_change: bool | None = None


class Summary(msgspec.Struct, gc=False):
    """What a commit holds."""

    fingerprint: str = ""
    info: dict[str, Any] = {}
    metadata: Metadata | None = None
    protocol: Protocol | None = None
    #: `add` and `remove` actions with and without `dataChange`, and `cdc` actions.
    data_files: int = 0
    rearranged_files: int = 0
    change_files: int = 0
    #: Those of the data files that are a `remove`.
    removed_files: int = 0
    domains: int = 0
    #: Lines with none of the actions that this release knows.
    unknown_actions: int = 0


_PLAIN_ADD = Line(add=_Flag(data_change=True))
_UNKNOWN: Line[_Flag] = Line()
_decode_lines = msgspec.json.Decoder(Line[_Flag]).decode_lines


def summarize(storage: Storage, file: FileInfo) -> Summary:
    """Read a commit, a compacted log or a JSON checkpoint."""
    summary, checksum = Summary(), 0
    for block, lines in parse(storage, file, _decode_lines):
        checksum = crc32(block, checksum)
        _count(lines, summary)
    summary.fingerprint = f"crc32:{checksum:x}-{file.size}"
    return summary


def _count(lines: list[Line[_Flag]], summary: Summary) -> None:
    # The usual commit is a commitInfo and plain adds, which one pass in C can tell.
    if lines.count(_PLAIN_ADD) == len(lines) - 1 and lines[0].add is None:
        summary.data_files += len(lines) - 1
        lines = lines[:1]
    for line in lines:
        if line == _PLAIN_ADD:
            summary.data_files += 1
            continue
        for file in (line.add, line.remove):
            if file is None:
                continue
            # The flag is required; without it the commit cannot be judged, which is data.
            if file.data_change is False:
                summary.rearranged_files += 1
            else:
                summary.data_files += 1
                summary.removed_files += file is line.remove
        if line.cdc:
            summary.change_files += 1
        if line.domain_metadata:
            summary.domains += 1
        if line.meta_data:
            summary.metadata = line.meta_data
        if line.protocol:
            summary.protocol = line.protocol
        if type(line.commit_info) is dict:
            summary.info = line.commit_info
        elif line == _UNKNOWN or line.sidecar:  # A sidecar belongs in a checkpoint.
            summary.unknown_actions += 1
