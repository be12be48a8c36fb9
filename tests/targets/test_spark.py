"""Spark reads the same rows as we do, and we go on after what it does to a target."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tablewatch import TableError
from tests.support.spark import iceberg_catalog, rows_of, spark_session
from tests.targets.support import Delta, Iceberg, rows

pytestmark = pytest.mark.spark


class WithSpark:
    def __init__(self, format, folder):
        self.spark, self.is_delta = spark_session(), format == "delta"
        if self.is_delta:
            self.target, self.name = Delta(folder / "target"), f"delta.`{folder}/target`"
        else:
            self.catalog = iceberg_catalog(self.spark, folder)
            self.target, self.name = Iceberg(folder / "db" / "target"), f"{self.catalog}.db.target"

    def sql(self, statement):
        return rows_of(self.spark.sql(statement.replace("TARGET", self.name)))

    def call(self, procedure, *arguments):
        listed = ", ".join(["table => 'db.target'", *arguments])
        return self.sql(f"CALL {self.catalog}.system.{procedure}({listed})")

    def set(self, properties):
        pairs = ", ".join(f"'{name}' = '{value}'" for name, value in properties.items())
        self.sql(f"ALTER TABLE TARGET SET TBLPROPERTIES ({pairs})")

    def compact(self):
        if self.is_delta:
            self.sql("OPTIMIZE TARGET")
        else:
            self.call("rewrite_data_files", "options => map('rewrite-all', 'true')")

    def expect(self, table):
        self.target.expect(table)
        assert self.sql("SELECT * FROM TARGET ORDER BY id") == table.to_pylist()


@pytest.fixture(params=["delta", "iceberg"])
def lake(request, tmp_path):
    return WithSpark(request.param, tmp_path)


def test_spark_reads_and_prunes_partitions_with_deleted_rows(lake):
    parts = {
        "day": [date(2026, 3, 1)] * 3 + [None],
        "at": [datetime(2026, 3, 1, 1, 2, 3, 4, UTC)] * 4,
        "money": [Decimal("-1.50")] * 4,
        "name": ["é/=%20 ?"] * 4,
    }
    target, table = lake.target, rows(1, 2, 3, 4, nested=[{"l": [1]}] * 4, **parts)
    target.create(table, partition_by=list(parts), merge_on_read=True)
    target.add(table[:3], table[3:])
    target.delete(1, 0)
    target.delete(1, 2)
    lake.expect(table.take([1, 3]))
    target.open().delete(target.file_with(4).location)  # So a query that reads it fails.
    condition = (
        "day = DATE '2026-03-01' AND money < 0 AND at = TIMESTAMP '2026-03-01 01:02:03.000004'"
    )
    assert lake.sql(f"SELECT id FROM TARGET WHERE {condition}") == [{"id": 2}]


def test_a_target_goes_on_after_sparks_erasure_compaction_and_restore(lake):
    target = lake.target
    target.create(rows(0))
    target.add(rows(1, 2, 3), rows(4, 5, 6))
    marks = {"write.delete.mode": "merge-on-read", "write.delete.granularity": "partition"}
    lake.set({"delta.enableDeletionVectors": "true"} if lake.is_delta else marks)
    lake.sql("DELETE FROM TARGET WHERE id IN (2, 5)")
    assert [file.deleted for file in target.head().files] == [1, 1]
    assert not target.head().foreign
    target.delete(1, 0)
    lake.expect(rows(3, 4, 6))
    back = target.add(rows(3), remove=[target.file_with(3)], state="back here")
    target.batches([7])
    lake.compact()
    assert (target.head().state, list(target.head().foreign)) == ("7", [])
    lake.sql("INSERT INTO TARGET VALUES (9, 'theirs')")
    assert len(target.head().foreign) == 1
    if lake.is_delta:
        lake.sql(f"RESTORE TABLE TARGET TO VERSION AS OF {back}")
    else:
        lake.call("rollback_to_snapshot", f"snapshot_id => {back}")
    assert (target.head().state, list(target.head().foreign)) == ("back here", [])
    target.batches(range(10, 21))
    lake.expect(rows(3, 4, 6, *range(10, 21)))
    lake.compact()
    if not lake.is_delta:
        lake.call("expire_snapshots", "older_than => TIMESTAMP '2999-01-01 00:00:00'")
    assert (target.head().state, list(target.head().foreign)) == ("20", [])
    target.delete(3, 0)
    assert len(lake.sql("SELECT * FROM TARGET")) == len(target.scan()) == 13


def test_spark_reads_our_change_feed_and_we_its_rules(tmp_path):
    lake = WithSpark("delta", tmp_path)
    target = lake.target
    target.create(rows(0))
    target.add(rows(1, 2))
    lake.set({"delta.enableChangeDataFeed": "true", "delta.enableInCommitTimestamps": "true"})
    lake.sql("ALTER TABLE TARGET ADD CONSTRAINT small CHECK (id < 9)")
    assert list(target.rules().checks.values()) == ["id < 9"]
    changes = [target.write(target.head(), rows(2, _change_type=["delete"]))]
    version = target.add(rows(1), remove=target.head().files, changes=changes)
    feed = lake.sql(f"SELECT id, _change_type FROM table_changes('TARGET', {version})")
    assert feed == [{"id": 2, "_change_type": "delete"}]
    lake.sql("ALTER TABLE TARGET CLUSTER BY (id)")
    with pytest.raises(TableError, match="feature clustering"):
        target.head()


def test_spark_reads_widened_iceberg_columns_in_every_snapshot(tmp_path):
    def row(id, number):
        return rows(id, n=pa.array([id], number), l=pa.array([[id]], pa.list_(number)))

    lake = WithSpark("iceberg", tmp_path)
    target = lake.target
    target.create(row(1, pa.int32()))
    first = target.add(row(1, pa.int32()))
    lake.sql("ALTER TABLE TARGET WRITE ORDERED BY id DESC")
    target.add(row(2, pa.int64()))
    lake.expect(pa.concat_tables([row(1, pa.int64()), row(2, pa.int64())]))
    target.add(row(3, pa.float64()), remove=target.head().files)
    lake.expect(row(3, pa.float64()))
    assert lake.sql(f"SELECT n, l FROM TARGET VERSION AS OF {first}") == [{"n": 1, "l": [1]}]
