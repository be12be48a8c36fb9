"""The status page of 10,000 local tables, one in fifty of them failing.

A real `tablewatch watch` enrolls them, and goes on polling every 10 s while the page is fetched:
from that service's own `metrics` address, and from a `tablewatch ui` beside it. Each figure is
the slowest of five requests, from the request to the last byte. The first request counts too.

TABLEWATCH_BENCH_SCALE=0.1 runs a tenth of the tables.
"""

import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from deltalake import write_deltalake

from benchmarks.harness import Result, at_most, seconds
from tests.support.cli import TABLEWATCH
from tests.support.servers import free_port, wait_until
from tests.support.web import fetch, listed, ui

TABLES = int(10_000 * float(os.environ.get("TABLEWATCH_BENCH_SCALE", 1)))
COMMIT = f"_delta_log/{0:020}.json"


def run(folder: Path) -> Iterator[Result]:
    write_deltalake(folder / "model", pa.table({"id": [1]}))
    commit = (folder / "model" / COMMIT).read_bytes()
    for number in range(TABLES):
        table = folder / "lake" / f"table_{number}"
        (table / "_delta_log").mkdir(parents=True)
        (table / COMMIT).write_bytes(commit if number % 50 else b"{\n")
    config, events, port = folder / "tablewatch.toml", folder / "events.jsonl", free_port()
    config.write_text(f"state = 'state.db'\nmetrics = {port}\n[[watch]]\ntable = 'lake/*'")
    good = TABLES - len(range(0, TABLES, 50))
    with events.open("w") as output:
        command = [TABLEWATCH, "watch", "--config", config]
        service = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: events.read_bytes().count(b"\n") == good, "every enrollment", 600)
        time.sleep(6)  # Until its report covers them all.
        yield from _pages("beside /metrics", f"http://127.0.0.1:{port}/", folder)
        with ui("--config", config) as url:
            yield from _pages("tablewatch ui", url, folder)
    finally:
        service.terminate()
        service.wait()


def _pages(where: str, url: str, folder: Path) -> Iterator[Result]:
    table = (folder / "lake" / "table_1").as_uri()
    for what, query in [("list", ""), ("search", "q=table_99"), ("one table", f"table={table}")]:

        def get(query: str = query) -> None:
            status, page = fetch(f"{url}?{query}")
            assert status == 200
            assert listed(page) or "the newest" in page

        slowest = max(seconds(get, repeat=1) for _ in range(5))
        yield at_most(f"{TABLES:,} tables, {where}: {what}", slowest, 1, "s")
