"""Watching a Delta table, beside deltalake.

The table is local: 10,000 commits of 10 files each, as deltalake writes them, with a checkpoint
100 versions behind the head. Times are medians with a warm file cache. Requests are counted by a
proxy in front of MinIO.
"""

import json
import os
import subprocess
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from benchmarks.harness import Result, at_most, faster, peak_megabytes, seconds, within
from tablewatch import Table, Watch, open_store
from tests.support.cli import TABLEWATCH
from tests.support.s3 import S3Server
from tests.support.watching import accept


def run(folder: Path) -> Iterator[Result]:
    table, small, state = folder / "large", folder / "small", folder / "state.db"
    write_table(table, 10_000)
    write_table(small, 100)

    with Watch(table, state=state) as watch, Watch(small, state=state) as other:
        watch.poll(accept)
        other.poll(accept)
        with open_store(state) as store:
            before = store.load("default", watch.table.url)
            idle = seconds(lambda: watch.poll(accept), 2000)
            writes = store.load("default", watch.table.url).revision - before.revision
        idle_small = seconds(lambda: other.poll(accept), 2000)
    peer = seconds(DeltaTable(table).update_incremental, 20)
    yield faster("idle poll", idle, peer, "`update_incremental()`", 100)
    yield within("idle poll at 10,000 commits", idle, idle_small, "the same at 100", 1.2)
    yield at_most("checkpoint writes in 2,000 idle polls", writes, 0, "writes")

    def open_and_poll() -> None:
        with Watch(table, state=state) as watch:
            watch.poll(accept)

    peer = seconds(lambda: DeltaTable(table).history(1))
    ours = seconds(open_and_poll, 100)
    yield faster("new `Watch` and one idle poll", ours, peer, "open and `history(1)`", 100)

    ours = seconds(lambda: Table(table).history())
    peer = seconds(lambda: DeltaTable(table).history())
    yield within("classify all commits", ours, peer, "open and `history()`", 1)

    one_liner = "import sys, deltalake; deltalake.DeltaTable(sys.argv[1]).history(1)"
    command = [TABLEWATCH, "watch", "--once", table, "--state", state]
    ours = seconds(lambda: subprocess.run(command, check=True), 9)
    peer = seconds(lambda: subprocess.run([sys.executable, "-c", one_liner, table], check=True), 9)
    yield within("idle `watch --once`, whole process", ours, peer, "a Python one-liner", 1)

    write_large_commit(small / "_delta_log" / f"{100:020}.json", 500 << 20)
    memory = peak_megabytes([TABLEWATCH, "watch", "--once", small, "--state", state])
    yield at_most("classify a commit of 500 MB", memory, 150, "MB")

    yield at_most("idle poll on S3 at 1,000 commits", requests_on_s3(folder), 1, "request")


def write_table(path: Path, commits: int) -> None:
    """Writing this many commits with deltalake would take an hour, so one of its own is copied."""
    for _ in range(2):
        write_deltalake(path, pa.table({"id": [1, 2, 3], "v": ["a", "b", "c"]}), mode="append")
    log = path / "_delta_log"
    lines = (log / f"{1:020}.json").read_text().splitlines()
    [info], [add] = ([each for each in lines if key in each] for key in ('"commitInfo"', '"add"'))
    name = json.loads(add)["add"]["path"]
    for version in range(2, commits):
        adds = [
            add.replace(name, f"part-00000-{uuid.uuid4()}-c000.snappy.parquet") for _ in range(10)
        ]
        (log / f"{version:020}.json").write_text("\n".join([info, *adds]))
    # Only the newest checkpoint is ever read, so the older ones are left out.
    DeltaTable(path, version=max(commits - 101, 1)).create_checkpoint()


def write_large_commit(file: Path, size: int) -> None:
    action = {"path": "p" * 60, "partitionValues": {}, "size": 1, "dataChange": False}
    block = (json.dumps({"add": action}) + "\n") * 10_000
    with file.open("w") as out:
        out.writelines(block for _ in range(size // len(block) + 1))


def requests_on_s3(folder: Path) -> int:
    write_table(folder / "medium", 1000)
    with S3Server(folder / "minio") as server, server.counting() as (endpoint, requests):
        url = f"{server.new_bucket()}/orders"
        server.upload(folder / "medium", url)
        with patch.dict(os.environ, server.environment(endpoint)):
            for _ in range(2):
                requests.clear()
                with Watch(url, state=folder / "state.db") as watch:
                    watch.poll(accept)
        return len(requests)
