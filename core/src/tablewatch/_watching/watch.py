"""`Watch`: one table, one checkpoint, and the loop that joins them to a sink."""

from __future__ import annotations

import os
from collections.abc import Callable
from datetime import datetime
from typing import Any, Self

from msgspec.structs import replace

from tablewatch._model import machine
from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.errors import ConfigError, TableError
from tablewatch._model.event import Event
from tablewatch._model.policy import Policy
from tablewatch._plugins.store import CheckpointStore
from tablewatch._stores import open_store
from tablewatch._tables.table import Table
from tablewatch._watching.driver import Driver
from tablewatch._watching.step import advance, utc_now


class Watch:
    """Publishes an event for each new data version of a table, at least once.

    Use it from one thread at a time. Any number of watches and processes may share a state.

    :param table: A path or URL, or a `Table` where it needs options.
    :param state: A SQLite file, a store's URL or an open store. By default, a file in the
        user's state folder.
    :param name: Each name has its own checkpoint; give each consumer of a table its own.
    :param policy: What fires, and when. Its fields may be given as keywords instead.
    :param adopt: Take over a checkpoint that feeds another sink.
    """

    def __init__(
        self,
        table: str | os.PathLike[str] | Table,
        *,
        state: str | os.PathLike[str] | CheckpointStore | None = None,
        name: str = "default",
        format: str | None = None,
        policy: Policy | None = None,
        adopt: bool = False,
        clock: Callable[[], datetime] = utc_now,
        **policy_fields: Any,
    ) -> None:
        if policy and policy_fields:
            raise ConfigError("both a policy and its fields are given", "Keep one of them.")
        if unknown := policy_fields.keys() - Policy.__annotations__.keys():
            raise ConfigError(
                f"a watch has no setting {min(unknown)!r}",
                "It takes the fields of Policy. Give options and storage_options to a Table.",
            )
        if isinstance(table, Table) and format:
            raise ConfigError("both a Table and a format are given", "Give the Table its format.")
        if not name or not name.isprintable():
            raise ConfigError(f"{name!r} cannot name a watch", "Use printable text.")
        self.table = table if isinstance(table, Table) else Table(table, format=format)
        self.name = name
        self.policy = policy or Policy(**policy_fields)
        self._adopt = adopt
        self._clock = clock
        if isinstance(state, CheckpointStore):
            store, self._own_store = state, None
        else:
            store = self._own_store = open_store(state, plugins=self.table.plugins)
        self._driver = Driver(store, Checkpoint.blank(self.table.url, name))

    def poll(self, sink: Callable[[Event], object]) -> list[Event]:
        """Look at the table once, hand each event to `sink`, and return those events.

        An event is confirmed only when `sink` returns. If it raises, so does this, and the next
        poll sends the same event again before it reads the table.
        """
        return poll(self.table, self._driver, self.policy, sink, self._adopt, self._clock)

    def checkpoint(self) -> Checkpoint:
        """The stored checkpoint; a blank one, with no position, before the first poll."""
        return self._driver.load()

    def rewind(self, version: str | int) -> None:
        """Publish what follows `version` again, with new dedup ids."""
        position = self.table.locate(str(version))
        if position is None:
            raise TableError(
                f"the table has not reached version {version}",
                "Pick one from `tablewatch history`.",
                self.table.url,
            )
        format = self.table.format
        self._driver.update(lambda old: replace(machine.rewind(old, position), format=format))

    def reset(self) -> None:
        """Start again: the next poll enrolls the table, with a new dedup id."""
        self._driver.update(machine.reset)

    def close(self) -> None:
        self.table.close()
        if self._own_store:
            self._own_store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def poll(
    table: Table,
    driver: Driver[Checkpoint],
    policy: Policy,
    sink: Callable[[Event], object],
    adopt: bool,
    clock: Callable[[], datetime] = utc_now,
) -> list[Event]:
    """Deliver what is pending; then advance, save the new events as pending, and deliver those."""
    delivered: list[Event] = []
    while True:
        checkpoint = driver.claim(sink, adopt=adopt)
        if checkpoint.pending:
            delivered += driver.deliver(sink)
            continue
        events, checkpoint, more = advance(table, checkpoint, policy, clock=clock)
        if driver.save(replace(checkpoint, pending=events)):
            delivered += driver.deliver(sink)
            if not more:
                return delivered
