"""Spares the store a read for each idle poll."""

from __future__ import annotations

from tablewatch._plugins.store import CheckpointStore, Record


class CachedStore(CheckpointStore):
    """Remembers the records that pass through it, until `refresh` finds that they have moved.

    A stale record is harmless: any write that rests on it loses its compare-and-swap.
    """

    def __init__(self, store: CheckpointStore) -> None:
        self._store = store
        self._records: dict[tuple[str, str], Record] = {}

    def load(self, name: str, table: str) -> Record | None:
        record = self._records.get((name, table))
        if record is None and (record := self._store.load(name, table)):
            self._records[name, table] = record
        return record

    def swap(self, name: str, table: str, revision: int, data: str) -> bool:
        self._records.pop((name, table), None)
        if swapped := self._store.swap(name, table, revision, data):
            self._records[name, table] = Record(revision + 1, data)
        return swapped

    def refresh(self) -> None:
        """Forget what others have changed, with one query for all tables."""
        revisions = self._store.revisions()
        for key, record in self._records.copy().items():
            if revisions.get(key) != record.revision:
                self._records.pop(key, None)

    def keys(self) -> list[tuple[str, str]]:
        return self._store.keys()

    def close(self) -> None:
        self._records.clear()
