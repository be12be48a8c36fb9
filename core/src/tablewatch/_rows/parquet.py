"""The one Parquet scan: a file's rows in batches of bounded size, from any storage."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from tablewatch._rows.plan import Side
from tablewatch._storage import Storage
from tablewatch._storage.base import SMALL_FILE
from tablewatch._storage.ranges import RangeFile

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_ROWS = 1 << 16
_BATCH_BYTES = 8 << 20
# A larger row group is not fetched ahead, but streamed.
_HELD_BYTES = 256 << 20
# Column chunks that lie closer together than this are fetched in one request.
_GAP_BYTES = 8 << 10
# Fetching the footer alone would take in most of such a file.
_TINY_FILE = 128 << 10


class _Group(NamedTuple):
    number: int
    #: The position of its first row in the file.
    first: int
    batch_rows: int
    #: Worth decoding in threads, which cost a small group more than they save.
    is_large: bool
    #: The starts and ends of the bytes to fetch ahead.
    ranges: list[tuple[int, int]]


class ParquetScan:
    """An open Parquet file. Only the row groups and columns that are asked for are fetched.

    Positions count a file's rows from 0, and are given as a pyroaring `BitMap` or `BitMap64`.
    """

    def __init__(
        self,
        storage: Storage,
        path: str,
        size: int | None = None,
        *,
        content: bytes | None = None,
        only: Collection[str] | None = None,
    ) -> None:
        """Give `content` if it is at hand, and `only` the columns that will likely be asked for."""
        import pyarrow as pa

        self._storage, self._read = storage, partial(storage.read, path)
        self._size = size
        self._fetched: dict[tuple[int, int], bytes] = {}
        self._source: pa.NativeFile | None = None
        if content is not None:
            self._source = pa.BufferReader(content)
        elif storage.local_path:
            self._source = pa.OSFile(f"{storage.local_path}/{path}")
        elif size is None or size <= (SMALL_FILE if only is None else _TINY_FILE):
            with storage.open(path, size) as file:
                if isinstance(file, io.BytesIO):
                    self._source = pa.BufferReader(file.getvalue())
                self._size = file.seek(0, io.SEEK_END)
        self._reader = _reader(self._source or self._range_file(), None, ())
        #: The file's `FileMetaData`: `num_rows`, and the writer's notes in `metadata`.
        self.footer: Any = self._reader.metadata
        self.schema: pa.Schema = self._reader.schema_arrow
        if not self._source and (self._size or 0) <= SMALL_FILE:
            spans = [
                span for group in self._groups(None, self._leaves(only)) for span in group.ranges
            ]
            self._fetched = dict(zip(spans, storage.ahead(self._piece, spans), strict=True))

    def batches(
        self,
        columns: Collection[str] | None = None,
        positions: Any = None,
        dictionaries: Sequence[str] = (),
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Batches that cover `positions`, or all rows, each with its first row's position.

        `columns` are top-level names, and come in the file's order. Those in `dictionaries` stay
        dictionary-encoded.
        """
        reader, ranges = self._reader, None if self._source else self._range_file()
        if dictionaries or ranges:
            reader = _reader(self._source or ranges, self.footer, dictionaries)
        leaves = self._leaves(columns)
        groups = self._groups(positions, leaves if ranges else ())
        fetched = (
            self._storage.ahead(self._fetch, groups, _size) if ranges else ((g, ()) for g in groups)
        )
        for (number, first, batch_rows, is_large, _), pieces in fetched:
            if ranges:
                ranges.held = pieces
            for batch in reader.iter_batches(batch_rows, [number], leaves, use_threads=is_large):
                yield first, batch
                first += len(batch)

    def pick(
        self, positions: Mapping[Side, Any], columns: Collection[str] | None = None
    ) -> Iterator[tuple[Side, pa.RecordBatch]]:
        """For each side, the rows at its positions."""
        if not (wanted := [each for each in positions.values() if each]):
            return
        for first, batch in self.batches(columns, wanted[0] | wanted[-1]):
            for side, chosen in positions.items():
                count = chosen.range_cardinality(first, first + len(batch))
                if count:
                    yield side, batch if count == len(batch) else _take(batch, first, chosen)

    def close(self) -> None:
        if self._source:
            self._source.close()

    def _leaves(self, columns: Collection[str] | None) -> list[int]:
        """pyarrow takes a dot in a name for nesting, so columns are picked by number."""
        paths = enumerate(self._reader.column_paths)
        return [number for number, path in paths if columns is None or path[0] in columns]

    def _piece(self, span: tuple[int, int]) -> bytes:
        return self._fetched.get(span) or self._read(span[0], span[1] - span[0])

    def _range_file(self) -> RangeFile:
        return RangeFile(self._read, self._size or 0)

    def _groups(self, positions: Any, leaves: Sequence[int]) -> Iterator[_Group]:
        end = 0
        for number in range(self.footer.num_row_groups):
            group = self.footer.row_group(number)
            first, end = end, end + group.num_rows
            if first < end and (positions is None or positions.range_cardinality(first, end)):
                fitting = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
                batch_rows = max(min(fitting, _BATCH_ROWS), 1)
                is_large = group.total_byte_size > _TINY_FILE
                yield _Group(
                    number, first, batch_rows, is_large, _ranges(map(group.column, leaves))
                )

    def _fetch(self, group: _Group) -> tuple[_Group, Sequence[tuple[int, bytes]]]:
        pieces = self._storage.ahead(self._piece, group.ranges)
        return group, [(span[0], piece) for span, piece in zip(group.ranges, pieces, strict=True)]


def _reader(source: Any, footer: Any, dictionaries: Sequence[str]) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(
        source,
        metadata=footer,
        read_dictionary=list(dictionaries) or None,
        # Hive's and Spark's INT96 timestamps overflow as nanoseconds.
        coerce_int96_timestamp_unit="us",
        # Without these, pyarrow holds a whole row group's pages in memory.
        buffer_size=1 << 20,
        pre_buffer=False,
    ).reader


def _ranges(chunks: Iterator[Any]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for chunk in chunks:
        start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
        if ranges and 0 <= start - ranges[-1][1] <= _GAP_BYTES:
            ranges[-1] = ranges[-1][0], start + chunk.total_compressed_size
        else:
            ranges.append((start, start + chunk.total_compressed_size))
    return ranges if sum(end - start for start, end in ranges) <= _HELD_BYTES else []


def _size(group: _Group) -> int:
    return sum(end - start for start, end in group.ranges)


def _take(batch: pa.RecordBatch, first: int, positions: Any) -> pa.RecordBatch:
    import pyarrow as pa
    import pyarrow.compute as pc

    within = (positions & type(positions)(range(first, first + len(batch)))).to_array()
    width = pa.uint32() if within.itemsize == 4 else pa.uint64()
    absolute = pa.Array.from_buffers(width, len(within), [None, pa.py_buffer(within)])
    return batch.take(pc.subtract(absolute, pa.scalar(first, width)))
