"""A file that pyarrow can seek in."""

from __future__ import annotations

import io

import pyarrow as pa

from tablewatch.plugin import Storage


def random_access(storage: Storage, path: str, size: int) -> pa.NativeFile:
    if storage.local_path:
        return pa.OSFile(f"{storage.local_path}/{path}")
    return pa.PythonFile(_Ranges(storage, path, size), mode="r")


class _Ranges(io.RawIOBase):
    def __init__(self, storage: Storage, path: str, size: int) -> None:
        self._storage, self._path, self._size = storage, path, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        data = self._storage.read(self._path, self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data
