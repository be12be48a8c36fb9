"""`ChangeReader`: the rows that left a table and entered it between two versions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from tablewatch._model.errors import ChangeSetError
from tablewatch._rows.plan import Side
from tablewatch._rows.summary import Summary

if TYPE_CHECKING:
    import pyarrow as pa

#: The advice for a `ChangeSetError` whose range is lost while its last version can still be read.
RELOAD = "Reload the whole table: `tablewatch changes --full`, or `ChangeSet.full()`."


@dataclass(frozen=True)
class Difference:
    """Rows such that the old table, plus those added, less those removed, is the new table."""

    #: The id of the table that is being read, as its history reader gives it.
    table_id: str | None
    #: The table's columns, and no others.
    schema: pa.Schema
    #: Read lazily, once, in any order. Core casts each batch to `schema`, safely and by position.
    #: Keep a batch to tens of megabytes.
    batches: Iterable[tuple[Side, pa.RecordBatch]] = ()
    #: Promises that all batches are on one side, so that they can be streamed with no netting.
    one_sided: bool = False
    #: Roughly how many rows the batches hold, for the progress bar.
    rows: int | None = None


class Step(NamedTuple):
    """One commit, as the two versions to compare."""

    previous: str | None
    version: str
    #: With a time zone.
    timestamp: datetime | None


class ChangeReader(ABC):
    """Reads one table's rows. It serves one read of one change set, so it may cache freely.

    A version of None is the table without rows. Whatever cannot be given exactly is a
    `ChangeSetError` that names the cause; raise it before the first batch where that is cheap.
    """

    @abstractmethod
    def difference(self, start: str | None, end: str | None, columns_at: str | None) -> Difference:
        """What changed from `start` to `end`, which may be the same version.

        Rows have the columns of the version `columns_at`, or the current ones if that is None.
        It is `end`, except when core goes through the steps of a range that ends there.
        Refuse versions that belong to different table ids, and an `end` that precedes `start`
        unless a rollback can lead there.
        """

    @abstractmethod
    def steps(self, start: str | None, end: str) -> Iterable[Step]:
        """The commits after `start` up to `end`, oldest first; their differences add up to its.

        Leave out those that change no rows, and merge those of one transaction. Across a
        rollback the first step leads from `start` to the new line. With no `start` there is
        one step, the whole table: `Step(None, end, <the time of end>)`.
        """

    def summary(self, start: str | None, end: str | None, by: Collection[str]) -> Summary:
        """What changed from `start` to `end`, from metadata alone, with bounds for `by`.

        Maintenance within the range must not widen it. By default all is unknown.
        """
        return Summary()

    def close(self) -> None:  # noqa: B027
        """Release connections and temporary files. The reader is not used again."""


_SIDES = {
    Side.REMOVED: ["delete", "update_preimage"],
    Side.ADDED: ["insert", "update_postimage"],
}


def split_feed(rows: pa.RecordBatch, types: pa.Array) -> Iterator[tuple[Side, pa.RecordBatch]]:
    """Sort the rows of a change feed to their sides, given its `_change_type` column."""
    import pyarrow as pa
    import pyarrow.compute as pc

    coded = pc.dictionary_encode(types)
    masks = {
        side: pc.is_in(coded.dictionary, pa.array(names)).take(coded.indices)
        for side, names in _SIDES.items()
    }
    counts = {side: mask.true_count for side, mask in masks.items()}
    if sum(counts.values()) != len(rows):
        raise ChangeSetError("its change feed holds an unknown _change_type", RELOAD)
    return (
        (side, rows if count == len(rows) else rows.filter(masks[side]))
        for side, count in counts.items()
        if count
    )


def json_values(values: pa.Array) -> list[Any]:
    """The values in plain JSON types, spelled as `tablewatch changes` prints them."""
    from tablewatch._rows.json_rows import spelled

    return list(msgspec.to_builtins(spelled(values)))
