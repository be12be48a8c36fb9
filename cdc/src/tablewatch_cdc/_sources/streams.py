"""Standard input and Arrow streams. They have no position: the auxiliary table knows the changes.

A stream can be read only once, and a run may have to start again, so it is first copied to disk.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa

from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._shape.columns import canonical_schema
from tablewatch_cdc._sources.base import Source, Take
from tablewatch_cdc._sources.content import Content, InputFile, width
from tablewatch_cdc._sources.file_batch import FileBatch
from tablewatch_cdc._sources.files import deliver_one
from tablewatch_cdc._sources.readers import with_places

_BATCH_ROWS = 65536
_INDEX = re.compile(r"__index_level_\d+__")


class Spool:
    """The copy of a file object's bytes, or of whatever has `__arrow_c_stream__`."""

    def __init__(self, stream: Any) -> None:
        self.is_arrow = hasattr(type(stream), "__arrow_c_stream__")
        name = "the Arrow stream" if self.is_arrow else "the input"
        copy = _copy_batches if self.is_arrow else shutil.copyfileobj
        self.file = InputFile.of_stream(name, partial(copy, stream))


class StreamSource(Source):
    def __init__(self, spool: Spool, options: Options) -> None:
        self._spool, self._options = spool, options

    def deliver(self, state: TargetState | None, take: Take, summary: Summary) -> None:
        file, options = self._spool.file, self._options
        if not self._spool.is_arrow:
            deliver_one(file, options, state, take)
            return
        with file.named_errors():
            content = with_places(_ArrowFile(file, options), options)
        batch = FileBatch(state, options)
        batch.add(content)
        batch.give(take)


class _ArrowFile(Content):
    def __init__(self, file: InputFile, options: Options) -> None:
        with file.open() as copy:
            # An index that pandas has no name for is no column, though it hands it over as one.
            fields = [f for f in pa.ipc.open_stream(copy).schema if not _INDEX.fullmatch(f.name)]
        file.check_width(width(field for field in fields if options.needs(field.name)))
        self.file, self.schema = file, canonical_schema(pa.schema(fields), options)

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self.file.open() as copy:
            yield from pa.ipc.open_stream(copy)


def _copy_batches(stream: Any, copy: BinaryIO) -> None:
    reader = pa.RecordBatchReader.from_stream(stream)
    with pa.ipc.new_stream(copy, reader.schema) as writer:
        for batch in reader:
            writer.write_table(pa.Table.from_batches([batch]), _BATCH_ROWS)
