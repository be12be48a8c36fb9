"""What is committed with the rows, to the auxiliary table and then to the target."""

from __future__ import annotations

from typing import Any, Self

import msgspec

from tablewatch_cdc._model.errors import ApplyError

SCHEMA = 1


class SourcePosition(msgspec.Struct, frozen=True):
    """How far a source table has been applied."""

    #: A `Checkpoint`, in its stored form.
    checkpoint: dict[str, Any]
    #: The names of the columns that the table had, and for a mirror its change set's marks.
    columns: tuple[str, ...]
    #: For a mirrored table, the last sequence that was given out, in microseconds since 1970.
    clock: int | None


class TargetState(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    #: Ties an auxiliary table to its target.
    id: str
    #: How many batches have been committed.
    batch: int = 0
    scd: int
    keys: tuple[str, ...]
    sequence_by: tuple[str, ...]
    ignore_null_updates: bool
    #: Every column that a source has had, as an Arrow IPC schema.
    columns: bytes
    left_out: tuple[str, ...]
    untracked: tuple[str, ...]
    #: The highest sequence so far. Like `horizon`, it is that of the first column, as text.
    high: str | None = None
    #: Changes below this are rejected, and the auxiliary table may have forgotten them.
    horizon: str | None = None
    #: The sequence of the last truncate, a text for each column.
    truncated: tuple[str, ...] | None = None
    #: The rows that the auxiliary table had when it was last as small as it can be.
    compacted: int = 0
    sources: dict[str, SourcePosition] = {}

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        try:
            # The version comes first: a newer state need not fit today's fields.
            schema = msgspec.json.decode(text, type=_Header).schema
            if schema <= SCHEMA:
                return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise ApplyError(
                f"the target's state is corrupt ({error})",
                "Restore the table property tablewatch.apply, or apply to a new target.",
            ) from None
        raise ApplyError(
            f"the target is from a newer release (schema {schema}; this one reads {SCHEMA})",
            "Upgrade tablewatch-cdc.",
        )


class _Header(msgspec.Struct):
    schema: int
