"""The summary of 100 commits on a local Delta table of 100,000 files, beside deltalake.

The table is a log without data files, since neither side opens one: 1,000 partitions, a checkpoint
written by deltalake, then 100 commits. They only append, or each also replaces one of the old
files. The peer compares the add actions of the two versions, which is how deltalake can name the
partitions that changed.
"""

import json
import uuid
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

from benchmarks.harness import Result, faster, seconds
from tablewatch import ChangeSet
from tests.support.delta_files import Writer, add, field, remove

FILES, PARTITIONS, COMMITS = 100_000, 1000, 100


def run(folder: Path) -> Iterator[Result]:
    for what, replaces in (("appends", False), ("rewrites", True)):
        path = folder / what
        write_table(path, replaces)
        assert ours(path) == peer(path)
        yield faster(
            f"Summary of {COMMITS} {what} on {FILES:,} Delta files",
            seconds(lambda path=path: ours(path), 9),
            seconds(lambda path=path: peer(path), 3),
            "deltalake's add actions compared",
            20,
        )


def write_table(path: Path, replaces: bool) -> None:
    def file(number: int) -> dict[str, object]:
        stats = {"numRecords": 10, "minValues": {"id": number}, "maxValues": {"id": number + 9}}
        part = str(number % PARTITIONS)
        return {
            "path": f"part={part}/part-00000-{uuid.uuid4()}-c000.snappy.parquet",
            "partitionValues": {"part": part},
            "size": 1000,
            "stats": json.dumps(stats | {"nullCount": {"id": 0}}),
        }

    table = Writer(path, field("id"), field("part"), partitions=["part"])
    files = list(map(file, range(FILES)))
    table.commit(*map(add, files))
    DeltaTable(path).create_checkpoint()
    for number in range(COMMITS):
        old = [remove(files[number * 997])] if replaces else []
        table.commit(*old, add(file(number * 997)))


def ours(path: Path) -> set[int]:
    return {each["part"] for each in ChangeSet.between(path, 1).summary()["partitions"]}


def peer(path: Path) -> set[int]:
    old, new = (pa.table(DeltaTable(path, at).get_add_actions(flatten=True)) for at in (1, None))
    return {
        part
        for one, other in ((old, new), (new, old))
        for part in one["partition.part"]
        .filter(pc.invert(pc.is_in(one["path"], other["path"])))
        .to_pylist()
    }
