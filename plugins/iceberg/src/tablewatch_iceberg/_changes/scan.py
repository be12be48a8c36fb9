"""The rows of one file, under the table's columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import AbstractBitMap, BitMap

from tablewatch import ChangeSetError
from tablewatch.plugin import describe_error
from tablewatch_iceberg._changes.parquet import ParquetFile
from tablewatch_iceberg._changes.projection import Projection
from tablewatch_iceberg._metadata.definition import Field, TableDefinition
from tablewatch_iceberg._metadata.manifests import Content, ContentFile
from tablewatch_iceberg._sources.files import TableFiles, missing_as_error

#: Positions are kept in 32-bit bitmaps.
_MAX_ROWS = 2**32 - 1


def check_readable(files: TableFiles, file: ContentFile) -> None:
    """Refuse what is known to fail before the file is opened."""
    if file.format != "PARQUET" and file.blob is None:
        raise ChangeSetError(
            f"it has {file.format} files, and tablewatch reads rows only from Parquet",
            "Set write.format.default to parquet, and rewrite the table's files.",
        )
    if file.rows > _MAX_ROWS:
        raise _unreadable(file, f"it has more than {_MAX_ROWS:,} rows")
    files.check(file.path)


class Scan:
    """A data or delete file, opened when it is first read."""

    def __init__(self, files: TableFiles, definition: TableDefinition, file: ContentFile) -> None:
        self.file = file
        self._files = files
        self._definition = definition
        self._opened: ParquetFile | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._opened:
            self._opened.close()

    def batches(
        self, columns: Sequence[Field], positions: AbstractBitMap | None = None
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Batches that cover `positions`, or all rows, each with its first row's position."""
        try:
            with missing_as_error(self.file.path):
                opened = self._open()
                projection = self._projection(columns, opened.schema)
                for start, batch in opened.batches(projection.names, positions):
                    yield start, projection.apply(batch)
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(self.file, describe_error(error)) from None

    def _open(self) -> ParquetFile:
        if self._opened is None:
            self._opened = ParquetFile(self._files, self.file)
            if self._opened.rows != self.file.rows:
                counts = f"{self._opened.rows} rows, where its manifest says {self.file.rows}"
                raise _unreadable(self.file, f"it has {counts}")
        return self._opened

    def _projection(self, columns: Sequence[Field], stored: pa.Schema) -> Projection:
        if self.file.content == Content.DATA:
            indexes = self._definition.spec(self.file.spec_id).identities
            identities = {id: self.file.partition[index] for id, index in indexes.items()}
            return Projection(columns, stored, identities, self._definition.name_mapping)
        # Some writers give a delete file's columns their names and no ids.
        mapping = [{"field-id": column["id"], "names": [column["name"]]} for column in columns]
        projection = Projection(columns, stored, {}, mapping)
        # A null in their place would delete other rows.
        if absent := [column["name"] for column in columns if column["id"] not in projection.found]:
            raise _unreadable(self.file, f"it lacks the column {absent[0]}")
        return projection


def rows_at(batch: pa.RecordBatch, start: int, positions: AbstractBitMap) -> pa.RecordBatch:
    """The rows at `positions` of a batch that begins at position `start`."""
    end = start + len(batch)
    count = positions.range_cardinality(start, end)
    if count in (0, len(batch)):
        return batch[:count]
    within = (BitMap(range(start, end)) & positions).to_array()
    absolute = pa.Array.from_buffers(pa.uint32(), count, [None, pa.py_buffer(within)])
    return batch.take(pc.subtract(absolute, pa.scalar(start, pa.uint32())))


def _unreadable(file: ContentFile, reason: str) -> ChangeSetError:
    return ChangeSetError(
        f"its file {file.path.rpartition('/')[2]} cannot be read: {reason}",
        "Check the table with its own engine.",
    )
