"""What a plan tells the process that reads its splits. It travels as JSON."""

from __future__ import annotations

from typing import Any

import msgspec


class TableNotes(msgspec.Struct):
    #: Those of hoodie.properties that can bear on a merge.
    properties: dict[str, str]
    #: Every column's type, since a merge needs more columns than may be asked for.
    types: dict[str, Any]
    #: The columns whose values are in a split's partition, and not in its files.
    dropped: list[str]
    #: A log block of a time before this is from an archived write, unless that time is `active`.
    horizon: str
    active: list[str]


class SliceNotes(msgspec.Struct):
    """One side of a split. Files are given by their number in it."""

    side: int
    base: int | None
    logs: list[int]
    #: The times of the active writes whose log blocks count.
    times: list[str]
    #: The base file's own name for a column, where it has another, or None if it must not give it.
    old_names: dict[str, str | None]
