"""Writes Delta tables: with deltalake, or action by action for what it cannot write."""

import json
import shutil
import uuid

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake


def append(table, *ids):
    write_deltalake(str(table), pa.table({"id": list(ids or [1])}), mode="append")


def compact(table):
    assert DeltaTable(str(table)).optimize.compact()["numFilesRemoved"] > 0


def add(data_change=True):
    file = {"path": f"{uuid.uuid4()}.parquet", "partitionValues": {}, "size": 1}
    return {"add": {**file, "modificationTime": 0, "dataChange": data_change}}


def info(operation, **fields):
    return {"commitInfo": {"operation": operation, "timestamp": 1772357400000, **fields}}


def metadata(table_id, **configuration):
    schema = {
        "type": "struct",
        "fields": [{"name": "id", "type": "long", "nullable": True, "metadata": {}}],
    }
    return {
        "metaData": {
            "id": table_id,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps(schema),
            "partitionColumns": [],
            "configuration": configuration,
        }
    }


def protocol(*features):
    if not features:
        return {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}
    lists = {"readerFeatures": features, "writerFeatures": features}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **lists}}


class Log:
    """A log with no data files behind it. It starts with one data commit, version 0."""

    def __init__(self, path):
        self.path = path
        self.folder = path / "_delta_log"
        self.recreate()

    def recreate(self, table_id=None):
        shutil.rmtree(self.path, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.id = table_id or str(uuid.uuid4())
        self.head = -1
        self.commit(info("CREATE TABLE AS SELECT"), protocol(), metadata(self.id), add())

    def file(self, version, suffix="json"):
        return self.folder / f"{version:020}.{suffix}"

    def commit(self, *actions):
        self.head += 1
        # Renamed into place, as real writers do, so that no reader sees half of it.
        draft = self.folder / ".draft"
        draft.write_text("".join(f"{json.dumps(action)}\n" for action in actions))
        draft.rename(self.file(self.head))

    def write(self, count=1, **fields):
        for _ in range(count):
            self.commit(info("WRITE", **fields), add())

    def optimize(self, count=1):
        for _ in range(count):
            self.commit(info("OPTIMIZE"), add(data_change=False))

    def expire(self, before):
        """Write a checkpoint at the head, and clean up the commits below a version."""
        actions = [{"checkpointMetadata": {"version": self.head}}, protocol(), metadata(self.id)]
        checkpoint = self.file(self.head, f"checkpoint.{uuid.uuid4()}.json")
        checkpoint.write_text("\n".join(map(json.dumps, actions)))
        for file in self.folder.iterdir():
            if int(file.name[:20]) < before:
                file.unlink()
