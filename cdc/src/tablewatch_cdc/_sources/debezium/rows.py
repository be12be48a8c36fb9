"""The `before` or `after` of some records, as columns."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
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

_ROW = msgspec.json.Decoder(dict[str, Any] | None, float_hook=Decimal)
_SCHEMA = msgspec.json.Decoder(Schema)
_MISFIT = (pa.ArrowException, ArithmeticError, KeyError, TypeError, ValueError)


class Rows:
    """Reads the rows of records that have one schema, or none."""

    def __init__(self, file: InputFile, options: Options, first: Record) -> None:
        self._file, self._options = file, options
        self._placeholders = Placeholders(*filter(None, [DEFAULT, options.unchanged_when]))
        #: Without the wrapper: what Arrow made of the last rows that were read with some options.
        self._inferred: dict[str, pa.Schema] = {}
        self._fields: dict[str, Schema] | None = None
        if first.schema != NULL:
            try:
                envelope = {each.field: each for each in _SCHEMA.decode(first.schema).fields}
                self._fields = {each.field: each for each in envelope["after"].fields}
                self._wire = pa.schema(wire_type(envelope["after"]))
            except (msgspec.DecodeError, RecursionError, KeyError, TypeError) as error:
                problem = f"it does not describe the row in `after` ({error})"
                raise file.refusal(problem, FIX, first.line, "schema") from None

    def read(
        self, records: Sequence[Record], rows: Sequence[Raw], options: Options
    ) -> tuple[dict[str, pa.Array], dict[str, pa.Array]]:
        """The columns, null unless `options` need them, and where some are left unchanged."""
        texts = [b"{}" if each == NULL else each for each in rows]
        parse = self._parse_plain if self._fields is None else self._parse_typed
        columns, unchanged = parse(records, texts, options), {}
        for name, values in columns.items():
            if not options.needs(name):
                columns[name] = pa.nulls(len(texts))
                continue
            if (marks := self._placeholders.within(values)) is not None:
                unchanged[name] = marks
                values = pc.if_else(marks, pa.scalar(None, values.type), values)
            columns[name] = self._checked(records, name, self._decoder(name, values), values)
        return columns, unchanged

    def _parse_plain(
        self, records: Sequence[Record], texts: list[Any], options: Options
    ) -> dict[str, pa.Array]:
        block, table = as_block(self._file, records, texts, options), None
        if options.text in self._inferred:
            with suppress(pa.ArrowException):
                table = block.parse(self._inferred[options.text], "error")
        if table is None:
            self._refuse_other_values(records, texts)
            table = block.infer()
            self._inferred[options.text] = table.schema
        needed = table.select(list(filter(options.needs, table.column_names)))
        refuse_rounded_integers(block.line, block.text, needed, options)
        return columns_of(table)

    def _parse_typed(
        self, records: Sequence[Record], texts: list[Any], options: Options
    ) -> dict[str, pa.Array]:
        assert self._fields is not None
        wanted = pa.schema(each for each in self._wire if options.needs(each.name))
        self._file.check_width(len(wanted), records[0].line)
        absent = dict.fromkeys(self._fields, pa.nulls(len(texts)))
        with suppress(pa.ArrowException):
            return absent | columns_of(as_block(self._file, records, texts, options).parse(wanted))
        # Arrow reads no maps, and no column that has both text and numbers.
        rows = self._refuse_other_values(records, texts)
        for field in wanted:

            def convert(values: list[Any], field: pa.Field = field) -> pa.Array:
                assert self._fields
                return pa.array([on_wire(v, self._fields[field.name]) for v in values], field.type)

            values = [row.get(field.name) for row in rows]
            absent[field.name] = self._checked(records, field.name, convert, values)
        return absent

    def _refuse_other_values(self, records: Sequence[Record], texts: list[Any]) -> list[Any]:
        """Give each row as Python parses it."""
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
        self, records: Sequence[Record], name: str, convert: Callable[[Any], pa.Array], values: Any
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
        record = records[bisect_left(range(len(values)), True, key=fails)]
        raise self._file.refusal(
            f"the value does not fit the column's type ({errors[-1]})",
            f"Fix the file, or go on without the column: add --except {name}. A number with too "
            f"many digits can be kept as text with --set {name}={name}.",
            record.line,
            name,
        )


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
