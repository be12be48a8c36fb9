"""The blocking half of a watcher: one table, and its checkpoint in Airflow's database."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from tablewatch import Checkpoint, CheckpointError, Event, Observation, Policy, Table, advance
from tablewatch_airflow._airflow.state import State


class Follower:
    """Core's driver in two steps, since delivery lies between them: `poll`, then `confirm`.

    Airflow's stores cannot compare and swap. But every record that is written holds as pending
    whatever its writer has not seen stored, so two triggerers that overlap can only repeat events.

    :param state: None keeps the checkpoint in memory.
    :param first_look: May stand in for `Table.observe` while there is no checkpoint.
    """

    def __init__(
        self,
        table: Table,
        name: str,
        policy: Policy,
        state: State | None,
        key: str,
        first_look: Callable[[Table, Checkpoint], Observation | None],
    ) -> None:
        self.table = table
        self._policy = policy
        self._state = state
        self._key = key
        self._first_look = first_look
        self._checkpoint = self._load() or Checkpoint.blank(table.url, name)

    @property
    def checkpoint(self) -> Checkpoint:
        return self._checkpoint

    def poll(self) -> tuple[Event, ...]:
        """The events to deliver, saved as pending. Any that already were come before a read."""
        while not (checkpoint := self._checkpoint).pending:
            look = None if checkpoint.position else self._first_look(self.table, checkpoint)
            events, after, more = advance(self.table, checkpoint, self._policy, observation=look)
            self._save(replace(after, pending=events))
            if not more:
                break
        return self._checkpoint.pending

    def confirm(self, stored: tuple[Event, ...]) -> None:
        pending = tuple(each for each in self._checkpoint.pending if each not in stored)
        self._save(replace(self._checkpoint, pending=pending))

    def _load(self) -> Checkpoint | None:
        fields = self._state.get(self._key) if self._state else None
        try:
            return None if fields is None else Checkpoint.from_dict(fields)
        except CheckpointError as error:
            raise CheckpointError(
                f"under the key {self._key}, {error.problem}",
                "Use the release that wrote it, or give the trigger a new checkpoint_key.",
                self.table.url,
            ) from None

    def _save(self, checkpoint: Checkpoint) -> None:
        if self._state and checkpoint != self._checkpoint:
            self._state.set(self._key, checkpoint.to_dict())
        self._checkpoint = checkpoint
