"""Finds the logs of other formats in a table's folder, for `doctor` and `status`.

A watch keeps to the format that it enrolled, and a poll looks for no other. So after a table is
converted in place, its watch stays idle on the old log while writers commit to the new one.
A later commit in another log does not prove that: UniForm and XTable copy each commit into a
second log, a little later.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, cast

from tablewatch._model.errors import TablewatchError
from tablewatch._model.history import Commit, Kind
from tablewatch._model.text import describe_error
from tablewatch._plugins.registry import registry_of
from tablewatch._storage import FileInfo, Storage
from tablewatch._storage.address import STORAGE_SCHEMES
from tablewatch._tables.table import Table

log = logging.getLogger("tablewatch")

_RECENT_COMMITS = 100
# How XTable, once called OneTable, and UniForm sign a commit: by its operation or its metadata.
_COPY_MARKS = ("xtable", "onetable", "delta-version=")
_FILES_SAMPLED = 20


class OtherLog(NamedTuple):
    format: str
    #: Whether it has data that a watch of the table misses.
    ahead: bool
    #: A sentence or two for the user, with the cure.
    detail: str


def other_logs(table: Table) -> Iterator[OtherLog]:
    if table.scheme not in STORAGE_SCHEMES:
        return  # Its catalog says which log counts.
    for name, format in registry_of(table.plugins).formats.items():
        try:
            if name != table.format and format.recognizes and format.recognizes(table.storage):
                with _as_format(table, name) as other:
                    yield _compare(table, other)
        except Exception as error:
            log.warning("%s: no %s log can be read: %s", table.url, name, describe_error(error))


def _as_format(table: Table, name: str) -> Table:
    options = table.storage_options
    return Table(table.location, format=name, storage_options=options, plugins=table.plugins)


def _compare(table: Table, other: Table) -> OtherLog:
    ours, theirs = (each.history(_RECENT_COMMITS).commits for each in (table, other))
    holds = f"the folder also holds a log in {other.format} format"
    if _written(other, _last_data(theirs)) <= _written(table, _last_data(ours)):
        advice = f"A watch that was enrolled on it needs --format {table.format}."
        return OtherLog(other.format, False, f"{holds}, with no newer data. {advice}")
    if _is_copy(table, ours, other, theirs):
        return OtherLog(other.format, False, f"{holds}, which follows the {table.format} log.")
    return OtherLog(
        other.format,
        True,
        f"{holds}, with newer data that a watch of the {table.format} log misses. If the table was "
        f"converted, watch it with --format {other.format}, or remove the {table.format} log.",
    )


def _written(table: Table, commit: Commit | None) -> float:
    """When a commit was made. If its format keeps no times, that of the log's newest file."""
    if commit is None or commit.timestamp:
        return commit.timestamp.timestamp() if commit and commit.timestamp else 0
    with _as_format(table, table.format) as again:
        again.storage = cast(Storage, seen := _SeenFiles(table.storage))
        again.history(1)
    return max((file.modified for file in seen.infos if file), default=0)


class _SeenFiles:
    """A storage that notes the files which a reader lists or reads."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.infos: list[FileInfo | None] = []

    def __getattr__(self, name: str) -> object:
        return getattr(self._storage, name)

    def files(self, folder: str = "", **bounds: str) -> list[FileInfo]:
        self.infos += (found := self._storage.files(folder, **bounds))
        return found

    def read(self, path: str, start: int = 0, length: int | None = None) -> bytes:
        self.infos.append(self._storage.stat(path))
        return self._storage.read(path, start, length)


def _last_data(commits: Sequence[Commit]) -> Commit | None:
    """If none of a full page is data, the last that was is no newer than the page's first."""
    oldest = commits[0] if len(commits) == _RECENT_COMMITS else None
    return next((each for each in reversed(commits) if each.kind == Kind.DATA), oldest)


def _is_copy(table: Table, ours: Sequence[Commit], other: Table, theirs: Sequence[Commit]) -> bool:
    """Whether the other log is signed as a copy, or has only what the table's own has brought."""
    last = _last_data(theirs)
    signs = [last.operation or "", *last.user_metadata] if last else []
    if any(each.lower().startswith(_COPY_MARKS) for each in signs):
        return True
    files = _files(other, None, theirs[-1].version)
    if files is None or not ours:
        # Delta's UniForm signs no Iceberg snapshot, but needs one of these features.
        features = table.describe().features
        return other.format == "iceberg" and any("icebergCompat" in each for each in features)
    # The copy may be a commit or two behind.
    changes = [each for each in ours if each.kind in (Kind.DATA, Kind.MAINTENANCE)]
    versions = [each.version for each in (*changes[::-1][:3], _last_data(ours)) if each]
    for version in dict.fromkeys(versions):
        if (own := _files(table, None, version)) is None:
            return _predates(other, theirs, _written(table, ours[-1]))
        if own.keys() == files.keys():
            return True
    return False


def _predates(other: Table, theirs: Sequence[Commit], moment: float) -> bool:
    """For a format that lists no files: whether the other's newest predate its last commit."""
    last = _last_data(theirs)
    assert last is not None
    before = theirs[at - 1].version if (at := theirs.index(last)) else None
    places = list((_files(other, before, last.version) or {}).values())[-_FILES_SAMPLED:]
    found = [storage.stat(path) for storage, path in places]
    return bool(found) and all(each is None or each.modified <= moment for each in found)


def _files(
    table: Table, start: str | None, end: str | None
) -> dict[str, tuple[Storage, str]] | None:
    """By name, the files that differ between two versions. None if they cannot be listed."""
    from tablewatch.rows import ChangePlanner

    try:
        opener = registry_of(table.plugins).change_readers[table.format]
        with table.named_errors(), closing(opener.open(table)) as reader:
            if not isinstance(reader, ChangePlanner):
                return None
            splits = reader.plan(start, end, end).splits
            places = [reader.locate(file.location) for split in splits for file in split.files]
    except TablewatchError:
        return None
    return {path.rpartition("/")[2]: (storage, path) for storage, path in places}
