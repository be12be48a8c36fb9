"""Tables that their own libraries keep writing, and what those libraries say they hold."""

import random
import threading
from contextlib import contextmanager

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from tests.support import iceberg_catalogs

ROWS = pa.table({"id": [1]})


class Delta:
    def __init__(self, url):
        self.url = url
        write_deltalake(url, ROWS)
        self._table = DeltaTable(url)

    def append(self):
        write_deltalake(self._table, ROWS, mode="append")

    def compact(self):
        self._table.optimize.compact()

    def commits(self):
        """Whether each version changed data, oldest first."""
        history = sorted(DeltaTable(self.url).history(), key=lambda commit: commit["version"])
        return {str(commit["version"]): commit["operation"] == "WRITE" for commit in history}


class Iceberg:
    def __init__(self, catalog, name):
        self._table = catalog.create_table(name, ROWS.schema)
        self.url = self._table.location()
        self.append()

    def append(self):
        self._table.append(ROWS)

    def compact(self):
        iceberg_catalogs.compact(self._table)

    def commits(self):
        snapshots = sorted(self._table.refresh().snapshots(), key=lambda each: each.sequence_number)
        return {str(e.snapshot_id): e.summary.operation.value != "replace" for e in snapshots}


@contextmanager
def writing(tables, pause):
    """Keep committing. A commit that fails may still have landed, so `commits` has the truth."""
    stop = threading.Event()

    def write(table):
        while not stop.wait(random.uniform(0, 2 * pause)):
            try:
                table.compact() if random.random() < 0.15 else table.append()
            except (DeltaError, OSError):
                # While the S3 server is down, deltalake also prints a panic of its upload task.
                continue

    threads = [threading.Thread(target=write, args=(table,)) for table in tables]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
