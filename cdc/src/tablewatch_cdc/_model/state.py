"""What is committed with the rows, to the auxiliary table and then to the target."""

from __future__ import annotations

from typing import Any, Self

import msgspec
from msgspec.structs import replace

from tablewatch_cdc._model.choices import Choices
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.seen import SeenFiles
from tablewatch_cdc._model.values import FAR_UNITS

#: The newest version. A state that uses nothing of it is stored as version 1.
SCHEMA = 2


class SourcePosition(msgspec.Struct, frozen=True):
    """How far a source table has been applied."""

    #: A `Checkpoint`, in its stored form.
    checkpoint: dict[str, Any]
    #: The names of the columns that the table had, and for a mirror its change set's marks.
    columns: tuple[str, ...]
    #: For a mirrored table, the last sequence that was given out, in microseconds since 1970.
    clock: int | None
    #: For a mirrored table, `Options.shape`. Under another, untouched rows may give other changes.
    shape: str | None = None
    #: Some commit before this was passed over, and no whole version has been read since.
    incomplete: bool = False


class AppliedFile(msgspec.Struct, frozen=True):
    """The file that the last batch came from, so that a rerun need not read it."""

    #: Of the file's content or tag, and of the options that shaped it.
    digest: str
    read: int = 0
    rejected: int = 0


class TargetState(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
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
    #: Columns that the target has and that are now left out, so that new rows have nulls there.
    retired: tuple[str, ...] = ()
    #: The highest sequence so far. Like `horizon`, it is the first column's sort key, as text.
    high: str | None = None
    #: Changes below this are rejected, and the auxiliary table may have forgotten them.
    horizon: str | None = None
    #: The sequence of the last truncate, a text for each column.
    truncated: tuple[str, ...] | None = None
    #: The rows that the auxiliary table had when it was last as small as it can be.
    compacted: int = 0
    sources: dict[str, SourcePosition] = {}
    last_file: AppliedFile | None = None
    #: For each sequence column of text, a value of each form that it has had.
    samples: dict[str, tuple[str, ...]] = {}
    #: The order of each such column that cannot be sorted as text.
    orders: dict[str, str] = {}
    sequence_as: str | None = None
    #: Whether the auxiliary table has the column `TIEBREAK`.
    tiebreak: bool = False
    #: Once chosen, it holds for every later run. The table itself knows its partitions.
    merge_on_read: bool = False
    seen: SeenFiles = SeenFiles()
    choices: Choices = Choices()
    #: The columns of `--tiebreak`, and the order of each that is text and cannot be sorted as such.
    tiebreak_by: tuple[str, ...] = ()
    tiebreak_orders: dict[str, str] = {}
    #: Whether a change may leave a column as it was, and the columns that some change has left so.
    has_partial_changes: bool = False
    unchanged: tuple[str, ...] = ()
    #: Whether a delete may be of a row that the database still has. It is logged with its values,
    #: since the update that brings the row back may leave them out.
    has_soft_deletes: bool = False
    #: The places of the truncates that are logged as deletes, as an Arrow IPC stream.
    truncates: bytes = b""
    #: The times of the dumps, in microseconds since 1970, each with a digest of its file's name.
    dumps: dict[int, str] = {}

    @property
    def landmarks(self) -> object:
        """What bears on later batches, and so is worth a commit that changes no row."""
        return self.truncates, self.dumps, self.tiebreak_orders

    def encode(self) -> str:
        bounds = [self.high or "", self.horizon or "", *(self.truncated or ())]
        is_new = (
            self.orders
            or self.tiebreak
            or self.choices.needs_schema_2
            or any((self.tiebreak_by, self.has_partial_changes, self.truncates, self.dumps))
            or any(each.incomplete for each in self.sources.values())
            or any(text.endswith(FAR_UNITS) for text in bounds)
        )
        return msgspec.json.encode(replace(self, schema=SCHEMA if is_new else 1)).decode()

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
                "Restore the table to a version that tablewatch wrote.",
            ) from None
        raise ApplyError(
            f"the target is from a newer release (schema {schema}; this one reads {SCHEMA})",
            "Upgrade tablewatch-cdc.",
        )


class _Header(msgspec.Struct):
    schema: int
