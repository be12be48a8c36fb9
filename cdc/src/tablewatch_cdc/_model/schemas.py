"""The columns of the source, the target and its auxiliary table, as a state gives them."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from tablewatch_cdc._model.feeds import STREAMED
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.types import INSTANT, pruned
from tablewatch_cdc._model.values import from_text

RESERVED = "__tw_"
START, END = "__START_AT", "__END_AT"
SEQUENCE, DELETED, BATCH = "__tw_sequence", "__tw_deleted", "__tw_batch"
#: The sequence's sort key, where it holds text that does not sort as what it spells.
ORDER = "__tw_order"
#: Decides among changes of one key and place. It has the nanoseconds that a timestamp lacks, or
#: the batch in which a change took values from another key.
TIEBREAK = "__tw_tiebreak"
#: In a mirrored table's records, beside `SEQUENCE`: the row left the table.
REMOVED = "__tw_removed"
#: A delivery's `UNCHANGED` in a change, as text: see `ChangeSql.leaves`.
UNSET = "__tw_unset"
#: The key of a source field's metadata which says that it is kept only if an option names it.
IMPLIED = b"tablewatch.implied"


class Schemas:
    def __init__(self, state: TargetState) -> None:
        self.state = state
        self.source = source_columns(state)
        self.kept = [field for field in self.source if field.name not in state.left_out]
        self.keys = list(state.keys)
        self.values = [field for field in self.kept if field.name not in state.keys]
        #: A struct may be tracked in only some of its fields.
        self.tracked = [
            field.with_type(pruned(field.type, field.name, lambda at: at not in state.untracked))
            for field in self.values
            if field.name not in state.untracked
        ]
        parts = [self.source.field(name) for name in state.sequence_by]
        #: The type of each of the sequence's columns. A mirror's sequence is its commits' time.
        self.parts = [field.type for field in parts] or [INSTANT]
        self.sequence = pa.struct(parts) if len(parts) > 1 else self.parts[0]
        #: The column by which changes are compared.
        self.order = ORDER if state.orders else SEQUENCE
        bounds = [(START, self.sequence), (END, self.sequence)] if state.scd == 2 else []
        self.target = pa.schema([*self.kept, *bounds])
        marks = {SEQUENCE: self.sequence, DELETED: pa.bool_(), self.order: self.sequence}
        marks |= {TIEBREAK: pa.int64()} if state.tiebreak else {}
        #: A change's copies of the `--tiebreak` columns.
        self.ties = {
            f"{RESERVED}tie{number}": self.source.field(name).type
            for number, name in enumerate(state.tiebreak_by)
        }
        #: The marks that are null in a change that was made of one of the target's rows.
        self.optional = self.ties | ({UNSET: pa.string()} if state.unchanged else {})
        self.change = pa.schema([*self.kept, *marks.items(), *self.optional.items()])
        self.auxiliary = self.change.append(pa.field(BATCH, pa.int64()))

    @property
    def follows_log(self) -> bool:
        """Whether a position in a log orders the changes, and the sequence is only shown."""
        return self.state.tiebreak_by[-1:] == (STREAMED,)

    @property
    def fills(self) -> bool:
        """Whether some change takes values from those before it."""
        return bool(self.state.ignore_null_updates or self.state.unchanged)

    @property
    def needs_last_only(self) -> bool:
        """Whether a key's last change makes all the others void, whatever comes later."""
        return self.state.scd == 1 and not self._may_fill

    @property
    def needs_past(self) -> bool:
        """Whether a late change can bring back values that the target has overwritten."""
        return bool(self.state.sequence_by and (self._may_fill or self.state.untracked))

    @property
    def _may_fill(self) -> bool:
        return self.state.ignore_null_updates or self.state.has_partial_changes or self.follows_log

    def first_path(self, column: str) -> str:
        """The path by which files are skipped, for a column that holds sequences."""
        return f"{column}.{self.state.sequence_by[0]}" if len(self.parts) > 1 else column

    def bound(self, text: str | None) -> Any:
        """The value of the state's `high` or `horizon`."""
        return None if text is None else from_text(text, self.parts[0])


def names_to_show(columns: pa.Schema) -> list[str]:
    """For an error's advice: not the columns that a reader adds for its own use."""
    added = {each.name for each in columns if IMPLIED in (each.metadata or {})}
    return [n for n in columns.names if not n.startswith("_" if n in added else RESERVED)]


def source_columns(state: TargetState | None) -> pa.Schema:
    """Every column that a source of the target has had."""
    return pa.ipc.read_schema(pa.py_buffer(state.columns)) if state else pa.schema([])
