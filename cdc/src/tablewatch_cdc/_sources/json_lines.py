"""The records of a JSON-lines file, a block of lines at a time.

It is read twice: first for the type that each column has over all blocks, then for the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.paths import leads_to
from tablewatch_cdc._model.types import INSTANT, LOCAL_TIME, overlaid, pruned, type_of
from tablewatch_cdc._shape.columns import canonical_schema
from tablewatch_cdc._shape.shaping_fields import has_field
from tablewatch_cdc._shape.shaping_plan import InputOptions
from tablewatch_cdc._sources.content import (
    BLOCK_BYTES,
    COLUMNS,
    Content,
    InputFile,
    is_ordering,
    named_columns,
    width,
)
from tablewatch_cdc._sources.json_blocks import Block
from tablewatch_cdc._sources.json_numbers import refuse_rounded_integers, with_room

_BLOCK_BYTES = BLOCK_BYTES


class JsonLines(Content):
    def __init__(self, file: InputFile, options: Options, known: pa.Schema) -> None:
        self.file, self._options = file, options
        self._known = {field.name.lower(): field.type for field in known}
        #: What Arrow makes of the columns that are needed, and of the others as far as it can.
        self._parsed, others = pa.schema([]), dict[str, pa.DataType]()
        #: The types from the target that some block did not fit.
        misfits: set[tuple[str, pa.DataType]] = set()
        names: dict[str, None] = {}
        only: tuple[Block, pa.Table] | None = None
        for number, block in enumerate(self._blocks()):
            table = self._survey(block, others)
            names |= dict.fromkeys(n for n in table.column_names if options.needs(n) or n in others)
            names |= dict.fromkeys(self._fields_left_out(table))
            table = table.select(list(filter(options.needs, table.column_names)))
            table = table.cast(pa.schema(map(self._needed_part, table.schema)))
            only = None if number else (block, table)
            misfits.update(self._misfits(block, table))
        #: JSON has few types. A column takes a better one if all its values fit.
        self._types = {
            field.name: type
            for field in self._parsed
            for type in reversed(self._candidates(field))
            if (field.name, type) not in misfits
        }
        types = {field.name: field.type for field in self._parsed} | self._types
        fields = [(name, types.get(name, pa.null())) for name in names]
        self.schema = canonical_schema(pa.schema(fields), options)
        self._rows = None if only is None else self._typed(*only)
        self.held = 0 if self._rows is None else self._rows.nbytes

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_rows": None}

    def batches(self) -> Iterator[pa.RecordBatch]:
        if self._rows is not None:
            yield from self._rows.to_batches()
            return
        for block in self._blocks():
            table = block.parse(self._parsed)
            self._refuse_rounding(block, table)
            yield from self._typed(block, table).to_batches()

    def place(self, row: int) -> str:
        lines = (line for block in self._blocks() for line, _ in block.records())
        return next((f"line {line}" for line in islice(lines, row - 1, None)), f"record {row}")

    def _survey(self, block: Block, others: dict[str, pa.DataType]) -> pa.Table:
        """Parse a block, and take its columns in."""
        options, named = self._options, named_columns(self._options)
        if len(self._parsed):
            # Most blocks are like those before them.
            with suppress(pa.ArrowException):
                return block.parse(
                    pa.schema({f.name: f.type for f in self._parsed} | others), "error"
                )
        table = block.infer()
        needed = []
        for field in table.schema:
            if options.needs(field.name):
                needed.append(self._needed_part(field))
                others.pop(field.name, None)
                if needed[-1] != field:
                    others[field.name] = field.type
            elif len(others) < COLUMNS or field.name.lower() in named:
                others[field.name] = field.type
        try:
            schemas = [self._parsed, pa.schema(needed)]
            self._parsed = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException:
            try:
                block.parse(pa.schema(_valued(pa.struct(self._parsed))))
            except pa.ArrowException as error:
                raise block.explained(error) from None
            raise
        self.file.check_width(width(self._parsed))
        return table

    def _needed_part(self, column: pa.Field) -> pa.Field:
        keeps = partial(self._options.needs_field, column.name)
        return column.with_type(pruned(column.type, column.name, keeps))

    def _fields_left_out(self, table: pa.Table) -> Iterator[str]:
        """Those that --except names and that are not read, lest they seem misspelt."""
        for path in self._options.except_columns:
            column, _, rest = path.partition(".")
            is_there = rest and has_field(type_of(table.schema, column), rest)
            if is_there and not self._options.needs_field(column, path):
                yield path

    def _misfits(self, block: Block, table: pa.Table) -> Iterator[tuple[str, pa.DataType]]:
        self._refuse_rounding(block, table)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if name.lower() in self._known:
                self._known[name.lower()] = with_room(self._known[name.lower()], column)
            for type in self._candidates(self._parsed.field(name)):
                try:
                    _converted(block, table, name, type)
                except pa.ArrowException:
                    yield name, type

    def _refuse_rounding(self, block: Block, table: pa.Table) -> None:
        options = self._options
        read = options.inputs if isinstance(options, InputOptions) else ()
        kept = table.select(
            [n for n in table.column_names if options.keeps(n) or leads_to(n, read)]
        )
        refuse_rounded_integers(block.line, block.text, kept, self._options)

    def _typed(self, block: Block, table: pa.Table) -> pa.Table:
        for name, type in self._types.items():
            index = table.schema.get_field_index(name)
            table = table.set_column(index, name, _converted(block, table, name, type))
        return table

    def _candidates(self, field: pa.Field) -> list[pa.DataType]:
        """The types that a column might take, best first."""
        parsed, old = field.type, self._known.get(field.name.lower(), pa.null())
        is_text = pa.types.is_string(parsed)
        if is_text and pa.types.is_null(old) and is_ordering(field.name, self._options):
            return [INSTANT, LOCAL_TIME]
        if pa.types.is_null(old) and self._with_times(field.name, parsed, INSTANT) != parsed:
            return [self._with_times(field.name, parsed, each) for each in (INSTANT, LOCAL_TIME)]
        if pa.types.is_null(parsed) or parsed == old:
            return []
        if is_text and pa.types.is_date(old):
            return [old, LOCAL_TIME]

        def as_known(type: pa.DataType, known: pa.DataType) -> pa.DataType:
            is_temporal = pa.types.is_string(type) and pa.types.is_temporal(known)
            return known if is_temporal or pa.types.is_decimal(known) else type

        return [type] if (type := overlaid(parsed, old, as_known)) != parsed else []

    def _with_times(self, path: str, type: pa.DataType, time: pa.DataType) -> pa.DataType:
        """With a type of time for each field of text that is a sequence, as for a column."""
        if pa.types.is_struct(type):
            return pa.struct(
                (f.name, self._with_times(f"{path}.{f.name}", f.type, time)) for f in type
            )
        is_open = not pa.types.is_string(self._known.get(path.lower(), pa.null()))
        is_time = pa.types.is_string(type) and is_open and is_ordering(path, self._options)
        return time if is_time else type

    def _blocks(self) -> Iterator[Block]:
        return (Block(self.file, *each, self._options) for each in self.file.blocks(_BLOCK_BYTES))


def _valued(type: pa.DataType) -> pa.DataType:
    """Without the fields that have only been null, and so may yet be anything."""
    if not pa.types.is_struct(type):
        return type
    return pa.struct([(f.name, _valued(f.type)) for f in type if not pa.types.is_null(f.type)])


def _converted(block: Block, table: pa.Table, name: str, type: pa.DataType) -> pa.ChunkedArray:
    def exact(parsed: pa.DataType, wanted: pa.DataType) -> pa.DataType:
        return wanted if pa.types.is_decimal(wanted) and not pa.types.is_string(parsed) else parsed

    parsed = table.schema.field(name).type
    # By way of a double, a decimal would lose all but 15 or so of its digits.
    if (direct := overlaid(parsed, type, exact)) != parsed:
        table = block.parse(pa.schema([(name, direct)]))
    return table[name].cast(type)
