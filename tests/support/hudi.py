"""Writes Hudi timelines file by file, since no Python package writes Hudi. No data files."""

import io
import json
import shutil
from datetime import UTC, datetime, timedelta

import fastavro


def avro(name, fields, record, **options):
    fields = [{"name": field, "type": type} for field, type in fields.items()]
    schema = {"type": "record", "name": name, "namespace": "hudi.model", "fields": fields}
    fastavro.writer(file := io.BytesIO(), schema, [record], sync_marker=b"s" * 16, **options)
    return file.getvalue()


_TEXTS = {"type": "array", "items": "string"}
_STAT = {"type": "record", "name": "Stat", "fields": [{"name": "fileId", "type": "string"}]}
_COMMIT = {
    "partitionToWriteStats": ["null", {"type": "map", "values": {"type": "array", "items": _STAT}}],
    "partitionToReplaceFileIds": ["null", {"type": "map", "values": _TEXTS}],
    "extraMetadata": ["null", {"type": "map", "values": "string"}],
    "operationType": ["null", "string"],
}


class Timeline:
    """It starts with no instant."""

    def __init__(self, path, version=9):
        self.path = path
        self.version = version
        self._now = datetime(2026, 3, 1, 9, 30, tzinfo=UTC)
        self.recreate()

    @property
    def folder(self):
        return self.path / (".hoodie/timeline" if self.version >= 8 else ".hoodie")

    def recreate(self):
        shutil.rmtree(self.path, ignore_errors=True)
        self.folder.mkdir(parents=True)
        self.write_properties()

    def write_properties(self, *lines):
        lines = ["#Updated", "hoodie.table.name=t", f"hoodie.table.version={self.version}", *lines]
        (self.path / ".hoodie/hoodie.properties").write_text("\n".join(lines))

    def tick(self, seconds=1):
        self._now += timedelta(seconds=seconds)
        return self._now.strftime("%Y%m%d%H%M%S%f")[:17]

    def start(self, action="commit"):
        time = self.tick()
        (self.folder / f"{time}.{action}.requested").touch()
        (self.folder / f"{time}.{action}.inflight".replace(".commit.", ".")).touch()
        return time

    def finish(self, time, action="commit", operation="UPSERT", files=1, replaced=0, extra=None):
        record = {
            "partitionToWriteStats": {"": [{"fileId": "new"}] * files},
            "partitionToReplaceFileIds": {"": ["old"] * replaced},
            "extraMetadata": {"schema": "{}", **(extra or {})},
            "operationType": operation,
        }
        as_json = json.dumps(record).encode()
        content = avro("Commit", _COMMIT, record) if self.version >= 8 else as_json
        return self.complete(time, action, content)

    def complete(self, time, action, content=b""):
        end = f"_{self.tick()}" if self.version >= 8 else ""
        self.file = self.folder / f"{time}{end}.{action}"
        self.file.write_bytes(content)
        return time

    def write(self, action="commit", operation="UPSERT", **content):
        return self.finish(self.start(action), action, operation, **content)

    def compact(self):
        return self.finish(self.start("compaction"), "commit", "COMPACT")

    def clean(self):
        return self.complete(self.start("clean"), "clean")

    def remove(self, *times):
        for time in times:
            for file in self.folder.glob(f"{time}*"):
                file.unlink()

    def times(self):
        return sorted({file.name[:17] for file in self.folder.glob("[0-9]*")})

    def archive(self, *times):
        v8_name = f"history/{min(times)}_{max(times)}_0.parquet"
        file = self.folder / (
            v8_name if self.version >= 8 else "archived/.commits_.archive.1_1-0-1"
        )
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(b"archived")
        self.remove(*times)

    def undo(self, action, *times):
        field = {"rollback": "commitsRollback", "restore": "instantsToRollback"}[action]
        time = self.start(action)
        self.remove(*times)
        return self.complete(time, action, avro("Undo", {field: _TEXTS}, {field: list(times)}))

    def restore(self, time):
        return self.undo("restore", *(each for each in self.times() if each > time))
