"""Manifest lists and manifests, read with the schema that their writer gave them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import msgspec

from tablewatch import ChangeSetError
from tablewatch.rows import RELOAD
from tablewatch_iceberg._metadata.avro import AvroFile
from tablewatch_iceberg._metadata.definition import SnapshotFiles, TableDefinition
from tablewatch_iceberg._metadata.places import Place, place_of

_DELETED = 2
#: The field id of `file_path` in a position delete file.
_FILE_PATH = 2147483546


class Content(IntEnum):
    DATA = 0
    POSITION_DELETES = 1
    EQUALITY_DELETES = 2


class Manifest(NamedTuple):
    path: str
    holds_deletes: bool = False
    #: No entry has a higher one, and entries without one inherit it.
    sequence: int = 0
    min_sequence: int = 0
    #: None if only the manifest itself says.
    spec_id: int | None = None
    #: The least and the greatest value of each partition field, where known.
    partition_bounds: tuple[tuple[bytes | None, bytes | None], ...] = ()
    #: The snapshot that wrote it.
    added_by: int | None = None
    live_files: int | None = None
    added_rows: int | None = None
    #: It is known to list no file that an earlier snapshot added.
    only_adds: bool = False
    size: int = 0


class Bounds(NamedTuple):
    lower: bytes
    upper: bytes
    may_hold_null: bool
    may_hold_nan: bool


#: Stands for the bounds of a column that holds only nulls.
ALL_NULL = Bounds(b"", b"", may_hold_null=True, may_hold_nan=False)


class ContentFile(msgspec.Struct, frozen=True, gc=False):
    """A live entry of a manifest. Equal entries stand for the same rows or the same deletes."""

    path: str
    content: Content
    format: str
    sequence: int
    spec_id: int
    #: As Avro stores them: a date is its number of days.
    partition: tuple[Any, ...]
    rows: int
    size: int
    equality_ids: tuple[int, ...] = ()
    #: The one data file that position deletes are for, if they say.
    target: Place | None = None
    #: Where a deletion vector lies in its Puffin file: offset and length.
    blob: tuple[int, int] | None = None

    @property
    def targeted(self) -> bool:
        return self.target is not None


class Entry(NamedTuple):
    file: ContentFile
    #: By field id. Kept apart from the file, since rewriting a manifest may drop them.
    bounds: Mapping[int, Bounds]


def manifests_in(
    read: Callable[[str], AvroFile], snapshot: SnapshotFiles, has_files: bool, seen: dict[str, Any]
) -> list[Manifest]:
    """A snapshot's manifests. `has_files` is what its summary says; `seen` is a cache."""
    if snapshot.key_id:
        raise _encrypted()
    if not snapshot.manifest_list:
        if snapshot.manifests is None:
            raise ChangeSetError(f"snapshot {snapshot.snapshot_id} names no manifests", RELOAD)
        return [Manifest(path) for path in snapshot.manifests]
    manifests = list(read(snapshot.manifest_list).converted(_manifest, seen))
    if has_files and not manifests:
        raise _cut_short(snapshot.manifest_list)
    return manifests


def _manifest(record: Mapping[str, Any]) -> Manifest:
    if record.get("key_metadata"):
        raise _encrypted()
    # Older writers named the counts otherwise. A manifest that counts no files is still read.
    added, existing, deleted = (
        record.get(f"{status}_files_count", record.get(f"{status}_data_files_count"))
        for status in ("added", "existing", "deleted")
    )
    summaries = record.get("partitions") or ()
    return Manifest(
        record["manifest_path"],
        bool(record.get("content")),
        record.get("sequence_number") or 0,
        record.get("min_sequence_number") or 0,
        record["partition_spec_id"],
        tuple((each.get("lower_bound"), each.get("upper_bound")) for each in summaries),
        record.get("added_snapshot_id"),
        None if added is None or existing is None else added + existing,
        record.get("added_rows_count"),
        bool(added) and existing == deleted == 0,
        record.get("manifest_length") or 0,
    )


def entries_in(
    read: Callable[[str], AvroFile],
    definition: TableDefinition,
    manifest: Manifest,
    bounded: Collection[int] = (),
) -> list[Entry]:
    """The live entries, with bounds for the field ids in `bounded` and for equality columns."""
    avro = read(manifest.path)
    spec_id = manifest.spec_id
    if spec_id is None:
        spec_id = int(avro.header.get("partition-spec-id", 0))
    spec = definition.spec(spec_id)
    stored = _fields(_fields(avro.schema)["data_file"]["type"]).get("partition")
    names = spec.stored_names(list(_fields(stored["type"]).values()) if stored else [])
    entries = []
    for record in avro:
        if record["status"] == _DELETED:
            continue
        file, sequence = record["data_file"], record.get("sequence_number")
        if file.get("key_metadata"):
            raise _encrypted()
        content = Content(file.get("content") or 0)
        ids = file.get("equality_ids") if content == Content.EQUALITY_DELETES else None
        equality_ids = tuple(sorted(ids or ()))
        offset = file.get("content_offset")
        live = ContentFile(
            file["file_path"],
            content,
            file["file_format"].upper(),
            manifest.sequence if sequence is None else sequence,
            spec_id,
            spec.comparable([file["partition"][name] if name else None for name in names]),
            file["record_count"],
            file["file_size_in_bytes"],
            equality_ids,
            _target(file) if content == Content.POSITION_DELETES else None,
            None if offset is None else (offset, file["content_size_in_bytes"]),
        )
        entries.append(Entry(live, _bounds(file, equality_ids or bounded)))
    if len(entries) < (manifest.live_files or 0):
        raise _cut_short(manifest.path)
    return entries


def _target(file: Mapping[str, Any]) -> Place | None:
    if path := file.get("referenced_data_file"):
        return place_of(path)
    bounds = _bounds(file, [_FILE_PATH]).get(_FILE_PATH)
    return place_of(bounds.lower.decode()) if bounds and bounds.lower == bounds.upper else None


def _bounds(file: Mapping[str, Any], ids: Collection[int]) -> dict[int, Bounds]:
    if not ids:
        return {}
    lower, upper, nulls, nans = (
        {pair["key"]: pair["value"] for pair in file.get(name) or () if pair["key"] in ids}
        for name in ("lower_bounds", "upper_bounds", "null_value_counts", "nan_value_counts")
    )
    found = {id: ALL_NULL for id, count in nulls.items() if count and count == file["record_count"]}
    for id in lower.keys() & upper:
        found[id] = Bounds(lower[id], upper[id], nulls.get(id) != 0, nans.get(id) != 0)
    return found


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, list):
        record = next(each for each in record if each != "null")
    return {field["name"]: field for field in record["fields"]}


def _cut_short(path: str) -> ChangeSetError:
    """An Avro file that ends between two blocks is valid, so only a count can show it."""
    return ChangeSetError(
        f"its file {path.rpartition('/')[2]} lists fewer files than it should",
        "Check the table with its own engine.",
    )


def _encrypted() -> ChangeSetError:
    return ChangeSetError(
        "it uses Iceberg's table encryption, which tablewatch cannot read",
        "Read the rows with an engine that holds the keys.",
    )
