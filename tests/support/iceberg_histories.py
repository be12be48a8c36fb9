"""Random merge-on-read histories, beside a model that follows each row without any delete file."""

import random

import pyarrow as pa

from tablewatch.rows import json_values
from tests.support.iceberg_files import BY_REGION, COLUMNS, UNPARTITIONED, HandTable

_REGIONS = ["east", "west", None]


def random_history(path, seed, commits):
    """Returns the table, and the rows at each of its versions, oldest first."""
    writer = _Writer(path, seed)
    writer.append()
    while len(writer.states) < commits:
        moves = [writer.append, writer.upsert, writer.delete_positions, writer.delete_values]
        moves = [*moves, *moves, writer.compact, writer.drop_file, writer.roll_back]
        writer.random.choice(moves if writer.live else [writer.append])()
    names = [name for name, _ in COLUMNS]
    return writer.table, {
        version: [dict(zip(names, row, strict=True)) for row in live.values()]
        for version, live in writer.states.items()
    }


class _Writer:
    def __init__(self, path, seed):
        self.random = random.Random(seed)
        self.vectors = seed % 2
        self.table = HandTable(path, version=3 if self.vectors else 2)
        #: Each row, by its file's path and its position.
        self.live = {}
        self.states, self.data = {}, {}

    def append(self):
        self._commit(self._new_file(), self._new_file(), operation="append")

    def upsert(self):
        """As Flink does it: older rows go by their key, and this commit's own by position."""
        deletes = self._equality_deletes()
        file = self._new_file()
        added, removed = self._position_deletes([(file["file_path"], 0)])
        self._commit(file, deletes, *added, remove=removed)

    def delete_values(self):
        self._commit(self._equality_deletes(), operation="delete")

    def delete_positions(self):
        chosen = self.random.sample(list(self.live), min(4, len(self.live)))
        added, removed = self._position_deletes(chosen)
        self._commit(*added, remove=removed, operation="delete")

    def drop_file(self):
        path, _ = self.random.choice(list(self.live))
        self.live = {place: row for place, row in self.live.items() if place[0] != path}
        self._commit(remove=[self.data[path]], operation="delete")

    def compact(self):
        """Leaves the delete files behind, and may keep the sequence number that it started at."""
        home = self.data[self.random.choice(list(self.live))[0]]["home"]
        old = [f for f in self.table.files() if f["content"] == 0 and f["home"] == home]
        paths = {file["file_path"] for file in old}
        rows = [self.live.pop(place) for place in list(self.live) if place[0] in paths]
        file = self._file(rows, home)
        if self.random.random() < 0.5:
            file = file | {"sequence": self.table.metadata["last-sequence-number"]}
        self._commit(file, remove=old, operation="replace")

    def roll_back(self):
        self.live = dict(self.states[self.table.point_at(self.random.choice(list(self.states)))])

    def _commit(self, *added, **options):
        version = self.table.commit(*added, merge=self.random.random() < 0.25, **options)
        self.states[version] = dict(self.live)

    def _home(self):
        return self.random.choice([UNPARTITIONED, *((BY_REGION, (each,)) for each in _REGIONS)])

    def _row(self, home):
        choose = self.random.choice
        return (
            choose([-300, 1, 2, 300, None]),
            choose(home[1] or _REGIONS),
            choose(["a", "é", None]),
        )

    def _new_file(self):
        home = self._home()
        return self._file([self._row(home) for _ in range(self.random.randint(1, 7))], home)

    def _file(self, rows, home):
        file = self.table.data(rows, home)
        self.data[file["file_path"]] = file
        self.live |= {(file["file_path"], position): row for position, row in enumerate(rows)}
        return file

    def _equality_deletes(self):
        home = self.random.choice([UNPARTITIONED, self._home()])
        ids = self.random.choice([[1], [3], [1, 3], [1, 2]])

        def key(row):
            return tuple(row[id - 1] for id in ids)

        keys = [key(self._row(home)) for _ in range(self.random.randint(1, 2))]
        self.live = {
            (path, position): row
            for (path, position), row in self.live.items()
            if key(row) not in keys or home not in (UNPARTITIONED, self.data[path]["home"])
        }
        return self.table.equality_deletes(ids, keys, home)

    def _position_deletes(self, places):
        """The files to add, and the vectors that they replace."""
        for place in places:
            del self.live[place]
        paths = list(dict.fromkeys(path for path, _ in places))
        if self.vectors:
            old = [f for f in self.table.files() if f.get("referenced_data_file") in paths]
            known = places + [place for file in old for place in file["places"]]
            by_path = {path: [each for each in known if each[0] == path] for path in paths}
            return [
                self.table.vector(self.data[path], [n for _, n in own]) | {"places": own}
                for path, own in by_path.items()
            ], old
        homes = dict.fromkeys(self.data[path]["home"] for path in paths)
        return [
            self.table.position_deletes([p for p in places if self.data[p[0]]["home"] == h], h)
            for h in homes
        ], []


def assert_summary_covers(changes):
    """Every changed row is within the summary's bounds and identity partitions."""
    rows = changes.read().read_all()
    columns = list(rows.schema)[:-1]
    found = changes.summary([field.name for field in columns])
    signs = [1 if each == "insert" else -1 for each in rows["_change_type"].to_pylist()]
    assert found["net_rows"] in (None, sum(signs))
    for field in columns:
        bounds, values = found["bounds"][field.name], rows[field.name].drop_null()
        if bounds and len(values):
            ends = pa.array([str(bounds["min"]), str(bounds["max"])]).cast(field.type)
            assert ends[0].as_py() <= min(values.to_pylist())
            assert ends[1].as_py() >= max(values.to_pylist())
    spelled = {each.name: json_values(rows[each.name].combine_chunks()) for each in columns}
    for at in range(len(rows)):
        assert any(
            all(spelled[name][at] == value for name, value in partition.items() if name in spelled)
            for partition in found["partitions"]
        )
