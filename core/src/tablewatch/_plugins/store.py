"""What a checkpoint store must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple, Self


class Record(NamedTuple):
    #: Starts at 1 and rises by one with each swap.
    revision: int
    #: JSON text, which the store does not look into.
    data: str


class Heartbeat(NamedTuple):
    key: str
    #: Seconds since it was written, by the store's clock: replicas' clocks need not agree.
    age: float
    #: JSON text, which the store does not look into.
    data: str


class CheckpointStore(ABC):
    """Records by (watch name, table). Safe to share between threads.

    Any failure is a `CheckpointError`. After a failed swap the outcome is unknown, and the
    driver loads the record again before it acts.

    The four abstract methods make a working store. Add `beat` and `heartbeats` for leases and
    for `tablewatch status`; override `records` and `revisions` if one query can answer them.
    """

    @abstractmethod
    def load(self, name: str, table: str) -> Record | None: ...

    @abstractmethod
    def swap(self, name: str, table: str, revision: int, data: str) -> bool:
        """Write durably if the record is still at `revision` (0 for none); say whether it was."""

    @abstractmethod
    def keys(self) -> list[tuple[str, str]]:
        """Every (watch name, table) that has a record, sorted."""

    @abstractmethod
    def close(self) -> None: ...

    def records(self) -> dict[tuple[str, str], Record]:
        """Every record, by (watch name, table)."""
        keys = self.keys()
        return {key: record for key in keys if (record := self.load(*key))}

    def revisions(self) -> dict[tuple[str, str], int]:
        """Every record's revision, by (watch name, table)."""
        return {key: record.revision for key, record in self.records().items()}

    def beat(self, heartbeats: Mapping[str, str | None]) -> None:  # noqa: B027
        """Write heartbeats by key, in one transaction; None deletes one.

        Every process must see them once this returns. A power cut may take them back.
        """

    def heartbeats(self, prefix: str) -> list[Heartbeat]:
        """The heartbeats whose keys start with `prefix`, from one snapshot, sorted by key."""
        return []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
