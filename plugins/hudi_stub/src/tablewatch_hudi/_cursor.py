"""Which instants a position covers.

A time cannot say that: a writer that starts first may finish last, and before table version 8
nothing records when it did. So a position's state lists what it has seen:

- `seen`: the ids of the completed instants with the latest times;
- `floor`: every older id up to this one is covered too, unless it is pending;
- `pending`: the ids that had not completed;
- `savepoints`: the times in `seen` that had a savepoint, which leaves no trace once it is deleted.
"""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from tablewatch.plugin import Position
from tablewatch_hudi._timeline import WRITES, Instant

# Twice what Hudi keeps active by default, and small enough for every checkpoint and event.
_LISTED = 64


class Cursor(msgspec.Struct, frozen=True, omit_defaults=True):
    seen: list[str]
    floor: str = ""
    pending: list[str] = []
    savepoints: list[str] = []

    @classmethod
    def of(cls, position: Position, completed: Sequence[Instant]) -> Cursor:
        if "seen" in position.state:
            return msgspec.convert(position.state, cls)
        # A bare version stands for all that completed up to it.
        ids = [each.id for each in completed]
        ends = [at + 1 for at, each in enumerate(completed) if each.time == position.version]
        if ends:
            return cls.after(ids[: ends[-1]], ids[ends[-1] :], [])
        return cls([f"{position.version}.commit"] if position.version else [])

    @classmethod
    def after(cls, covered: list[str], later: list[str], pending: list[str]) -> Cursor:
        """`later` have completed, but come after this point."""
        ordered = sorted(covered)
        floor = ordered[-_LISTED - 1] if len(ordered) > _LISTED else ""
        return cls(ordered[-_LISTED:], floor, pending + [each for each in later if each <= floor])

    def covers(self, id: str) -> bool:
        if id > self.floor:
            return id in self.seen
        # By time, since an action can complete under another name.
        return not self.saw_pending(time_of(id))

    def saw_pending(self, time: str) -> bool:
        return any(time_of(each) == time for each in self.pending)

    @property
    def anchor(self) -> str | None:
        """The instant that must still be there. Cleans are archived apart from writes."""
        return max(filter(is_write, self.seen), default=max(self.seen, default=None))


def time_of(id: str) -> str:
    return id.partition(".")[0]


def is_write(id: str) -> bool:
    return id.partition(".")[2] in WRITES
