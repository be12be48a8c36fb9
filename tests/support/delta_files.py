"""Writes Delta tables with data, by the protocol, for what deltalake cannot write."""

import base64
import json
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
_B85 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"


def z85(data):
    return base64.b85encode(data, pad=True).decode().translate(str.maketrans(_B85, _Z85))


def field(name, type="long", id=None):
    """With an id, the column is mapped and stored as `col-<id>`."""
    notes = {"delta.columnMapping.id": id, "delta.columnMapping.physicalName": f"col-{id}"}
    return {"name": name, "type": type, "nullable": True, "metadata": notes if id else {}}


def struct_of(*fields):
    return {"type": "struct", "fields": list(fields)}


def add(file, **changed):
    return {"add": {**file, "modificationTime": 0, "dataChange": True, **changed}}


def remove(file, **changed):
    return {"remove": {**file, "deletionTimestamp": 0, "dataChange": True, **changed}}


class Writer:
    """Version 0 has the columns and no rows."""

    def __init__(self, path, *fields, mapping=None, partitions=(), features=()):
        self.path, self.mapping, self.partitions = path, mapping, list(partitions)
        self.id, self.head, self.last_id = str(uuid.uuid4()), -1, 0
        (path / "_delta_log").mkdir(parents=True)
        features = ["deletionVectors", *features, *(["columnMapping"] if mapping else [])]
        lists = {"readerFeatures": features, "writerFeatures": features}
        protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **lists}}
        self.commit(protocol, self.columns(*fields))

    def columns(self, *fields):
        schema = json.dumps(struct_of(*fields))
        while f'"col-{self.last_id + 1}"' in schema:
            self.last_id += 1
        mapped = {
            "delta.columnMapping.mode": self.mapping,
            "delta.columnMapping.maxColumnId": str(self.last_id),
        }
        return {
            "metaData": {
                "id": self.id,
                "format": {"provider": "parquet", "options": {}},
                "schemaString": schema,
                "partitionColumns": self.partitions,
                "configuration": mapped if self.mapping else {},
            }
        }

    def commit(self, *actions):
        self.head += 1
        lines = "".join(f"{json.dumps(action)}\n" for action in actions)
        (self.path / "_delta_log" / f"{self.head:020}.json").write_text(lines)

    def file(self, rows, partition=None, **options):
        rows, name = pa.table(rows), f"{uuid.uuid4()}.parquet"
        pq.write_table(rows, self.path / name, **options)
        return {
            "path": name,
            "partitionValues": partition or {},
            "size": (self.path / name).stat().st_size,
            "stats": json.dumps({"numRecords": len(rows)}),
        }

    def append(self, rows, partition=None, **options):
        file = self.file(rows, partition, **options)
        self.commit(add(file))
        return file

    def without(self, file, rows, inline=False):
        """The same file, with a deletion vector of just these rows."""
        data = struct.pack("<I", 1681511377) + BitMap64(rows).serialize()
        vector = {"sizeInBytes": len(data), "cardinality": len(rows)}
        if inline:
            vector |= {"storageType": "i", "pathOrInlineDv": z85(data)}
        else:
            id = uuid.uuid4()
            framed = struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
            (self.path / f"deletion_vector_{id}.bin").write_bytes(framed)
            vector |= {"storageType": "u", "pathOrInlineDv": z85(id.bytes), "offset": 1}
        return {**file, "deletionVector": vector}
