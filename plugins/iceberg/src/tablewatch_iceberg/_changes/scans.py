"""Core's Parquet scan, with a file's columns turned into the table's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyarrow as pa
from pyroaring import BitMap

from tablewatch import ChangeSetError
from tablewatch.plugin import describe_error
from tablewatch.rows import ParquetScan, Side, SplitFiles
from tablewatch_iceberg._changes.notes import DataRead, PlanNotes, Stored
from tablewatch_iceberg._changes.projection import Projection
from tablewatch_iceberg._metadata.definition import Field


class Scans:
    """Serves the splits of plans that have the same notes, one split at a time."""

    #: Those of the split that is being read.
    files: SplitFiles

    def __init__(self, notes: PlanNotes) -> None:
        self.notes = notes
        self._last: tuple[pa.Schema, object, Projection] | None = None

    def pick(
        self, read: DataRead, positions: Mapping[Side, BitMap]
    ) -> Iterator[tuple[Side, pa.RecordBatch]]:
        with self._open(read, self.notes.columns) as (scan, projection):
            for side, batch in scan.pick(positions, projection.names):
                yield side, projection.apply(batch)

    def batches(
        self, stored: Stored, columns: Sequence[Field]
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """All rows of a data or delete file, each batch with its first row's position."""
        with self._open(stored, columns) as (scan, projection):
            for start, batch in scan.batches(projection.names):
                yield start, projection.apply(batch)
        if not isinstance(stored, DataRead):
            self.files.release(stored.file)

    @contextmanager
    def _open(
        self, stored: Stored, columns: Sequence[Field]
    ) -> Iterator[tuple[ParquetScan, Projection]]:
        scan = self.files.scan(stored.file)
        if (rows := scan.footer.num_rows) != stored.rows:
            raise _unreadable(stored, f"it has {rows} rows, where its manifest says {stored.rows}")
        try:
            yield scan, self._projection(stored, columns, scan.schema)
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(stored, describe_error(error)) from None

    def _projection(
        self, stored: Stored, columns: Sequence[Field], schema: pa.Schema
    ) -> Projection:
        if isinstance(stored, DataRead):
            # Most files are like the one before. Field ids are in a schema's metadata.
            last, key = self._last, (columns, repr(stored.identities))
            if not (last and last[1] == key and last[0].equals(schema, check_metadata=True)):
                projection = Projection(columns, schema, stored.identities, self.notes.name_mapping)
                last = self._last = schema, key, projection
            return last[2]
        # Some writers give a delete file's columns their names and no ids.
        mapping = [{"field-id": column["id"], "names": [column["name"]]} for column in columns]
        projection = Projection(columns, schema, {}, mapping)
        # A null in their place would delete other rows.
        if absent := [column["name"] for column in columns if column["id"] not in projection.found]:
            raise _unreadable(stored, f"it lacks the column {absent[0]}")
        return projection


def _unreadable(stored: Stored, reason: str) -> ChangeSetError:
    return ChangeSetError(
        f"its file {stored.location} cannot be read: {reason}",
        "Check the table with its own engine.",
    )
