"""Change sets of a Delta table of 10 million rows in 100 files, with five columns.

Every timing is the median of several runs in this process, from the table's path to an Arrow
table, and the answers are checked against each other first.

- One file rewritten: an UPDATE changes 1,000 rows of one file, with the change feed off. The peer
  reads the files of both versions in DuckDB and diffs them, by the faster of EXCEPT ALL both ways
  and one GROUP BY.
- Change feed: the same UPDATE with the feed on, and one of all 100,000 rows of a file, beside
  deltalake's `load_cdf`, which does not net.
- Memory: the peak of `tablewatch changes --key id --output`, after an overwrite that changes every
  row, so that 20 million rows are netted and paired.

TABLEWATCH_BENCH_ROWS sets a smaller table, for trying things out.
"""

import os
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

from benchmarks.harness import at_most, faster, peak_megabytes, seconds, within
from tablewatch import ChangeSet

ROWS = int(os.environ.get("TABLEWATCH_BENCH_ROWS", 10_000_000))
FILES = 100
PER_FILE = ROWS // FILES


def run(folder):
    path = str(folder / "orders")
    for number in range(FILES):
        write_deltalake(path, _rows(number), mode="append")

    version = _update(path, file=7, rows=PER_FILE // 100)
    peers = [lambda sql=sql: _diff(path, version, sql) for sql in (_EXCEPT, _GROUP)]
    assert len(_changes(path, version)) == len(peers[1]()) == PER_FILE // 50
    yield faster(
        f"Changes of one rewritten file in {ROWS:,} rows",
        seconds(lambda: _changes(path, version), 9),
        min(seconds(peer, 1) for peer in peers),
        "both versions diffed in DuckDB",
        20,
    )

    DeltaTable(path).alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    for file, rows in ((8, PER_FILE // 100), (9, PER_FILE)):
        yield _beside_load_cdf(path, _update(path, file, rows), rows)

    everything = (batch for n in range(FILES) for batch in _rows(n, raised_by=5).to_batches())
    DeltaTable(path).alter.set_table_properties({"delta.enableChangeDataFeed": "false"})
    before = DeltaTable(path).version()
    stream = pa.RecordBatchReader.from_batches(_rows(0).schema, everything)
    write_deltalake(path, stream, mode="overwrite")
    output = folder / "changes.parquet"
    command = [Path(sys.executable).with_name("tablewatch"), "changes", path, "--from", before]
    peak = peak_megabytes([*command, "--key", "id", "--output", output])
    assert pq.read_metadata(output).num_rows == 2 * ROWS
    yield at_most(f"Memory for a change of {ROWS:,} rows", peak, 1000, "MB")


def _rows(file, raised_by=0):
    query = f"""
        SELECT range AS id, (hash(range) % 100000)::INTEGER AS customer,
            ['new', 'paid', 'shipped'][range % 3 + 1] AS status,
            (hash(range + 1) % 50000)::DOUBLE / 100 + {raised_by} AS amount,
            md5(range::VARCHAR) AS reference
        FROM range({file * PER_FILE}, {(file + 1) * PER_FILE})
    """
    return pa.table(duckdb.sql(query))


def _update(path, file, rows):
    first, table = file * PER_FILE, DeltaTable(path)
    table.update({"amount": "amount + 1"}, predicate=f"id >= {first} AND id < {first + rows}")
    return table.version()


def _changes(path, version):
    return ChangeSet.between(path, version - 1, version).read().read_all()


def _beside_load_cdf(path, version, rows):
    def load_cdf():
        return pa.table(DeltaTable(path).load_cdf(version, version))

    assert len(_changes(path, version)) == len(load_cdf()) == 2 * rows
    return within(
        f"Changes of {rows:,} updated rows, change feed on",
        seconds(lambda: _changes(path, version), 15),
        seconds(load_cdf, 15),
        "deltalake's load_cdf",
        1.2,
    )


_EXCEPT = "(FROM old EXCEPT ALL FROM new) UNION ALL (FROM new EXCEPT ALL FROM old)"
_GROUP = """
    SELECT * EXCLUDE (side), sum(side) AS copies
    FROM (SELECT *, -1 AS side FROM old UNION ALL SELECT *, 1 AS side FROM new)
    GROUP BY id, customer, status, amount, reference HAVING sum(side) <> 0
"""


def _diff(path, version, query):
    with duckdb.connect() as db:
        db.execute("SET enable_progress_bar = false")
        for name, each in (("old", version - 1), ("new", version)):
            db.read_parquet(DeltaTable(path, version=each).file_uris()).create_view(name)
        return pa.table(db.sql(query))
