"""The records of a CSV file, through DuckDB's reader, which gives every value as text.

Like JSON lines it is read twice, first for its types and then for its rows, unless it is small.
"""

from __future__ import annotations

import glob
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial, reduce
from itertools import islice
from typing import Any, NoReturn

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from tablewatch_cdc._model.feeds import UNCHANGED
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._shape.columns import refusal
from tablewatch_cdc._sources.content import (
    BLOCK_BYTES,
    LINE_BYTES,
    Content,
    InputFile,
    is_ordering,
)
from tablewatch_cdc._sources.csv_layout import Layout, find_fault, find_layout, records, tidied
from tablewatch_cdc._sources.csv_types import Column, converted, is_spelled

_READ = """
    FROM read_csv(
        $path, columns = $columns, delim = $delimiter, header = $header, nullstr = $nulls,
        max_line_size = $longest, buffer_size = 2 * $longest, quote = '"', escape = '"',
        allow_quoted_nulls = $quotes_all, auto_detect = false, compression = 'none',
        hive_partitioning = false
    )
"""


class CsvFile(Content):
    def __init__(self, file: InputFile, options: Options, known: pa.Schema) -> None:
        self.file, self._options, self.schema = file, options, pa.schema([])
        self._rows: list[pa.RecordBatch] | None = []
        #: The text from the header on, as a file; its size; and about how many lines make a block.
        self._text: tuple[str, int, int] | None = None
        with closing(file.blocks()) as blocks:
            layout = find_layout(file, next(blocks, (1, b""))[1], options)
            if layout is None and any(block.strip() for _, block in blocks):
                raise file.refusal("the file starts with megabytes of empty rows", "Delete them.")
        if layout is None:
            return
        self._layout: Layout = layout
        names = list(filter(None, layout.names))
        needed = Counter(name.lower() for name in names if options.needs(name))
        file.check_width(needed.total(), layout.above + 1)
        for name in (name for name in names if needed[name.lower()] > 1):
            problem = f"the header has several columns named {name!r}, in some letter case"
            raise file.refusal(problem, "Rename all but one, then run again.", layout.above + 1)

        types = {field.name.lower(): field.type for field in known}
        #: By their places in a line.
        columns = {
            index: Column(
                types.get(name.lower(), pa.null()),
                is_ordering(name, options) and not options.sequence_as,
                partial(self._refuse, name),
            )
            for index, name in enumerate(layout.names)
            if name.lower() in needed
        }
        fixed = lowered([*options.keys, *options.sequence_by, *options.tiebreak])
        #: Those that are to have a type in which the value of --unchanged-when has no place.
        self._partial = [
            index
            for index, name in enumerate(lowered(layout.names))
            if options.unchanged_when is not None and index in columns and name not in fixed
            if is_spelled(types.get(name, pa.null()))
        ]
        texts, before = [], 0
        for text in self._texts():
            for index, column in columns.items():
                column.add(self._values(text, index), before)
            self._refuse_unnamed(text, before)
            texts += [text] * self._is_small()
            before += len(text)
        self._types = {index: column.type for index, column in columns.items()}
        named = {n: self._types.get(i, pa.null()) for i, n in enumerate(layout.names) if n}
        marks = {UNCHANGED: pa.list_(pa.string())} if self._partial else {}
        self.schema = pa.schema(named | marks)
        self._rows = list(map(self._typed, texts)) if self._is_small() else None
        self.held = sum(batch.nbytes for batch in self._rows or ())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_text": None, "_rows": None}

    def batches(self) -> Iterator[pa.RecordBatch]:
        return map(self._typed, self._texts()) if self._rows is None else iter(self._rows)

    def place(self, row: int) -> str:
        found = records(self._prepared()[0], self._layout)
        lines = (line for line, fields in found if not set(fields) <= {"", *self._nulls()})
        return next((f"line {line}" for line in islice(lines, row - 1, None)), f"record {row}")

    def _texts(self) -> Iterator[pa.RecordBatch]:
        """Every field as text, without the rows that are empty."""
        layout, (path, size, lines) = self._layout, self._prepared()
        longest = min(size, LINE_BYTES) + 1024
        arguments = {
            "path": glob.escape(path),
            "columns": {f"c{index}": "VARCHAR" for index in range(len(layout.names))},
            "delimiter": layout.delimiter,
            "header": layout.has_header,
            "nulls": self._nulls(),
            "longest": longest,
            "quotes_all": layout.quotes_all,
        }
        try:
            with closing(_database().cursor()) as cursor:
                rows = cursor.sql(_READ, params=arguments).to_arrow_reader(lines)
                yield from map(
                    _without_empty_rows, map(_unspaced, rows) if layout.is_spaced else rows
                )
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            reason = str(error).partition("\n")[0]
            fault = find_fault(self.file, path, layout)
            raise fault or self.file.refusal(f"the file cannot be read ({reason})") from None

    def _prepared(self) -> tuple[str, int, int]:
        """Going through the blocks holds the file to the limits, before DuckDB sees it."""
        if self._text is None:
            layout, file = self._layout, self.file
            path = file.scratch(self._blocks()) if layout.above or file.codec() else ""
            empty_row = re.compile(rf"\n[ \t{re.escape(layout.delimiter)}]+\r?(?:\n|$)".encode())
            size = lines = returns = 0
            has_empty_rows = False
            for block in self._blocks():
                size, lines = size + len(block), lines + block.count(b"\n")
                returns += block.count(b"\r")
                has_empty_rows = has_empty_rows or bool(empty_row.search(b"\n" + block))
            path = path or file.on_disk()
            if has_empty_rows or (lines and returns not in (0, lines)):
                path = file.scratch(tidied(path, layout))
            self._text = path, size, _batch_rows(size, lines)
        return self._text

    def _blocks(self) -> Iterator[bytes]:
        """The text from the header on."""
        for line, block in self.file.blocks():
            if line == 1 and self._layout.above:
                block = b"".join(block.splitlines(keepends=True)[self._layout.above :])
            yield block

    def _is_small(self) -> bool:
        return self._prepared()[1] <= BLOCK_BYTES

    def _nulls(self) -> list[str]:
        return ["", "NULL"] if self._options.feed == "dms" else [""]

    def _typed(self, text: pa.RecordBatch) -> pa.RecordBatch:
        names, types = self._layout.names, self._types.items()
        columns = {names[n]: converted(self._values(text, n), type) for n, type in types}
        if self._partial:
            columns[UNCHANGED] = _listed(
                {names[n]: self._is_unchanged(text, n) for n in self._partial}
            )
        return pa.record_batch(columns) if columns else text

    def _values(self, text: pa.RecordBatch, index: int) -> pa.Array:
        if index not in self._partial:
            return text.column(index)
        return pc.if_else(self._is_unchanged(text, index), None, text.column(index))

    def _is_unchanged(self, text: pa.RecordBatch, index: int) -> pa.Array:
        return pc.equal(text.column(index), self._options.unchanged_when).fill_null(False)

    def _refuse_unnamed(self, text: pa.RecordBatch, before: int) -> None:
        """A spreadsheet may save columns that have neither a name nor values."""
        if self._options.columns is not None:
            return
        for index in (index for index, name in enumerate(self._layout.names) if not name):
            if (row := pc.index(_is_filled(text.column(index)), True).as_py()) >= 0:
                raise self.file.refusal(
                    f"{self.place(before + row + 1)}: column {index + 1} has a value, and no name",
                    "Name it in the header, or choose the others with --column.",
                )

    def _refuse(self, column: str, row: int, fault: str, cure: str) -> NoReturn:
        raise refusal(fault, cure, column, self._options, f"{self.place(row)}: ")


def _batch_rows(size: int, lines: int) -> int:
    """About as many as a block has."""
    return max(min(BLOCK_BYTES * lines // (size + 1), 1 << 17), 1) if lines else 1 << 17


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Shared, since making one takes longer than a small file. With no threads, it can fork."""
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _listed(marks: dict[str, pa.Array]) -> pa.Array:
    """For each row, the names that are marked in it."""
    rows = [pc.indices_nonzero(each) for each in marks.values()]
    names = pa.concat_arrays([pa.repeat(n, len(at)) for n, at in zip(marks, rows, strict=True)])
    ends = pc.cumulative_sum(reduce(pc.add, (each.cast(pa.int32()) for each in marks.values())))
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), ends])
    return pa.ListArray.from_arrays(offsets, names.take(pc.sort_indices(pa.concat_arrays(rows))))


def _is_filled(text: pa.Array) -> pa.Array:
    return pc.not_equal(text, "").fill_null(False)


def _unspaced(text: pa.RecordBatch) -> pa.RecordBatch:
    later = (
        pc.if_else(
            pc.equal(each, " "),
            None,
            pc.replace_substring_regex(each, "^ ", "", max_replacements=1),
        )
        for each in text.columns[1:]
    )
    return pa.record_batch([text.column(0), *later], schema=text.schema)


def _without_empty_rows(text: pa.RecordBatch) -> pa.RecordBatch:
    if pc.all(_is_filled(text.column(0))).as_py():
        return text
    return text.filter(reduce(pc.or_, map(_is_filled, text.columns)))
