"""What a source of wake-ups must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable


class WakeSource(ABC):
    """Tells of files that were written, so that their tables are polled early.

    Polling stays the guarantee, so a source may lose, repeat or invent news. One thread uses it.
    If it raises, it is closed, and another is opened after a pause.
    """

    #: Whether each piece of news reaches only one of the processes that listen, as from a queue.
    #: Replicas then pass it on to each other.
    shared = False

    @abstractmethod
    def listen(self, folders: frozenset[str]) -> Iterable[str]:
        """Wait for news, for some seconds at most, and give the URL of each file that was written.

        `folders` are the URLs of the folders that matter; the same object while they are the same.
        End a URL with `/` for "something in this folder". Give `""` for a message that makes no
        sense, which is then counted.
        """

    def close(self) -> None:  # noqa: B027
        """Release connections."""
