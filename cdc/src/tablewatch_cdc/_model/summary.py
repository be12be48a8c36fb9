"""What a run reports."""

from __future__ import annotations

from typing import Any

import msgspec

#: The fields that add up over a run's batches, in the order in which a terminal shows them.
COUNTS = (
    *("inserted", "updated", "deleted"),
    *("files", "read", "applied", "duplicates", "ties", "rejected"),
)


class Summary(msgspec.Struct, kw_only=True):
    """What one run of `apply` did."""

    #: The target's canonical URL.
    target: str
    format: str
    #: The target's version after the run. None if it has none yet.
    version: str | None = None
    #: Whether this run committed to the target.
    committed: bool = False
    #: Changes that the source gave.
    read: int = 0
    #: Changes that were new, and now count.
    applied: int = 0
    #: Changes that equal another of this run, or one that the auxiliary table holds.
    duplicates: int = 0
    #: Changes that lost to a different one with the same key and sequence.
    ties: int = 0
    #: Changes past the lateness limit.
    rejected: int = 0
    #: Keys that gained a current row, whose current row was replaced, and that lost it.
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    #: Files that were read.
    files: int = 0
    #: Some of a source table's commits could not be applied as such, so whole versions were read.
    history_gap: bool = False

    def to_dict(self) -> dict[str, Any]:
        """The summary as plain JSON types."""
        return msgspec.structs.asdict(self)
