"""A file of Debezium's records as a flat feed: the row's columns, and what places the change.

Each record is decoded by its own schema, since a table's columns can change within a file. The
batch's types are known only at the end, so the decoded rows wait in a temporary file.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tablewatch_cdc._model.feeds import OPERATION, SOURCE_TIME
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.schemas import IMPLIED, RESERVED, UNCHANGED
from tablewatch_cdc._model.types import widen
from tablewatch_cdc._shape.columns import canonical_schema, refusal
from tablewatch_cdc._shape.shaping_plan import InputOptions
from tablewatch_cdc._sources.content import Content, InputFile, named_columns
from tablewatch_cdc._sources.debezium.envelopes import NULL, Record, changes, fields, log_columns
from tablewatch_cdc._sources.debezium.rows import Rows, as_block, columns_of
from tablewatch_cdc._sources.debezium.tables import Tables

log = logging.getLogger("tablewatch")

_LINE = "__tw_line"
_IMAGES = ("before", "after")
_ENVELOPE = ("op", "source", "transaction", "ts_ms", "ts_us", "ts_ns")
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
        decoder = _Decoder(file, options, known)
        pieces = map(self._noted, decoder.pieces())
        for piece in pieces:
            self._pieces.append(piece)
            self.held += piece.nbytes
            if self.held > _HELD_BYTES:
                self._spill(self._pieces, pieces)
        if self._fields and all(IMPLIED in (each.metadata or {}) for each in self._fields.values()):
            # Truncates without a schema tell of no column, and may be a new target's first records.
            for name in [] if len(known) else _row_columns(options):
                self._fields.setdefault(name.lower(), pa.field(name, pa.null()))
        marks = [_implied(name, pa.null()) for name in decoder.tables.marks]
        schema = canonical_schema(pa.schema([*self._fields.values(), *marks]), options)
        self.schema = pa.schema(self._fields[f.name] if f.name == UNCHANGED else f for f in schema)
        if decoder.has_plain and not len(known):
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
                return f"line {piece[_LINE][row - 1]}"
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
            yield from _Decoder(self.file, self._options, self._known).pieces()

    def _noted(self, piece: pa.RecordBatch) -> pa.RecordBatch:
        """Widen the file's columns to hold these rows."""
        for field in piece.schema:
            if field.name == _LINE:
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
                    f"line {piece[_LINE][index]}: ",
                ) from None
        return piece


class _Decoder:
    """One pass over a file."""

    def __init__(self, file: InputFile, options: Options, known: pa.Schema) -> None:
        self._file, self._options = file, options
        self.tables, self.has_plain = Tables(file, options, known), False
        self._readers: dict[bytes, Rows] = {}
        roots = {name.partition(".")[0] for name in named_columns(options)}
        self._named = [name for name in (*_IMAGES, *_ENVELOPE) if name in roots]
        #: The names of the rows' columns so far.
        self._own = {each.name.lower() for each in known if IMPLIED not in (each.metadata or {})}
        self._own -= {name for name in self._own if options.replaces(name)}
        keys = (
            options.plan.reads(options.keys) if isinstance(options, InputOptions) else options.keys
        )
        #: Options that need only the row's columns that the key comes from.
        self._key_options = Options(keys=tuple(keys) or options.keys, columns=())

    def pieces(self) -> Iterator[pa.RecordBatch]:
        for first, block in self._file.blocks():
            lines = block.split(b"\n")
            records = self.tables.chosen(changes(self._file, first, lines))
            for _, run in groupby(records, attrgetter("schema")):
                alike = list(run)
                texts = [lines[each.line - first] for each in alike] if self._named else []
                piece = self._piece(alike, texts)
                yield piece
                if moved := self._moved(alike):
                    deletes = [msgspec.structs.replace(alike[n], op="d") for n in moved]
                    yield self._piece(deletes, [texts[n] for n in moved] if texts else [])

    def _rows(self, record: Record) -> Rows:
        if (schema := bytes(record.schema)) not in self._readers:
            self._readers[schema] = Rows(self._file, self._options, record)
        self.has_plain |= record.schema == NULL
        return self._readers[schema]

    def _piece(self, records: list[Record], texts: list[bytes]) -> pa.RecordBatch:
        images = [each.before if each.op == "d" else each.after for each in records]
        row, unchanged = self._rows(records[0]).read(records, images, self._options)
        counts = Counter(lowered(row))
        for name in filter(self._options.needs, row):
            is_reserved = name.lower().startswith(RESERVED) or name.lower() == SOURCE_TIME
            if is_reserved or counts[name.lower()] > 1:
                fault = "is reserved" if is_reserved else "is there in two letter cases"
                place = f"line {records[0].line}: "
                raise refusal(fault, "Rename it in the source", name, self._options, place)
        self._own.update(counts)
        added = self._envelope(records, texts, unchanged)
        added[OPERATION] = pa.array([each.op for each in records], pa.string())
        added[_LINE] = pa.array([each.line for each in records], pa.int64())
        if self._options.log_order:
            added |= log_columns(self._file, records)
        if unchanged:
            added[UNCHANGED] = _listed(unchanged)
        row = {name: values for name, values in row.items() if name.lower() not in added}
        schema = [pa.field(name, values.type) for name, values in row.items()]
        schema += [_implied(name, values.type) for name, values in added.items()]
        return pa.record_batch([*row.values(), *added.values()], schema=pa.schema(schema))

    def _envelope(
        self, records: list[Record], texts: list[bytes], unchanged: dict[str, Any]
    ) -> dict[str, pa.Array]:
        """What options name of the envelope. A column of the row hides one of the same name."""
        found, own, whole = {}, self._own, replace(self._key_options, columns=None)
        for side in (name for name in _IMAGES if name in self._named and name not in own):
            images = [getattr(each, side) for each in records]
            inner, marks = self._rows(records[0]).read(records, images, whole)
            absent = pa.array([each == NULL for each in images])
            found[side] = pa.nulls(len(records))
            if inner:
                found[side] = pa.StructArray.from_arrays([*inner.values()], [*inner], mask=absent)
            unchanged |= {f"{side}.{name}": each for name, each in marks.items()}
        if names := [name for name in _ENVELOPE if name in self._named]:
            chosen = ({name: each.get(name) for name in names} for each in map(fields, texts))
            block = as_block(self._file, records, list(map(msgspec.json.encode, chosen)), whole)
            table = block.infer()
            found |= {name: each for name, each in columns_of(table).items() if name not in own}
            hidden = table.select([name for name in names if name in own]).flatten()
            found |= {name: each for name, each in columns_of(hidden).items() if "." in name}
        return found

    def _moved(self, records: list[Record]) -> list[int]:
        """The updates that change the key, and so delete the old one.

        Debezium sends a delete of its own only if the table's primary key changes.
        """
        numbers = [n for n, each in enumerate(records) if each.op == "u" and each.before != NULL]
        if not numbers:
            return []
        updates = [records[n] for n in numbers]
        rows = self._rows(updates[0])
        old, new = (
            rows.read(updates, [getattr(each, side) for each in updates], self._key_options)[0]
            for side in _IMAGES
        )
        differs = pa.repeat(False, len(updates))
        for name, values in old.items():
            if (
                name in new
                and not pa.types.is_nested(values.type)
                and values.null_count < len(values)
            ):
                differs = pc.or_kleene(differs, pc.not_equal(values, new[name]))
        return list(pa.array(numbers).filter(differs).to_pylist())


def _row_columns(options: Options) -> list[str]:
    """Those that the options name."""
    named = [*options.keys, *(options.columns or ()), *options.except_columns]
    named += [*(options.track or ()), *options.track_except, *options.partition_by]
    named += options.inputs if isinstance(options, InputOptions) else ()
    return [name for name in named if "." not in name and not name.startswith("_")]


def _implied(name: str, type: pa.DataType) -> pa.Field:
    return pa.field(name, type, metadata={IMPLIED: b""})


def _listed(unchanged: dict[str, pa.Array]) -> pa.Array:
    """For each record, the names of the columns that are marked."""
    rows = [pc.indices_nonzero(marks).cast(pa.int64()) for marks in unchanged.values()]
    names = [pa.repeat(name, len(each)) for name, each in zip(unchanged, rows, strict=True)]
    items = pa.concat_arrays(names).take(pc.sort_indices(pa.concat_arrays(rows)))
    counts = pa.repeat(0, len(next(iter(unchanged.values()))))
    for marks in unchanged.values():
        counts = pc.add(counts, marks.cast(pa.int64()))
    offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(counts)]).cast(pa.int32())
    return pa.ListArray.from_arrays(offsets, items)
