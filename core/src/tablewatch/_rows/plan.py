"""Plans: what must be read for a range of versions, as data that can go to another process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Self

import msgspec

if TYPE_CHECKING:
    import pyarrow as pa


class Side(IntEnum):
    """Whether rows left the table or entered it."""

    REMOVED = -1
    ADDED = 1


class SplitFile(msgspec.Struct, frozen=True, gc=False):
    #: A path within the table's folder, or whatever else the planner's `locate` takes.
    location: str
    #: In bytes, from the table's metadata.
    size: int | None = None


class Split(msgspec.Struct, frozen=True):
    """A piece of work that can be read alone. It holds JSON types only, and no credentials."""

    #: The Parquet file with its rows, then any that say which of those count, such as deletes.
    files: tuple[SplitFile, ...]
    #: The sides on which its rows can be.
    sides: tuple[Side, ...]
    #: How many rows it gives, if the metadata says so exactly.
    rows: int | None = None
    #: Its partition, with values spelled as `tablewatch changes` prints them. None if unknown.
    partition: dict[str, Any] | None = None
    #: By column, a least and a greatest value that no row passes, spelled in the same way. Nulls
    #: do not count, and (None, None) says that there is nothing else.
    bounds: dict[str, tuple[Any, Any]] = {}
    #: The format's own notes for `read_split`.
    details: Any = None
    #: The format says that its files only rewrite rows. Reading checks; a summary believes it.
    maintenance: bool = False


@dataclass(frozen=True)
class Plan:
    """Splits such that the old table, plus their added rows, less their removed, is the new."""

    #: The id of the table that is being read, as its history reader gives it.
    table_id: str | None
    #: The table's columns, and no others.
    schema: pa.Schema
    splits: Sequence[Split] = ()
    #: A text for each column that no other column of the table has ever had, such as its field
    #: id. By these a consumer tells a column that was dropped and added again from one that stayed.
    column_marks: Sequence[str] = ()
    #: The format's own notes that all splits share, in JSON types.
    details: Any = None
    #: Gives another plan of the same change, for when this one cannot be read; None if there is
    #: no other after all. It is left out of the JSON.
    fallback: Callable[[], Plan | None] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        # As tuples, so that a plan equals itself after JSON whatever kind of sequence it was given.
        for name in ("splits", "column_marks"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def one_sided(self) -> bool:
        """Whether no row can cancel another, so that they can be streamed with no netting."""
        return len({side for split in self.splits for side in split.sides}) < 2

    def to_json(self) -> str:
        """For a worker of the same release. To share out the work, `replace` the splits first."""
        schema = self.schema.serialize().to_pybytes()
        wire = _Wire(self.table_id, schema, self.splits, self.column_marks, self.details)
        return msgspec.json.encode(wire).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        import pyarrow as pa

        wire = msgspec.json.decode(text, type=_Wire)
        schema = pa.ipc.read_schema(pa.py_buffer(wire.schema))
        return cls(wire.table_id, schema, wire.splits, wire.column_marks, wire.details)


def row_count(plan: Plan) -> int | None:
    counts = [split.rows for split in plan.splits]
    return None if None in counts else sum(filter(None, counts))


def marked_schema(plan: Plan) -> pa.Schema:
    """The plan's schema, with its column marks in the metadata, where consumers find them."""
    if not plan.column_marks:
        return plan.schema
    marks = {b"tablewatch.column_marks": msgspec.json.encode(plan.column_marks)}
    return plan.schema.with_metadata((plan.schema.metadata or {}) | marks)


class _Wire(msgspec.Struct):
    table_id: str | None
    schema: bytes
    splits: Sequence[Split]
    column_marks: Sequence[str]
    details: Any
