"""Change sets of an Iceberg table of 10 million rows in 100 files, as `changes` has for Delta.

pyiceberg writes the table. Every timing is the median of several runs in this process, from the
table's path to an Arrow table, and the answers are checked against each other first.

- One file appended: beside pyiceberg's incremental append scan.
- One file rewritten: a DELETE takes 1,000 rows out of one file. pyiceberg has no scan of changes,
  so the peer reads the files of both snapshots in DuckDB and diffs them.
- A summary: of 100 commits on a table of 100,000 files, which has manifests and no data files. The
  peer compares the files that pyiceberg plans for both snapshots, which finds the partitions of any
  change. Its incremental scan, which finds those of appends only, is shown beside it.

TABLEWATCH_BENCH_ROWS sets a smaller table, for trying things out.
"""

import duckdb
import pyarrow as pa
from pyiceberg.table import StaticTable

from benchmarks.bench_changes import FILES, PER_FILE, ROWS, _rows
from benchmarks.harness import Result, faster, seconds, show, within
from tablewatch import ChangeSet
from tests.support.iceberg_catalogs import sql_catalog
from tests.support.iceberg_files import BY_REGION, HandTable

SUMMARY_FILES = ROWS // 100
_DIFF = """
    SELECT * EXCLUDE (side), sum(side) AS copies FROM (
        SELECT *, -1 AS side FROM read_parquet($1) UNION ALL SELECT *, 1 FROM read_parquet($2)
    ) GROUP BY ALL HAVING copies <> 0
"""


def run(folder):
    yield from rows(folder)
    yield from summary(folder)


def rows(folder):
    table = sql_catalog(folder).create_table("sales.orders", _rows(0).schema)
    for number in range(FILES):
        table.append(_rows(number))

    def last_commit():
        return table.current_snapshot().parent_snapshot_id, table.current_snapshot().snapshot_id

    def ours():
        return ChangeSet.between(table.location(), *last_commit()).read().read_all()

    def appended():
        start, end = last_commit()
        loaded = StaticTable.from_metadata(table.metadata_location)
        return loaded.incremental_append_scan(
            from_snapshot_id_exclusive=start, to_snapshot_id_inclusive=end
        ).to_arrow()

    def diffed():
        loaded = StaticTable.from_metadata(table.metadata_location)
        scans = (loaded.scan(snapshot_id=each).plan_files() for each in last_commit())
        files = [[task.file.file_path.removeprefix("file://") for task in each] for each in scans]
        return pa.table(duckdb.sql(_DIFF, params=files))

    assert len(ours()) == len(appended()) == PER_FILE
    what = f"Iceberg changes of one appended file of {PER_FILE:,} rows"
    yield within(what, seconds(ours, 9), seconds(appended, 9), "pyiceberg's append scan", 1)

    table.delete(f"id >= {7 * PER_FILE} AND id < {7 * PER_FILE + PER_FILE // 100}")
    assert len(ours()) == len(diffed()) == PER_FILE // 100
    what = f"Iceberg changes of one rewritten file in {ROWS:,} rows"
    yield faster(what, seconds(ours, 9), seconds(diffed, 1), "both snapshots diffed in DuckDB", 20)


def summary(folder):
    table = HandTable(folder / "wide")
    sample = table.data([(1, "east", "old")])

    def files(commit, count):
        for number in range(count):
            path, home = (
                f"{table.path}/data/{commit}-{number}.parquet",
                (BY_REGION, (f"r{commit}",)),
            )
            yield sample | {"file_path": path, "home": home}

    for commit in range(100):
        start = table.commit(*files(commit, SUMMARY_FILES // 100), operation="append")
    for commit in range(100, 200):
        end = table.commit(*files(commit, 1), operation="append")
    location = str(table.path / "metadata/v201.metadata.json")

    def ours():
        return {
            each["region"] for each in ChangeSet.between(table.path, start).summary()["partitions"]
        }

    def compared():
        loaded = StaticTable.from_metadata(location)
        old, new = (
            {
                task.file.file_path: task.file
                for task in loaded.scan(snapshot_id=int(id)).plan_files()
            }
            for id in (start, end)
        )
        return {(old.get(path) or new[path]).partition[0] for path in old.keys() ^ new.keys()}

    def appended():
        scan = StaticTable.from_metadata(location).incremental_append_scan(
            from_snapshot_id_exclusive=int(start), to_snapshot_id_inclusive=int(end)
        )
        return {task.file.partition[0] for task in scan.plan_files()}

    assert ours() == compared() == appended()
    what, time = f"Iceberg summary of 100 commits on {SUMMARY_FILES:,} files", seconds(ours, 9)
    yield faster(what, time, seconds(compared, 1), "pyiceberg's plans of both snapshots", 20)
    peer = seconds(appended, 3)
    figure = f"{peer / time:.1f}x faster"
    yield Result(what, show(time), f"{show(peer)}, pyiceberg's append scan", figure, "-", None)
