"""Parquet and JSON-lines files as feeds. A file has no position: the log knows its changes."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from tablewatch import Table
from tablewatch.plugin import describe_error, open_storage
from tablewatch.targets import Folder
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.schemas import Schemas
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.types import times_as_text
from tablewatch_cdc._sources.base import Rows, canonical_schema, conformed
from tablewatch_cdc._sources.json_numbers import refuse_rounded_integers
from tablewatch_cdc._target.stored import describe_file

# A line of JSON must fit in one block.
_BLOCK_BYTES = 16 << 20
_INSTANT = pa.timestamp("us", "UTC")
_TIMES = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in ("UTC", None)]
_PLAIN = ("NONE", "STRING", "DATE", "DECIMAL")


def read_file(source: Table, options: Options, state: TargetState | None) -> Rows | None:
    """None for a JSON file without records, which says nothing even of its columns."""
    with _errors(source):
        info = source.storage.stat("")
        if info and info.size >= 4 and source.storage.read("", 0, 4) == b"PAR1":
            return _ParquetRows(source, options)
        known = Schemas(state).source if state else pa.schema([])
        with _local_copy(source) as path:
            table = _read_json(path, known)
            if table is None:
                return None
            kept = [name for name in table.column_names if options.keeps(name)]
            refuse_rounded_integers(path, table.select(kept), source.url)
    for index, field in enumerate(table.schema):
        column = _typed(table.column(index), field.name, options, known)
        table = table.set_column(index, field.name, column)
    return _ArrowRows(table, options)


class _ArrowRows(Rows):
    def __init__(self, table: pa.Table, options: Options) -> None:
        self._table = table
        self.schema = canonical_schema(table.schema, options)

    def load(self, engine: Engine) -> str:
        return engine.load(conformed(self._table.to_batches(), self.schema), self.schema)


class _ParquetRows(Rows):
    def __init__(self, source: Table, options: Options) -> None:
        self._source, self._folder = source, Folder(source.storage)
        footer = describe_file(self._folder.location, self._folder.open).footer
        leaves = [footer.schema.column(index) for index in range(footer.num_columns)]
        # Spark and Hive write instants this way, and Arrow takes them for local times.
        instants = {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}
        fields = [
            field.with_type(_INSTANT) if field.name in instants else field
            for field in footer.schema.to_arrow_schema()
        ]
        self.schema = canonical_schema(pa.schema(fields), options)
        self._is_plain = all(map(_is_plain, leaves)) and pa.null() not in self.schema.types

    def load(self, engine: Engine) -> str:
        if self._is_plain:
            return engine.scan([self._folder.location], self.schema, self._folder.open)
        with (
            _errors(self._source),
            _local_copy(self._source) as path,
            pq.ParquetFile(path, coerce_int96_timestamp_unit="us") as file,
        ):
            return engine.load(conformed(file.iter_batches(), self.schema), self.schema)


def _is_plain(leaf: pq.ColumnSchema) -> bool:
    """Whether every engine reads the column as its canonical type, with nothing lost."""
    type = leaf.logical_type
    if type.type == "NONE":
        return leaf.physical_type not in ("INT96", "FIXED_LEN_BYTE_ARRAY")
    described = str(type)
    in_micros = type.type == "TIMESTAMP" and "microseconds" in described
    return type.type in _PLAIN or in_micros or "isSigned=true" in described


def _read_json(path: str, known: pa.Schema) -> pa.Table | None:
    def read(schema: pa.Schema | None) -> pa.Table:
        return pyarrow.json.read_json(
            path,
            pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )

    try:
        table = read(None)
    except pa.ArrowInvalid as error:
        if "Empty JSON" in str(error):
            return None
        _refuse_bad_line(path)
        raise
    # Arrow takes some texts for times, and whether it does can change from file to file.
    with suppress(TypeError):
        plain = pa.schema([(field.name, times_as_text(field.type)) for field in table.schema])
        table = table if plain == table.schema else read(plain)
    # By way of a double, a decimal would lose all but 15 or so of its digits.
    decimals = {each.name.lower(): each.type for each in known if pa.types.is_decimal(each.type)}
    for index, field in enumerate(table.schema):
        if pa.types.is_floating(field.type) and (type := decimals.get(field.name.lower())):
            with suppress(pa.ArrowInvalid):
                table = read(table.schema.set(index, field.with_type(type)))
    table.validate(full=True)
    return table if table.num_columns else None


def _refuse_bad_line(path: str) -> None:
    """Arrow does not say which line it could not parse."""
    with io.BufferedReader(pa.input_stream(path)) as lines:
        for number, line in enumerate(lines, 1):
            try:
                msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8).strip() or b"{}", type=dict)
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                raise pa.ArrowInvalid(f"line {number}: {error}") from None


def _typed(
    column: pa.ChunkedArray, name: str, options: Options, known: pa.Schema
) -> pa.ChunkedArray:
    """JSON has few types. A column takes the one it has in the target, if its values fit."""
    old = next((field.type for field in known if field.name.lower() == name.lower()), pa.null())
    is_text = pa.types.is_string(column.type)
    if pa.types.is_decimal(old) or (is_text and pa.types.is_temporal(old)):
        with suppress(pa.ArrowException):
            return column.cast(pa.string()).cast(old)
    if is_text and pa.types.is_null(old) and name.lower() in map(str.lower, options.sequence_by):
        # As text, times with different offsets or numbers of digits would sort wrongly.
        for type in _TIMES:
            with suppress(pa.ArrowInvalid):
                return column.cast(type)
    return column


@contextmanager
def _local_copy(source: Table) -> Iterator[str]:
    if source.storage.local_path:
        yield source.storage.local_path
        return
    folder, _, name = source.location.rpartition("/")
    with open_storage(folder, source.storage_options).local_copy(name) as path:
        yield path


@contextmanager
def _errors(source: Table) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ApplyError(
            f"the file cannot be read ({describe_error(error).partition(': ')[2]})",
            "Give Parquet, or UTF-8 text with one JSON object a line and one type a column.",
            source.url,
        ) from None
