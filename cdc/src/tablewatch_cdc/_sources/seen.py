"""The record of the files that a target has had, as a digest of each one's location and tag.

A commit's state holds only the last few digests. The others are in lists beside the target's data,
which the state names. A list is written before the commit that first names it and never changes,
so a file counts as seen just when its rows count. A list takes in those that are not much longer,
as in a binary counter: there are few of them, and a digest is seldom written again.

To apply a file again changes nothing, so a list that is lost costs only time.
"""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from tablewatch import TablewatchError
from tablewatch.targets import TargetWriter
from tablewatch_cdc._model.seen import SeenFiles

log = logging.getLogger("tablewatch")

_SIZE, _RECENT = 16, 32
# VACUUM, and Iceberg's removal of orphans, pass over folders whose names start with an underscore.
_FOLDER = "_tablewatch_seen"


def digest(location: str, tag: str) -> bytes:
    text = f"{location}\0{tag}".encode(errors="surrogateescape")
    return hashlib.blake2s(text, digest_size=_SIZE).digest()


class SeenRecord:
    def __init__(self, writer: TargetWriter | None) -> None:
        self._writer = writer
        self._lists: dict[str, bytes] = {}

    def digests(self, seen: SeenFiles) -> set[bytes]:
        whole = b"".join([*(self._read(name) for name, _ in seen.lists), seen.recent])
        return {whole[start : start + _SIZE] for start in range(0, len(whole), _SIZE)}

    def extended(self, seen: SeenFiles, digests: Iterable[bytes], has_target: bool) -> SeenFiles:
        """With more digests. Until there is a target, there is no place for a list."""
        recent, lists = seen.recent + b"".join(digests), list(seen.lists)
        if len(recent) <= _RECENT * _SIZE or not has_target or not self._writer:
            return SeenFiles(seen.lists, recent)
        while lists and lists[-1][1] * _SIZE < 2 * len(recent):
            recent = self._read(lists.pop()[0]) + recent
        # Named by its content, so that a batch that keeps failing leaves only one behind.
        name = _name(recent)
        if self._stored(name) is None:
            with self._writer.open(self._location(name), "wb") as file:
                file.write(recent)
        self._lists[name] = recent
        return SeenFiles((*lists, (name, len(recent) // _SIZE)))

    def drop_replaced(self, before: SeenFiles, after: SeenFiles) -> None:
        """Call it once `after` is committed."""
        for name, _ in set(before.lists) - set(after.lists):
            assert self._writer
            self._lists.pop(name, None)
            with suppress(OSError, TablewatchError):
                self._writer.delete(self._location(name))

    def _read(self, name: str) -> bytes:
        if name not in self._lists:
            if (content := self._stored(name)) is None:
                log.warning("%s is lost, so its files are read again", self._location(name))
            self._lists[name] = content or b""
        return self._lists[name]

    def _stored(self, name: str) -> bytes | None:
        assert self._writer
        with suppress(FileNotFoundError), self._writer.open(self._location(name), "rb") as file:
            if _name(content := file.read()) == name:
                return content
        return None

    def _location(self, name: str) -> str:
        return f"{self._folder}/{_FOLDER}/{name}"

    @cached_property
    def _folder(self) -> str:
        snapshot = self._writer and self._writer.read()
        assert snapshot
        return snapshot.folder


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
