"""The quick way through a large file: Arrow parses whole records, on every core.

Most blocks of lines are like the one before them: one schema, and the same fields in each record.
A layout takes only such a block. Any other is read a record at a time, which also explains faults.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from itertools import compress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._sources.content import InputFile
from tablewatch_cdc._sources.debezium.envelopes import NULL, OPERATIONS, Changes, Record, changes
from tablewatch_cdc._sources.json_numbers import refuse_rounded_integers


class Layout:
    def __init__(
        self,
        file: InputFile,
        options: Options,
        sample: list[tuple[Record, bytes]],
        row: pa.Schema,
        source: pa.StructType,
        is_key: Callable[[str], bool],
    ) -> None:
        """`sample` has records of one schema, with their lines. Raises ValueError if none fits."""
        self._file, self._options, self._source = file, options, source
        self.first, text = sample[0]
        self._names, self._keys = row.names, list(filter(is_key, row.names))
        self._needed = list(filter(options.needs, row.names))
        self._is_wrapped = self.first.schema != NULL
        if self._is_wrapped:
            schema = bytes(self.first.schema)
            #: What each change starts with.
            self._start = text[: text.index(schema) + len(schema)] + b","
            if b'"payload"' in self._start[: -len(schema)]:
                raise ValueError("the schema comes last")
            others, row = {}, pa.schema(map(row.field, self._needed))
        else:
            self._start = text[: text.index(b":")]
            # With every field named, a new column is noticed.
            found = _parse(b"".join(text for _, text in sample), None, "infer").schema
            others = {each.name: each.type for each in found}
        known = {each.name: each.type for each in [*others.get("source", ()), *source]}
        own = {"before": pa.struct(row), "after": pa.struct(row), "op": pa.string()}
        envelope = others | own | {"source": pa.struct(known)}
        self._schema = pa.schema({"payload": pa.struct(envelope)} if self._is_wrapped else envelope)

    def parse(self, first: int, block: bytes) -> Changes | None:
        """None unless the block is like the sample."""
        try:
            return self._changes(first, io.BytesIO(block).readlines())
        except (pa.ArrowException, RefusedError):
            return None

    def _changes(self, first: int, lines: list[bytes]) -> Changes | None:
        start, fits = self._start, [line.startswith(self._start) for line in lines]
        numbers = pa.arange(first, first + len(lines))
        if not all(fits):
            rest = (
                each for each, fit in zip(enumerate(lines, first), fits, strict=True) if not fit
            )
            if changes(self._file, rest):
                return None
            numbers, lines = numbers.filter(pa.array(fits)), list(compress(lines, fits))
        if self._is_wrapped:
            text = b"{".join([b"", *(line[len(start) :] for line in lines)])
            records = _parse(text, self._schema, "ignore")["payload"].combine_chunks()
        else:
            table = _parse(text := b"".join(lines), self._schema, "error")
            refuse_rounded_integers(first, text, table.select(["before", "after"]), self._options)
            records = table.to_struct_array().combine_chunks()
        operations, source = pc.struct_field(records, "op"), pc.struct_field(records, "source")
        is_change = pc.is_in(operations, pa.array(OPERATIONS))
        if len(records) != len(lines) or is_change.false_count or source.null_count:
            return None
        before, after = (_fields(pc.struct_field(records, side)) for side in ("before", "after"))
        row, deletes = dict.fromkeys(self._names, pa.nulls(len(lines))), pc.equal(operations, "d")
        row |= {name: pc.if_else(deletes, before[name], after[name]) for name in self._needed}
        origin = {name: pc.struct_field(source, name) for name in self._source.names}
        return Changes(numbers, operations, origin, row, {key: before[key] for key in self._keys})


def _fields(values: pa.Array) -> dict[str, pa.Array]:
    return dict(zip(values.type.names, values.flatten(), strict=True))


def _parse(text: bytes, schema: pa.Schema | None, others: str) -> pa.Table:
    table = pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
        pyarrow.json.ParseOptions(schema, None, others),
    )
    table.validate(full=True)
    return table
