"""The records of one or more files, as one delivery."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa

from tablewatch.targets import CommitConflictError
from tablewatch_cdc._engines.base import FILE, ROW, Engine
from tablewatch_cdc._engines.sql import Relation
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.schemas import source_columns
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._model.types import is_moment, overlaid, widen
from tablewatch_cdc._shape.columns import refusal
from tablewatch_cdc._sources.base import Delivery, Take, needed
from tablewatch_cdc._sources.content import COLUMNS, Content, first_misfit, named_columns
from tablewatch_cdc._sources.parquet import ParquetFile
from tablewatch_cdc._sources.readers import row_numbers
from tablewatch_cdc._sources.tracing import traced

#: Gives the state with the source's position after a batch.
Advance = Callable[[TargetState, Summary], TargetState]


class FileBatch(Delivery):
    def __init__(self, state: TargetState | None, options: Options) -> None:
        self._options, self.contents = options, list[Content]()
        self.located = bool(options.assignments or options.where)
        self.schema = pa.schema([])
        # What --set replaces must reach it as the file has it, in every run alike.
        held = (field for field in source_columns(state) if not options.replaces(field.name))
        self._held = {field.name.lower(): field for field in held}
        #: The types for the next file's reader: the target's, as these files leave them.
        self.known = pa.schema(self._held.values())
        self._is_closed = False
        self._advance: Advance = lambda state, counts: state

    def add(self, content: Content) -> bool:
        """False if the file needs a batch of its own, as when a column has another type there."""
        last = self.contents[-1].schema if self.contents else None
        if len(content.schema) and content.schema != last:
            fields = _worth_knowing(content.schema, self._options)
            if len(self.schema):
                merged = _merged(self.schema, fields)
                if self._is_closed or merged is None or self._conflicts(fields):
                    return False
                self.schema = merged
            else:
                # A file that the target may refuse goes alone, so that the refusal names it.
                self.schema, self._is_closed = pa.schema(fields), self._conflicts(fields)
            self.known = pa.schema(self._known_types().values())
        self.contents.append(content)
        return True

    def give(self, take: Take, advance: Advance | None = None) -> None:
        """Files that say nothing even of their columns are no batch."""
        self._advance = advance or self._advance
        self.contents = [content for content in self.contents if len(content.schema)]
        if not self.contents:
            return
        self.name = self.contents[0].file.url if self.contents[0].file.is_shared else ""
        try:
            take(self)
        except CommitConflictError:
            raise
        except Exception as error:
            raise traced(error, self.contents, self._options) from None

    def load(self, engine: Engine) -> Relation:
        wanted, contents = needed(self.schema, self._options), self.contents
        is_shared = all(content.file.is_shared for content in contents)
        is_plain = all(isinstance(each, ParquetFile) and each.is_plain for each in contents)
        if is_shared and is_plain and all(each.schema == self.schema for each in contents):
            files = {content.file.location: content.file for content in contents}
            numbers = range(len(files) * self.located)
            return engine.scan(list(files), wanted, lambda at, _: files[at].open(), numbers)
        if self.located:
            wanted = pa.schema([*wanted, (FILE, pa.int64()), (ROW, pa.int64())])
        producers = [partial(_rows, *each, wanted, self._options) for each in enumerate(contents)]
        if is_shared:
            return engine.load_all(producers, wanted)
        return engine.load((batch for produce in producers for batch in produce()), wanted)

    def advance(self, state: TargetState, counts: Summary) -> TargetState:
        counts.files = len(self.contents)
        return self._advance(state, counts)

    def place(self, file: int, row: int) -> tuple[str, str]:
        return self.contents[file].file.url, self.contents[file].place(row + 1)

    def _conflicts(self, fields: list[pa.Field]) -> bool:
        for field in fields:
            old = self._held.get(field.name.lower(), field).type
            try:
                widen(old, field.type)
            except TypeError:
                if not (is_moment(old) and pa.types.is_string(field.type)):
                    return True
        return False

    def _known_types(self) -> dict[str, pa.Field]:
        known = dict(self._held)
        for field in self.schema:
            name = field.name.lower()
            is_new = name not in known or pa.types.is_null(known[name].type)
            if is_new and not self._options.replaces(name):
                known[name] = field
        return known


def _worth_knowing(schema: pa.Schema, options: Options) -> list[pa.Field]:
    """The target's state lists the columns that are left out too, but not by the thousand."""
    if len(schema) <= COLUMNS:
        return list(schema)
    named = named_columns(options)
    return [field for field in schema if options.needs(field.name) or field.name.lower() in named]


def _merged(schema: pa.Schema, more: list[pa.Field]) -> pa.Schema | None:
    """None unless Arrow can cast the rows of both to it, and lose nothing."""
    fields = {field.name.lower(): field for field in schema}
    if len(fields) < len(schema) or len({field.name.lower() for field in more}) < len(more):
        return None
    for field in more:
        old = fields.setdefault(field.name.lower(), field)
        try:
            type = widen(old.type, field.type)
        except TypeError:
            return None
        # Arrow matches a struct's fields in their own letter case only.
        if not _spellings(field.type) <= _spellings(type):
            return None
        fields[field.name.lower()] = old.with_type(type)
    return pa.schema(fields.values()) if len(fields) <= COLUMNS else None


def _spellings(type: pa.DataType, path: tuple[str, ...] = ()) -> set[tuple[str, ...]]:
    inner = map(type.field, range(type.num_fields))
    return {path}.union(*(_spellings(each.type, (*path, each.name)) for each in inner))


def _cast(values: pa.Array, type: pa.DataType) -> pa.Array:
    def decodable(leaf: pa.DataType, _: pa.DataType) -> pa.DataType:
        # Polars gives categories as views, which Arrow cannot decode.
        is_views = pa.types.is_dictionary(leaf) and leaf.value_type == pa.string_view()
        return pa.dictionary(leaf.index_type, pa.string()) if is_views else leaf

    if values.type == type:
        return values
    if "string_view" in str(values.type):
        values = values.cast(overlaid(values.type, type, decodable))
    return values.cast(type)


def _rows(
    number: int, content: Content, wanted: pa.Schema, options: Options
) -> Iterator[pa.RecordBatch]:
    """A file's records with the batch's columns. A cast that would lose something is refused."""
    own = {f.name.lower(): f.name for f in content.schema if not pa.types.is_null(f.type)}
    before = 0
    with content.file.named_errors():
        for batch in content.batches():
            columns = []
            for field, name in zip(wanted, lowered(wanted.names), strict=True):
                if name in own:
                    values = batch.column(own[name])
                elif name == FILE:
                    values = pa.repeat(number, len(batch))
                elif name == ROW:
                    values = row_numbers(before - 1, len(batch))
                else:
                    values = pa.nulls(len(batch), field.type)
                try:
                    columns.append(_cast(values, field.type))
                except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                    row = before + first_misfit(values, partial(_cast, type=field.type)) + 1
                    fault, cure = f"does not fit {field.type} ({error})", "Round or cast it"
                    place = f"{content.place(row)}: "
                    raise refusal(
                        fault, f"{cure} in the source", field.name, options, place
                    ) from None
            yield pa.record_batch(columns, schema=wanted)
            before += len(batch)
