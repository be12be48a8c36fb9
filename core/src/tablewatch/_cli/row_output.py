"""Where `tablewatch changes` puts its rows."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tablewatch._cli.output import log, print_table
from tablewatch._model.errors import TablewatchError
from tablewatch._rows.json_rows import json_lines, json_rows

_ROWS_SHOWN = 200
_JSON_ROWS = 8192
_ROW_GROUP_BYTES = 64 << 20


def print_lines(rows: Iterable[pa.RecordBatch]) -> None:
    with failures("standard output"):
        _write_lines(rows, sys.stdout.buffer)


def write_file(rows: pa.RecordBatchReader, path: str, as_lines: bool) -> None:
    with failures(path), _all_or_nothing(path) as draft, open(draft, "wb") as file:
        (_write_lines if as_lines else _write_parquet)(rows, file)


def _write_lines(rows: Iterable[pa.RecordBatch], file: BinaryIO) -> None:
    for batch in rows:
        for start in range(0, len(batch), _JSON_ROWS):
            file.write(json_lines(batch.slice(start, _JSON_ROWS)))
    file.flush()


def _write_parquet(rows: pa.RecordBatchReader, file: BinaryIO) -> None:
    with pq.ParquetWriter(file, rows.schema) as writer:
        group, size = [], 0
        for batch in rows:
            group.append(batch)
            size += batch.get_total_buffer_size()
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def show(rows: pa.RecordBatchReader) -> bool:
    """Say whether all of them fitted."""
    shown: list[dict[str, Any]] = []
    for batch in rows:
        shown += json_rows(batch.slice(0, _ROWS_SHOWN + 1 - len(shown)))
        if len(shown) > _ROWS_SHOWN:
            break
    if not shown:
        log.info("No rows changed.")
        return True
    print_table(rows.schema.names, (list(map(_cell, row.values())) for row in shown[:_ROWS_SHOWN]))
    if len(shown) > _ROWS_SHOWN:
        log.info("These are the first %d rows. For all, pass --json or --output.", _ROWS_SHOWN)
    return len(shown) <= _ROWS_SHOWN


def _cell(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return msgspec.json.encode(value).decode().strip('"')


@contextmanager
def _all_or_nothing(path: str) -> Iterator[str]:
    """A path to write to, which takes the file's place only if all goes well."""
    if os.path.exists(path) and not os.path.isfile(path):  # A device or a pipe.
        yield path
        return
    folder, name = os.path.split(os.path.realpath(path))
    draft = os.path.join(folder, f".{name}.{os.getpid()}.tmp")
    try:
        yield draft
        # A checkpoint may move next, and must not outlast the file in a power cut.
        _sync(draft)
        os.replace(draft, os.path.join(folder, name))
        with suppress(OSError):  # Not every system can sync a folder.
            _sync(folder)
    finally:
        with suppress(FileNotFoundError):
            os.remove(draft)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY if os.path.isdir(path) else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def failures(where: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has had enough, and click ends quietly.
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise TablewatchError(
            f"the rows cannot be written to {where}: {getattr(error, 'strerror', None) or error}",
            "Check the path and its disk.",
        ) from None
