"""`tablewatch watch` with wake-ups, and an interval of ten minutes.

Local tables: once all are enrolled and watched, the process's CPU time is taken over 30 idle
seconds. Then commits land on random tables at 50 a second, and each is timed from just before its
file appears until its event is read from the pipe.

S3 tables: moto on loopback, whose bucket notifies a queue. A proxy counts storage requests, first
over 30 idle seconds and then while commits land on random tables at five a second, each timed from
just before its PUT. Polling every 10 s is not run but reckoned: one request for each table's turn,
as the fleet benchmark measures, and two more for each commit.

TABLEWATCH_BENCH_SCALE=0.1 runs a tenth of the tables.
"""

import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from deltalake import write_deltalake

from benchmarks.bench_fleet import (
    LOCAL_TABLES,
    S3_TABLES,
    commit_path,
    service,
    share_of_a_core,
)
from benchmarks.harness import Result, at_most
from tests.support.moto import moto_server
from tests.support.servers import wait_until

INTERVAL, IDLE_SECONDS = "--interval=10m", 30


def run(folder: Path) -> Iterator[Result]:
    for _ in range(2):
        write_deltalake(folder / "model", pa.table({"id": [1]}), mode="append")
    commits = [(folder / "model" / commit_path(version)).read_bytes() for version in range(2)]
    yield from _local(folder, commits)
    yield from _s3(folder, commits)


def _p99(arrived: dict, committed: dict) -> float:
    wait_until(lambda: committed.keys() <= arrived.keys(), "every event")
    delays = [arrived[key] - at for key, at in committed.items()]
    return statistics.quantiles(delays, n=100, method="inclusive")[98]


def _local(folder: Path, commits: list[bytes]) -> Iterator[Result]:
    tables = [folder / "lake" / f"table_{number}" for number in range(LOCAL_TABLES)]
    for table in tables:
        (table / "_delta_log").mkdir(parents=True)
        (table / commit_path(0)).write_bytes(commits[0])
    what, committed = f"{LOCAL_TABLES:,} local tables", {}
    arguments = folder / "lake/*", "--state", folder / "local.db", "--wake=local", INTERVAL
    with service(*arguments) as (process, arrived):
        wait_until(lambda: len(arrived) == len(tables), "every enrollment", 600)
        wait_until(lambda: share_of_a_core(process, 3) < 10, "the watches to begin")
        yield at_most(f"{what}: idle", share_of_a_core(process, IDLE_SECONDS), 2, "% of a core")
        for table in random.Random(0).sample(tables, min(500, len(tables))):
            (table / "_delta_log/draft").write_bytes(commits[1])
            committed[table.name, "1"] = time.monotonic()
            (table / "_delta_log/draft").rename(table / commit_path(1))
            time.sleep(1 / 50)
        yield at_most(f"{what}: commit to event, p99", _p99(arrived, committed), 0.25, "s")


def _s3(folder: Path, commits: list[bytes]) -> Iterator[Result]:
    what, committed = f"{S3_TABLES:,} S3 tables", {}
    with moto_server() as moto, moto.counting() as (endpoint, requests):
        bucket, queue = moto.new_bucket()

        def put(number: int, version: int) -> None:
            key = f"lake/table_{number}/{commit_path(version)}"
            moto.s3.put_object(Bucket=bucket, Key=key, Body=commits[version])

        def fewer(label: str, first: int, seconds: float, commits: int) -> Result:
            ours, polling = len(requests) - first, S3_TABLES * seconds / 10 + 2 * commits
            ratio, peer = polling / max(ours, 1), f"{polling:,.0f}, polling every 10 s"
            target, met = ("-", None) if commits else ("50x", ratio >= 50)
            return Result(f"{what}: {label}", f"{ours:,}", peer, f"{ratio:.0f}x fewer", target, met)

        for number in range(S3_TABLES):
            put(number, 0)
        moto.notify(bucket)
        wake = f"--wake={queue.replace('http:', 'sqs:')}"
        arguments = f"s3://{bucket}/lake/*", "--state", folder / "s3.db", wake, INTERVAL
        env = moto.environment | {"AWS_ENDPOINT_URL": endpoint}
        with service(*arguments, env=env) as (_, arrived):
            wait_until(lambda: len(arrived) == S3_TABLES, "every enrollment", 900)
            first = len(requests)
            time.sleep(IDLE_SECONDS)
            yield fewer(f"storage requests in {IDLE_SECONDS} idle s", first, IDLE_SECONDS, 0)
            first, start = len(requests), time.monotonic()
            for number in random.Random(0).sample(range(S3_TABLES), min(100, S3_TABLES)):
                committed[f"table_{number}", "1"] = time.monotonic()
                put(number, 1)
                time.sleep(0.2)
            yield at_most(f"{what}: commit to event, p99", _p99(arrived, committed), 1, "s")
            label = f"storage requests over {len(committed)} commits"
            yield fewer(label, first, time.monotonic() - start, len(committed))
