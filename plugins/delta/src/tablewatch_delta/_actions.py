"""Reads a JSON file of actions into a summary, in bounded memory."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import Any
from zlib import crc32

import msgspec

from tablewatch import TableError
from tablewatch.plugin import FileInfo, Storage
from tablewatch_delta._log import LOG

# The longest real lines are schemas and statistics of very wide tables, at a few megabytes.
MAX_ACTION_BYTES = 64 << 20
_READ_WHOLE_BELOW = 4 << 20


class TableMetadata(msgspec.Struct, rename="camel"):
    id: str
    configuration: dict[str, Any] | None = None


class Protocol(msgspec.Struct, rename="camel"):
    reader_features: list[str] | None = None
    writer_features: list[str] | None = None

    @property
    def features(self) -> set[str]:
        return {*(self.reader_features or ()), *(self.writer_features or ())}


class _File(msgspec.Struct, rename="camel", gc=False):
    data_change: bool | None = None


class _Present(msgspec.Struct, gc=False):
    pass


class _Action(msgspec.Struct, rename="camel", gc=False):
    """Only the fields that watching needs; the decoder skips the rest without building them."""

    add: _File | None = None
    remove: _File | None = None
    cdc: _Present | None = None
    commit_info: Any = None
    meta_data: TableMetadata | None = None
    protocol: Protocol | None = None
    domain_metadata: _Present | None = None
    txn: _Present | None = None


class Summary(msgspec.Struct, gc=False):
    """What a commit holds."""

    fingerprint: str = ""
    info: dict[str, Any] = {}
    metadata: TableMetadata | None = None
    protocol: Protocol | None = None
    #: `add` and `remove` actions with and without `dataChange`, and `cdc` actions.
    data_files: int = 0
    rearranged_files: int = 0
    change_files: int = 0
    domains: int = 0
    #: Lines with none of the actions that this release knows.
    unknown_actions: int = 0


_PLAIN_ADD = _Action(add=_File(data_change=True))
_UNKNOWN = _Action()
_decode_lines = msgspec.json.Decoder(_Action).decode_lines


def summarize(storage: Storage, file: FileInfo) -> Summary:
    """Read a commit, a compacted log or a JSON checkpoint."""
    path = f"{LOG}/{file.name}"
    summary, checksum, empty = Summary(), 0, True
    try:
        if file.size >= _READ_WHOLE_BELOW:
            blocks: Iterable[bytes] = whole_lines(storage.chunks(path))
        else:
            # On disk, the known size saves a system call.
            blocks = (storage.read(path, 0, file.size if storage.local_path else None),)
        for block in blocks:
            checksum = crc32(block, checksum)
            if actions := _decode_lines(block.removeprefix(BOM_UTF8)):
                empty = False
                _count(actions, summary)
        if empty:
            raise ValueError("it is empty")
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise TableError(
            f"{path} is half-written or malformed ({error})",
            "If a writer is still at work, poll again; otherwise repair or restore that file.",
        ) from None
    summary.fingerprint = f"crc32:{checksum:x}-{file.size}"
    return summary


def _count(actions: list[_Action], summary: Summary) -> None:
    # Nearly every line is a plain add, and one comparison is the quickest way past it.
    others = [action for action in actions if action != _PLAIN_ADD]
    summary.data_files += len(actions) - len(others)
    # A line should hold one action, but other readers take all that it has, so this does too.
    for action in others:
        for file in (action.add, action.remove):
            if file is None:
                continue
            # The flag is required; without it the commit cannot be judged, which is data.
            if file.data_change is False:
                summary.rearranged_files += 1
            else:
                summary.data_files += 1
        if action.cdc:
            summary.change_files += 1
        if action.domain_metadata:
            summary.domains += 1
        if action.meta_data:
            summary.metadata = action.meta_data
        if action.protocol:
            summary.protocol = action.protocol
        # commitInfo is free-form, so anything but an object is passed over.
        if type(action.commit_info) is dict:
            summary.info = action.commit_info
    summary.unknown_actions += others.count(_UNKNOWN)


def whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        lines, newline, tail = chunk.rpartition(b"\n")
        if newline:
            yield b"".join((rest, lines, newline))
            rest = b""
        rest += tail
        if len(rest) > MAX_ACTION_BYTES:
            raise ValueError(f"a line is over the limit of {MAX_ACTION_BYTES >> 20} MiB")
    yield rest
