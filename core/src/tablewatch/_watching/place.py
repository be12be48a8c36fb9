"""A reader that keeps its own place in a table: `tablewatch changes --state`.

It is a watch whose sink is the output. A range is saved as pending before it is written, and is
confirmed only once its output is complete, so a run that fails is made up for by the next.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from tablewatch._changes.change_set import ChangeSet
from tablewatch._model import machine
from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.errors import ChangeSetError
from tablewatch._model.event import Change, Event
from tablewatch._model.policy import Policy
from tablewatch._plugins.store import CheckpointStore
from tablewatch._tables.table import Table
from tablewatch._watching.driver import Driver
from tablewatch._watching.step import advance


@dataclass(frozen=True)
class Batch:
    changes: ChangeSet
    events: tuple[Event, ...]
    #: Why it is the whole table, if it is.
    whole_because: str | None


class Place:
    #: Recorded in the checkpoint as its sink, so that no watch takes this reader's ranges.
    identity = "tablewatch changes"

    def __init__(
        self, table: Table, store: CheckpointStore, name: str, start: Callable[[], str | None]
    ) -> None:
        """`start` is asked only on a first run, since it may have expired by a later one."""
        self._table, self._start = table, start
        self._driver = Driver(store, Checkpoint.blank(table.url, name))
        self._rolled_back = False

    def batches(self, *, merged: bool) -> Iterator[Batch]:
        """The ranges that are not confirmed, up to the head: one by one, or `merged` into one."""
        while True:
            checkpoint = self._driver.claim(self, adopt=False)
            # After `start_again` there is no position either, but the whole table is due.
            is_first = checkpoint.position is None and not checkpoint.epoch
            policy = Policy(baseline=self._start() if is_first else None)
            events, after, _ = advance(self._table, checkpoint, policy)
            if after.awaited:
                raise ChangeSetError(
                    f"there is no version {after.awaited}",
                    "Pick one from `tablewatch history`.",
                    self._table.url,
                )
            pending = (*checkpoint.pending, *events)
            if self._driver.save(replace(after, pending=pending)):
                break
        self._rolled_back = any(event.change == Change.ROLLBACK for event in pending)
        # The ranges before a recreation went with the old table, and its batch replaces them.
        recreations = [n for n, event in enumerate(pending, 1) if event.change == Change.RECREATED]
        joined = len(pending) if merged else max(recreations, default=0)
        if joined:
            yield _batch(pending[:joined])
        yield from (_batch((event,)) for event in pending[joined:])

    def is_lost(self, error: ChangeSetError) -> bool:
        """Whether no later run could get past the batch that failed in this way."""
        return self._rolled_back or error.advice.startswith("Reload the whole table")

    def confirm(self, batch: Batch) -> None:
        def without(old: Checkpoint) -> Checkpoint:
            return replace(old, pending=tuple(e for e in old.pending if e not in batch.events))

        self._driver.update(without)

    def start_again(self) -> None:
        """Make the next batch the whole table as it then is, in place of all that is pending."""
        self._driver.claim(self, adopt=False)
        # The sequence goes on: it numbers the files of a folder that its reader may have emptied.
        self._driver.update(
            lambda old: replace(machine.reset(old), pending=(), sequence=old.sequence)
        )


def _batch(events: tuple[Event, ...]) -> Batch:
    changes = ChangeSet.from_events(events)
    if changes.is_full or changes.reload_reason:
        return Batch(
            changes.full(), events, changes.reload_reason or "the reader has no place in it yet"
        )
    # The output of an earlier attempt may have been applied, in whole or in part.
    earlier = tuple(event.version for event in events[:-1] if event.version)
    return Batch(replace(changes, unconfirmed=earlier), events, None)
