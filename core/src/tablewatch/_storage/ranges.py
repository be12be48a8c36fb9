"""A seekable file over ranged reads."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any


class RangeFile(io.RawIOBase):
    """Each read is one call of `read(start, length)`, unless it lies within a piece in `held`."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._position = read, size, 0
        #: Pieces that were fetched ahead, each with its offset.
        self.held: Sequence[tuple[int, bytes]] = ()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        end = self._size if size is None or size < 0 else min(start + size, self._size)
        if start >= end:
            return b""
        self._position = end
        for offset, piece in self.held:
            if offset <= start and end <= offset + len(piece):
                return piece[start - offset : end - offset]
        return self._read(start, end - start)

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
