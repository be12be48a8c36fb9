"""The `before` or `after` of some records, as columns."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from tablewatch_cdc._model.options import Options
from tablewatch_cdc._sources.content import FIX, InputFile
from tablewatch_cdc._sources.debezium.envelopes import NULL, Record
from tablewatch_cdc._sources.debezium.placeholders import DEFAULT, Placeholders
from tablewatch_cdc._sources.debezium.values import (
    VARIABLE_SCALE,
    Schema,
    decoded,
    on_wire,
    variable_decimals,
    wire_type,
)
from tablewatch_cdc._sources.json_blocks import Block
from tablewatch_cdc._sources.json_numbers import refuse_rounded_integers

_ROW = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal)
_SCHEMA = msgspec.json.Decoder(Schema)
_MISFIT = (pa.ArrowException, ArithmeticError, KeyError, TypeError, ValueError)


class Rows:
    """Reads the rows of records that have one schema, or none."""

    def __init__(self, file: InputFile, options: Options, first: Record) -> None:
        """A column that the options do not need is null."""
        self._file, self._options, self._needs = file, options, cache(options.needs)
        self._placeholders = Placeholders(*filter(None, [DEFAULT, options.unchanged_when]))
        self._fields: dict[str, Schema] | None = None
        #: The types that JSON has. Without the wrapper, they are those of the last rows.
        self.wire = pa.schema([])
        if first.schema != NULL:
            try:
                envelope = {each.field: each for each in _SCHEMA.decode(first.schema).fields}
                self._fields = {each.field: each for each in envelope["after"].fields}
                self.wire = pa.schema(wire_type(envelope["after"]))
            except (msgspec.DecodeError, RecursionError, KeyError, TypeError) as error:
                problem = f"it does not describe the row in `after` ({error})"
                raise file.refusal(problem, FIX, first.line, "schema") from None

    def parse(self, records: Sequence[Record], rows: Sequence[Raw]) -> dict[str, pa.Array]:
        texts = [b"{}" if each == NULL else each for each in rows]
        return (self._parse_plain if self._fields is None else self._parse_typed)(records, texts)

    def decode(
        self, lines: pa.Array, parsed: dict[str, pa.Array]
    ) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        """The columns in their own types, and for some, which records leave them unchanged."""
        columns, unchanged = dict.fromkeys(parsed, pa.nulls(len(lines))), {}
        for name in filter(self._needs, parsed):
            values = parsed[name]
            if (marks := self._placeholders.within(values)) is not None:
                unchanged[name] = marks
                values = pc.if_else(marks, pa.scalar(None, values.type), values)
            columns[name] = self._checked(lines, name, self._decoder(name, values), values)
        return columns, unchanged

    def _parse_plain(self, records: Sequence[Record], texts: list[Any]) -> dict[str, pa.Array]:
        block, table = as_block(self._file, records, texts, self._options), None
        if self.wire:
            with suppress(pa.ArrowException):
                table = block.parse(self.wire, "error")
        if table is None:
            self._in_python(records, texts)
            table = block.infer()
            self.wire = table.schema
        needed = table.select(list(filter(self._needs, table.column_names)))
        refuse_rounded_integers(block.line, block.text, needed, self._options)
        return columns_of(table)

    def _parse_typed(self, records: Sequence[Record], texts: list[Any]) -> dict[str, pa.Array]:
        assert self._fields is not None
        wanted = pa.schema(each for each in self.wire if self._needs(each.name))
        self._file.check_width(len(wanted), records[0].line)
        columns = dict.fromkeys(self._fields, pa.nulls(len(texts)))
        with suppress(pa.ArrowException):
            block = as_block(self._file, records, texts, self._options)
            return columns | columns_of(block.parse(wanted))
        # Arrow reads no maps, and no column that has both text and numbers.
        rows, lines = self._in_python(records, texts), pa.array([each.line for each in records])
        for field in wanted:
            convert = partial(_wire_array, self._fields[field.name], field.type)
            values = [row.get(field.name) for row in rows]
            columns[field.name] = self._checked(lines, field.name, convert, values)
        return columns

    def _in_python(self, records: Sequence[Record], texts: list[Any]) -> list[dict[str, Any]]:
        """The rows as Python parses them. What is no object is refused."""
        rows = []
        for record, text in zip(records, texts, strict=True):
            try:
                rows.append(_ROW.decode(text))
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                column = "before" if record.op == "d" else "after"
                raise self._file.refusal(
                    f"it is no row ({error})", FIX, record.line, column
                ) from None
        return rows

    def _decoder(self, name: str, values: pa.Array) -> Callable[[pa.Array], pa.Array]:
        # So --set can cast numbers that no decimal would hold.
        as_text = self._options.replaces(name)
        if self._fields is not None:
            schema = self._fields[name]
            return lambda some: decoded(some, schema, as_text)
        if values.type == VARIABLE_SCALE:
            return lambda some: variable_decimals(some, as_text)
        return lambda some: some

    def _checked(
        self, lines: pa.Array, name: str, convert: Callable[[Any], pa.Array], values: Any
    ) -> pa.Array:
        errors = []

        def fails(last: int) -> bool:
            try:
                convert(values[: last + 1])
            except _MISFIT as error:
                errors.append(str(error)[:200])
                return True
            return False

        with suppress(*_MISFIT):
            return convert(values)
        line = lines[bisect_left(range(len(values)), True, key=fails)].as_py()
        raise self._file.refusal(
            f"the value does not fit the column's type ({errors[-1]})",
            f"Fix the file, or go on without the column: add --except {name}. A number with too "
            f"many digits can be kept as text with --set {name}={name}.",
            line,
            name,
        )


def _wire_array(schema: Schema, type: pa.DataType, values: list[Any]) -> pa.Array:
    return pa.array([on_wire(each, schema) for each in values], type)


def as_block(
    file: InputFile, records: Sequence[Record], texts: list[Any], options: Options
) -> Block:
    """A text for each record, on the record's own line so that errors name that."""
    first = records[0].line
    if records[-1].line - first >= len(records):
        lines: list[Any] = [b""] * (records[-1].line - first + 1)
        for record, text in zip(records, texts, strict=True):
            lines[record.line - first] = text
        texts = lines
    return Block(file, first, b"\n".join(texts), options)


def columns_of(table: pa.Table) -> dict[str, pa.Array]:
    return {name: table[name].combine_chunks() for name in table.column_names}
