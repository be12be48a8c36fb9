"""Writes Iceberg tables file by file, with the deletes that no Python library writes."""

import io
import json
import struct
import uuid
import zlib
from itertools import count

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

from tablewatch import ChangeSet

COLUMNS = [("id", "long"), ("region", "string"), ("note", "string")]
#: The partition specs of a table with those columns. A partition is (spec id, values).
UNPARTITIONED, BY_REGION = (0, ()), 1
_ARROW = {"long": pa.int64(), "string": pa.string()}
_FILE_PATH, _POS = 2147483546, 2147483545


def with_id(name, type, id):
    return pa.field(name, type, metadata={"PARQUET:field_id": str(id)})


def column(id, name, type, **others):
    return {"id": id, "name": name, "type": type, "required": False, **others}


class HandTable:
    """Methods that write a file return its manifest entry, for `commit`."""

    def __init__(self, path, version=2, columns=None, specs=None):
        self.path, self._numbers = path, count(1)
        (path / "data").mkdir(parents=True)
        (path / "metadata").mkdir()
        columns = columns or [column(id, *each) for id, each in enumerate(COLUMNS, 1)]
        by_region = {"source-id": 2, "field-id": 1000, "name": "region", "transform": "identity"}
        specs = specs or [[], [by_region]]
        self.metadata = {
            "format-version": version,
            "table-uuid": str(uuid.uuid4()),
            "location": str(path),
            "last-sequence-number": 0,
            "last-column-id": 100,
            "last-partition-id": 1100,
            "current-schema-id": 0,
            "schemas": [{"type": "struct", "schema-id": 0, "fields": columns}],
            "default-spec-id": 0,
            "partition-specs": [{"spec-id": id, "fields": each} for id, each in enumerate(specs)],
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "next-row-id": 0,
            "properties": {},
            "snapshots": [],
            "snapshot-log": [],
        }
        #: The Avro type of each partition field, by name.
        self.partition_types = {"region": "string"}
        #: What summaries say in place of their totals, and whether manifest lists count files.
        self.summary, self.counts_files = None, True
        self.head, self._manifests, self._saved = None, {None: []}, count(1)
        self.save()

    def data(self, rows, partition=UNPARTITIONED, **options):
        """`rows` is an Arrow table, or tuples of `COLUMNS`."""
        return self._parquet(0, self._arrow(rows, [1, 2, 3]), partition, **options)

    def equality_deletes(self, ids, rows, partition=UNPARTITIONED):
        return self._parquet(2, self._arrow(rows, ids), partition) | {"equality_ids": ids}

    def position_deletes(self, positions, partition=UNPARTITIONED):
        """`positions` are pairs of a data file's path and a row's number."""
        fields = [with_id("file_path", pa.string(), _FILE_PATH), with_id("pos", pa.int64(), _POS)]
        schema = pa.schema([field.with_nullable(False) for field in fields])
        return self._parquet(
            1, pa.table(list(zip(*sorted(positions), strict=True)), schema), partition
        )

    def vector(self, data, positions):
        body = bytes.fromhex("d1d33964") + BitMap64(positions).serialize()
        blob = struct.pack(">I", len(body)) + body + struct.pack(">I", zlib.crc32(body))
        footer = b'{"blobs": []}'
        content = b"PFA1" + blob + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1"
        return self._entry(1, "puffin", content, len(positions), data["home"]) | {
            "referenced_data_file": data["file_path"],
            "content_offset": 4,
            "content_size_in_bytes": len(blob),
        }

    def commit(self, *added, remove=(), operation="overwrite", merge=False):
        """Returns the version. A file with a `sequence` keeps it; `merge` rewrites manifests."""
        self.metadata["last-sequence-number"] = sequence = self.metadata["last-sequence-number"] + 1
        id = uuid.uuid4().int >> 65
        removed = {file["file_path"] for file in remove}
        manifests, groups = [], {}
        for manifest, files in self._manifests[self.head]:
            if merge or any(file["file_path"] in removed for file in files):
                for file in files:
                    status = 2 if file["file_path"] in removed else 0
                    groups.setdefault(_group(file), []).append((status, file))
            else:
                manifests.append((manifest, files))
        for file in added:
            groups.setdefault(_group(file), []).append((1, {"sequence": sequence} | file))
        manifests += [self._manifest(id, sequence, *group) for group in groups.items()]
        self._manifests[str(id)] = manifests
        kinds = [bool(file["content"]) for _, files in manifests for file in files]
        totals = {"total-data-files": kinds.count(False), "total-delete-files": kinds.count(True)}
        listing = _avro(_MANIFEST, [manifest for manifest, _ in manifests], {})
        snapshot = {
            "snapshot-id": id,
            "sequence-number": sequence,
            "timestamp-ms": self._now(),
            "schema-id": self.metadata["current-schema-id"],
            "manifest-list": self._write(f"metadata/snap-{id}.avro", listing),
            "summary": {"operation": operation}
            | (self.summary or {k: str(v) for k, v in totals.items()}),
        }
        parent = {"parent-snapshot-id": int(self.head)} if self.head else {}
        self.metadata["snapshots"].append(snapshot | parent)
        return self.point_at(str(id))

    def point_at(self, version):
        self.head, self.metadata["current-snapshot-id"] = version, int(version)
        move = {"snapshot-id": int(version), "timestamp-ms": self._now()}
        self.metadata["snapshot-log"].append(move)
        self.save()
        return version

    def evolve(self, columns):
        id = self.metadata["current-schema-id"] = len(self.metadata["schemas"])
        self.metadata["schemas"].append({"type": "struct", "schema-id": id, "fields": columns})

    def save(self):
        content = json.dumps(self.metadata | {"last-updated-ms": self._now()})
        self._write(f"metadata/v{next(self._saved)}.metadata.json", content.encode())

    def listed(self):
        """The head's manifests, each with its live entries. The next commit starts from these."""
        return self._manifests[self.head]

    def files(self):
        """The live entries at the head."""
        return [file for _, files in self._manifests[self.head] for file in files]

    def changes(self, start, end=None, **options):
        """The change set as tuples in a fixed order, each ending in its change type."""
        rows = ChangeSet.between(self.path, start, end).read(**options).read_all().to_pylist()
        return sorted((tuple(row.values()) for row in rows), key=repr)

    def _now(self):
        return 1_750_000_000_000 + next(self._numbers)

    def _arrow(self, rows, ids):
        if isinstance(rows, pa.Table):
            return rows
        fields = [with_id(COLUMNS[id - 1][0], _ARROW[COLUMNS[id - 1][1]], id) for id in ids]
        return pa.table(list(zip(*rows, strict=True)), pa.schema(fields))

    def _parquet(self, content, table, partition, **options):
        buffer = io.BytesIO()
        pq.write_table(table, buffer, **{"row_group_size": 3} | options)
        entry = self._entry(content, "parquet", buffer.getvalue(), len(table), partition)
        for field in table.schema:
            if field.metadata and field.type in _ARROW.values():
                key, values = int(field.metadata[b"PARQUET:field_id"]), table[field.name]
                entry["null_value_counts"].append({"key": key, "value": values.null_count})
                if lower_and_upper := _bounds(values.to_pylist()):
                    for name, value in lower_and_upper.items():
                        entry[f"{name}s"].append({"key": key, "value": value})
        return entry

    def _entry(self, content, format, data, rows, partition):
        return {
            "content": content,
            "file_path": self._write(f"data/{next(self._numbers)}.{format}", data),
            "file_format": format.upper(),
            "home": partition,
            "record_count": rows,
            "file_size_in_bytes": len(data),
            **{name: [] for name in ("null_value_counts", "lower_bounds", "upper_bounds")},
        }

    def _manifest(self, id, sequence, group, entries):
        holds_deletes, spec_id = group
        spec = self.metadata["partition-specs"][spec_id]["fields"]
        names = [field["name"] for field in spec]
        partition = [
            (f["field-id"], f["name"], _or_null(self.partition_types[f["name"]])) for f in spec
        ]
        records = [
            {
                "status": status,
                "snapshot_id": id,
                # A new file inherits its manifest's.
                "sequence_number": None if file["sequence"] == sequence else file["sequence"],
                "file_sequence_number": None if status == 1 else file["sequence"],
                "data_file": file | {"partition": dict(zip(names, file["home"][1], strict=True))},
            }
            for status, file in entries
        ]
        header = {"partition-spec-id": str(spec_id), "partition-spec": json.dumps(spec)}
        header["schema"] = json.dumps(self.metadata["schemas"][-1])
        content = _avro(_entry_schema(partition), records, header)
        live = [file for status, file in entries if status != 2]
        values = zip(*(file["home"][1] for _, file in entries), strict=True)
        manifest = {
            "manifest_path": self._write(f"metadata/{next(self._numbers)}-m.avro", content),
            "manifest_length": len(content),
            "partition_spec_id": spec_id,
            "content": int(holds_deletes),
            "sequence_number": sequence,
            "min_sequence_number": min((file["sequence"] for file in live), default=sequence),
            "added_snapshot_id": id,
            "partitions": [{"contains_null": None in each, **_bounds(each)} for each in values],
        }
        for status, name in enumerate(["existing", "added", "deleted"]):
            counted = [file for each, file in entries if each == status and self.counts_files]
            manifest[f"{name}_files_count"] = len(counted)
            manifest[f"{name}_rows_count"] = sum(file["record_count"] for file in counted)
        return manifest, live

    def _write(self, name, content):
        (self.path / name).write_bytes(content)
        return f"{self.metadata['location']}/{name}"


def _group(file):
    return bool(file["content"]), file["home"][0]


def _bounds(values):
    present = [value for value in values if value is not None]
    if not present or type(present[0]) not in (int, str):
        return {}
    ends = [
        v.encode() if isinstance(v, str) else struct.pack("<q", v)
        for v in (min(present), max(present))
    ]
    return {"lower_bound": ends[0], "upper_bound": ends[1]}


def _avro(schema, records, header):
    buffer = io.BytesIO()
    fastavro.writer(buffer, schema, records, metadata=header)
    return buffer.getvalue()


def _record(name, fields):
    fields = [{"field-id": id, "name": name, "type": type} for id, name, type in fields]
    return {"type": "record", "name": name, "fields": fields}


def _or_null(type):
    return ["null", type]


def _map(key_id, type):
    pair = _record(
        f"k{key_id}_v{key_id + 1}", [(key_id, "key", "int"), (key_id + 1, "value", type)]
    )
    return _or_null({"type": "array", "logicalType": "map", "items": pair})


def _entry_schema(partition):
    file = [
        (134, "content", "int"),
        (100, "file_path", "string"),
        (101, "file_format", "string"),
        (102, "partition", _record("r102", partition)),
        (103, "record_count", "long"),
        (104, "file_size_in_bytes", "long"),
        (110, "null_value_counts", _map(121, "long")),
        (125, "lower_bounds", _map(126, "bytes")),
        (128, "upper_bounds", _map(129, "bytes")),
        (131, "key_metadata", _or_null("bytes")),
        (135, "equality_ids", _or_null({"type": "array", "element-id": 136, "items": "int"})),
        (143, "referenced_data_file", _or_null("string")),
        (144, "content_offset", _or_null("long")),
        (145, "content_size_in_bytes", _or_null("long")),
    ]
    entry = [
        (0, "status", "int"),
        (1, "snapshot_id", _or_null("long")),
        (3, "sequence_number", _or_null("long")),
        (4, "file_sequence_number", _or_null("long")),
        (2, "data_file", _record("r2", file)),
    ]
    return _record("manifest_entry", entry)


_SUMMARY = [
    (509, "contains_null", "boolean"),
    (510, "lower_bound", _or_null("bytes")),
    (511, "upper_bound", _or_null("bytes")),
]
_MANIFEST = _record(
    "manifest_file",
    [
        (500, "manifest_path", "string"),
        (501, "manifest_length", "long"),
        (502, "partition_spec_id", "int"),
        (517, "content", "int"),
        (515, "sequence_number", "long"),
        (516, "min_sequence_number", "long"),
        (503, "added_snapshot_id", "long"),
        (504, "added_files_count", "int"),
        (505, "existing_files_count", "int"),
        (506, "deleted_files_count", "int"),
        (512, "added_rows_count", "long"),
        (513, "existing_rows_count", "long"),
        (514, "deleted_rows_count", "long"),
        (
            507,
            "partitions",
            {"type": "array", "element-id": 508, "items": _record("r508", _SUMMARY)},
        ),
    ],
)
