"""One pass over a file, which makes a flat row of each change."""

from __future__ import annotations

import io
import os
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tablewatch_cdc._model.feeds import OPERATION, SOURCE_TIME, UNCHANGED
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.schemas import IMPLIED, RESERVED
from tablewatch_cdc._shape.columns import refusal
from tablewatch_cdc._shape.shaping_plan import InputOptions
from tablewatch_cdc._sources.content import InputFile, named_columns
from tablewatch_cdc._sources.debezium import envelopes
from tablewatch_cdc._sources.debezium.envelopes import NULL, PLACE, TABLE, Changes, Record
from tablewatch_cdc._sources.debezium.layout import Layout
from tablewatch_cdc._sources.debezium.positions import log_columns
from tablewatch_cdc._sources.debezium.rows import Rows, as_block, columns_of
from tablewatch_cdc._sources.debezium.tables import Tables

LINE = "__tw_line"
_IMAGES = ("before", "after")
_ENVELOPE = ("op", "source", "transaction", "ts_ms", "ts_us", "ts_ns")
_THREADS, _SAMPLE = min(os.cpu_count() or 1, 8), 200
_BLOCK_BYTES = 4 << 20

_Columns = dict[str, pa.Array]
_Parsing = tuple[Layout, Future[Changes | None]]


class Flattener:
    def __init__(self, file: InputFile, options: Options, known: pa.Schema) -> None:
        self._file, self._options = file, options
        self.tables, self.has_plain = Tables(file, options, known), False
        self._source = pa.struct([*TABLE, *(PLACE if options.log_order else ())])
        keys = options.plan.reads(options.keys) if isinstance(options, InputOptions) else ()
        key_options = Options(keys=tuple(keys) or options.keys, columns=())
        #: For each way to read a row, options that need its columns.
        self._views = {"row": options, "key": key_options}
        self._views["whole"] = replace(key_options, columns=None)
        self._readers: dict[tuple[bytes, str], Rows] = {}
        #: The names of the rows' columns so far.
        self._own = {each.name.lower() for each in known if IMPLIED not in (each.metadata or {})}
        self._own -= {name for name in self._own if options.replaces(name)}
        named = named_columns(options)
        self._named = {name.partition(".")[0] for name in named} & {*_IMAGES, *_ENVELOPE}
        at_hand = {"op", *(f"source.{name}" for name in self._source.names)}
        #: Whether the options name more of the envelope than is read anyway.
        self._needs_more = any(name.partition(".")[0] in self._named for name in named - at_hand)
        #: Records to learn a layout from, once another block follows theirs.
        self._sample: list[tuple[Record, bytes]] = []
        self._layout: Layout | None = None

    def blocks(self) -> Iterator[list[pa.RecordBatch]]:
        """Each block's rows, in parts that may differ in their columns."""
        ahead: deque[tuple[int, bytes, _Parsing | None]] = deque()
        with ThreadPoolExecutor(_THREADS) as pool:
            for first, block in self._file.blocks(_BLOCK_BYTES):
                layout = self._learnt()
                parsing = (layout, pool.submit(layout.parse, first, block)) if layout else None
                ahead.append((first, block, parsing))
                while len(ahead) > (_THREADS if layout else 0):
                    yield self._parts(*ahead.popleft())
            while ahead:
                yield self._parts(*ahead.popleft())

    def _learnt(self) -> Layout | None:
        if sample := self._sample:
            self._sample, self._layout = [], None
            row, is_key = self._rows(sample[0][0], "row").wire, self._views["key"].needs
            with suppress(ValueError, pa.ArrowException):
                self._layout = Layout(self._file, self._options, sample, row, self._source, is_key)
        return self._layout

    def _parts(self, first: int, block: bytes, parsing: _Parsing | None) -> list[pa.RecordBatch]:
        if parsing and (changes := parsing[1].result()):
            tables = [pc.unique(changes.source[name]).to_pylist() for name in TABLE.names]
            if all(len(each) == 1 for each in tables):
                if not self.tables.takes(
                    tuple(each[0] for each in tables), changes.lines[0].as_py()
                ):
                    return []
                return self._flat(parsing[0].first, changes, {}, {})
        lines = io.BytesIO(block).readlines()
        every = envelopes.changes(self._file, enumerate(lines, first))
        records, groups = self.tables.chosen(every), dict[bytes, list[Record]]()
        for schema, run in groupby(records, attrgetter("schema")):
            groups.setdefault(bytes(schema), []).extend(run)
        self._layout = None
        if len(groups) == 1 and len(records) == len(every) and not self._needs_more:
            step = len(records) // _SAMPLE + 1
            self._sample = [(each, lines[each.line - first]) for each in records[::step]]
        parts = []
        for alike in groups.values():
            changes = self._parsed(alike)
            texts = [lines[each.line - first] for each in alike] if self._needs_more else []
            parts += self._flat(alike[0], changes, *self._envelope(alike, changes.lines, texts))
        return parts

    def _rows(self, record: Record, view: str) -> Rows:
        if (key := (bytes(record.schema), view)) not in self._readers:
            self._readers[key] = Rows(self._file, self._views[view], record)
        self.has_plain |= record.schema == NULL
        return self._readers[key]

    def _parsed(self, records: list[Record]) -> Changes:
        images = [each.before if each.op == "d" else each.after for each in records]
        row, old_key = self._rows(records[0], "row").parse(records, images), {}
        self._own.update(lowered(row))
        if any(each.op == "u" and each.before != NULL for each in records):
            old = self._rows(records[0], "key").parse(records, [each.before for each in records])
            old_key = {name: old[name] for name in filter(self._views["key"].needs, old)}
        return Changes(
            pa.array([each.line for each in records], pa.int64()),
            pa.array([each.op for each in records], pa.string()),
            envelopes.origins(self._file, records, self._source),
            row,
            old_key,
        )

    def _envelope(
        self, records: list[Record], lines: pa.Array, texts: list[bytes]
    ) -> tuple[_Columns, _Columns]:
        """What options name of it, and where its images leave a column unchanged."""
        found, unchanged = _Columns(), _Columns()
        for side in sorted(self._named.intersection(_IMAGES) - self._own):
            images, rows = (
                [getattr(each, side) for each in records],
                self._rows(records[0], "whole"),
            )
            inner, marks = rows.decode(lines, rows.parse(records, images))
            absent = pa.array([each == NULL for each in images])
            found[side] = pa.nulls(len(records))
            if inner:
                found[side] = pa.StructArray.from_arrays([*inner.values()], [*inner], mask=absent)
            unchanged |= {f"{side}.{name}": each for name, each in marks.items()}
        if texts and (names := [name for name in _ENVELOPE if name in self._named]):
            chosen = ({n: each.get(n) for n in names} for each in map(envelopes.fields, texts))
            encoded = list(map(msgspec.json.encode, chosen))
            found |= columns_of(
                as_block(self._file, records, encoded, self._views["whole"]).infer()
            )
        return found, unchanged

    def _flat(
        self, first: Record, changes: Changes, envelope: _Columns, unchanged: _Columns
    ) -> list[pa.RecordBatch]:
        rows = self._rows(first, "row")
        row, marks = rows.decode(changes.lines, changes.row)
        self._check_names(row, changes.lines[0].as_py())
        added = {OPERATION: changes.operations, LINE: changes.lines}
        source = pa.StructArray.from_arrays([*changes.source.values()], [*changes.source])
        for name, values in ({"op": changes.operations, "source": source} | envelope).items():
            if name in self._named and name not in self._own:
                added[name] = values
            elif name in self._named and pa.types.is_struct(values.type):
                # A column of the row hides it, but not its fields.
                paths = (f"{name}.{field}" for field in values.type.names)
                added |= dict(zip(paths, values.flatten(), strict=True))
        if self._options.log_order:
            added |= log_columns(self._file, changes)
        row = {name: values for name, values in row.items() if name.lower() not in added}
        if marks or unchanged:
            parts = [_batch(row, added | {UNCHANGED: _listed(marks | unchanged)})]
        else:
            parts = [_batch(row, added)]
        if (moved := _moved(changes)).true_count:
            old_key = {name: values.filter(moved) for name, values in changes.old_key.items()}
            added = {name: values.filter(moved) for name, values in added.items()}
            added[OPERATION] = pa.repeat("d", moved.true_count)
            parts.append(_batch(rows.decode(added[LINE], old_key)[0], added))
        return parts

    def _check_names(self, row: _Columns, line: int) -> None:
        counts = Counter(lowered(row))
        for name in row:
            is_reserved = name.lower().startswith(RESERVED) or name.lower() == SOURCE_TIME
            if (is_reserved or counts[name.lower()] > 1) and self._options.needs(name):
                fault = "is reserved" if is_reserved else "is there in two letter cases"
                cure = "Rename it in the source"
                raise refusal(fault, cure, name, self._options, f"line {line}: ")


def implied(name: str, type: pa.DataType) -> pa.Field:
    return pa.field(name, type, metadata={IMPLIED: b""})


def _batch(row: _Columns, added: _Columns) -> pa.RecordBatch:
    fields = [pa.field(name, values.type) for name, values in row.items()]
    fields += [implied(name, values.type) for name, values in added.items()]
    return pa.record_batch([*row.values(), *added.values()], schema=pa.schema(fields))


def _moved(changes: Changes) -> pa.Array:
    """The updates that change the key, and so delete the old one.

    Debezium sends a delete of its own only if the table's primary key changes.
    """
    differs = is_known = pa.repeat(False, len(changes.lines))
    for name, old in changes.old_key.items():
        new = changes.row.get(name, old)
        if not (pa.types.is_nested(old.type) or pa.null() in (old.type, new.type)):
            same = pc.coalesce(pc.equal(old, new), pc.and_(old.is_null(), new.is_null()))
            differs, is_known = pc.or_(differs, pc.invert(same)), pc.or_(is_known, old.is_valid())
    return pc.and_(pc.and_(differs, is_known), pc.equal(changes.operations, "u"))


def _listed(unchanged: _Columns) -> pa.Array:
    """For each record, the names of the columns that are marked."""
    rows = [pc.indices_nonzero(marks).cast(pa.int64()) for marks in unchanged.values()]
    names = [pa.repeat(name, len(each)) for name, each in zip(unchanged, rows, strict=True)]
    items = pa.concat_arrays(names).take(pc.sort_indices(pa.concat_arrays(rows)))
    counts = pa.repeat(0, len(next(iter(unchanged.values()))))
    for marks in unchanged.values():
        counts = pc.add(counts, marks.cast(pa.int64()))
    offsets = pa.concat_arrays([pa.array([0]), pc.cumulative_sum(counts)]).cast(pa.int32())
    return pa.ListArray.from_arrays(offsets, items)
