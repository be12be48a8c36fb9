"""One `tablewatch watch` process with thousands of tables, found by a pattern.

Each table is a copy of a log that deltalake wrote. The service runs as a user would start it,
with a SQLite state and a 5 s interval, and prints its events into a pipe.

Local tables: once all are enrolled, the process's CPU time is taken over three idle intervals.
Then commits land on random tables at 50 a second, and each is timed from just before its file
appears until its event is read from the pipe. Resident memory is sampled throughout; its growth
is from the end of the first quarter of the commits to the end of a last idle stretch.

S3 tables: MinIO on loopback, behind a proxy that counts requests. Polls are counted by the
service's own metrics, and the requests include those that search the pattern.

TABLEWATCH_BENCH_SCALE=0.1 runs a tenth of the tables.
"""

import json
import os
import random
import re
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import psutil
import pyarrow as pa
from deltalake import write_deltalake

from benchmarks.harness import Result, at_most, show
from tests.support.cli import TABLEWATCH
from tests.support.s3 import S3Server
from tests.support.servers import free_port, wait_until

SCALE = float(os.environ.get("TABLEWATCH_BENCH_SCALE", 1))
LOCAL_TABLES, S3_TABLES = int(10_000 * SCALE), int(1_000 * SCALE)
INTERVAL = 5
COMMITS, COMMITS_A_SECOND = min(1000, LOCAL_TABLES), 50


def run(folder: Path) -> Iterator[Result]:
    for _ in range(2):
        write_deltalake(folder / "model", pa.table({"id": [1]}), mode="append")
    commits = [(folder / "model" / commit_path(version)).read_bytes() for version in range(2)]
    yield from _local(folder, commits)
    yield from _s3(folder, commits[0])


def commit_path(version: int) -> str:
    return f"_delta_log/{version:020}.json"


@contextmanager
def service(*arguments: object, env: dict[str, str] | None = None):
    """Give the process, and when each (table's folder, version) was read from its output."""
    command = [TABLEWATCH, "watch", f"--interval={INTERVAL}s", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | (env or {}))
    arrived: dict[tuple[str, str], float] = {}

    def read() -> None:
        for event in map(json.loads, process.stdout):
            arrived[event["table"].rpartition("/")[2], event["version"]] = time.monotonic()

    threading.Thread(target=read, daemon=True).start()
    try:
        yield psutil.Process(process.pid), arrived
    finally:
        process.terminate()
        process.wait()


def share_of_a_core(process: psutil.Process, seconds: float) -> float:
    before, start = sum(process.cpu_times()[:2]), time.monotonic()
    time.sleep(seconds)
    return 100 * (sum(process.cpu_times()[:2]) - before) / (time.monotonic() - start)


def _local(folder: Path, commits: list[bytes]) -> Iterator[Result]:
    tables = [folder / "lake" / f"table_{number}" for number in range(LOCAL_TABLES)]
    for table in tables:
        (table / "_delta_log").mkdir(parents=True)
        (table / commit_path(0)).write_bytes(commits[0])
    what, start = f"{LOCAL_TABLES:,} local tables", time.monotonic()
    with service(folder / "lake/*", "--state", folder / "local.db") as (process, arrived):
        wait_until(lambda: len(arrived) == len(tables), "every enrollment", 600)
        enrolled = show(time.monotonic() - start)
        yield Result(f"{what}: discover and enroll", enrolled, "-", enrolled, "-", None)
        time.sleep(INTERVAL)
        yield at_most(f"{what}: idle", share_of_a_core(process, 3 * INTERVAL), 25, "% of a core")

        committed, memory = {}, []
        for table in random.Random(0).sample(tables, COMMITS):
            (table / "draft").write_bytes(commits[1])
            committed[table.name, "1"] = time.monotonic()
            (table / "draft").rename(table / commit_path(1))
            memory.append(process.memory_info().rss / 2**20)
            time.sleep(1 / COMMITS_A_SECOND)
        wait_until(lambda: committed.keys() <= arrived.keys(), "every event")
        time.sleep(INTERVAL)
        memory.append(process.memory_info().rss / 2**20)

    delays = [arrived[key] - at for key, at in committed.items()]
    p99 = statistics.quantiles(delays, n=100)[98]
    yield at_most(f"{what}: commit to event, p99", p99, INTERVAL + 1, "s")
    yield at_most(f"{what}: memory", max(memory), 300, "MB")
    yield at_most(f"{what}: memory growth", memory[-1] - memory[len(memory) // 4], 10, "MB")


def _s3(folder: Path, commit: bytes) -> Iterator[Result]:
    what, port = f"{S3_TABLES:,} S3 tables", free_port()

    def polls() -> float:
        with urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            return sum(
                map(float, re.findall(rb"(?m)^tablewatch_polls_total\S* (.+)", reply.read()))
            )

    with S3Server(folder / "minio") as server, server.counting() as (endpoint, requests):
        bucket, client = server.new_bucket(), server.client()

        def upload(number: int) -> None:
            key = f"lake/table_{number}/{commit_path(0)}"
            client.put_object(Bucket=bucket.removeprefix("s3://"), Key=key, Body=commit)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(upload, range(S3_TABLES)))
        arguments = [f"{bucket}/lake/*", "--state", folder / "s3.db", "--metrics", port]
        with service(*arguments, env=server.environment(endpoint)) as (process, arrived):
            wait_until(lambda: len(arrived) == S3_TABLES, "every enrollment", 600)
            time.sleep(INTERVAL)
            first_poll, first_request, start = polls(), len(requests), time.monotonic()
            share = share_of_a_core(process, 3 * INTERVAL)
            made, asked = polls() - first_poll, len(requests) - first_request
            due = S3_TABLES * (time.monotonic() - start) / INTERVAL
            memory = process.memory_info().rss / 2**20
    # Polls that are under way when the counts are taken blur the second decimal.
    yield at_most(f"{what}: requests for an idle poll", round(asked / made, 1), 1, "request")
    kept = f"{made / due:.0%} of the polls that were due"
    yield Result(f"{what}: idle", f"{share:.0f} % of a core, {memory:.0f} MB", "-", kept, "-", None)
