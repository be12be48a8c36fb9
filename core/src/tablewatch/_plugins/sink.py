"""What a configured sink must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Self

from tablewatch._model.event import Event, GroupEvent


class Sink(ABC):
    """Takes events. It may be called from several threads, for different tables."""

    #: Recorded in each checkpoint, so that another sink cannot take this one's events. It must
    #: hold no secret. None for a sink that nobody configured.
    identity: str | None = None

    @abstractmethod
    def __call__(self, event: Event | GroupEvent) -> None:
        """Return once the event is safe with the receiver; raise `SinkError` otherwise."""

    def close(self) -> None:  # noqa: B027
        """Release connections."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
