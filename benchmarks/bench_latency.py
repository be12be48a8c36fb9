"""Reading and applying in an object store whose every request takes 30 ms more."""

import os
import random
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog import load_catalog
from pyiceberg.table import StaticTable

from benchmarks.harness import Result, at_most, faster, seconds, within
from benchmarks.slow_store import delayed
from tablewatch import ChangeSet, Watch
from tablewatch_cdc import apply
from tests.support.delta import Log
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, S3Server

COMMITS, BACKLOG, AGES = 200, 1000, (5, 105)


def run(folder: Path) -> Iterator[Result]:
    with S3Server(folder / "store") as server:
        os.environ.update(server.environment())
        bucket = server.new_bucket()
        yield from delta_rows(server, folder, f"{bucket}/rows")
        yield from iceberg_rows(server, folder, bucket)
        yield from one_partition(server, folder, f"{bucket}/days")
        yield from catching_up(server, folder, f"{bucket}/backlog")
        for format in ("delta", "iceberg"):
            yield from applying(server, folder / format, f"{bucket}/{format}", format)


def rows(number: int) -> pa.Table:
    return pa.table({"id": range(100 * number, 100 * number + 100), "v": ["x"] * 100})


def delta_rows(server: S3Server, folder: Path, url: str) -> Iterator[Result]:
    write_deltalake(folder / "rows", rows(0), configuration={"delta.enableChangeDataFeed": "true"})
    table = DeltaTable(folder / "rows")
    for number in range(1, COMMITS + 1):
        write_deltalake(table, rows(number), mode="append")
    server.upload(folder / "rows", url)

    def ours() -> None:
        assert len(ChangeSet.between(url, 0).read(per_commit=True).read_all()) == 100 * COMMITS

    def peer() -> None:
        assert len(pa.table(DeltaTable(url).load_cdf(starting_version=1))) == 100 * COMMITS

    with delayed(server):
        what = f"per-commit rows of {COMMITS} Delta commits"
        yield faster(what, seconds(ours, 3), seconds(peer, 3), "deltalake's load_cdf", 5)


def one_partition(server: S3Server, folder: Path, url: str) -> Iterator[Result]:
    ids = range(1_000_000)
    for _ in range(2):
        columns = {"day": [id % 100 for id in ids], "v": [random.random() for _ in ids]}
        write_deltalake(folder / "days", pa.table(columns), partition_by="day", mode="append")
    server.upload(folder / "days", url)
    with delayed(server) as sent:
        assert len(ChangeSet.between(url, 0).read(where="day = 7").read_all()) == len(ids) // 100
        one = sent.bytes
        ChangeSet.between(url, 0).read().read_all()
        share = 100 * one / (sent.bytes - one)
    yield at_most("changes of one partition in 100", share, 5, "% of the bytes of all")


def iceberg_rows(server: S3Server, folder: Path, bucket: str) -> Iterator[Result]:
    def files() -> dict[str, str]:
        keys = {"s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": SECRET_KEY}
        return keys | {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": "us-east-1"}

    catalog = load_catalog("c", uri=f"sqlite:///{folder}/c.db", warehouse=bucket, **files())
    catalog.create_namespace("n")
    table = catalog.create_table("n.t", rows(0).schema)
    table.append(rows(0).slice(0, 0))
    first = table.current_snapshot().snapshot_id
    for number in range(COMMITS):
        table.append(rows(number))

    def peer() -> None:
        scan = StaticTable.from_metadata(table.metadata_location, files()).scan()
        assert len(scan.to_arrow()) == 100 * COMMITS

    with delayed(server):
        theirs = seconds(peer, 3)
        for per_commit in (False, True):

            def ours(per_commit: bool = per_commit) -> None:
                changes = ChangeSet.between(table.metadata_location, first)
                assert len(changes.read(per_commit=per_commit).read_all()) == 100 * COMMITS

            what = f"rows of {COMMITS} Iceberg appends, {'per commit' if per_commit else 'net'}"
            yield faster(what, seconds(ours, 3), theirs, "pyiceberg's scan", 3)


def catching_up(server: S3Server, folder: Path, url: str) -> Iterator[Result]:
    log = Log(folder / "backlog")
    log.write()
    # Behind maintenance, so that a watch must read every commit to find the one that fires.
    log.optimize(BACKLOG - 1)
    server.upload(log.path, f"{url}/quiet")
    log = Log(folder / "appends")
    log.write(BACKLOG)
    server.upload(log.path, f"{url}/busy")

    with delayed(server):
        for name, every_commit, events in [("quiet", False, 1), ("busy", True, BACKLOG)]:

            def ours(name: str = name, every: bool = every_commit, events: int = events) -> None:
                options = {"state": ":memory:", "baseline": "0", "every_commit": every}
                with Watch(f"{url}/{name}", **options) as watch:
                    assert len(watch.poll(lambda event: None)) == events

            def peer(name: str = name) -> None:
                assert len(list(DeltaTable(f"{url}/{name}").history())) > BACKLOG

            what = f"catching up {BACKLOG:,} commits" + (", with every_commit" * every_commit)
            yield within(what, seconds(ours, 3), seconds(peer, 3), "deltalake's history()", 1)


def applying(server: S3Server, folder: Path, url: str, format: str) -> Iterator[Result]:
    folder.mkdir()
    feed, sequence = folder / "feed.jsonl", count()

    def one_row() -> None:
        number = next(sequence)
        feed.write_text(f'{{"id": {number % 7}, "v": "a{number}", "seq": {number}}}\n')
        apply(feed, url, keys="id", sequence_by="seq", target_format=format)

    def most_requests(requests: Any, action: Any, times: int) -> int:
        found = []
        for _ in range(times):
            requests.value = 0
            action()
            found.append(requests.value)
        return max(found)

    done = 0
    for age in AGES:
        for _ in range(age - done):
            one_row()
        # Enough batches in a row to meet those that also checkpoint or merge small files.
        with delayed(server) as requests:
            what = f"apply of one row, {format}, the most of 20 batches after {age}"
            yield at_most(what, most_requests(requests, one_row, 20), 25, "requests")
        done = age + 20

    def mirror() -> None:
        apply(f"{url}-source", f"{url}-mirror", keys="id", target_format=format)

    write_deltalake(f"{url}-source", rows(0))
    mirror()
    with delayed(server) as requests:
        what = f"apply with nothing new, {format}"
        yield at_most(what, most_requests(requests, mirror, 2), 6, "requests")
