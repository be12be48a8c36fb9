"""Polls of an Iceberg table with 10,000 snapshots, beside pyiceberg's `load_table`.

The metadata is written as the Java library writes it, and registered in a SQLite catalog. Its
folder is as full as a real one: each snapshot has a metadata file, a manifest list and a manifest
(empty files, since neither side reads them). A poll is a whole `Watch.poll` with its SQLite
checkpoint. Both sides are warm, and take turns; the figures are medians.
"""

import statistics
import uuid
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Result, faster, seconds
from tablewatch import Table, Watch
from tests.support.iceberg_catalogs import sql_catalog
from tests.support.iceberg_metadata import MetadataFolder

SNAPSHOTS = 10_000
ROUNDS = 9
SUMMARY = {
    "added-data-files": "1",
    "added-records": "1000",
    "added-files-size": "87300",
    "changed-partition-count": "1",
    "total-data-files": "5000",
    "total-delete-files": "0",
    "total-records": "5000000",
    "total-files-size": "436500000",
    "total-position-deletes": "0",
    "total-equality-deletes": "0",
}


def run(folder: Path) -> Iterator[Result]:
    table = _write_table(folder / "orders")
    catalog = sql_catalog(folder)
    catalog.register_table("sales.orders", str(table.file))
    tables = {
        "folder": Table(table.path),
        "SQL catalog": Table(
            "iceberg://lake/sales.orders", options={"catalog": catalog.properties}
        ),
    }
    for route, watched in tables.items():
        loads, idles, finds, events = [], [], [], []
        with Watch(watched, state=folder / "state.db") as watch:

            def poll(watch=watch, events=events):
                watch.poll(events.append)

            poll()
            for _ in range(ROUNDS):
                version = table.append(summary=SUMMARY)
                with catalog.engine.begin() as database:
                    update = "UPDATE iceberg_tables SET metadata_location = ?"
                    database.exec_driver_sql(update, (str(table.file),))
                finds.append(seconds(poll, 1))
                assert events[-1].version == version
                loads.append(seconds(lambda: catalog.load_table("sales.orders"), 1))
                idles.append(seconds(poll, 21))
        assert len(events) == ROUNDS + 1
        load, idle, find = map(statistics.median, (loads, idles, finds))
        yield faster(f"Iceberg idle poll, {route}", idle, load, "load_table", 100)
        yield faster(f"Iceberg poll that finds a commit, {route}", find, load, "load_table", 10)


def _write_table(path: Path) -> MetadataFolder:
    table = MetadataFolder(path, name="{number:05d}-{uuid}.metadata.json")
    head = None
    for _ in range(SNAPSHOTS - 1):
        head = table.stage(head, summary=SUMMARY)
        table.fields["snapshot-log"].append({"snapshot-id": int(head), "timestamp-ms": table.now})
        table.number += 1
        metadata = table.name.format(number=table.number, uuid=uuid.uuid4())
        for name in (metadata, f"snap-{head}-0-{uuid.uuid4()}.avro", f"{uuid.uuid4()}-m0.avro"):
            (table.folder / name).touch()
    table.point(table.stage(head, summary=SUMMARY))
    return table
