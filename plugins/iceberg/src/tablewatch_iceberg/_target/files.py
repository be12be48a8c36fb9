"""Reaches a target's files by the absolute paths that its metadata gives them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, suppress
from typing import TYPE_CHECKING, BinaryIO, Literal, TypeVar, cast

from tablewatch.plugin import Storage
from tablewatch.targets import Folder

if TYPE_CHECKING:
    from pyiceberg.io import FileIO

_T = TypeVar("_T")


class TargetFiles:
    """`reach` gives the way to a location: pyiceberg's only where core's storage has none."""

    def __init__(self, reach: Callable[[str], Storage | FileIO]) -> None:
        self._reach = reach
        #: By location. A known size saves a request.
        self.sizes: dict[str, int] = {}

    def open(self, path: str, mode: Literal["rb", "wb"]) -> AbstractContextManager[BinaryIO]:
        location, way = location_of(path), self._reach(path)
        if isinstance(way, Storage):
            return Folder(way).open(location, mode, self.sizes.get(location))
        stream = way.new_input(path).open() if mode == "rb" else way.new_output(path).create()
        return closing(cast(BinaryIO, stream))

    def read(self, path: str) -> bytes:
        with self.open(path, "rb") as file:
            return bytes(file.read())

    def read_all(self, paths: list[str]) -> Iterator[bytes]:
        return self._each(self.read, paths)

    def write(self, contents: dict[str, bytes]) -> None:
        def write(path: str) -> None:
            with self.open(path, "wb") as file:
                file.write(contents[path])

        list(self._each(write, list(contents)))

    def delete(self, *paths: str) -> None:
        """They are all in one store."""
        way = self._reach(paths[0]) if paths else None
        if isinstance(way, Storage):
            Folder(way).delete(*map(location_of, paths))
        elif way:
            for path in paths:
                with suppress(FileNotFoundError):
                    way.delete(path)

    def _each(self, call: Callable[[str], _T], paths: list[str]) -> Iterator[_T]:
        way = self._reach(paths[0]) if paths else None
        return way.ahead(call, paths) if isinstance(way, Storage) else map(call, paths)


def location_of(path: str) -> str:
    """Iceberg's file URLs are paths with a prefix: nothing in them is escaped."""
    return "/" + path.removeprefix("file:").lstrip("/") if path.startswith("file:") else path
