"""Parses a block of JSON lines with Arrow, and finds the line and column that it stumbles on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import groupby, islice
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.json

from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.types import is_moment, overlaid
from tablewatch_cdc._shape.columns import refusal
from tablewatch_cdc._sources.content import COLUMNS, InputFile

# Kafka's tombstones, which follow a delete and say nothing more.
_NULL_LINE = re.compile(rb"\n[ \t]*null(?=[ \t\r]*(?:\n|$))")
_KEY = re.compile(rb'"([^"]{0,200})"[ \t]*:')
_ARROWS_COLUMN = re.compile(r"Column\(/(.*)\) (.*) in row (\d+)", re.DOTALL)
# Arrow's parser takes no longer record, whatever its block size.
_ARROWS_BYTES = 999_000
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class Block:
    def __init__(self, file: InputFile, line: int, text: bytes, options: Options) -> None:
        self._file, self._options = file, options
        #: The number of its first line.
        self.line, self.text = line, _NULL_LINE.sub(b"\n", b"\n" + text)[1:]

    def records(self) -> Iterator[tuple[int, bytes]]:
        """Each record's text, after the number of its line."""
        return (each for each in enumerate(self.text.split(b"\n"), self.line) if each[1].strip())

    def parse(self, schema: pa.Schema | None = None, others: str = "ignore") -> pa.Table:
        """`others` is what Arrow does with a field that the schema lacks."""
        if self.text.isspace() or not self.text:
            return (schema or pa.schema([])).empty_table()
        try:
            return _by_arrow(self.text, schema, others)
        except pa.ArrowInvalid:
            if others != "ignore" or not any(_is_long(text) for _, text in self.records()):
                raise
        tables = []
        for is_long, run in groupby((text for _, text in self.records()), _is_long):
            if is_long:
                tables += [_by_python(text, schema) for text in run]
            else:
                tables.append(_by_arrow(b"\n".join(run), schema, others))
        return pa.concat_tables(tables, promote_options="permissive")

    def infer(self) -> pa.Table:
        """Parse it with no schema. A column that is not needed may hold anything."""
        # Arrow gives every row a place in every column, so names are counted first.
        if not self._has_many_names():
            with suppress(pa.ArrowException):
                return self.parse()
        unneeded = self._take_out_unneeded()
        if self._has_many_names():
            paths: set[tuple[str, ...]] = set()
            for line, text in self.records():
                paths.update(_paths(msgspec.json.decode(text)))
                self._file.check_width(len(paths), line)
        try:
            table = self.parse()
        except pa.ArrowException as error:
            raise self.explained(error) from None
        columns = dict(zip(table.column_names, table.columns, strict=True))
        return pa.table(columns | dict.fromkeys(unneeded, pa.nulls(len(table))))

    def explained(self, error: Exception) -> Exception:
        if not (match := _ARROWS_COLUMN.search(str(error))):
            return error
        line, _ = next(islice(self.records(), int(match[3]), None), (self.line, b""))
        column, *inner = match[1].split("/")
        fault = f"{match[2]}, at {'.'.join(inner)}" if inner else match[2]
        place = f"the file cannot be read at line {line}: "
        return refusal(fault, "Give it one type in the file", column, self._options, place)

    def _has_many_names(self) -> bool:
        return self.text.count(b":") > COLUMNS and len(set(_KEY.findall(self.text))) > COLUMNS

    def _take_out_unneeded(self) -> list[str]:
        """Give the names of as many as a schema may have. A line that is no object is refused."""
        lines, needs = self.text.split(b"\n"), dict[str, bool]()
        for line, text in self.records():
            try:
                fields = _FIELDS.decode(text)
                needs |= {name: self._options.needs(name) for name in fields if name not in needs}
                kept = {n: self._emptied(n, n, value) for n, value in fields.items() if needs[n]}
                text = text if kept == fields else msgspec.json.encode(kept)
                text.decode()
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise self._file.refusal(
                    f"the file cannot be read at line {line}: {error}",
                    "Give UTF-8 text with one JSON object a line, then run again.",
                ) from None
            lines[line - self.line] = text
        self.text = b"\n".join(lines)
        return [name for name, is_needed in needs.items() if not is_needed][:COLUMNS]

    def _emptied(self, column: str, path: str, value: msgspec.Raw) -> Any:
        """With null for the fields that are not needed."""
        if not self._options.needs_field(column, path):
            return None
        if memoryview(value)[0] != ord("{"):
            return value
        fields = _FIELDS.decode(value)
        kept = {name: self._emptied(column, f"{path}.{name}", v) for name, v in fields.items()}
        return value if kept == fields else kept


def _is_long(record: bytes) -> bool:
    return len(record) > _ARROWS_BYTES


def _by_arrow(text: bytes, schema: pa.Schema | None, others: str) -> pa.Table:
    table = pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(schema, None, "infer" if schema is None else others),
    )
    table.validate(full=True)
    if schema is None:
        # Arrow takes some texts for times, and whether it does can change from block to block.
        plain = overlaid(pa.struct(table.schema), pa.null(), _as_text)
        if plain != pa.struct(table.schema):
            return _by_arrow(text, pa.schema(plain), "ignore")
    return table


def _by_python(record: bytes, schema: pa.Schema | None) -> pa.Table:
    is_exact = schema is not None and "decimal" in str(schema.types)
    try:
        decoder = msgspec.json.Decoder(dict, float_hook=Decimal if is_exact else None)
        return pa.Table.from_pylist([decoder.decode(record)], schema)
    except (ValueError, TypeError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise pa.ArrowInvalid(str(error)[:200]) from None


def _paths(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _paths(inner, (*path, name))
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, path)
    else:
        yield path


def _as_text(type: pa.DataType, _: pa.DataType) -> pa.DataType:
    return pa.string() if is_moment(type) else type
