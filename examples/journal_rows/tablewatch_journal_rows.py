import json

import pyarrow as pa

from tablewatch import ChangeSetError, plugin, rows

SCHEMA = pa.schema([("id", pa.int64()), ("name", pa.string())])


class JournalPlanner(rows.ChangePlanner):
    def __init__(self, table):
        self.storage = table.storage

    def plan(self, start, end, columns_at, bounds=()):
        if start and end and int(start) > int(end):
            raise ChangeSetError(f"version {start} comes after {end}", "Give the older first.")
        old, new = self.entry(start), self.entry(end)
        splits = [
            rows.Split((rows.SplitFile(name, size),), (side,))
            for side, own, other in [(rows.Side.REMOVED, old, new), (rows.Side.ADDED, new, old)]
            for name, size in own["files"].items()
            if name not in other["files"]
        ]
        return rows.Plan(new["table"], SCHEMA, splits)

    def steps(self, start, end):
        if start is None:
            return [rows.Step(None, end, None)]
        return [rows.Step(str(n), str(n + 1), None) for n in range(int(start), int(end))]

    def locate(self, location):
        return self.storage, location

    def entry(self, version):
        if version is None:
            return {"table": None, "files": {}}
        try:
            return json.loads(self.storage.read(f"_journal/{version}"))
        except FileNotFoundError:
            raise ChangeSetError(f"version {version} has expired", rows.RELOAD) from None


@plugin.hookimpl
def tablewatch_change_reader():
    return plugin.Opener("journal", JournalPlanner)
