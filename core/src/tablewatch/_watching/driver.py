"""The driver's writes: record events as pending, deliver them, confirm them."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Sequence
from typing import Any, Generic, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from tablewatch._model.errors import CheckpointError, ConfigError
from tablewatch._model.records import corrupt, decode_record
from tablewatch._plugins.store import CheckpointStore


class _Outbox(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def table(self) -> str: ...
    @property
    def pending(self) -> Sequence[Any]: ...
    @property
    def sink(self) -> str | None: ...


_Checkpoint = TypeVar("_Checkpoint", bound=_Outbox)
_NOT_YET_RUN = (Awaitable, Generator, AsyncGenerator)


class Driver(Generic[_Checkpoint]):
    """One checkpoint in a store.

    Every write is a compare-and-swap against the record that was last loaded. Whoever loses a
    race loads again, so the worst that two processes can do is deliver an event twice.
    """

    def __init__(self, store: CheckpointStore, blank: _Checkpoint) -> None:
        self._store = store
        self._blank = blank
        self._revision = 0
        self._data: str | None = None
        self.checkpoint = blank

    def load(self) -> _Checkpoint:
        blank = self._blank
        try:
            revision, data = self._store.load(blank.name, blank.table) or (0, None)
        except CheckpointError as error:
            error.table = blank.table
            raise
        if data != self._data:
            self.checkpoint = blank if data is None else self._decode(data)
        self._revision, self._data = revision, data
        return self.checkpoint

    def save(self, checkpoint: _Checkpoint) -> bool:
        """False if another process wrote first. An unchanged checkpoint is not written."""
        if checkpoint == self.checkpoint:
            return True
        data = msgspec.json.encode(checkpoint).decode()
        try:
            if not self._store.swap(checkpoint.name, checkpoint.table, self._revision, data):
                return False
        except CheckpointError as error:
            error.table = checkpoint.table
            raise
        self.checkpoint, self._revision, self._data = checkpoint, self._revision + 1, data
        return True

    def update(self, change: Callable[[_Checkpoint], _Checkpoint]) -> None:
        while not self.save(change(self.load())):
            pass

    def claim(self, sink: object, *, adopt: bool) -> _Checkpoint:
        """Load the checkpoint for a sink, unless its events are another sink's."""
        identity = getattr(sink, "identity", None)
        if not isinstance(identity, str):
            identity = None
        while (checkpoint := self.load()).sink != identity:
            if checkpoint.sink is not None and not adopt:
                raise CheckpointError(
                    f"the checkpoint {checkpoint.name!r} feeds another sink, {checkpoint.sink}",
                    "Give this watch its own --name, or take the checkpoint over with --adopt.",
                    checkpoint.table,
                )
            claimed = _with(checkpoint, sink=identity)
            # A table that has never been read gets no record yet.
            if self._revision == 0 or self.save(claimed):
                return claimed
        return checkpoint

    def deliver(self, sink: Callable[[Any], object]) -> list[Any]:
        """Send the pending events in order, and confirm each once the sink has returned."""
        delivered = []
        owner = self.checkpoint.sink
        while self.checkpoint.pending and self.checkpoint.sink == owner:
            event = self.checkpoint.pending[0]
            if isinstance(result := sink(event), _NOT_YET_RUN):
                if isinstance(result, Coroutine):
                    result.close()
                raise ConfigError(
                    "an async sink, or one that yields, returns before it has taken the event",
                    "Pass a plain function that waits for it.",
                    self.checkpoint.table,
                )
            delivered.append(event)
            while self.checkpoint.sink == owner and event in self.checkpoint.pending[:1]:
                if not self.save(_with(self.checkpoint, pending=self.checkpoint.pending[1:])):
                    self.load()
        return delivered

    def _decode(self, data: str) -> _Checkpoint:
        blank = self._blank
        checkpoint = decode_record(data, type(blank), blank.table)
        if (checkpoint.name, checkpoint.table) != (blank.name, blank.table):
            raise corrupt("it is another watch's", blank.table)
        return checkpoint


def _with(checkpoint: _Checkpoint, **fields: object) -> _Checkpoint:
    struct: Any = checkpoint
    changed: _Checkpoint = replace(struct, **fields)
    return changed
