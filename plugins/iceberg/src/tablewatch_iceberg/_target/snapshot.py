"""Turns an edit into a snapshot: its delete files, manifests, manifest list and summary."""

from __future__ import annotations

import secrets
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from tablewatch.targets import Edit, NewFile
from tablewatch_iceberg._target.contents import Contents, delete_file, union
from tablewatch_iceberg._target.expiry import MANIFESTS, manifest_path
from tablewatch_iceberg._target.manifests import (
    ADDED,
    DELETED,
    EXISTING,
    Entry,
    write_manifest,
    write_manifest_list,
)
from tablewatch_iceberg._target.metadata import Json, TargetMetadata
from tablewatch_iceberg._target.state import MARK, MOVED, RECORD, Record
from tablewatch_iceberg._target.stats import metrics


class NewSnapshot:
    """`metadata` is that of `base`, with the schema that the edit gives it."""

    def __init__(
        self,
        base: Contents,
        metadata: TargetMetadata,
        edit: Edit,
        add: Sequence[tuple[NewFile, int | None]],
    ) -> None:
        self._metadata = metadata
        #: What must be written before the commit, by path.
        self.files: dict[str, bytes] = {}
        self._id, self._sequence = secrets.randbits(63), metadata.json["last-sequence-number"] + 1
        self.json: Json = {
            "snapshot-id": self._id,
            **({"parent-snapshot-id": metadata.head["snapshot-id"]} if metadata.head else {}),
            "sequence-number": self._sequence,
            "timestamp-ms": max(time.time_ns() // 1_000_000, metadata.json["last-updated-ms"]),
            "manifest-list": f"{metadata.folder('metadata')}/snap-{self._id}-0-{uuid.uuid4()}.avro",
            "schema-id": metadata.schema["schema-id"],
        }
        removed = {file.location for file in edit.remove}
        earlier = base.positions(edit.deletes)
        positions = {
            location: union([more, *([earlier[location]] if location in earlier else [])])
            for location, more in edit.deletes.items()
            if len(more)
        }
        # A new delete file repeats its data file's older ones, which go unless another needs them.
        settled = removed | positions.keys()
        staying = {each for at, own in base.deletes.items() if at not in settled for each in own}
        staying |= base.data.keys() - removed
        entries = [(EXISTING if at in staying else DELETED, e) for at, e in base.entries.items()]
        entries += [(ADDED, self._data_entry(file, order)) for file, order in add]
        entries += [(ADDED, self._delete_entry(base.data[at], p)) for at, p in positions.items()]
        rows = sum(file.footer.num_rows for file, _ in add) + sum(
            file.rows
            - (len(positions[file.location]) if file.location in positions else file.deleted)
            for file in base.described
            if file.location not in removed
        )

        manifests = self._write_manifests(entries)
        summary = self.json["summary"] = _summary(entries) | {MANIFESTS: str(len(manifests))}
        size = int(summary["total-files-size"])
        self.record = Record(
            edit.state, self._id, self._sequence, self.json["schema-id"], rows, size
        )
        listing = write_manifest_list(manifests, self.json, {RECORD: self.record.encode()})
        self.files[self.json["manifest-list"]] = listing
        self.record.manifests = [each | {"partitions": None} for each in manifests]

    def _data_entry(self, new: NewFile, order: int | None) -> Entry:
        metadata = self._metadata
        scheme = "file://" if metadata.json["location"].startswith("file:") else ""
        file = {
            "content": 0,
            "file_path": scheme + new.location,
            "file_format": "PARQUET",
            "record_count": new.footer.num_rows,
            "file_size_in_bytes": new.size,
            "sort_order_id": order,
            **metrics(new, metadata.schema["fields"], metadata.properties),
        }
        values = [new.partition[each["name"]] for each in metadata.partition_columns(metadata.spec)]
        plain = [each.value if pa.types.is_temporal(each.type) else each.as_py() for each in values]
        return self._entry(file, metadata.spec["spec-id"], plain)

    def _delete_entry(self, data: Entry, positions: pa.Array) -> Entry:
        path = f"{self._metadata.folder('data')}/{uuid.uuid4()}-deletes.parquet"
        self.files[path], file = delete_file(path, data, positions)
        return self._entry(file, data.spec_id, data.partition)

    def _entry(self, file: Json, spec_id: int, partition: Iterable[Any]) -> Entry:
        return Entry(file, spec_id, tuple(partition), self._id, self._sequence, self._sequence)

    def _write_manifests(self, entries: Sequence[tuple[int, Entry]]) -> list[Json]:
        """As few as the format allows, so that reading the table does not slow with each commit."""
        metadata, groups, manifests = self._metadata, defaultdict(list), []
        for status, entry in entries:
            groups[entry.file["content"], entry.spec_id].append((status, entry))
        for number, ((_, spec_id), group) in enumerate(groups.items()):
            path, spec = (
                manifest_path(self.json["manifest-list"], number),
                metadata.find("spec", spec_id),
            )
            types = [each["type"] for each in metadata.partition_columns(spec)]
            self.files[path], listed = write_manifest(
                path, group, self.json, metadata.schema, spec, types
            )
            manifests.append(listed)
        return manifests


def _summary(entries: Sequence[tuple[int, Entry]]) -> dict[str, str]:
    totals = ("records", "files-size", "data-files", "delete-files", "position-deletes")
    counts = Counter({f"total-{name}": 0 for name in (*totals, "equality-deletes")})
    for status, entry in entries:
        rows = entry.file["record_count"]
        figures = {"data-files": 1, "records": rows}
        if entry.file["content"]:
            figures = {"delete-files": 1, "position-deletes": rows}
        for name, figure in (figures | {"files-size": entry.file["file_size_in_bytes"]}).items():
            gone = "deleted" if name in ("data-files", "records") else "removed"
            for kind in {ADDED: ("added", "total"), EXISTING: ("total",), DELETED: (gone,)}[status]:
                counts[f"{kind}-{name}"] += figure
    operation = "append"
    if (
        counts["deleted-data-files"]
        or counts["added-delete-files"]
        or counts["removed-delete-files"]
    ):
        operation = "overwrite" if counts["added-data-files"] else "delete"
    own = {"engine-name": "tablewatch", MARK: MOVED}
    return {"operation": operation} | {name: str(count) for name, count in counts.items()} | own
