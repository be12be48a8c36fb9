"""How core runs a format's plans: what it fetches, what it falls back to, and in which order."""

import random
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyroaring import BitMap, BitMap64

from tablewatch import ChangeSet, ChangeSetError
from tablewatch.plugin import Format, Opener, Plugins, Storage, hookimpl, open_storage
from tablewatch.rows import ChangePlanner, ParquetScan, Plan, Side, Split, SplitFile, Step

SCHEMA = pa.schema([("id", pa.int64())])


class Remote(Storage):
    """A local folder that passes for an object store, and notes its requests."""

    def __init__(self, folder):
        super().__init__("toy://bucket", {})
        self.folder, self.requests, self.barrier = open_storage(str(folder)), [], None

    def stat(self, path):
        self.requests.append(("HEAD", path, 0))
        return self.folder.stat(path)

    def read(self, path, start=0, length=None):
        if self.barrier:
            self.barrier.wait()
        content = self.folder.read(path, start, length)
        self.requests.append(("GET", path, len(content)))
        return content

    files = folders = has_folder = chunks = local_copy = None


class Planner(ChangePlanner):
    """Gives the plans that a test lists, by the version at which they end."""

    def __init__(self, folder):
        self.folder, self.storage, self.plans = folder, Remote(folder), {}

    @hookimpl
    def tablewatch_history_reader(self):
        return Format("toy", None, schemes=("toy",))

    @hookimpl
    def tablewatch_change_reader(self):
        return Opener("toy", lambda table: self)

    def plan(self, start, end, columns_at, bounds=()):
        return Plan(None, SCHEMA) if start == end else self.plans[end]

    def steps(self, start, end):
        return [Step(str(n), str(n + 1), None) for n in range(int(start), int(end))]

    def locate(self, location):
        return self.storage, location

    def split(self, id, side=Side.ADDED, gone=False):
        file = self.folder / f"{id}.parquet"
        if not gone:
            pq.write_table(pa.table({"id": [id]}), file)
        return Split((SplitFile(file.name, 1 if gone else file.stat().st_size),), (side,))

    def read(self, end, **options):
        versions = {"from_version": "0", "to_version": str(end), "table_id": None}
        changes = ChangeSet(table="toy://bucket/t", format="toy", **versions)
        return changes.read(plugins=Plugins(self, installed=False), **options)


@pytest.fixture
def planner(tmp_path):
    return Planner(tmp_path)


def test_files_of_many_commits_are_fetched_together_and_with_no_head(planner):
    planner.plans = {str(n): Plan(None, SCHEMA, [planner.split(n)]) for n in range(1, 25)}
    planner.storage.barrier = threading.Barrier(24, timeout=30)
    rows = planner.read(24, per_commit=True).read_all()
    assert rows["id"].to_pylist() == list(range(1, 25))
    assert [method for method, *_ in planner.storage.requests] == ["GET"] * 24


def test_commits_before_a_missing_file_are_given(planner):
    planner.plans = {str(n): Plan(None, SCHEMA, [planner.split(n, gone=n == 3)]) for n in (1, 2, 3)}
    reader = planner.read(3, per_commit=True)
    assert [next(reader)["id"].to_pylist() for _ in range(2)] == [[1], [2]]
    with pytest.raises(ChangeSetError, match=r"3\.parquet is missing.*Reload"):
        next(reader)


@pytest.mark.parametrize("side", list(Side))
def test_a_plan_with_a_missing_file_gives_way_before_any_row(planner, side):
    other = Plan(None, SCHEMA, [planner.split(9)])
    splits = [planner.split(1, side), planner.split(2, gone=True)]
    planner.plans["1"] = Plan(None, SCHEMA, splits, fallback=lambda: other)
    assert planner.read(1).read_all()["id"].to_pylist() == [9]


def test_if_every_plan_fails_the_first_failure_is_named(planner):
    other = Plan(None, SCHEMA, [planner.split(9, gone=True)], fallback=lambda: None)
    splits = [planner.split(1, Side.REMOVED), planner.split(2, gone=True)]
    planner.plans["1"] = Plan(None, SCHEMA, splits, fallback=lambda: other)
    with pytest.raises(ChangeSetError, match=r"2\.parquet is missing"):
        planner.read(1).read_all()


def test_a_file_that_splits_share_is_fetched_once(planner, tmp_path):
    (tmp_path / "deletes").write_bytes(b"abc")
    shared = SplitFile("deletes", 3)
    splits = [Split((*planner.split(n).files, shared), (Side.ADDED,)) for n in range(5)]
    planner.plans["1"], seen = Plan(None, SCHEMA, splits), []
    planner.read_split = lambda plan, split, files: seen.append(files.read(shared, 1, 1)) or []
    planner.read(1).read_all()
    assert seen == [b"b"] * 5
    assert [path for _, path, _ in planner.storage.requests].count("deletes") == 1


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    file = tmp_path_factory.mktemp("large") / "f.parquet"
    noise = [random.randbytes(1000) for _ in range(12_000)]
    pq.write_table(pa.table({"id": range(12_000), "a.b": noise}), file, row_group_size=1000)
    return file, noise


def test_only_the_wanted_columns_of_a_large_file_are_fetched(large):
    file, _ = large
    storage = Remote(file.parent)
    batches = ParquetScan(storage, file.name, file.stat().st_size).batches(["id"])
    assert [id for _, batch in batches for id in batch["id"].to_pylist()] == list(range(12_000))
    assert sum(size for *_, size in storage.requests) < file.stat().st_size / 20


@pytest.mark.parametrize("kind", [BitMap, BitMap64])
@pytest.mark.parametrize("size_is_known", [True, False])
def test_rows_are_picked_from_the_row_groups_that_hold_them(large, kind, size_is_known):
    file, noise = large
    storage = Remote(file.parent)
    scan = ParquetScan(storage, file.name, file.stat().st_size if size_is_known else None)
    picked = scan.pick({Side.REMOVED: kind([5, 11_999]), Side.ADDED: kind([6])})
    found = [(side, *row.values()) for side, batch in picked for row in batch.to_pylist()]
    assert found == [(-1, 5, noise[5]), (1, 6, noise[6]), (-1, 11_999, noise[-1])]
    assert len([each for each in storage.requests if each[0] == "GET"]) == 3
