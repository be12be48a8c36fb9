"""Holds batches for reading more than once: in memory, until they are moved to a file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from tablewatch._model.errors import ChangeSetError
from tablewatch._model.text import describe_error


@contextmanager
def disk_errors() -> Iterator[None]:
    """Keeps a full disk from being taken for a fault of the table."""
    try:
        yield
    except OSError as error:
        raise ChangeSetError(
            f"this change needs room in the temporary folder ({describe_error(error)})",
            "Free some, or point TMPDIR at a larger disk.",
        ) from None


class Spool:
    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self.rows = 0
        #: The bytes that are held in memory.
        self.size = 0
        self._batches: list[pa.RecordBatch] = []
        self._path: str | None = None

    @disk_errors()
    def append(self, batch: pa.RecordBatch) -> None:
        self.rows += len(batch)
        if self._path:
            self._writer.write_batch(batch)
        else:
            self._batches.append(batch)
            self.size += batch.get_total_buffer_size()

    @disk_errors()
    def move_to(self, path: str) -> None:
        # The temporary folder is often small, or is itself memory.
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        self._file = pa.OSFile(path, "wb")
        self._writer = pa.ipc.new_stream(self._file, self.schema, options=options)
        self._path = path
        for batch in self._batches:
            self._writer.write_batch(batch)
        self._batches, self.size = [], 0

    @disk_errors()
    def finish(self) -> None:
        """End the writing."""
        if self._path and not self._file.closed:
            with self._file:
                self._writer.close()

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from self._batches
        if self._path:
            with pa.OSFile(self._path) as file:
                yield from pa.ipc.open_stream(file)
