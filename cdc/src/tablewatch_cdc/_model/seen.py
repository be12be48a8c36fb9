"""Which files of a folder a target has had, as its state holds that."""

from __future__ import annotations

import msgspec


class SeenFiles(msgspec.Struct, frozen=True):
    """A digest for each file. All but a few are in lists beside the target's own files."""

    #: The name of each list and the number of its digests, the longest list first.
    lists: tuple[tuple[str, int], ...] = ()
    #: The digests that are in no list yet, end to end.
    recent: bytes = b""
