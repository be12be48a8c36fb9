"""Writes Iceberg metadata as the Java library does, for what pyiceberg cannot do. No data files."""

import gzip
import json
import random
import shutil
import uuid

SCHEMA = {
    "type": "struct",
    "schema-id": 0,
    "fields": [{"id": 1, "name": "id", "type": "long", "required": False}],
}


class MetadataFolder:
    """A path table. It starts with no snapshot; each method is one commit."""

    def __init__(self, path, *, format_version=2, name="v{number}.metadata.json"):
        self.path = path
        self.folder = path / "metadata"
        self.format_version = format_version
        self.name = name
        self.now = 1772357400000
        self._random = random.Random(0)
        self.recreate()

    def recreate(self, purge=True):
        if purge:
            shutil.rmtree(self.path, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.number, self.file = 0, None
        self.fields = {
            "format-version": self.format_version,
            "table-uuid": str(uuid.uuid4()),
            "location": str(self.path),
            "last-sequence-number": 0,
            "last-column-id": 1,
            "current-schema-id": 0,
            "schemas": [SCHEMA],
            "default-spec-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "last-partition-id": 999,
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": {},
            "current-snapshot-id": -1,
            "refs": {},
            "snapshots": [],
            "snapshot-log": [],
            "metadata-log": [],
        }
        self.commit()

    def commit(self):
        if self.file:
            earlier = {"metadata-file": str(self.file), "timestamp-ms": self.updated}
            self.fields["metadata-log"] = [*self.fields["metadata-log"][-99:], earlier]
        self.fields["last-updated-ms"] = self.updated = self.now
        self.now += 1000
        self.number += 1
        self.file = self.folder / self.name.format(number=self.number, uuid=uuid.uuid4())
        content = json.dumps(self.fields).encode()
        draft = self.folder / ".draft"
        draft.write_bytes(gzip.compress(content) if ".gz" in self.name else content)
        draft.rename(self.file)

    def head(self, branch="main"):
        return self.fields["refs"].get(branch, {}).get("snapshot-id")

    def stage(self, parent, operation="append", summary=None):
        """Add a snapshot that no branch points at, to go with the next commit."""
        id, snapshots = self._random.getrandbits(63), self.fields["snapshots"]
        parent = parent and int(parent)
        before = next((each for each in reversed(snapshots) if each["snapshot-id"] == parent), {})
        total = str(int(before.get("summary", {}).get("total-data-files", 0)) + 1)
        if summary is None:
            summary = {"added-data-files": "1", "added-records": "1", "added-files-size": "873"}
            summary |= {"total-data-files": total, "total-records": total}
        self.now += 1
        snapshot = {
            "snapshot-id": id,
            "timestamp-ms": self.now,
            "summary": {"operation": operation, **summary},
            "manifest-list": f"{self.folder}/snap-{id}-1-{uuid.uuid4()}.avro",
            "schema-id": 0,
        }
        if parent:
            snapshot["parent-snapshot-id"] = parent
        if self.format_version > 1:
            self.fields["last-sequence-number"] += 1
            snapshot["sequence-number"] = self.fields["last-sequence-number"]
        snapshots.append(snapshot)
        return str(id)

    def point(self, version, branch="main"):
        self.fields["refs"][branch] = {"snapshot-id": int(version), "type": "branch"}
        if branch == "main":
            self.fields["current-snapshot-id"] = int(version)
            move = {"snapshot-id": int(version), "timestamp-ms": self.now}
            self.fields["snapshot-log"].append(move)
        self.commit()
        return version

    def append(self, operation="append", summary=None, branch="main"):
        parent = self.head(branch) or self.head()
        return self.point(self.stage(parent, operation, summary), branch)

    def compact(self):
        return self.append("replace")

    def replace_table(self, rows=True):
        del self.fields["refs"]["main"]
        self.fields["current-snapshot-id"] = -1
        return self.append() if rows else self.commit()

    def expire(self, *kept):
        """Keep the branches' heads and these snapshots. Parent ids are left dangling."""
        kept = {*map(int, kept), *(ref["snapshot-id"] for ref in self.fields["refs"].values())}
        snapshots, log = self.fields["snapshots"], self.fields["snapshot-log"]
        snapshots[:] = [each for each in snapshots if each["snapshot-id"] in kept]
        while any(each["snapshot-id"] not in kept for each in log):
            del log[0]
        self.commit()
