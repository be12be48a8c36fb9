"""What the rules need of an engine. The rows of a relation stay in the engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, Literal

import pyarrow as pa

from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.types import is_moment

#: The column in which `scan` gives the name of each row's file, without its folder.
FILE = "__tw_file"
_CHUNK_BYTES = 64 << 20

#: Reaches a file's location, for an engine that cannot do so itself.
Open = Callable[[str, Literal["rb", "wb"]], AbstractContextManager[BinaryIO]]
Produce = Callable[[], Iterable[pa.RecordBatch]]


class Engine(ABC):
    """Serves one batch."""

    dialect: Dialect

    @abstractmethod
    def scan(self, locations: Sequence[str], schema: pa.Schema, open: Open) -> Relation:
        """Parquet files as a relation, plus `FILE`. A column that a file lacks is null."""

    @abstractmethod
    def load(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Relation:
        """Take in a stream of rows, a chunk at a time."""

    @abstractmethod
    def view(self, query: Relation) -> Relation:
        """Name a query."""

    @abstractmethod
    def keep(self, query: Relation) -> Relation:
        """Run a query, and name its result."""

    @abstractmethod
    def fetch(self, query: Relation) -> pa.Table:
        """Run a query whose result is small: counts, bounds, file names or a few examples."""

    @abstractmethod
    def write(self, query: Relation, schema: pa.Schema, folder: str, open: Open) -> list[str]:
        """Write a query's result as new Parquet files under a folder, and give their locations."""

    @abstractmethod
    def close(self) -> None: ...

    def load_on_worker(self, produce: Produce, schema: pa.Schema) -> Relation | None:
        """Like `load`, with a copy of `produce` called elsewhere. None if that cannot be done."""
        return None

    def rows(self, query: Relation) -> list[tuple[Any, ...]]:
        """Like `fetch`, in no order. Dates and timestamps are numbers: see `_model.values`."""
        columns = [
            each.cast(f"int{each.type.bit_width}") if is_moment(each.type) else each
            for each in self.fetch(query).columns
        ]
        return list(zip(*(each.to_pylist() for each in columns), strict=True))

    def count(self, relation: Relation) -> int:
        return int(self.rows(select("count(*)", relation))[0][0])

    def empty(self, schema: pa.Schema) -> Relation:
        nulls = self.dialect.widened(pa.schema([]), schema) | {FILE: "''"}
        return select(self.dialect.named(nulls), Relation("(SELECT 1)"), "false")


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
