"""The records of a JSON-lines file, a block of lines at a time.

It is read twice: first for the type that each column has over all blocks, then for the rows.
"""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.json

from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.types import INSTANT, LOCAL_TIME, is_moment, overlaid, type_of
from tablewatch_cdc._shape.columns import canonical_schema
from tablewatch_cdc._sources.base import conformed, needed
from tablewatch_cdc._sources.json_numbers import refuse_rounded_integers, with_room

_BLOCK_BYTES = 16 << 20
# Kafka's tombstones, which follow a delete and say nothing more.
_NULL_LINE = re.compile(rb"\n[ \t]*null(?=[ \t\r]*(?:\n|$))")


class JsonLines:
    def __init__(self, path: Path, options: Options, known: pa.Schema) -> None:
        self._path, self._options, self._known = path, options, known
        #: What Arrow makes of the text, and the types from the target that some block did not fit.
        self._parsed = pa.schema([])
        misfits: set[tuple[str, pa.DataType]] = set()
        self._only_block: pa.Table | None = None
        for line, block in self._blocks():
            table = _parse(line, block)
            self._only_block = table if line == 1 else None
            self._parsed = pa.unify_schemas(
                [self._parsed, table.schema], promote_options="permissive"
            )
            kept = table.select([name for name in table.column_names if options.keeps(name)])
            refuse_rounded_integers(line, block, kept, options)
            if table.num_columns and table.num_rows:
                self._known = pa.schema(with_room(pa.struct(self._known), table.to_struct_array()))
            for name in table.column_names:
                for type in self._candidates(name):
                    try:
                        _converted(line, block, table, name, type)
                    except pa.ArrowException:
                        misfits.add((name, type))
        #: JSON has few types. A column takes a better one if all its values fit.
        self._types = {
            name: type
            for name in self._parsed.names
            for type in reversed(self._candidates(name))
            if (name, type) not in misfits
        }
        fields = [(field.name, self._types.get(field.name, field.type)) for field in self._parsed]
        self.schema = canonical_schema(pa.schema(fields), options)

    def load(self, engine: Engine) -> Relation:
        wanted = needed(self.schema, self._options)
        return engine.load(conformed(self._batches(), wanted, self._options), wanted)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for line, block in self._blocks():
            table = self._only_block
            if table is None:
                table = _parse(line, block, self._parsed)
                kept = [name for name in table.column_names if self._options.keeps(name)]
                refuse_rounded_integers(line, block, table.select(kept), self._options)
            columns = {name: table[name] for name in table.column_names}
            for name, type in self._types.items():
                columns[name] = _converted(line, block, table, name, type)
            yield from pa.table(columns).to_batches()

    def _candidates(self, name: str) -> list[pa.DataType]:
        """The types that a column might take, best first."""
        parsed, old = self._parsed.field(name).type, type_of(self._known, name)
        is_text = pa.types.is_string(parsed)
        if not self._options.needs(name) or pa.types.is_null(parsed):
            return []
        if is_text and pa.types.is_null(old) and name.lower() in lowered(self._options.sequence_by):
            return [INSTANT, LOCAL_TIME]
        if is_text and pa.types.is_date(old):
            return [old, LOCAL_TIME]

        def as_known(type: pa.DataType, known: pa.DataType) -> pa.DataType:
            is_temporal = pa.types.is_string(type) and pa.types.is_temporal(known)
            return known if is_temporal or pa.types.is_decimal(known) else type

        return [type] if (type := overlaid(parsed, old, as_known)) != parsed else []

    def _blocks(self) -> Iterator[tuple[int, bytes]]:
        """Whole lines, after the number of the first."""
        line = 1
        with io.BufferedReader(pa.input_stream(self._path)) as file:
            while block := file.read(_BLOCK_BYTES) + file.readline():
                block = block.removeprefix(codecs.BOM_UTF8)
                yield line, _NULL_LINE.sub(b"\n", b"\n" + block)[1:]
                line += block.count(b"\n")


def _parse(line: int, block: bytes, schema: pa.Schema | None = None) -> pa.Table:
    if not block.strip():
        return (schema or pa.schema([])).empty_table()
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(block_size=len(block) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )
    except pa.ArrowInvalid:
        # Arrow does not say which line it could not parse.
        for number, text in enumerate(block.split(b"\n"), line):
            try:
                msgspec.json.decode(text.strip() or b"{}", type=dict)
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise pa.ArrowInvalid(f"line {number}: {error}") from None
        raise
    if schema is None:
        # Arrow takes some texts for times, and whether it does can change from block to block.
        plain = overlaid(pa.struct(table.schema), pa.null(), _as_text)
        if plain != pa.struct(table.schema):
            return _parse(line, block, pa.schema(plain))
    table.validate(full=True)
    return table


def _as_text(type: pa.DataType, _: pa.DataType) -> pa.DataType:
    return pa.string() if is_moment(type) else type


def _converted(
    line: int, block: bytes, table: pa.Table, name: str, type: pa.DataType
) -> pa.ChunkedArray:
    def exact(parsed: pa.DataType, wanted: pa.DataType) -> pa.DataType:
        return wanted if pa.types.is_decimal(wanted) and not pa.types.is_string(parsed) else parsed

    field = table.schema.field(name)
    # By way of a double, a decimal would lose all but 15 or so of its digits.
    if (direct := overlaid(field.type, type, exact)) != field.type:
        index = table.schema.get_field_index(name)
        table = _parse(line, block, table.schema.set(index, field.with_type(direct)))
    return table[name].cast(type)
