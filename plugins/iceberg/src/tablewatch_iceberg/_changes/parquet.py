"""Reads a data or delete file in batches of bounded size, each with its first row's position."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import AbstractBitMap

from tablewatch_iceberg._metadata.manifests import ContentFile
from tablewatch_iceberg._sources.files import TableFiles

_BATCH_BYTES = 8 << 20
_BATCH_ROWS = 65_536
#: A remote file up to this size is fetched in one request.
_SMALL_FILE = 8 << 20
#: A remote row group up to this size is fetched at once, with its requests merged.
_SMALL_GROUP = 256 << 20


class ParquetFile:
    def __init__(self, files: TableFiles, file: ContentFile) -> None:
        storage, path = files.locate(file.path)
        self._remote = storage.local_path is None
        self._source = pa.PythonFile(storage.open(path, file.size), mode="r")
        self._metadata: Any = None
        self._metadata = (opened := self._open()).metadata
        self.schema: pa.Schema = opened.schema_arrow
        self.rows: int = self._metadata.num_rows

    def batches(
        self, names: Sequence[str], positions: AbstractBitMap | None = None
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Given `positions`, the row groups that hold none of them are passed over."""
        end, reader = 0, None
        for index in range(self._metadata.num_row_groups):
            group = self._metadata.row_group(index)
            start, end = end, end + group.num_rows
            if start == end or not (positions is None or positions.range_cardinality(start, end)):
                continue
            at_once = self._remote and group.total_byte_size <= _SMALL_GROUP
            if reader is None or self._remote:
                reader = self._open(pre_buffer=at_once, buffer_size=0 if at_once else 1 << 20)
            fitting = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
            # `columns` takes a dot in a name for nesting, so the leaves are picked by index.
            leaves = [i for i, path in enumerate(reader.reader.column_paths) if path[0] in names]
            size = max(1, min(fitting, _BATCH_ROWS))
            for batch in reader.reader.iter_batches(size, [index], column_indices=leaves):
                yield start, batch
                start += len(batch)

    def close(self) -> None:
        self._source.close()

    def _open(self, **options: Any) -> pq.ParquetFile:
        # TableFiles imported from Hive hold INT96 timestamps, which overflow as nanoseconds.
        return pq.ParquetFile(
            self._source, metadata=self._metadata, coerce_int96_timestamp_unit="us", **options
        )
