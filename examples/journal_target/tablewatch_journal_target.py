import json
import uuid

from tablewatch import Table, plugin
from tablewatch.targets import DataFile, Folder, Snapshot, TargetWriter


class JournalTarget(TargetWriter):
    def __init__(self, table):
        self.table, self.folder = table, Folder(table.storage)

    def read(self):
        storage, root = self.table.storage, self.folder.location
        versions = [int(file.name) for file in storage.files("_journal") if file.name.isdigit()]
        if not versions:
            return None
        version = str(max(versions))
        entry = json.loads(storage.read(f"_journal/{version}"))
        if "state" not in entry:
            return Snapshot(version, None)
        files = [DataFile(f"{root}/{name}", rows, {}, {}) for name, rows in entry["rows"].items()]
        return Snapshot(version, entry["state"], entry["columns"], files, root, details=entry)

    def file_schema(self, base, schema):
        return schema

    def commit(self, base, schema, state, add=(), remove=()):
        root = f"{self.folder.location}/"
        old = base.details if base else {"table": str(uuid.uuid4()), "files": {}, "rows": {}}
        sizes, rows = dict(old["files"]), dict(old["rows"])
        for name in (file.location.removeprefix(root) for file in remove):
            del sizes[name], rows[name]
        for file in add:
            name = file.location.removeprefix(root)
            sizes[name], rows[name] = file.size, file.footer.num_rows
        entry = {"table": old["table"], "operation": "merge", "files": sizes, "rows": rows}
        entry |= {"state": state, "columns": schema.names}
        version = str(int(base.version) + 1 if base else 0)
        # This raises CommitConflictError if the file exists.
        self.folder.put(f"{root}_journal/{version}", json.dumps(entry).encode())
        return version

    def auxiliary(self):
        url = f"{self.table.location}/_tablewatch_aux"
        return JournalTarget(Table(url, storage_options=self.table.storage_options))

    def open(self, location, mode):
        return self.folder.open(location, mode)

    def delete(self, location):
        self.folder.delete(location)


@plugin.hookimpl
def tablewatch_target_writer():
    return plugin.Opener("journal", JournalTarget)
