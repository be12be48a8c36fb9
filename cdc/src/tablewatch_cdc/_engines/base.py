"""What the rules need of an engine. The rows of a relation stay in the engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Literal

import pyarrow as pa

from tablewatch import ChangeSet
from tablewatch.targets import NewFile
from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.types import is_moment

#: What `scan` can add to a row: the number of its file, and its position there, from 0.
FILE, ROW = "__tw_file", "__tw_row"
#: The column by which `write` tells which bin a row is for.
HOME = "__tw_home"
#: About the most that a file of a target holds. A change of one row can cost as much.
FILE_ROWS, FILE_BYTES = 100_000, 64 << 20
_CHUNK_BYTES = 32 << 20

#: Reaches a file's location, for an engine that cannot do so itself.
Open = Callable[[str, Literal["rb", "wb"]], AbstractContextManager[BinaryIO]]
Produce = Callable[[], Iterable[pa.RecordBatch]]
#: Makes rows of rows. It may be called many times, each time with any part of them.
Transform = Callable[[Iterator[pa.RecordBatch]], Iterable[pa.RecordBatch]]
#: A query that takes each key's rows on their own.
KeyRule = Callable[[Relation], Relation]
#: Gives the rows that have one of some homes, with `HOME`.
RowsOf = Callable[[Sequence[int]], Relation]


@dataclass(frozen=True)
class Bin:
    """Rows that are written to files of their own."""

    homes: Sequence[int]
    #: The columns by whose order the rows are cut into files, if that matters.
    order_by: Sequence[str] = ()
    #: The rows for each file, and so how many files there should be. None sets no limit.
    file_rows: int | None = None
    files: int = 1
    partition: Mapping[str, pa.Scalar] = field(default_factory=dict)


class Engine(ABC):
    """Serves one batch."""

    dialect: Dialect
    #: Its work is done by other processes.
    has_workers = False

    @abstractmethod
    def scan(
        self, locations: Sequence[str], schema: pa.Schema, open: Open, numbers: Sequence[int] = ()
    ) -> Relation:
        """Parquet files as a relation. A column that a file lacks is null.

        Given the files' `numbers`, it also has `FILE` and `ROW`.
        """

    @abstractmethod
    def load(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Relation:
        """Take in a stream of rows, a chunk at a time."""

    @abstractmethod
    def transform(self, query: Relation, function: Transform, schema: pa.Schema) -> Relation:
        """Keep what a function makes of a query's rows. It is pickled and may run elsewhere.

        It gives batches of `schema`. A `TablewatchError` that it raises is raised here.
        """

    @abstractmethod
    def view(self, query: Relation) -> Relation:
        """Name a query."""

    @abstractmethod
    def keep(self, query: Relation) -> Relation:
        """Run a query, and name its result."""

    @abstractmethod
    def fetch(self, query: Relation) -> pa.Table:
        """Run a query whose result is small: counts, bounds, positions or a few keys."""

    @abstractmethod
    def write(
        self, bins: Sequence[Bin], rows_of: RowsOf, schema: pa.Schema, folder: str, open: Open
    ) -> list[list[NewFile]]:
        """Write each bin as new Parquet files under a folder. None of them is empty."""

    @abstractmethod
    def close(self) -> None: ...

    def keep_by_key(self, rule: KeyRule, rows: Relation, keys: str) -> Relation:
        """Keep what a rule makes of some rows. It could be given some of the keys at a time."""
        return self.keep(rule(rows))

    def load_all(self, producers: Sequence[Produce], schema: pa.Schema) -> Relation:
        """Like `load`. Producers are pickled, and may run elsewhere, side by side or twice.

        The error of the first one that fails is raised here.
        """
        return self.load((batch for produce in producers for batch in produce()), schema)

    def load_changes(
        self, changes: ChangeSet, arguments: Mapping[str, Any], to: Transform, schema: pa.Schema
    ) -> Relation | None:
        """Have workers read a change set, and transform its rows. None if they cannot.

        `arguments` are those of `ChangeSet.read`.
        """
        return None

    def rows(self, query: Relation) -> list[tuple[Any, ...]]:
        """Like `fetch`, in no order. Dates and timestamps are numbers: see `_model.values`."""
        return as_rows(self.fetch(query))

    def count(self, relation: Relation) -> int:
        return int(self.rows(select("count(*)", relation))[0][0])

    def empty(self, schema: pa.Schema) -> Relation:
        nulls = self.dialect.widened(pa.schema([]), schema) | dict.fromkeys(
            [FILE, ROW], "CAST(0 AS BIGINT)"
        )
        return select(self.dialect.named(nulls), Relation("(SELECT 1)"), "false")


def as_rows(table: pa.Table) -> list[tuple[Any, ...]]:
    columns = [
        each.cast(f"int{each.type.bit_width}") if is_moment(each.type) else each
        for each in table.columns
    ]
    return list(zip(*(each.to_pylist() for each in columns), strict=True))


def chunks(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= _CHUNK_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if size:
        yield pa.Table.from_batches(waiting)
