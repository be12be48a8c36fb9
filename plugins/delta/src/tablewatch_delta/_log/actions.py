"""The actions of PROTOCOL.md, and the parser of the JSON files that hold them.

A field that is only carried along is typed `Any`, so that an odd value in it stops no reader.
"""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

import msgspec

from tablewatch import TableError
from tablewatch.plugin import FileInfo, Storage
from tablewatch_delta._log.listing import LOG

# The longest real lines are schemas and statistics of very wide tables, at a few megabytes.
MAX_ACTION_BYTES = 64 << 20
READ_WHOLE_BELOW = 4 << 20
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_WRITER_FIELDS = ("engineInfo", "clientVersion", "userName", "userId")

_File = TypeVar("_File")


class _Fields(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Encoding one gives the log's own spelling."""


class Vector(_Fields):
    storage_type: str
    path_or_inline_dv: str
    size_in_bytes: int
    cardinality: int
    offset: int | None = None


class File(_Fields):
    """An `add`, `remove`, `cdc` or `sidecar` action."""

    path: str
    partition_values: dict[str, str | None] | None = None
    deletion_vector: Vector | None = None
    data_change: bool | None = None
    size: int | None = None
    #: JSON text.
    stats: str | None = None
    #: The same as a struct, from a checkpoint that has no column for the text.
    stats_parsed: Any = msgspec.field(default=None, name="stats_parsed")
    #: The size of a sidecar.
    size_in_bytes: int | None = None
    tags: Any = None
    modification_time: Any = None
    deletion_timestamp: Any = None
    extended_file_metadata: Any = None

    @property
    def vector_id(self) -> tuple[str, int] | None:
        """With the path, it identifies a logical file."""
        vector = self.deletion_vector
        return (vector.path_or_inline_dv, vector.offset or 0) if vector else None


class Metadata(_Fields):
    id: str
    #: Delta Live Tables create a table before they know its columns.
    schema_string: str | None = None
    partition_columns: list[str] | None = None
    configuration: dict[str, Any] | None = None
    name: Any = None
    description: Any = None
    format: Any = None
    created_time: Any = None


class Protocol(_Fields):
    min_reader_version: int = 0
    min_writer_version: int = 0
    reader_features: list[str] | None = None
    writer_features: list[str] | None = None

    @property
    def features(self) -> set[str]:
        return {*(self.reader_features or ()), *(self.writer_features or ())}


class Transaction(_Fields):
    app_id: Any = None
    version: Any = None
    last_updated: Any = None


class Domain(_Fields):
    domain: Any = None
    configuration: Any = None
    removed: Any = None


class Line(_Fields, Generic[_File]):
    """A line should hold one action, but other readers take all that it has, and so do we.

    `_File` says how much of a file action to build: watching needs one flag of it.
    """

    add: _File | None = None
    remove: _File | None = None
    cdc: _File | None = None
    sidecar: _File | None = None
    meta_data: Metadata | None = None
    protocol: Protocol | None = None
    txn: Transaction | None = None
    domain_metadata: Domain | None = None
    #: Free-form, so anything but an object is passed over.
    commit_info: Any = None


class Action(Line[File]):
    """A line with all that is known of its files."""


class MalformedLogError(TableError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(
            f"{LOG}/{name} is half-written or malformed ({cause})",
            "If a writer is still at work, try again; otherwise repair or restore that file.",
        )


_decode_actions = msgspec.json.Decoder(Action).decode_lines
_Line = TypeVar("_Line", bound=Line[Any])


def read_actions(storage: Storage, file: FileInfo) -> list[Action]:
    """A commit, a compacted log or a JSON checkpoint."""
    return [each for _, actions in parse(storage, file, _decode_actions) for each in actions]


def parse(
    storage: Storage, file: FileInfo, decode: Callable[[bytes], list[_Line]]
) -> Iterator[tuple[bytes, list[_Line]]]:
    """A JSON file of any size in blocks of a few megabytes, each with its lines."""
    path, empty = f"{LOG}/{file.name}", True
    try:
        if file.size >= READ_WHOLE_BELOW:
            blocks: Iterable[bytes] = _whole_lines(storage.chunks(path))
        else:
            # On disk, the known size saves a system call.
            blocks = (storage.read(path, 0, file.size if storage.local_path else None),)
        for block in blocks:
            if lines := decode(block.removeprefix(BOM_UTF8)):
                empty = False
            yield block, lines
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise MalformedLogError(file.name, str(error)) from None
    if empty:
        raise MalformedLogError(file.name, "it is empty")


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        lines, newline, tail = chunk.rpartition(b"\n")
        if newline:
            yield b"".join((rest, lines, newline))
            rest = b""
        rest += tail
        if len(rest) > MAX_ACTION_BYTES:
            raise ValueError(f"a line is over the limit of {MAX_ACTION_BYTES >> 20} MiB")
    yield rest


def writers(info: dict[str, Any]) -> tuple[str, ...]:
    """The names in a commitInfo, or in a row of DESCRIBE HISTORY, that say who wrote it."""
    names: tuple[str, ...] = ()
    for field in _WRITER_FIELDS:
        if field in info and type(info[field]) is str:
            names += (info[field],)
    if type(job := info.get("job")) is dict:
        names += tuple(name for name in (job.get("jobName"), job.get("jobId")) if type(name) is str)
    return names


def commit_time(info: dict[str, Any], file: FileInfo) -> datetime:
    # Where it is on, the in-commit timestamp is the commit's time by definition.
    milliseconds = info.get("inCommitTimestamp") or info.get("timestamp")
    if isinstance(milliseconds, int) and 0 <= milliseconds < 10**14:
        return _EPOCH + _MILLISECOND * milliseconds
    return datetime.fromtimestamp(file.modified, UTC)


def retention(settings: dict[str, Any]) -> timedelta | None:
    """How long the table's properties keep a commit; None if for ever, or not understood."""
    if str(settings.get("delta.enableExpiredLogCleanup")).lower() == "false":
        return None
    text = str(settings.get("delta.logRetentionDuration", "30 days")).lower()
    parts = re.findall(rf"(\d{{1,6}})\s*({'|'.join(_UNITS)})", text)
    return timedelta(seconds=sum(int(n) * _UNITS[unit] for n, unit in parts)) if parts else None
