"""What every kind of source gives: rows, with their columns in canonical types."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import pyarrow as pa

from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.state import SourcePosition
from tablewatch_cdc._model.types import canonical, stored_schema

#: In the rows of a mirrored table, beside `SEQUENCE`: the row left the table.
REMOVED = "__tw_removed"


class Rows(ABC):
    """What a source has for one batch."""

    schema: pa.Schema
    #: These are all the rows of a mirrored table, at this sequence.
    whole_at: int | None = None

    @abstractmethod
    def load(self, engine: Engine) -> str:
        """Give them to the engine, once."""

    def positions(self) -> dict[str, SourcePosition]:
        """How far these rows go, once they are loaded."""
        return {}


def canonical_schema(schema: pa.Schema, options: Options) -> pa.Schema:
    """A column of a type that no target can hold is dropped if the options have no use for it."""
    conditions = filter(None, [options.delete_when, options.truncate_when])
    used = [*options.keys, *options.sequence_by, *(n for each in conditions for n in each.columns)]
    fields = []
    for field in schema:
        try:
            fields.append((field.name, canonical(field.type)))
        except TypeError:
            if options.keeps(field.name) or field.name.lower() in map(str.lower, used):
                raise ApplyError(
                    f"the column {field.name!r} has the type {str(field.type)[:200]}, "
                    "which a target cannot hold",
                    "Leave it out with --except, or cast it in the source.",
                ) from None
            fields.append((field.name, pa.null()))
    return pa.schema(fields)


def conformed(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The batches in the types that files have. A cast that would lose something is refused."""
    wanted = stored_schema(schema)
    for batch in batches:
        columns = []
        for column, field, given in zip(batch.columns, wanted, schema, strict=True):
            try:
                blank = pa.types.is_null(given.type)
                columns.append(
                    pa.nulls(len(batch), field.type) if blank else column.cast(field.type)
                )
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise ApplyError(
                    f"the column {field.name!r} does not fit {field.type} ({error})",
                    "Round or cast it in the source.",
                ) from None
        yield pa.record_batch(columns, schema=wanted)
