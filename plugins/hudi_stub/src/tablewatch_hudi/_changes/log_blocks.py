"""The framing of a log file, as far as is needed to tell which write each block is from."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

_MAGIC = b"#HUDI#"
# After the magic: the length of all that follows it, the format's version, the block's type, and
# the number of headers. Each of those is a key, a length and text.
_START = struct.Struct(">qiii")
_HEADER = struct.Struct(">ii")
_COMMAND, _INSTANT_TIME = 0, 0


class Block(NamedTuple):
    time: str
    #: A command, such as a rollback, holds no record.
    is_command: bool
    content: memoryview


def blocks(log: bytes) -> Iterator[Block]:
    """Like Hudi, this passes over a block that a failed writer left incomplete."""
    at = log.find(_MAGIC)
    while 0 <= at <= len(log) - len(_MAGIC) - _START.size:
        length, _, type, count = _START.unpack_from(log, at + len(_MAGIC))
        end = at + len(_MAGIC) + 8 + length
        # A whole block ends with its length up to there.
        if length > 0 and end <= len(log) and int.from_bytes(log[end - 8 : end]) == end - 8 - at:
            time = _time(log, at + len(_MAGIC) + _START.size, count)
            yield Block(time, type == _COMMAND, memoryview(log)[at:end])
            at = log.find(_MAGIC, end)
        else:
            at = log.find(_MAGIC, at + 1)


def _time(log: bytes, at: int, count: int) -> str:
    for _ in range(count):
        key, length = _HEADER.unpack_from(log, at)
        at += _HEADER.size + max(length, 0)
        if key == _INSTANT_TIME:
            return log[at - length : at].decode()
    return ""
