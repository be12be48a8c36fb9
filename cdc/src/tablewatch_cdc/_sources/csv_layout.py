"""Where a CSV file's header is and what separates its fields; and its lines, for errors.

DuckDB's own guess can take records for a title, or for comments, and pass over them. The options
name some of the columns, so the header is known for certain: it is the first line with one of them.
"""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TextIO

from tablewatch import ConfigError
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.feeds import DMS_OP
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._sources.content import LINE_BYTES, InputFile, named_columns
from tablewatch_cdc._sources.dms import is_load

CSV_OPTIONS = ("delimiter", "csv_columns")
_DELIMITERS = ",;\t|"
_TITLE_LINES = 50


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    #: The lines before the header, or before the first record if there is none.
    above: int
    has_header: bool
    #: The header has a space after each separator, so that one is no part of a value.
    is_spaced: bool = False
    #: The header has each name in quotes, so these do not tell empty text from null.
    quotes_all: bool = False


def check_delimiter(given: str | None) -> str | None:
    delimiter = "\t" if given in ("\\t", "tab") else given
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n\0'):
        raise ConfigError(f"--delimiter is {given!r}", "Give one character, or \\t for a tab.")
    return delimiter


def find_layout(file: InputFile, head: bytes, options: Options) -> Layout | None:
    """From the start of the file's text. None if it has no record and no header."""
    lines = [line.decode(errors="replace") for line in islice(_lines(head), 2 * _TITLE_LINES)]
    delimiters = check_delimiter(options.delimiter) or _DELIMITERS
    filled = [number for number, line in enumerate(lines) if line.strip(f'{delimiters} "\r\n')]
    if not filled and not head.strip(f'{delimiters} "\r\n'.encode()):
        return None
    first = filled[0] if filled else 0
    if "\0" in lines[first]:
        raise file.refusal(
            "this is neither Parquet nor UTF-8 text",
            "Save it as CSV or JSON lines in UTF-8. To leave it out, name the others by a glob.",
        )

    def readings(above: int) -> list[Layout]:
        return [_as_header(lines, above, each) for each in delimiters]

    named = named_columns(options)

    def merit(layout: Layout) -> tuple[int, int]:
        return len(named.intersection(lowered(layout.names))), len(layout.names)

    if options.csv_columns:
        return _without_header(file, readings(first), options)
    for above in filled[:_TITLE_LINES]:
        if merit(best := max(readings(above), key=merit))[0]:
            return best
    best = max(readings(first), key=merit)
    if options.assignments:
        return best
    raise file.refusal(
        f"the file has no column {options.keys[0]!r}, since no line is a header with that name; "
        f"this one has {', '.join(repr(name[:40]) for name in best.names[:20])}",
        "Check --key. If the file has no header, name its columns with --csv-columns; if "
        "something else separates them, give --delimiter.",
        first + 1,
    )


def _as_header(lines: list[str], above: int, delimiter: str) -> Layout:
    names = [name.strip() for name in next(_reader(lines[above:], delimiter))]
    pieces = lines[above].split(delimiter)
    is_spaced = all(piece.startswith(" ") for piece in pieces[1:])
    quotes_all = all(piece.lstrip().startswith('"') for piece in pieces)
    return Layout(delimiter, names, above, True, is_spaced, quotes_all)


def _without_header(file: InputFile, readings: list[Layout], options: Options) -> Layout:
    choices = [list(options.csv_columns)]
    if options.feed == "dms":
        own = [name for name in options.csv_columns if name.lower() != DMS_OP.lower()]
        # Only the files of a full load can lack the field.
        may_lack = not file.is_shared or is_load(file)
        choices = [[DMS_OP, *own], *[own] * may_lack]
    for reading in readings:
        for names in choices:
            if sorted(lowered(reading.names)) == sorted(lowered(names)):
                return reading
            if len(reading.names) == len(names):
                return Layout(reading.delimiter, names, reading.above, False)
    found = max(readings, key=lambda each: len(each.names))
    raise file.refusal(
        f"the line has {len(found.names)} fields, and there should be {len(choices[0])}: "
        f"{', '.join(choices[0][:50])}",
        "Name each column with --csv-columns, in the file's order.",
        found.above + 1,
    )


def records(path: str, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """The fields of each record, after its line. `path` starts where the layout's `above` ends."""
    with _open(path) as text:
        reader = _reader(text, layout.delimiter)
        if layout.has_header:
            next(reader)
        line = reader.line_num
        for fields in reader:
            yield layout.above + line + 1, fields
            line = reader.line_num


def tidied(path: str, layout: Layout) -> Iterator[bytes]:
    """With one kind of line ending and nothing in an empty row, which DuckDB insists on."""
    lines: list[str] = []

    def noted(line: str) -> str:
        lines.append(line)
        return line

    with _open(path) as text:
        # The reader only shows where a record ends, so that values stay as they are.
        with suppress(csv.Error):
            for _ in _reader(map(noted, text), layout.delimiter):
                record = "".join(lines).rstrip("\r\n")
                record = record if record.strip(f" \t{layout.delimiter}") else ""
                yield f"{record}\n".encode(errors="surrogateescape")
                lines.clear()
        yield from (line.encode(errors="surrogateescape") for line in chain(lines, text))


def find_fault(file: InputFile, path: str, layout: Layout) -> RefusedError | None:
    """DuckDB counts records where an editor counts lines, and names no column."""
    names, line = layout.names, layout.above
    with _open(path) as text:
        reader = _reader(text, layout.delimiter, strict=True)
        try:
            for fields in reader:
                for name, value in zip(names, fields, strict=False):
                    if value.encode(errors="ignore").decode() != value:
                        advice = "Save the file as UTF-8, then run again."
                        return file.refusal("the text is not UTF-8", advice, line + 1, name)
                if fields and (len(fields) < len(names) or any(fields[len(names) :])):
                    return _miscounted(file, line + 1, fields, layout)
                line = layout.above + reader.line_num
        except csv.Error:
            return file.refusal(
                "a quoted value does not end, or text follows its closing quote",
                'Write a quote within a value as "", then run again.',
                line + 1,
            )
    return None


def _miscounted(file: InputFile, line: int, fields: list[str], layout: Layout) -> RefusedError:
    names = layout.names
    problem = f"the line has {len(fields)} field{'s' * (len(fields) > 1)}, not {len(names)}"
    if len(fields) > len(names):
        advice = f"Put a value that has a {layout.delimiter!r} in double quotes, then run again."
        return file.refusal(f"{problem}, so some follow the column {names[-1]!r}", advice, line)
    return file.refusal(f"{problem}, so it lacks the column {names[len(fields)]!r}", line=line)


def _open(path: str) -> TextIO:
    return open(path, encoding="utf-8-sig", errors="surrogateescape", newline="")


def _lines(text: bytes) -> Iterator[bytes]:
    return (line for piece in io.BytesIO(text) for line in piece.splitlines(keepends=True))


def _reader(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES))
    return csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=delimiter != " ")
