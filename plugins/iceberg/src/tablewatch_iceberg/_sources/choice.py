"""Picks the current metadata file among those in a folder.

Mostly that is the one with the highest number. But failed commits and dropped tables leave files
behind, so where numbers repeat or skip, the files that could be current are read and compared.
Version hints are often stale, empty or missing; one only ever settles what numbers cannot.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from tablewatch.plugin import FileInfo, Storage
from tablewatch_iceberg._metadata.document import DamagedError, Document
from tablewatch_iceberg._metadata.names import SUFFIXES, Number, file_number

_HINTS = ("version-hint.text", "version-hint.txt")
# Besides the file with the highest number, how many are read to find another table or a rival.
_RIVALS = 8


class _Header(NamedTuple):
    name: str
    table_id: str | None
    updated: int
    #: The earliest time that the file knows of.
    created: int
    #: The file that it was built on.
    base: str | None


class Chooser:
    """`named` is the metadata file that the user gave as the table's name, if any."""

    def __init__(self, storage: Storage, read: Callable[[str], Document], named: str | None):
        self._storage = storage
        self._read = read
        self._named = named
        self._headers: dict[FileInfo, _Header] = {}
        # The last listing, if its numbers ran without a break, and its highest file.
        self._plain: tuple[frozenset[str], str] | None = None

    def choose(
        self, names: Collection[str], files: Mapping[str, FileInfo], last: str | None
    ) -> str | None:
        """`files` has what the listing knew beyond names; `last` was current before."""
        present = frozenset([name for name in names if name.endswith(SUFFIXES)])
        if name := self._successor(present):
            self._plain = present, name
            return name
        self._plain = None
        numbers = {name: number for name in present if (number := file_number(name))}
        named = self._named
        if named and named not in present:
            # Cleanup takes a starting point in time, and leaves higher numbers. A typo does not.
            start = file_number(named)
            if not last and not (start and any(each > start for each in numbers.values())):
                return None
            named = None
        if not numbers:
            return self._hinted(names, present) or named

        counts = Counter(numbers.values())
        ends = {each for each in counts if counts[each] > counts[each.following]}
        candidates = [name for name in numbers if numbers[name] in ends]
        if len(candidates) == 1 and len(counts) == len(numbers) and named in (None, *numbers):
            self._plain = present, candidates[0]
            return candidates[0]
        if not named and not any(each.by_catalog for each in ends) and counts[max(ends)] == 1:
            return max(candidates, key=numbers.__getitem__)
        return self._compare(
            self._read_rivals(numbers, candidates, files, [named, last]), names, last
        )

    def _successor(self, present: frozenset[str]) -> str | None:
        """The highest file, if all that is new follows on from the last listing."""
        if self._plain is None or self._plain[1] not in present:
            return None
        earlier, name = self._plain
        new = [(number, each) for each in present - earlier if (number := file_number(each))]
        for number, each in sorted(new):
            if file_number(name) != (number.by_catalog, number.value - 1):
                return None
            name = each
        return name

    def _read_rivals(
        self,
        numbers: Mapping[str, Number],
        ends: list[str],
        files: Mapping[str, FileInfo],
        wanted: list[str | None],
    ) -> list[_Header]:
        found = {name: files.get(name) or self._storage.stat(name) for name in numbers}
        found |= {name: self._storage.stat(name) for name in wanted if name and name not in found}
        infos = {name: file for name, file in found.items() if file}

        # A file's time only picks which files are read; their content decides.
        def recency(name: str) -> float:
            return infos[name].modified if name in infos else 0

        highest = max(ends, key=lambda name: (numbers[name].value, recency(name)))
        names = {highest, max(numbers, key=recency), *sorted(ends, key=recency)[-_RIVALS:], *wanted}
        headers = {}
        for file in (infos[name] for name in names if name in infos):
            try:
                headers[file] = self._headers.get(file) or _header(file.name, self._read(file.name))
            except DamagedError:
                # A crashed writer's leftover does not matter, unless it might be the newest.
                if file.name in (highest, max(numbers, key=recency)):
                    raise
        self._headers = headers
        if not headers:
            raise FileNotFoundError(highest)
        return sorted(headers.values())

    def _compare(self, headers: list[_Header], names: Collection[str], last: str | None) -> str:
        newest = max(headers, key=lambda each: (each.updated, _value(each)))
        own = [each for each in headers if each.table_id == newest.table_id]
        if start := next((each for each in headers if each.name == self._named), None):
            # Another table takes over only if it began after the named one's last commit.
            named = [each for each in headers if each.table_id == start.table_id]
            if newest.created <= max(each.updated for each in named):
                own = named
        newest = max(own, key=lambda each: (each.updated, _value(each), each.name == self._named))
        number = file_number(newest.name)
        if number is None:
            return newest.name
        # Within one table and one way of naming, numbers are surer than writers' clocks.
        own = [each for each in own if (file_number(each.name) or (None,))[0] == number.by_catalog]
        tied = [each for each in own if _value(each) == max(map(_value, own))]
        best = max(tied, key=lambda each: each.updated)
        # Of two commits on one base only one succeeded, and the folder does not say which.
        rivals = [each.name for each in tied if each.base and each.base == best.base]
        if len(rivals) > 1:
            for name in (self._hinted(names, rivals), self._named, last):
                if name and name in rivals:
                    return name
        return best.name

    def _hinted(self, names: Collection[str], among: Collection[str]) -> str | None:
        for hint in (name for name in _HINTS if name in names):
            with suppress(FileNotFoundError):
                text = self._storage.read(hint, length=1024).decode("utf-8-sig", "replace").strip()
                for suffix in ("", ".metadata.json", ".gz.metadata.json", ".metadata.json.gz"):
                    if (name := text.rpartition("/")[2] + suffix) in among:
                        return name
        return None


def _header(name: str, document: Document) -> _Header:
    metadata = document.metadata
    log, updated = metadata.metadata_log, metadata.last_updated_ms
    if not log:
        return _Header(name, metadata.table_uuid, updated, updated, None)
    return _Header(name, metadata.table_uuid, updated, log[0].timestamp_ms, log[-1].metadata_file)


def _value(header: _Header) -> int:
    number = file_number(header.name)
    return number.value if number else -1
