"""What the rules need of an engine. Relations go by name, and their rows stay in the engine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, Literal

import pyarrow as pa

from tablewatch_cdc._engines.dialect import Dialect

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
    def scan(self, locations: Sequence[str], schema: pa.Schema, open: Open) -> str:
        """Parquet files as a relation, plus `FILE`. A column that a file lacks is null."""

    @abstractmethod
    def load(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> str:
        """Take in a stream of rows, a chunk at a time."""

    @abstractmethod
    def view(self, query: str) -> str:
        """Name a query."""

    @abstractmethod
    def keep(self, query: str) -> str:
        """Run a query, and name its result."""

    @abstractmethod
    def fetch(self, query: str) -> pa.Table:
        """Run a query whose result is small: counts, bounds, file names or a few examples."""

    @abstractmethod
    def write(self, query: str, schema: pa.Schema, folder: str, open: Open) -> list[str]:
        """Write a query's result as new Parquet files under a folder, and give their locations."""

    @abstractmethod
    def close(self) -> None: ...

    def load_on_worker(self, produce: Produce, schema: pa.Schema) -> str | None:
        """Like `load`, with a copy of `produce` called elsewhere. None if that cannot be done."""
        return None

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return list(zip(*(each.to_pylist() for each in self.fetch(query).columns), strict=True))

    def count(self, relation: str) -> int:
        return int(self.rows(f"SELECT count(*) FROM {relation}")[0][0])

    def empty(self, schema: pa.Schema) -> str:
        nothing = self.dialect.select("(SELECT 1) AS one", pa.schema([]), schema, f"'' AS {FILE}")
        return self.view(f"{nothing} WHERE false")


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
