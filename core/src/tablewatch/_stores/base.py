"""What a checkpoint store must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple, Self


class Record(NamedTuple):
    #: Starts at 1 and rises by one with each swap.
    revision: int
    #: JSON text, which the store does not look into.
    data: str


class CheckpointStore(ABC):
    """Records by (watch name, table). Safe to share between threads.

    Any failure is a `CheckpointError`. After a failed swap the outcome is unknown, and the
    driver loads the record again before it acts.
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
