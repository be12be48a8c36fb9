"""Chooses a file's reader, and adds the columns that say where each record came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import closing

import pyarrow as pa

from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.schemas import IMPLIED
from tablewatch_cdc._sources.content import BLOCK_BYTES, CODECS, Content, InputFile, named_columns
from tablewatch_cdc._sources.dms import DmsFile

PARQUET, JSON, CSV = "Parquet", "JSON lines", "CSV"
_BY_SUFFIX = {"parquet": PARQUET, "csv": CSV, "tsv": CSV}
_BY_SUFFIX |= dict.fromkeys(["json", "jsonl", "ndjson"], JSON)
_SUFFIX = re.compile(rf"(?i)\.(\w+?)(?:{'|'.join(map(re.escape, CODECS))})?$")
_JSON_START = re.compile(rb"\s*(?:\{|\[\s*\{|null\s*(?:\{|null|$))")
_FILE, _ROW = "_file", "_row"


def format_by_name(name: str) -> str | None:
    match = _SUFFIX.search(name)
    return _BY_SUFFIX.get(match[1].lower()) if match else None


def format_of(file: InputFile) -> str:
    if file.magic == b"PAR1":
        return PARQUET
    if named := format_by_name(file.name):
        return named
    with closing(file.blocks(64 << 10)) as blocks:
        head = next((block for _, block in blocks if not block.isspace()), b"null")
    return JSON if _JSON_START.match(head) else CSV


def fetched(file: InputFile) -> InputFile:
    """Copy it from an object store, but for a large Parquet file, of which parts may do."""
    if file.size <= BLOCK_BYTES or format_by_name(file.name) != PARQUET:
        file.on_disk()
    return file


def read_file(file: InputFile, options: Options, known: pa.Schema) -> Content:
    with file.named_errors():
        content = _reader(format_of(file), options)(file, options, known)
        if options.feed == "dms" and len(content.schema):
            content = DmsFile(content, options, known)
    return with_places(content, options)


def with_places(content: Content, options: Options) -> Content:
    """With `_file` and `_row`, if an option names them and the file has none of its own."""
    added = sorted(named_columns(options) & {_FILE, _ROW} - set(lowered(content.schema.names)))
    return _WithPlaces(content, added) if added and len(content.schema) else content


def row_numbers(before: int, count: int) -> pa.Array:
    """Records are numbered from 1."""
    return pa.arange(before + 1, before + count + 1)


def _reader(format: str, options: Options) -> Callable[[InputFile, Options, pa.Schema], Content]:
    if options.feed == "debezium":
        from tablewatch_cdc._sources.debezium import DebeziumFile

        return DebeziumFile
    if format == PARQUET:
        from tablewatch_cdc._sources.parquet import ParquetFile

        return ParquetFile
    if format == CSV:
        from tablewatch_cdc._sources.csv_file import CsvFile

        return CsvFile
    from tablewatch_cdc._sources.json_lines import JsonLines

    return JsonLines


class _WithPlaces(Content):
    def __init__(self, inner: Content, added: list[str]) -> None:
        self.file, self.held, self._inner, self._added = inner.file, inner.held, inner, added
        types = {_FILE: pa.string(), _ROW: pa.int64()}
        fields = [pa.field(name, types[name], metadata={IMPLIED: b""}) for name in added]
        self.schema = pa.schema([*inner.schema, *fields])

    def batches(self) -> Iterator[pa.RecordBatch]:
        name, before = self.file.name.encode(errors="backslashreplace").decode(), 0
        for batch in self._inner.batches():
            values = {_FILE: pa.repeat(name, len(batch)), _ROW: row_numbers(before, len(batch))}
            for column in self._added:
                batch = batch.append_column(column, values[column])
            yield batch
            before += len(batch)

    def place(self, row: int) -> str:
        return self._inner.place(row)
