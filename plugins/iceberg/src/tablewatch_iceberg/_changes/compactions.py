"""Compactions, which can rewrite far more than has changed, and so are passed over.

A `replace` snapshot says that it keeps the rows. That is believed once as many rows came as went.
Where the manifests' counts cannot show it, as under equality deletes, it is checked when read.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tablewatch import ChangeSetError
from tablewatch_iceberg._changes.diff import FileChange, SnapshotDiff
from tablewatch_iceberg._changes.notes import live_rows
from tablewatch_iceberg._metadata.document import IcebergSnapshot
from tablewatch_iceberg._sources.files import TableFiles

_Pair = tuple[IcebergSnapshot, IcebergSnapshot]


class Compactions:
    def __init__(self, diff: SnapshotDiff, files: TableFiles) -> None:
        self._diff = diff
        self._ahead = files.storage.ahead
        self._judged: dict[int, list[list[FileChange]] | None] = {}

    def among(self, pairs: Iterable[_Pair]) -> dict[int, list[list[FileChange]]]:
        """Of pairs of a snapshot and the next, the ids of the later ones that are compactions.

        Each has the changes that must still be checked, by partition.
        """
        declared = [
            (parent, snapshot)
            for parent, snapshot in pairs
            if snapshot.parent == parent.snapshot_id
            and snapshot.summary().get("operation") == "replace"
        ]
        new = [pair for pair in declared if pair[1].snapshot_id not in self._judged]
        if new:
            ids = (snapshot.snapshot_id for _, snapshot in new)
            self._judged.update(zip(ids, self._ahead(self._judge, new), strict=True))
        judged = {each.snapshot_id: self._judged[each.snapshot_id] for _, each in declared}
        return {id: groups for id, groups in judged.items() if groups is not None}

    def _judge(self, pair: _Pair) -> list[list[FileChange]] | None:
        try:
            old, new = map(self._diff.manifests, pair)
            changes = self._diff.changes(old, new)
        except ChangeSetError:
            return None  # The range as a whole may not need the file that is at fault.
        if (balance := _balance(changes)) is not None:
            return None if balance else []
        groups: dict[Any, list[FileChange]] = defaultdict(list)
        for change in changes:
            groups[change.file.spec_id, change.file.partition].append(change)
        return [group for group in groups.values() if _balance(group) != 0]


def _balance(changes: Sequence[FileChange]) -> int | None:
    """The rows that came less those that went, if the manifests tell."""
    balance = 0
    for file, before, after, _ in changes:
        old, new = live_rows(file.rows, before), live_rows(file.rows, after)
        # New deletes on a file that stays must be read, to see that they are for the same rows.
        if old is None or new is None or not (before is None or after is None):
            return None
        balance += new - old
    return balance
