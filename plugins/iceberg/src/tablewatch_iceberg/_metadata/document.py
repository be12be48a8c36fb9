"""The few fields of a table metadata file that history needs. The rest is skipped unparsed."""

from __future__ import annotations

import gzip
import io
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import msgspec

from tablewatch import TableError

#: About 400,000 snapshots. It holds for the file, and for what a gzip file unpacks to.
MAX_BYTES = 256 << 20
MAIN = "main"
_NEWEST_FORMAT = 3
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NULL = msgspec.Raw(b"null")


class DamagedError(TableError):
    """A metadata file is not what the specification describes, or not yet whole."""

    def __init__(self, location: str, problem: object) -> None:
        super().__init__(
            f"the metadata file {location.rpartition('/')[2]} is damaged: {problem}",
            "If it is being written, poll again; otherwise restore it.",
        )


class IcebergSnapshot(msgspec.Struct, rename="kebab", gc=False):
    snapshot_id: int
    timestamp_ms: int
    parent_snapshot_id: int | None = None
    #: Rises across all branches. Format version 1 has none, or 0.
    sequence_number: int | None = None
    raw_summary: msgspec.Raw = msgspec.field(default=_NULL, name="summary")

    @property
    def parent(self) -> int | None:
        return None if self.parent_snapshot_id == -1 else self.parent_snapshot_id

    @property
    def time(self) -> datetime | None:
        return time_of(self.timestamp_ms)

    def summary(self) -> dict[str, str]:
        """Empty if it cannot be understood, so that the snapshot counts as data."""
        try:
            fields = msgspec.json.decode(self.raw_summary, type=dict[str, Any])
        except (ValueError, msgspec.DecodeError, RecursionError):
            return {}
        return {name: str(value) for name, value in fields.items() if value is not None}


class Ref(msgspec.Struct, rename="kebab"):
    snapshot_id: int
    type: str = "branch"
    max_snapshot_age_ms: int | None = None


class HeadMove(msgspec.Struct, rename="kebab", gc=False):
    snapshot_id: int
    timestamp_ms: int


class EarlierFile(msgspec.Struct, rename="kebab", gc=False):
    metadata_file: str
    timestamp_ms: int


class IcebergMetadata(msgspec.Struct, rename="kebab", dict=True):
    format_version: int | None = None
    last_updated_ms: int = 0
    last_sequence_number: int | None = None
    table_uuid: str | None = None
    location: str | None = None
    view_uuid: str | None = None
    properties: dict[str, Any] | None = None
    current_snapshot_id: int | None = None
    refs: dict[str, Ref] | None = None
    snapshots: list[IcebergSnapshot] | None = None
    #: What main has pointed at, abandoned snapshots included.
    snapshot_log: list[HeadMove] | None = None
    metadata_log: list[EarlierFile] | None = None

    @cached_property
    def by_id(self) -> dict[int, IcebergSnapshot]:
        return {each.snapshot_id: each for each in self.snapshots or ()}

    def head(self, branch: str) -> IcebergSnapshot | None:
        """None if the branch is empty or does not exist."""
        if ref := (self.refs or {}).get(branch):
            wanted: int | None = ref.snapshot_id
        else:
            wanted = self.current_snapshot_id if branch == MAIN else None
        if wanted is None or wanted == -1:
            return None
        if wanted not in self.by_id:
            raise TableError(
                f"the branch {branch} points at snapshot {wanted}, which its metadata lacks",
                "Restore the metadata file, or point the branch at a retained snapshot.",
            )
        return self.by_id[wanted]

    def ancestors(self, snapshot: IcebergSnapshot | None) -> Iterator[IcebergSnapshot]:
        """A snapshot and its retained ancestors, newest first."""
        by_id: Mapping[Any, IcebergSnapshot] = self.by_id
        for _ in range(len(by_id) + 1):
            if snapshot is None:
                return
            yield snapshot
            snapshot = by_id.get(snapshot.parent_snapshot_id)
        raise TableError("its snapshots' parents form a cycle", "Restore the metadata file.")


_DECODER = msgspec.json.Decoder(IcebergMetadata)


@dataclass
class Document:
    """One version of a table's metadata."""

    #: Where it was read, or where the catalog says that it lies.
    location: str
    #: JSON, unpacked.
    content: bytes
    #: Moves when the content may have. With the location, it is a position's cache hint.
    tag: str = ""

    @cached_property
    def metadata(self) -> IcebergMetadata:
        try:
            metadata = _DECODER.decode(self.content)
        except RecursionError:
            raise DamagedError(self.location, "its JSON is nested too deeply") from None
        except (ValueError, msgspec.DecodeError) as error:
            raise DamagedError(self.location, error) from None
        if metadata.view_uuid:
            raise TableError("this is a view, which has no snapshots", "Watch its tables.")
        if metadata.format_version is None or not (metadata.location or metadata.table_uuid):
            # Until its first export, BigQuery writes only that there is no snapshot.
            if metadata.current_snapshot_id != -1 or metadata.snapshots is not None:
                raise DamagedError(self.location, "it lacks format-version or location")
        elif not 1 <= metadata.format_version <= _NEWEST_FORMAT:
            raise TableError(
                f"it has Iceberg format version {metadata.format_version}, "
                f"and this release reads 1 to {_NEWEST_FORMAT}",
                "Upgrade tablewatch-iceberg.",
            )
        return metadata


def time_of(milliseconds: int) -> datetime | None:
    return _EPOCH + timedelta(0, 0, 0, milliseconds) if 0 <= milliseconds < 10**14 else None


def unpack(location: str, content: bytes) -> bytes:
    """The JSON in a file. Its first bytes say whether it is gzip; its name may not."""
    check_size(location, len(content))
    if content.startswith(b"\x1f\x8b"):
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise DamagedError(location, error) from None
        check_size(location, len(content))
    return content.removeprefix(BOM_UTF8)


def check_size(location: str, size: int) -> None:
    if size > MAX_BYTES:
        raise TableError(
            f"the metadata in {location.rpartition('/')[2]} is over the limit of "
            f"{MAX_BYTES >> 20} MiB",
            "Expire old snapshots.",
        )
