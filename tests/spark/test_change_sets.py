"""Change sets as DataFrames and streams, read by executor processes."""

import os
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import suppress
from datetime import UTC, datetime, time
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import ChangeSet, ChangeSetError, ConfigError, plugin, rows
from tablewatch._changes.spread import tasks
from tests.support.docs import ROOT, snippets
from tests.support.iceberg_catalogs import compact, sql_catalog
from tests.support.multisets import multiset
from tests.support.scd import read
from tests.support.spark import rows_of, spark_session

pytestmark = pytest.mark.spark

BATCH, STREAM, FOR_EACH_BATCH = snippets("docs/spark.md", __file__)


@pytest.fixture
def spark():
    return spark_session(executors=2)


def orders(*rows):
    schema = pa.schema({"id": pa.int64(), "status": pa.string()})
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def assert_as_one_reader(spark, changes, **arguments):
    from tablewatch.spark import read_changes

    expected = changes.read(**arguments).read_all()
    frame = read_changes(spark, changes, **arguments)
    assert frame.columns == expected.column_names
    assert multiset(rows_of(frame)) == multiset(expected.to_pylist())
    assert len(expected)
    return frame


def test_every_format_gives_the_rows_of_one_reader(spark, tmp_path, monkeypatch):
    from tablewatch.spark import read_changes

    monkeypatch.setattr(tasks, "BUCKET_BYTES", 1000)
    monkeypatch.chdir(tmp_path)
    write_deltalake("orders", orders(*((n // 2, "new") for n in range(40))))
    write_deltalake("orders", orders((20, None), (21, "new")), mode="append")
    DeltaTable("orders").update(new_values={"status": "paid"}, predicate="id IN (1, 21)")
    exec(BATCH, names := {"spark": spark})
    changes = names["changes"]
    assert_as_one_reader(spark, changes, key="id", per_commit=True)
    assert read_changes(spark, ChangeSet.between("orders", None, 1)).rdd.getNumPartitions() == 2
    assert read_changes(spark, ChangeSet.between("orders", 2)).count() == 0

    with tarfile.open(ROOT / "tests/hudi/spark_tables/tables.tar.xz") as archive:
        archive.extractall(filter="data")
    assert_as_one_reader(spark, ChangeSet.between("mor", min(os.listdir("mor.rows"))))

    old, new = orders((1, "a"), (2, "a")), orders((1, "a"), (2, "b"))

    class OnlyDifferences(rows.ChangeReader):
        def __init__(self, table):
            pass

        def difference(self, start, end, columns_at):
            return rows.Difference(
                None,
                old.schema,
                [*zip(rows.Side, [*old.to_batches(), *new.to_batches()], strict=True)],
            )

        def steps(self, start, end):
            return []

    class Own:
        @plugin.hookimpl
        def tablewatch_change_reader(self):
            return plugin.Opener("own", OnlyDifferences)

    own = ChangeSet(
        table=changes.table, format="own", table_id=None, from_version="1", to_version="2"
    )
    assert_as_one_reader(spark, own, key="id", plugins=plugin.Plugins(Own(), installed=False))

    DeltaTable("orders").vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(ChangeSetError, match="is missing"):
        read_changes(spark, changes)
    with pytest.raises(ConfigError, match="not a change set"):
        read_changes(spark, "orders")


def test_values_arrive_as_they_are(spark, tmp_path):
    from tablewatch.spark import read_changes

    values = {
        "a.b `c`": float("nan"),
        "local": datetime.fromisoformat("2026-03-29T02:30"),
        "instant": datetime(2026, 3, 29, 2, 30, tzinfo=UTC),
        "exact": Decimal("12.30"),
        "nested": {"items": [1, None], "raw": b"\0"},
        "time": time(1, 2, 3),
    }
    data = pa.Table.from_pylist([values, {}])
    data = data.append_column("uuid", pa.array([UUID(int=7).bytes, None], pa.uuid()))
    table = sql_catalog(tmp_path).create_table("sales.typed", data.schema)
    table.append(data[1:])
    first = table.current_snapshot().snapshot_id
    table.overwrite(data)
    found = rows_of(read_changes(spark, ChangeSet.between(table.location(), first)))
    texts = {"time": "01:02:03.000000", "uuid": str(UUID(int=7)), "_change_type": "insert"}
    assert multiset(found) == multiset([values | texts])


def test_a_stream_gives_icebergs_deletes_and_stops_for_new_columns_or_a_new_table(spark, tmp_path):
    from pyspark.errors import StreamingQueryException

    from tablewatch.spark import register

    register(spark)
    catalog, batches = sql_catalog(tmp_path), []
    table = catalog.create_table("sales.orders", orders().schema)
    table.append(orders((1, "new"), (2, "new")))

    def take(batch, _):
        batches.append(sorted(tuple(row)[:-2] for row in batch.collect()))

    def start(**trigger):
        stream = spark.readStream.format("tablewatch").option("maxCommitsPerTrigger", 1)
        writer = stream.load(table.location()).writeStream.foreachBatch(take)
        return writer.trigger(**trigger).start(checkpointLocation=str(tmp_path / "place"))

    start(availableNow=True).awaitTermination()
    query = start(processingTime="1 second")
    table.overwrite(orders((2, "new"), (3, "new")))
    compact(table)
    query.processAllAvailable()
    table.update_schema().delete_column("status").commit()
    table.delete("id = 2")
    table.append(pa.table({"id": [4]}))
    with pytest.raises(StreamingQueryException, match="its columns changed"):
        query.awaitTermination(200)
    (query := start(processingTime="1 second")).processAllAvailable()
    assert list(filter(None, batches)) == [
        [(1, "new", "insert"), (2, "new", "insert")],
        [(1, "new", "delete"), (3, "new", "insert")],
        [(2, "delete")],
        [(4, "insert")],
    ]
    other = catalog.create_table("sales.other", pa.schema({"id": pa.int64()}))
    shutil.copy(
        other.metadata_location.removeprefix("file://"),
        tmp_path / f"sales/orders/metadata/00099-{UUID(int=1)}.metadata.json",
    )
    with pytest.raises(StreamingQueryException, match=r"was recreated .* new checkpointLocation"):
        query.awaitTermination(200)


def test_a_streams_options_are_checked(tmp_path):
    from tablewatch.spark import _Source

    write_deltalake(tmp_path, orders((1, "new")))
    table = {"table": str(tmp_path)}
    for options, words in [
        ({}, "one table"),
        (table | {"maxFilesPerTrigger": "1"}, "no option maxfilespertrigger"),
        (table | {"maxCommitsPerTrigger": "0"}, "1 or more"),
        (table | {"key": "id, absent"}, "absent"),
    ]:
        with pytest.raises(ConfigError, match=words):
            _Source(options).schema()


# Dies with its JVM once the second micro-batch is applied, before Spark has recorded that.
KILLED = f"""
import os, signal, tablewatch_cdc
from deltalake import DeltaTable
from tests.support.spark import spark_session

def apply(*arguments, real=tablewatch_cdc.apply, **options):
    real(*arguments, **options)
    if os.path.exists("place/commits/0"):
        os.killpg(0, signal.SIGKILL)
    DeltaTable("orders").update(new_values={{"status": "paid"}}, predicate="id = 1")

spark, tablewatch_cdc.apply = spark_session(), apply
{STREAM}
{FOR_EACH_BATCH}
query.awaitTermination()
"""


def test_a_killed_query_resumes_and_applies_each_change_once(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_deltalake("orders", orders((1, "new"), (2, "new")))
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(tmp_path)}
    child = subprocess.Popen([sys.executable, "-c", KILLED], env=environment, process_group=0)
    try:
        assert child.wait(500) == -signal.SIGKILL
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    assert [os.path.exists(f"place/{log}/1") for log in ("offsets", "commits")] == [True, False]
    DeltaTable("orders").optimize.compact()
    write_deltalake("orders", orders((1, "paid"), (3, "new")), mode="overwrite")

    # The JVM has another working folder than this test.
    exec((STREAM + FOR_EACH_BATCH).replace('"./', f'"{tmp_path}/'), names := {"spark": spark})
    names["query"].processAllAvailable()
    names["query"].stop()
    history = read(tmp_path / "orders_history").to_pylist()
    assert sorted((row["id"], row["status"], row["__END_AT"] is None) for row in history) == [
        (1, "new", False),
        (1, "paid", True),
        (2, "new", False),
        (3, "new", True),
    ]
