"""Writes Hudi tables with their rows, for what a real writer cannot be made to do in a quick test.

A log is written as Hudi writes it: from table version 8 a file for each write, and before that one
file that every write appends to, as on HDFS.
"""

import io
import itertools
import json
import os
import struct
from dataclasses import dataclass, field
from datetime import UTC, datetime

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.hudi import Timeline, avro

_META = ["commit_time", "commit_seqno", "record_key", "partition_path", "file_name"]
_META = [f"_hoodie_{name}" for name in _META]
_LOCAL = {"type": "long", "logicalType": "local-timestamp-micros"}
_AVRO = {pa.int64(): "long", pa.string(): "string", pa.timestamp("us"): _LOCAL}
_TEXT = ["null", "string"]


def _record(name, fields):
    fields = [{"name": field, "type": type} for field, type in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


_COUNTS = {name: ["null", "long"] for name in ("numWrites", "numInserts", "numDeletes")}
_STAT = _record("Stat", dict.fromkeys(["fileId", "path", "prevCommit"], _TEXT) | _COUNTS)
_COMMIT = {
    "partitionToWriteStats": {"type": "map", "values": {"type": "array", "items": _STAT}},
    "partitionToReplaceFileIds": {"type": "map", "values": {"type": "array", "items": "string"}},
    "extraMetadata": {"type": "map", "values": "string"},
    "operationType": "string",
}
_DELETE = _record("Delete", {"key": _TEXT, "partition": _TEXT, "ordering": ["null", "int"]})


@dataclass
class Group:
    partition: str
    id: str
    #: By record key.
    rows: dict = field(default_factory=dict)
    base_time: str | None = None
    #: The files of its newest slice.
    files: list = field(default_factory=list)


@dataclass
class Write:
    time: str
    action: str
    operation: str
    stats: dict = field(default_factory=dict)
    replaced: dict = field(default_factory=dict)


class HudiTable(Timeline):
    """Its files have the times that their names say. Each row gets a record key of its own."""

    def __init__(self, path, version=9, *, logs=False, partition_by=None, properties=()):
        self.logs, self.partition_by, self._properties = logs, partition_by, properties
        self._numbers = itertools.count()
        super().__init__(path, version)

    def recreate(self):
        super().recreate()
        self.groups = []
        self.schema = pa.schema({"id": pa.int64(), "name": pa.string()})
        self.write_properties(
            f"hoodie.table.type={'MERGE_ON_READ' if self.logs else 'COPY_ON_WRITE'}",
            f"hoodie.timeline.layout.version={2 if self.version >= 8 else 1}",
            f"hoodie.table.partition.fields={self.partition_by or ''}",
            "hoodie.table.keygenerator.class=org.apache.hudi.keygen.SimpleKeyGenerator",
            "hoodie.table.recordkey.fields=id",
            *self._properties,
        )

    @property
    def rows(self):
        rows = (row for group in self.groups for row in group.rows.values())
        return [{name: row.get(name) for name in self.schema.names} for row in rows]

    def begin(self, operation="UPSERT", action=None):
        action = action or ("deltacommit" if self.logs else "commit")
        time = self.start(action)
        for file in self.folder.glob(f"{time}*"):
            self._touch(file)
        return Write(time, action.replace("compaction", "commit"), operation)

    def commit(self, write):
        record = {
            "partitionToWriteStats": write.stats,
            "partitionToReplaceFileIds": write.replaced,
            "extraMetadata": {"schema": json.dumps(self._avro_schema([]))},
            "operationType": write.operation,
        }
        is_avro = self.version >= 8
        fields = {name: ["null", type] for name, type in _COMMIT.items()}
        content = avro("Commit", fields, record) if is_avro else json.dumps(record).encode()
        self.complete(write.time, write.action, content)
        self.tick()
        self._touch(self.file)
        return write.time

    def insert(self, *rows, write=None):
        """Into new groups. Given a `write`, these methods leave it pending."""
        own = write or self.begin("INSERT")
        for row in rows:
            value = row.get(self.partition_by) or "__HIVE_DEFAULT_PARTITION__"
            partition = f"{self.partition_by}={value}" if self.partition_by else ""
            if partition not in own.stats:
                own.stats[partition] = []
                self.groups.append(Group(partition, f"group{next(self._numbers)}-0"))
            group = next(each for each in reversed(self.groups) if each.partition == partition)
            group.rows[f"key{next(self._numbers)}"] = row
        for group in (each for each in self.groups if not each.base_time):
            self._base(own, group, inserts=len(group.rows))
        return write or self.commit(own)

    def change(self, ids, write=None, **values):
        """Set values in the rows with these ids, or with none delete the rows."""
        own = write or self.begin("UPSERT" if values else "DELETE")
        for group in self.groups:
            hit = {key: row | values for key, row in group.rows.items() if row["id"] in ids}
            group.rows = {k: row for k, row in (group.rows | hit).items() if values or k not in hit}
            if hit and self.logs:
                self._log(own, group, hit, delete=not values)
            elif hit:
                self._base(own, group, deletes=0 if values else len(hit))
        return write or self.commit(own)

    def compact(self, write=None):
        own = write or self.begin("COMPACT", "compaction")
        for group in (each for each in self.groups if each.files[1:]):
            self._base(own, group)
        return write or self.commit(own)

    def overwrite(self, *rows, operation="INSERT_OVERWRITE_TABLE"):
        write = self.begin(operation, "replacecommit")
        for group in self.groups:
            write.replaced.setdefault(group.partition, []).append(group.id)
        self.groups = []
        return self.commit(self.insert(*rows, write=write))

    def cluster(self):
        return self.overwrite(*self.rows, operation="CLUSTER")

    def old_files(self):
        live = {file for group in self.groups for file in group.files}
        files = [*self.path.rglob("group*.parquet"), *self.path.rglob(".group*")]
        return sorted(set(files) - live)

    def plan_clean(self, files):
        """Start a clean, which deletes nothing yet."""
        doomed = {}
        for file in files:
            partition = "/".join(file.parent.relative_to(self.path).parts)
            doomed.setdefault(partition, []).append({"filePath": file.as_uri()})
        info = {"type": "array", "items": _record("Info", {"filePath": _TEXT})}
        name = "filePathsToBeDeletedPerPartition"
        time = self.start("clean")
        plan = avro("Plan", {name: {"type": "map", "values": info}}, {name: doomed})
        (self.folder / f"{time}.clean.requested").write_bytes(plan)
        return time

    def archive(self, *times):
        done = [file for time in times for file in self.folder.glob(f"{time}_*")]
        super().archive(*times)
        rows = [
            {"instantTime": f.name[:17], "completionTime": f.name[18:35], "action": f.suffix[1:]}
            for f in done
        ]
        if rows:
            name = f"history/{min(times)}_{max(times)}_0.parquet"
            pq.write_table(pa.Table.from_pylist(rows), self.folder / name)

    def _base(self, write, group, inserts=0, deletes=0):
        file = self.path / group.partition / f"{group.id}_0-1-2_{write.time}.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        (file.parent / ".hoodie_partition_metadata").write_text(f"commitTime={write.time}")
        schema = pa.schema([*((name, pa.string()) for name in _META), *self.schema])
        pq.write_table(pa.Table.from_pylist(self._stored(write, group.rows), schema), file)
        self._note(write, group, file, len(group.rows), inserts, deletes)
        group.base_time, group.files = write.time, [file]

    def _log(self, write, group, rows, delete):
        headers = {0: write.time, 2: json.dumps(self._avro_schema(_META))}
        if delete:
            keys = [{"key": key, "partition": group.partition, "ordering": None} for key in rows]
            content = struct.pack(">i", 3) + _sized({"type": "array", "items": _DELETE}, keys)
        else:
            records = (_sized(self._avro_schema(_META), row) for row in self._stored(write, rows))
            content = struct.pack(">ii", 3, len(rows)) + b"".join(records)
        body = struct.pack(">iii", 1, 1 if delete else 3, len(headers))
        for key, text in headers.items():
            body += struct.pack(">ii", key, len(text)) + text.encode()
        body += struct.pack(">q", len(content)) + content + struct.pack(">i", 0)
        block = b"#HUDI#" + struct.pack(">q", len(body) + 8) + body
        time = write.time if self.version >= 8 else group.base_time
        file = self.path / group.partition / f".{group.id}_{time}.log.1_0-1-2"
        with file.open("ab") as log:
            log.write(block + struct.pack(">q", len(block)))
        self._note(write, group, file, *((0, 0, len(rows)) if delete else (len(rows), 0, 0)))
        group.files.append(file)

    def _note(self, write, group, file, *counts):
        path = file.relative_to(self.path).as_posix()
        stat = {"fileId": group.id, "path": path, "prevCommit": group.base_time or "null"}
        stat |= zip(_COUNTS, counts, strict=True)
        write.stats.setdefault(group.partition, []).append(stat)

    def _stored(self, write, rows):
        meta = dict.fromkeys(_META, "") | {"_hoodie_commit_time": write.time}
        blank = dict.fromkeys(self.schema.names)
        return [meta | {"_hoodie_record_key": key} | blank | row for key, row in rows.items()]

    def _avro_schema(self, meta):
        own = {each.name: ["null", _AVRO[each.type]] for each in self.schema}
        return _record("Row", dict.fromkeys(meta, _TEXT) | own)

    def _touch(self, file):
        os.utime(file, (self._now.timestamp(),) * 2)


def _sized(schema, value):
    fastavro.schemaless_writer(file := io.BytesIO(), schema, value)
    return struct.pack(">i", file.tell()) + file.getvalue()


def time_of(version):
    return datetime.strptime(version, "%Y%m%d%H%M%S%f").replace(tzinfo=UTC)
