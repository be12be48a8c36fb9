"""The route through a SQL warehouse: a usual poll is DESCRIBE HISTORY, then DESCRIBE DETAIL.

History names no table id, so it counts only between two sightings of the same id. In a usual
poll the first sighting is the checkpoint's, which is why DETAIL comes second.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, overload

from msgspec.structs import replace

from tablewatch.plugin import (
    Commit,
    Description,
    History,
    HistoryReader,
    Kind,
    LazyCommits,
    Position,
)
from tablewatch_delta._databricks import errors
from tablewatch_delta._databricks.classifier import classify_history_row
from tablewatch_delta._databricks.describe import Detail, describe_detail, describe_history
from tablewatch_delta._databricks.names import TableName
from tablewatch_delta._history.detector import fingerprints_differ
from tablewatch_delta._log import parse_version
from tablewatch_delta._log.actions import retention

if TYPE_CHECKING:
    from tablewatch_delta._databricks.warehouse import Warehouse

# The warehouse reads a file for each row.
_FIRST_PAGE = 50
_GROWTH = 5
_ATTEMPTS = 3
# DROP FEATURE ... TRUNCATE HISTORY removes older commits whatever the retention.
_SURELY_KEPT = timedelta(days=1)


class Page:
    """The newest commits of one table, which can be extended backwards."""

    def __init__(
        self, warehouse: Warehouse, name: TableName, table_id: str | None, limit: int
    ) -> None:
        """`table_id` is an id that the name had before this, if one is known."""
        self._warehouse = warehouse
        self._name = name
        table_id = table_id or describe_detail(warehouse, name).id
        for _ in range(_ATTEMPTS):
            self.commits = describe_history(warehouse, name, table_id, limit)
            self.detail: Detail = describe_detail(warehouse, name)
            if self.detail.id == table_id:
                break
            table_id = self.detail.id
        else:
            raise errors.keeps_changing()
        self.head = max(self.commits)
        self.oldest = min(self.commits)
        #: No older commit is retained.
        self.complete = len(self.commits) < limit or self.oldest == 0

    def reach(self, version: int) -> None:
        """Fetch back to a version, if it is retained."""
        newest = self.head
        while self.oldest > version and not self.complete:
            # LIMIT counts from a head that may have moved, so a second try asks for more.
            limit = newest - version + 1 + (_FIRST_PAGE if newest > self.head else 0)
            commits = describe_history(self._warehouse, self._name, self.detail.id, limit)
            newest = max(commits)
            if describe_detail(self._warehouse, self._name).id != self.detail.id:
                raise errors.keeps_changing()
            self.commits = {at: each for at, each in commits.items() if at < self.oldest} | (
                self.commits
            )
            self.oldest = min(self.commits)
            self.complete = self.oldest == 0 or len(commits) < limit or newest < self.head

    def is_whole_after(self, version: int) -> bool:
        """Whether no commit after a version is known to be missing."""
        first = version + 1 if self.complete else max(version + 1, self.oldest)
        return all(each in self.commits for each in range(first, self.head + 1))


class WarehouseReader(HistoryReader):
    """A position's state holds `time`, which tells whether its commit can have expired."""

    def __init__(self, warehouse: Warehouse, name: TableName) -> None:
        self._warehouse = warehouse
        self._name = name

    def read(self, since: Position | None) -> History:
        with self._warehouse:
            # One more than the scan limit, for the checkpoint's own commit.
            limit = min(_FIRST_PAGE, self.scan_limit + 1)
            page = Page(self._warehouse, self._name, since.table_id if since else None, limit)
            head = replace(page.commits[page.head].position, location=page.detail.location)
            version = int(since.version or 0) if since else -1
            if since is None or since.table_id != head.table_id or version > page.head:
                return History(head, _Retained(page, self._warehouse))
            if not _surely_kept(since, page.detail):
                page.reach(version)
            self._look_for_data(page, version)

        there = page.commits.get(version)
        fingerprint = there.position.fingerprint if there else None
        replaced = fingerprints_differ(since.fingerprint, fingerprint)
        found = Position(head.table_id, since.version, fingerprint)
        whole = page.is_whole_after(version)
        if replaced or not whole:
            retained = _Retained(page, self._warehouse)
            return History(head, retained, found if whole else None, {"replaced": replaced})
        if head == since:
            return History(since, found=since)
        first = version + 1
        commits = LazyCommits(page.head - version, lambda at: self._load(page, first + at, version))
        return History(head, commits, found)

    def locate(self, version: str) -> Position | None:
        number = parse_version(version)
        with self._warehouse:
            page = Page(self._warehouse, self._name, None, min(_FIRST_PAGE, self.scan_limit + 1))
        if number > page.head:
            return None
        there = page.commits.get(number)
        return there.position if there else Position(page.detail.id, str(number))

    def describe(self) -> Description:
        with self._warehouse:
            detail = describe_detail(self._warehouse, self._name)
        return Description(
            route=f"SQL warehouse {self._warehouse.name}",
            features=detail.features,
            retention=retention(detail.properties),
            warnings=("each poll starts the warehouse, and frequent polls keep it running",),
        )

    def close(self) -> None:
        self._warehouse.close()

    def _look_for_data(self, page: Page, since: int) -> None:
        """Done here and not on demand, so that expiry behind maintenance is seen as a gap."""
        floor = max(since, page.head - self.scan_limit)
        while page.oldest > floor + 1 and not page.complete:
            if any(classify_history_row(each).kind is Kind.DATA for each in page.commits.values()):
                return
            page.reach(max(floor, page.head - len(page.commits) * _GROWTH + 1))

    def _load(self, page: Page, version: int, since: int) -> Commit:
        """Core asks for more when it publishes every commit, or ignores some data commits."""
        if version < page.oldest:
            further = page.head - len(page.commits) * _GROWTH + 1
            with self._warehouse:
                page.reach(min(version, max(further, since, page.head - self.scan_limit)))
        # Only a log that was deleted early lacks it. With no operation it counts as data.
        return page.commits.get(version) or Commit(Position(page.detail.id, str(version)))


def _surely_kept(since: Position, detail: Detail) -> bool:
    """Whether a commit is too young to have expired, which saves reading back to it."""
    kept = min(retention(detail.properties) or _SURELY_KEPT, _SURELY_KEPT)
    return bool(time.time() - since.state.get("time", 0) < kept.total_seconds())


class _Retained(Sequence[Commit]):
    """All of a table's commits. Those behind the first page are fetched when asked for."""

    def __init__(self, page: Page, warehouse: Warehouse) -> None:
        self._page = page
        self._warehouse = warehouse
        self._sorted: list[Commit] = []

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        return len(self._from(0))

    @overload
    def __getitem__(self, index: int) -> Commit: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Commit]: ...
    def __getitem__(self, index: int | slice) -> Commit | Sequence[Commit]:
        start = index.start if isinstance(index, slice) else index
        # An index from the end needs only the newest commits.
        if start is not None and start < 0 and index in (start, slice(start, None)):
            return self._from(max(self._page.head + start + 1, 0))[index]
        return self._from(0)[index]

    def _from(self, version: int) -> list[Commit]:
        with self._warehouse:
            self._page.reach(version)
        if len(self._sorted) != len(self._page.commits):
            self._sorted = [commit for _, commit in sorted(self._page.commits.items())]
        return self._sorted
