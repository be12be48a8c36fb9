"""A file of Debezium's records as a flat feed: the row's columns, and what places the change.

Each record is decoded by its own schema, since a table's columns can change within a file. The
batch's types are known only at the end, so the decoded rows wait in a temporary file.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch_cdc._model.feeds import UNCHANGED
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.schemas import IMPLIED
from tablewatch_cdc._model.types import widen
from tablewatch_cdc._shape.columns import canonical_schema, refusal
from tablewatch_cdc._shape.shaping_plan import InputOptions
from tablewatch_cdc._sources.content import FIX, Content, InputFile, first_misfit
from tablewatch_cdc._sources.debezium.flattening import LINE, Flattener, implied

log = logging.getLogger("tablewatch")

_HELD_BYTES = 32 << 20


class DebeziumFile(Content):
    def __init__(self, file: InputFile, options: Options, known: pa.Schema) -> None:
        self.file, self._options, self._known = file, options, known
        options.refuse(["delimiter", "csv_columns"], "Debezium's records are JSON", "Leave it out.")
        if file.magic == b"PAR1":
            raise file.refusal("the file is Parquet", "--feed debezium takes JSON lines.")
        self._fields: dict[str, pa.Field] = {}
        #: The rows of a small file, or else the path of a copy with each piece's length.
        self._pieces: list[pa.RecordBatch] | None = []
        self._spool: tuple[str, list[int]] | None = None
        flattener = Flattener(file, options, known)
        pieces = self._pieces_of(flattener)
        for piece in pieces:
            self._pieces.append(piece)
            self.held += piece.nbytes
            if self.held > _HELD_BYTES:
                self._spill(self._pieces, pieces)
        if self._fields and all(IMPLIED in (each.metadata or {}) for each in self._fields.values()):
            # Truncates without a schema tell of no column, and may be a new target's first records.
            for name in [] if len(known) else _row_columns(options):
                self._fields.setdefault(name.lower(), pa.field(name, pa.null()))
        marks = [implied(name, pa.null()) for name in flattener.tables.marks]
        schema = canonical_schema(pa.schema([*self._fields.values(), *marks]), options)
        self.schema = pa.schema(self._fields[f.name] if f.name == UNCHANGED else f for f in schema)
        if flattener.has_plain and not len(known):
            log.warning(
                "%s: these records have no schema, so decimals and bytes stay base64 text, and "
                "dates and times numbers or text. For their types, set the JSON converter's "
                "schemas.enable=true, or cast them with --set",
                file.url,
            )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spool": None}

    def batches(self) -> Iterator[pa.RecordBatch]:
        for piece in self._read():
            own = dict(zip(lowered(piece.schema.names), piece.columns, strict=True))
            absent = pa.nulls(len(piece))
            yield pa.record_batch({n: own.get(n.lower(), absent) for n in self.schema.names})

    def place(self, row: int) -> str:
        for piece in self._read():
            if row <= len(piece):
                return f"line {piece[LINE][row - 1]}"
            row -= len(piece)
        return super().place(row)

    def _spill(self, first: list[pa.RecordBatch], rest: Iterator[pa.RecordBatch]) -> None:
        sizes = []

        def packed() -> Iterator[bytes]:
            for piece in (each for some in (first, rest) for each in some):
                sink, packing = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
                with pa.ipc.new_stream(sink, piece.schema, options=packing) as writer:
                    writer.write(piece)
                sizes.append(sink.tell())
                yield sink.getvalue()

        self._pieces, self._spool, self.held = None, (self.file.scratch(packed()), sizes), 0

    def _read(self) -> Iterator[pa.RecordBatch]:
        if self._pieces is not None:
            yield from self._pieces
        elif self._spool:
            with open(self._spool[0], "rb") as file:
                for size in self._spool[1]:
                    yield from pa.ipc.open_stream(file.read(size))
        else:
            yield from self._pieces_of(Flattener(self.file, self._options, self._known))

    def _pieces_of(self, flattener: Flattener) -> Iterator[pa.RecordBatch]:
        """One for each block, in the order of its lines."""
        for parts in flattener.blocks():
            for part in parts:
                self._note(part)
            if len(parts) < 2:
                yield from parts
                continue
            schema = pa.schema([*self._fields.values(), (LINE, pa.int64())])
            whole = pa.concat_batches([self._widened(part, schema) for part in parts])
            yield whole.take(pc.sort_indices(whole[LINE]))

    def _widened(self, part: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        own = dict(zip(lowered(part.schema.names), part.columns, strict=True))
        columns = []
        for field in schema:
            values = own.get(field.name.lower(), pa.nulls(len(part)))
            try:
                columns.append(values.cast(field.type))
            except pa.ArrowException as error:
                line = part[LINE][first_misfit(values, partial(pc.cast, target_type=field.type))]
                problem = f"the value does not fit {field.type} ({error})"
                raise self.file.refusal(problem, FIX, line.as_py(), field.name) from None
        return pa.record_batch(columns, schema=schema)

    def _note(self, piece: pa.RecordBatch) -> None:
        """Widen the file's columns to hold these rows."""
        for field in piece.schema:
            if field.name == LINE:
                continue
            old = self._fields.setdefault(field.name.lower(), field)
            try:
                self._fields[field.name.lower()] = old.with_type(widen(old.type, field.type))
            except TypeError:
                index = max(pc.index(piece[field.name].is_valid(), True).as_py(), 0)
                raise refusal(
                    f"was {old.type} and is now {field.type}",
                    "Split the file at that line, and cast the column with --set",
                    field.name,
                    self._options,
                    f"line {piece[LINE][index]}: ",
                ) from None


def _row_columns(options: Options) -> list[str]:
    """Those that the options name."""
    named = [*options.keys, *(options.columns or ()), *options.except_columns]
    named += [*(options.track or ()), *options.track_except, *options.partition_by]
    named += [name for each in options.conditions for name in each.columns]
    named += options.inputs if isinstance(options, InputOptions) else ()
    return [name for name in named if "." not in name and not name.startswith("_")]
