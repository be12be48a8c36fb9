"""Matches the columns of one version with those of another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import types

from tablewatch import ChangeSetError
from tablewatch.rows import RELOAD
from tablewatch_delta._changes.layout import Column, Layout


@dataclass(frozen=True)
class Match:
    """A column of the result, and the column of another version that fills it, if any does."""

    target: Column
    source: Column | None
    children: tuple[Match, ...] = ()


def match_columns(source: Layout, target: Layout) -> tuple[Match, ...]:
    """How to show the rows of one version in the columns of another."""
    matches = tuple(_match_fields(source.columns, target.columns, ""))
    if not any(match.source for match in matches):
        raise ChangeSetError("the table was replaced by one with none of its columns", RELOAD)
    return matches


def read_alike(before: Layout, after: Layout, target: Layout) -> bool:
    """Whether a file that both versions hold gives the same rows of `target` in both.

    It does not if a column was dropped and another took its name, or RESTORE brought one back.
    """

    def alike(old: Match, new: Match) -> bool:
        if old.source and new.source:
            same = old.source.physical_name.lower() == new.source.physical_name.lower()
            return same and all(map(alike, old.children, new.children))
        if new.source:  # No older file can hold a column that is really new.
            return new.source.id is None or new.source.id > before.last_column_id
        return old.source is None

    if before is after:
        return True
    try:
        return all(map(alike, match_columns(before, target), match_columns(after, target)))
    except ChangeSetError:
        return False


def _match_fields(
    sources: Sequence[Column], targets: Sequence[Column], path: str
) -> Iterator[Match]:
    # A mapped column is followed through renames. Otherwise only its name says what it is.
    kept = {target.physical_name for target in targets if target.id is not None}
    by_identity = {each.physical_name: each for each in sources if each.physical_name in kept}
    others = [each for each in sources if each.physical_name not in kept]
    by_name = {each.name: each for each in others}
    names = {target.name for target in targets}
    by_folded_name = {each.name.lower(): each for each in others if each.name not in names}
    for target in targets:
        source = (
            by_identity.get(target.physical_name)
            or by_name.get(target.name)
            or by_folded_name.get(target.name.lower())
        )
        yield _match(source, target, path + target.name)


def _match(source: Column | None, target: Column, path: str) -> Match:
    if source is None or types.is_null(source.type):
        return Match(target, None)
    if source.children and target.children and source.type.id == target.type.id:
        children = _match_fields(source.children, target.children, f"{path}.")
        return Match(target, source, tuple(children))
    if not _widens(source.type, target.type):
        raise ChangeSetError(
            f"the type of column {path!r} changed from {source.type} to {target.type}", RELOAD
        )
    return Match(target, source)


def _widens(old: pa.DataType, new: pa.DataType) -> bool:
    """PROTOCOL.md, "Type Widening"."""
    if types.is_integer(old) and types.is_decimal(new):
        old = pa.decimal128(20 if old == pa.int64() else 10, 0)
    if types.is_decimal(old) and types.is_decimal(new):
        return bool(new.precision - old.precision >= new.scale - old.scale >= 0)
    if types.is_integer(old) and types.is_integer(new):
        return bool(new.bit_width >= old.bit_width)
    if new == pa.float64():
        return old in (pa.int8(), pa.int16(), pa.int32(), pa.float32(), new)
    return bool(old == new or (old, new) == (pa.date32(), pa.timestamp("us")))
