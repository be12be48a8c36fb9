"""One input file, the records that a reader finds in it, and the limits on both."""

from __future__ import annotations

import codecs
import io
import os
import tempfile
import weakref
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, BinaryIO, Self

import pyarrow as pa

from tablewatch.plugin import Storage, describe_error, open_storage
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._shape.shaping_plan import InputOptions

LINE_BYTES = 16 << 20
COLUMNS = 2000
#: A compressed file may expand to so many times its size, or to `_ANY_EXPANSION` if that is more.
EXPANSION = 250
_ANY_EXPANSION = 128 << 20
BLOCK_BYTES = 8 << 20
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
FIX = "Fix the file, then run again."


class InputFile:
    """It can be pickled, and is then read anew from where it lies."""

    def __init__(self, storage: Storage, path: str, size: int, url: str = "") -> None:
        self._storage, self._path, self.size = storage, path, size
        #: Its path if it is on disk, and otherwise its URL.
        self.location = "/".join(filter(None, [storage.local_path or storage.url, path]))
        #: What errors call it.
        self.url = url or self.location
        #: The value of `_file`.
        self.name = "-" if url else path or self.location.rpartition("/")[2]
        #: False for the copy of a stream, which has a `url`: no other machine can read it.
        self.is_shared = not url
        self._copy = self.location if storage.local_path else None

    @classmethod
    def of_stream(cls, description: str, write: Callable[[BinaryIO], object]) -> Self:
        """A temporary file, which goes when this object does."""
        descriptor, path = tempfile.mkstemp(prefix="tablewatch-apply-")
        file = cls(open_storage(path), "", 0, description)
        weakref.finalize(file, os.unlink, path)
        with open(descriptor, "wb") as copy:
            write(copy)
        file.size = os.path.getsize(path)
        return file

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self._storage.url, dict(self._storage.options), self._path, self.size)

    def on_disk(self) -> str:
        """A path with its content. A copy is made once, and goes when this object does."""
        if self._copy is None:
            self._copy = self.scratch(self._storage.chunks(self._path))
        return self._copy

    def scratch(self, content: Iterable[bytes]) -> str:
        """The path of a temporary file that lasts as long as this object."""
        descriptor, path = tempfile.mkstemp(prefix="tablewatch-apply-")
        weakref.finalize(self, os.unlink, path)
        with open(descriptor, "wb") as file:
            file.writelines(content)
        return path

    def open(self) -> BinaryIO:
        return open(self._copy, "rb") if self._copy else self._storage.open(self._path, self.size)

    @cached_property
    def magic(self) -> bytes:
        with self.open() as file:
            return file.read(4)

    def codec(self) -> str | None:
        suffix = os.path.splitext(self.name)[1].lower()
        return "gzip" if self.magic.startswith(b"\x1f\x8b") else CODECS.get(suffix)

    def blocks(self, size: int = BLOCK_BYTES) -> Generator[tuple[int, bytes], None, None]:
        """Its text, unpacked and without a BOM: whole lines, after the number of the first."""
        line, total = 1, 0
        with open(self.on_disk(), "rb") as raw:
            codec = self.codec()
            text = io.BufferedReader(pa.input_stream(raw, codec)) if codec else raw
            while block := text.read(size if codec else min(size, self.size + 1)):
                rest = text.readline(LINE_BYTES + 1)
                total += len(block) + len(rest)
                if total > max(_ANY_EXPANSION, EXPANSION * raw.tell()):
                    raise self.refusal(
                        f"the file is past the {codec} expansion limit of {EXPANSION} times its "
                        f"size and {_ANY_EXPANSION >> 20} MB",
                        "If it really holds that much, unpack it first.",
                    )
                # A block is shorter than the limit, so only its last line can be too long.
                if len(block) - block.rfind(b"\n") + len(rest.rstrip(b"\n")) > LINE_BYTES + 1:
                    raise self.refusal(
                        f"the line is past the line length limit of {LINE_BYTES >> 20} MB",
                        "Write one record a line, and use Parquet for larger ones.",
                        line + block.count(b"\n"),
                    )
                block = (block + rest).removeprefix(codecs.BOM_UTF8)
                yield line, block
                line += block.count(b"\n")

    def refusal(
        self, problem: str, advice: str = FIX, line: int | None = None, column: str | None = None
    ) -> RefusedError:
        place = [f"line {line}"] * bool(line) + [f"column {column!r}"] * (column is not None)
        return RefusedError(
            f"{', '.join(place)}: {problem}" if place else problem, advice, self.url
        )

    def check_width(self, columns: int, line: int | None = None) -> None:
        if columns > COLUMNS:
            raise self.refusal(
                f"{columns:,} columns are past the column limit of {COLUMNS:,}",
                "Each field of a struct counts. Choose fewer with --column or --except.",
                line,
            )

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        """Whatever goes wrong with reading it names this file."""
        try:
            yield
        except RefusedError as error:
            error.table = error.table or self.url
            raise
        except FileNotFoundError:
            raise
        except (pa.ArrowException, OSError) as error:
            reason = describe_error(error).partition(": ")[2]
            raise self.refusal(f"the file cannot be read ({reason})") from None


class Content(ABC):
    """The records of one file. A reader is made as `Reader(file, options, known)`.

    `known` has the types that the columns have had so far, for a format that has few of its own.
    Making it finds the schema. It can be pickled, so that an executor reads the rows.
    """

    file: InputFile
    #: From `canonical_schema`. It is empty if the file says nothing even of its columns.
    schema: pa.Schema
    #: The bytes of memory that it holds on to, so as not to read a small file twice.
    held = 0

    @abstractmethod
    def batches(self) -> Iterator[pa.RecordBatch]:
        """The records in the file's order, as often as this is called.

        They have at least the columns whose type is not null, in types that can be cast to those.
        """

    def place(self, row: int) -> str:
        """Where a record is, given its number from 1. It is called only for an error."""
        return f"row {row}"


def named_columns(options: Options) -> set[str]:
    """In lower case, the columns that some option has by name, and not just with all others."""
    names = [*options.keys, *options.sequence_by, *options.tiebreak, options.snapshot_at or ""]
    names += [*(options.columns or ()), *options.except_columns, *options.partition_by]
    names += [*(options.track or ()), *options.track_except]
    names += [name for each in options.conditions for name in each.columns]
    names += options.inputs if isinstance(options, InputOptions) else ()
    return set(lowered(names)) - {""}


def is_ordering(column: str, options: Options) -> bool:
    """Whether the column is, as the file has it, a sequence or the time of a dump."""
    ordering = lowered([*options.sequence_by, options.snapshot_at or ""])
    return column.lower() in ordering and not options.replaces(column)


def first_misfit(values: pa.Array, convert: Callable[[pa.Array], object]) -> int:
    """The index of the first value on which a conversion fails, since Arrow does not say."""

    def fails(index: int) -> bool:
        try:
            # Copied, since a slice of a list or struct still holds the other values.
            convert(pa.concat_arrays([values[: index + 1]]))
        except pa.ArrowException:
            return True
        return False

    return bisect_left(range(len(values)), True, key=fails)


def width(fields: Iterable[pa.Field]) -> int:
    """The columns and fields that count towards the limit."""
    return sum(width(map(each.type.field, range(each.type.num_fields))) or 1 for each in fields)


def _reopened(url: str, options: dict[str, Any], path: str, size: int) -> InputFile:
    return InputFile(open_storage(url, options), path, size)
