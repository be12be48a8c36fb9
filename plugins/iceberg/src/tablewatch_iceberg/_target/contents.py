"""The files of a target's head, and the rows that position deletes take out of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tablewatch.targets import DataFile
from tablewatch_iceberg._changes.values import arrow_type
from tablewatch_iceberg._metadata.avro import AvroFile
from tablewatch_iceberg._metadata.manifests import Content
from tablewatch_iceberg._target.files import TargetFiles, location_of
from tablewatch_iceberg._target.manifests import Entry, read_entries
from tablewatch_iceberg._target.metadata import Json, TargetMetadata
from tablewatch_iceberg._target.rules import check_files, check_spec
from tablewatch_iceberg._target.schema import FIELD_ID
from tablewatch_iceberg._target.state import Record
from tablewatch_iceberg._target.stats import Statistic, by_name, pairs

_PATH_ID, _POSITION_ID = 2147483546, 2147483545
_DELETE_SCHEMA = pa.schema(
    [
        pa.field("file_path", pa.string(), False, {FIELD_ID: str(_PATH_ID)}),
        pa.field("pos", pa.int64(), False, {FIELD_ID: str(_POSITION_ID)}),
    ]
)


class Contents:
    """Nothing is read until it is asked for: a run with nothing new needs no manifest."""

    def __init__(self, metadata: TargetMetadata, record: Record, files: TargetFiles) -> None:
        self.metadata, self.record, self._files = metadata, record, files
        self._positions: dict[str, dict[str, pa.Array]] = {}

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """Data and delete files, by location."""
        metadata, found = self.metadata, {}
        live = [m for m in self._manifests() if m["added_files_count"] or m["existing_files_count"]]
        self._files.sizes |= {location_of(m["manifest_path"]): m["manifest_length"] for m in live}
        contents = self._files.read_all([each["manifest_path"] for each in live])
        for manifest, content in zip(live, contents, strict=True):
            spec = metadata.find("spec", manifest["partition_spec_id"])
            check_spec(metadata, spec)
            types = [each["type"] for each in metadata.partition_columns(spec)]
            for entry in read_entries(manifest, content, types):
                found[location_of(entry.file["file_path"])] = entry
        check_files(metadata, found.values())
        self._files.sizes |= {at: each.file["file_size_in_bytes"] for at, each in found.items()}
        return found

    @cached_property
    def data(self) -> dict[str, Entry]:
        return {at: e for at, e in self.entries.items() if e.file["content"] == Content.DATA}

    @cached_property
    def deletes(self) -> dict[str, list[str]]:
        """For each data file that has deleted rows, the delete files that list them."""
        entries = self.entries
        targets = {
            at: _target(each.file)
            for at, each in entries.items()
            if each.file["content"] == Content.POSITION_DELETES
        }
        self._load([at for at, target in targets.items() if target is None])
        found = defaultdict(list)
        for at, target in targets.items():
            for each in [target] if target else self._positions[at]:
                if each in self.data and entries[each].sequence <= entries[at].sequence:
                    found[each].append(at)
        return dict(found)

    @cached_property
    def described(self) -> list[DataFile]:
        entries, fields = self.entries, by_name(self.metadata.schema["fields"])
        plain = {
            at for at, own in self.deletes.items() if not own[1:] and _target(entries[own[0]].file)
        }
        deleted = {at: entries[self.deletes[at][0]].file["record_count"] for at in plain}
        deleted |= {
            at: len(each) for at, each in self.positions(self.deletes.keys() - plain).items()
        }
        return [
            DataFile(
                location,
                entry.file["record_count"],
                highs=Statistic(fields, entry.file.get("upper_bounds")),
                nulls=Statistic(fields, entry.file.get("null_value_counts")),
                lows=Statistic(fields, entry.file.get("lower_bounds")),
                size=entry.file["file_size_in_bytes"],
                deleted=deleted.get(location, 0),
                partition=self._partition(entry),
            )
            for location, entry in self.data.items()
        ]

    def positions(self, locations: Collection[str]) -> dict[str, pa.Array]:
        listing = {at: self.deletes[at] for at in locations if at in self.deletes}
        self._load({each for own in listing.values() for each in own})
        return {at: union([self._positions[e][at] for e in own]) for at, own in listing.items()}

    def _manifests(self) -> list[Json]:
        head, record = self.metadata.head, self.record
        if head is None:
            return []
        if head["snapshot-id"] == record.snapshot_id and record.manifests is not None:
            return record.manifests
        listed = AvroFile(head["manifest-list"], self._files.read(head["manifest-list"]))
        # Older writers have `added_data_files_count` and the like.
        return [{k.replace("_data_files", "_files"): v for k, v in m.items()} for m in listed]

    def _load(self, locations: Collection[str]) -> None:
        missing = [at for at in locations if at not in self._positions]
        for at, content in zip(missing, self._files.read_all(missing), strict=True):
            file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=["file_path"])
            if target := _target(self.entries[at].file):
                self._positions[at] = {target: file.read(["pos"], use_threads=False)["pos"]}
                continue
            rows = file.read(["file_path", "pos"]).unify_dictionaries()
            self._positions[at] = {
                location_of(path.as_py()): rows["pos"].filter(pc.equal(rows["file_path"], path))
                for path in rows["file_path"].unique().dictionary_decode()
            }

    def _partition(self, entry: Entry) -> dict[str, pa.Scalar]:
        if not entry.partition:
            return {}
        columns = self.metadata.partition_columns(self.metadata.find("spec", entry.spec_id))
        values = zip(columns, entry.partition, strict=True)
        return {column["name"]: pa.scalar(value, arrow_type(column)) for column, value in values}


def union(parts: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Array:
    chunks = [chunk.cast(pa.int64()) for part in parts for chunk in getattr(part, "chunks", [part])]
    return pa.chunked_array(chunks, pa.int64()).unique().sort()


def delete_file(path: str, data: Entry, positions: pa.Array) -> tuple[bytes, Json]:
    """A file of all the deleted rows of one data file, and the `data_file` that describes it."""
    target, sink = data.file["file_path"], pa.BufferOutputStream()
    rows = pa.Table.from_arrays(
        [pa.repeat(target, len(positions)), positions], schema=_DELETE_SCHEMA
    )
    pq.write_table(rows, sink, use_dictionary=["file_path"], store_schema=False)
    content = sink.getvalue().to_pybytes()
    # Equal bounds tell readers that do not know `referenced_data_file` the same thing.
    bounds = pairs({_PATH_ID: target.encode()})
    return content, {
        "content": int(Content.POSITION_DELETES),
        "file_path": path,
        "file_format": "PARQUET",
        "record_count": len(positions),
        "file_size_in_bytes": len(content),
        "lower_bounds": bounds,
        "upper_bounds": bounds,
        "referenced_data_file": target,
    }


def _target(file: Json) -> str | None:
    """The one data file that a delete file is for, if its entry says."""
    low, high = (
        next((each["value"] for each in file.get(name) or () if each["key"] == _PATH_ID), None)
        for name in ("lower_bounds", "upper_bounds")
    )
    path = file.get("referenced_data_file") or (low.decode() if low and low == high else None)
    return location_of(path) if path else None
