"""Reads the rows of a plan."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tablewatch import ChangeSetError
from tablewatch.plugin import describe_error
from tablewatch.rows import RELOAD, Side, split_feed
from tablewatch_delta._changes.layout import Layout
from tablewatch_delta._changes.matching import match_columns
from tablewatch_delta._changes.plan import Read
from tablewatch_delta._changes.projection import Projection
from tablewatch_delta._changes.vectors import deleted_rows, vector_path
from tablewatch_delta._log import File
from tablewatch_delta._log.folder import Folder

if TYPE_CHECKING:
    from pyroaring import BitMap64

_BATCH_ROWS = 1 << 16
_BATCH_BYTES = 16 << 20
# From an object store, smaller files are fetched into memory ahead of their turn.
_PREFETCH_BYTES = 8 << 20
_CHANGE_TYPE = "_change_type"
_ROW_COUNT = re.compile(r'"numRecords":\s*(\d+)')


class Scan:
    """Making one checks that every file is there, and that its columns can be converted."""

    def __init__(self, reads: Sequence[Read], target: Layout, folder: Folder) -> None:
        self._reads = reads
        self._schema = target.schema
        self._folder = folder
        layouts = {read.layout for read in reads}
        self._matches = {layout: match_columns(layout, target) for layout in layouts}
        paths = list(dict.fromkeys(path for read in reads for path in self._paths(read)))
        self._sizes = dict(zip(paths, folder.ahead(self._size, paths), strict=True))

    @property
    def rows(self) -> int | None:
        """None unless the log gives the size of every file."""
        counts = list(map(_row_count, self._reads))
        return None if None in counts else sum(filter(None, counts))

    def __iter__(self) -> Iterator[tuple[Side, pa.RecordBatch]]:
        contents = self._folder.ahead(self._prefetch, self._reads)
        for read in self._reads:
            path = self._folder.resolve(read.file.path)
            try:
                yield from self._read(read, path, next(contents))
            except FileNotFoundError:
                raise MissingFileError(path) from None
            except (pa.ArrowException, OSError) as error:
                raise ChangeSetError(
                    f"{path} cannot be read ({describe_error(error)})",
                    "Check the table with its own engine.",
                ) from None

    def _paths(self, read: Read) -> Iterator[str]:
        yield self._folder.resolve(read.file.path)
        for file in filter(None, (read.file, read.was)):
            if file.deletion_vector and (path := vector_path(file.deletion_vector, self._folder)):
                yield path

    def _size(self, path: str) -> int:
        storage, key = self._folder.locate(path)
        if (found := storage.stat(key)) is None:
            raise MissingFileError(path)
        return found.size

    def _range(self, path: str, start: int, length: int) -> bytes:
        storage, key = self._folder.locate(path)
        return storage.read(key, start, length)

    def _prefetch(self, read: Read) -> bytes | None:
        path = self._folder.resolve(read.file.path)
        if not self._folder.is_remote or self._sizes[path] > _PREFETCH_BYTES:
            return None
        storage, key = self._folder.locate(path)
        return storage.read(key)

    def _read(
        self, read: Read, path: str, content: bytes | None
    ) -> Iterator[tuple[Side, pa.RecordBatch]]:
        with ExitStack() as stack:
            storage, key = self._folder.locate(path)
            if content is None:
                source = stack.enter_context(
                    pa.OSFile(stack.enter_context(storage.local_copy(key)))
                )
            else:
                source = pa.BufferReader(content)
            # Without a buffer size, pyarrow holds a whole row group's pages in memory.
            file = pq.ParquetFile(
                source,
                read_dictionary=None if read.side else [_CHANGE_TYPE],
                coerce_int96_timestamp_unit="us",
                buffer_size=1 << 20,
                pre_buffer=False,
            )
            matches, footer = self._matches[read.layout], file.metadata.metadata or {}
            project = Projection(matches, read.layout, read.file, file.schema_arrow, footer)
            wanted = self._wanted_rows(read, file.metadata.num_rows)
            for first, batch in _batches(file, wanted):
                if read.side is None:
                    yield from split_feed(project(batch, self._schema), batch[_CHANGE_TYPE])
                elif wanted is None:
                    yield read.side, project(batch, self._schema)
                else:
                    for side, rows in wanted.items():
                        if len(chosen := _take(batch, first, rows)):
                            yield side, project(chosen, self._schema)

    def _wanted_rows(self, read: Read, count: int) -> dict[Side, BitMap64] | None:
        """The numbers of the rows to give for each side; None for the whole file."""
        if read.side is None or not (read.was or read.file.deletion_vector):
            return None
        deleted = deleted_rows(read.file.deletion_vector, self._folder, self._range)
        if read.was is None:
            return {read.side: deleted.flip(0, count)}
        before = deleted_rows(read.was.deletion_vector, self._folder, self._range)
        return {Side.REMOVED: deleted - before, Side.ADDED: before - deleted}


class MissingFileError(ChangeSetError):
    def __init__(self, path: str, advice: str = RELOAD) -> None:
        super().__init__(f"the file {path} is gone, probably removed by VACUUM", advice)


def _batches(
    file: pq.ParquetFile, wanted: dict[Side, BitMap64] | None
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each batch with the number of its first row, from the row groups that hold wanted rows."""
    end = 0
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        first, end = end, end + group.num_rows
        if wanted and not any(rows.range_cardinality(first, end) for rows in wanted.values()):
            continue
        fitting = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        for batch in file.iter_batches(max(min(fitting, _BATCH_ROWS), 1), row_groups=[number]):
            yield first, batch
            first += len(batch)


def _take(batch: pa.RecordBatch, first: int, rows: BitMap64) -> pa.RecordBatch:
    numbers = (rows & type(rows)(range(first, first + len(batch)))).to_array()
    indexes = pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])
    return batch.take(pc.subtract(indexes, first))


def _row_count(read: Read) -> int | None:
    def deleted(file: File) -> int:
        return file.deletion_vector.cardinality if file.deletion_vector else 0

    if read.was:
        return abs(deleted(read.file) - deleted(read.was))
    match = _ROW_COUNT.search(read.file.stats or "")
    return int(match[1]) - deleted(read.file) if match else None
