"""What the manifests prove about a snapshot, where its summary may be missing or wrong.

A summary is optional, and some writers (iceberg-rust 0.6 and 0.7) fill it with zeros. So it is
believed when it says that something happened, and checked here when it says that nothing did.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, lru_cache

from tablewatch import ChangeSetError, Table, TablewatchError
from tablewatch.plugin import describe_error
from tablewatch_iceberg._metadata.document import Document, IcebergSnapshot
from tablewatch_iceberg._metadata.manifests import ContentFile, Manifest
from tablewatch_iceberg._sources.files import Locator, TableFiles

log = logging.getLogger("tablewatch.iceberg")

_CHANGES = ("added-", "deleted-", "removed-")
_FIGURES = (*_CHANGES, "total-", "changed-partition-count")


class Evidence:
    """Reads nothing until it is asked. What cannot be read proves nothing, and is no error."""

    def __init__(self, table: Table, document: Document, files: TableFiles | None = None) -> None:
        self._table = table
        self._document = document
        self._given_files = files
        self._reachable = True
        # Commits are judged in order, and each shares a list with its neighbour.
        self._listed = lru_cache(maxsize=2)(lambda id: self._files.manifests(id))

    def is_empty(self, snapshot: IcebergSnapshot, summary: Mapping[str, str]) -> bool:
        """Whether the snapshot provably holds the same rows and deletes as its parent."""
        parent = snapshot.parent
        if not _looks_empty(summary) or not (parent is None or parent in self._by_id):
            return False

        def same_files() -> bool:
            new = self._listed(snapshot.snapshot_id)
            if any(each.added_by == snapshot.snapshot_id and each.added_rows for each in new):
                return False
            after, before = Counter(new), Counter(() if parent is None else self._listed(parent))
            come, gone = (after - before).elements(), (before - after).elements()
            return self._live(come) == self._live(gone)

        return bool(self._prove(same_files))

    def is_first(self, root: IcebergSnapshot) -> bool:
        """Whether a snapshot began with an empty table. pyiceberg's expiry clears parent ids."""
        if root.parent is not None or root.sequence_number == 1:
            return root.parent is None
        summary = root.summary()
        added = summary.get("added-data-files", "0")
        if summary.get("deleted-data-files", "0") != "0":
            return False
        if added != "0" and summary.get("total-data-files", added) not in (added, "0"):
            return False

        def inherits_nothing() -> bool:
            listed = self._listed(root.snapshot_id)
            return all(each.added_by == root.snapshot_id and each.only_adds for each in listed)

        proven = self._prove(inherits_nothing)
        claimed = added != "0" and summary.get("total-data-files") == added
        return claimed if proven is None else proven

    @property
    def _by_id(self) -> Mapping[int, IcebergSnapshot]:
        return self._document.metadata.by_id

    @cached_property
    def _files(self) -> TableFiles:
        return self._given_files or TableFiles(Locator(self._table), self._document)

    def _live(self, manifests: Iterable[Manifest]) -> Counter[ContentFile]:
        entries = self._files.entries(list(manifests))
        return Counter(entry.file for entry in entries if entry.file.rows)

    def _prove(self, claim: Callable[[], bool]) -> bool | None:
        if not self._reachable:
            return None
        try:
            return claim()
        except Exception as error:
            # A store that denies one file will deny the next, and each try takes its time.
            self._reachable = isinstance(error, ChangeSetError)
            problem = error.problem if isinstance(error, TablewatchError) else describe_error(error)
            log.info("%s: a snapshot's manifests cannot be read: %s", self._table.url, problem)
            return None


def _looks_empty(summary: Mapping[str, str]) -> bool:
    """Whether a summary has figures, and none of them shows a change."""
    if summary.get("operation") == "replace":
        return False
    changed = {name for name in summary if name.startswith(_CHANGES) and summary[name] != "0"}
    if summary.get("added-records", "0") == "0":
        # Some writers add files that hold no rows.
        changed -= {"added-data-files", "added-files-size"}
    return not changed and any(name.startswith(_FIGURES) for name in summary)
