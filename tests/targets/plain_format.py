"""A format with only the methods that the first release asked for: numbered lists of files."""

import json

from tablewatch import Table
from tablewatch.targets import DataFile, Folder, Snapshot, TargetWriter


class ListTarget(TargetWriter):
    def __init__(self, table):
        self.table, self.folder = table, Folder(table.storage)

    def read(self):
        names = [file.name for file in self.table.storage.files("lists") if file.name.isdigit()]
        if not names:
            return None
        head = json.loads(self.table.storage.read(f"lists/{names[-1]}"))
        files = [DataFile(location, rows, {}, {}) for location, rows in head["files"]]
        return Snapshot(names[-1], head["state"], head["columns"], files, self.folder.location)

    def file_schema(self, base, schema):
        return schema

    def commit(self, base, schema, state, add=(), remove=()):
        files = [(f.location, f.rows) for f in (base.files if base else ()) if f not in remove]
        files += [(file.location, file.footer.num_rows) for file in add]
        head = {"state": state, "columns": schema.names, "files": files}
        version = f"{int(base.version) + 1 if base else 0:010}"
        self.folder.put(f"{self.folder.location}/lists/{version}", json.dumps(head).encode())
        return version

    def auxiliary(self):
        url = f"{self.table.location}/_tablewatch_aux"
        return ListTarget(Table(url, storage_options=self.table.storage_options))

    def open(self, location, mode):
        return self.folder.open(location, mode)

    def delete(self, location):
        self.folder.delete(location)
