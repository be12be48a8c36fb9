"""Spark writes Iceberg tables: each step gives the right event or none, and the right rows."""

import pytest

from tablewatch import ChangeSet, ChangeSetError
from tests.support.watching import accept

pytestmark = pytest.mark.spark

CREATE = "CREATE TABLE $t (id INT, region STRING, amount DOUBLE) USING iceberg"
ROWS = "INSERT INTO $t SELECT id, if(id % 2 = 0, 'a/b c', NULL), id % 3 FROM range(8)"
MERGE = """
    MERGE INTO $t t
    USING (FROM VALUES (1, 10.0), (2, 2.0), (3, NULL), (20, 1.0) v(id, amount)) s
    ON t.id = s.id
    WHEN MATCHED AND s.amount IS NULL THEN DELETE
    WHEN MATCHED THEN UPDATE SET amount = s.amount
    WHEN NOT MATCHED THEN INSERT (id, region, amount) VALUES (s.id, 'new', s.amount)
"""
EVERYTHING = "options => map('rewrite-all', 'true')"
EXPIRE = "CALL $system.expire_snapshots($id, TIMESTAMP '9999-01-01 00:00:00', 1)"


def insert(id, into="$t"):
    return f"INSERT INTO {into} VALUES ({id}, 'x', 1.5)"


def properties(version, mode, **others):
    modes = {f"write.{verb}.mode": mode for verb in ("delete", "merge", "update")}
    pairs = {"format-version": version, **modes, **others}
    return f"TBLPROPERTIES ({', '.join(f'{n!r} = {str(v)!r}' for n, v in pairs.items())})"


@pytest.mark.parametrize(
    ("version", "mode", "granularity"),
    [
        (1, "copy-on-write", "file"),
        (2, "merge-on-read", "file"),
        (2, "merge-on-read", "partition"),
        (3, "merge-on-read", "file"),
    ],
)
def test_writes_fire_and_maintenance_does_not(iceberg, version, mode, granularity):
    settings = properties(version, mode, **{"write.delete.granularity": granularity})
    iceberg.quiet(f"{CREATE} PARTITIONED BY (region) {settings}")
    iceberg.fires(ROWS)
    iceberg.fires(ROWS)
    iceberg.fires(MERGE)
    iceberg.fires("DELETE FROM $t WHERE id IN (4, 5)")
    iceberg.quiet("DELETE FROM $t WHERE id = 99", "INSERT INTO $t SELECT * FROM $t WHERE false")
    if version == 2:
        done = iceberg.quiet(f"CALL $system.rewrite_position_delete_files($id, {EVERYTHING})")
        assert done.rewritten_delete_files_count
    assert iceberg.quiet("CALL $system.rewrite_manifests($id)").rewritten_manifests_count
    iceberg.fires("UPDATE $t SET amount = double('NaN') WHERE id = 6")
    done = iceberg.quiet(f"CALL $system.rewrite_data_files(table => $id, {EVERYTHING})")
    assert done.rewritten_data_files_count
    iceberg.fires("DELETE FROM $t WHERE region IS NULL")
    iceberg.fires("INSERT OVERWRITE $t SELECT * FROM $t WHERE id > 0")
    iceberg.check_every_range()
    assert iceberg.quiet(EXPIRE).deleted_data_files_count
    iceberg.fires("TRUNCATE TABLE $t")


@pytest.fixture(params=["iceberg", "iceberg_in_catalog"])
def table(request):
    table = request.getfixturevalue(request.param)
    table.quiet(f"{CREATE} {properties(2, 'merge-on-read')}")
    table.fires(ROWS)
    return table


def test_a_rollback_fires_with_the_rows_that_it_undid(table):
    first = table.version
    undone = table.fires(MERGE).version
    table.fires(f"CALL $system.rollback_to_snapshot($id, {first})", change="rollback")
    table.fires(f"CALL $system.set_current_snapshot($id, {undone})")
    table.fires(f"CALL $system.rollback_to_snapshot($id, {first})", insert(30), change="rollback")
    table.check_every_range()


def test_a_branch_is_silent_until_it_is_published(table):
    table.quiet("ALTER TABLE $t CREATE BRANCH audit", "ALTER TABLE $t CREATE TAG first")
    table.quiet(insert(30, "$t.branch_audit"), "DELETE FROM $t.branch_audit WHERE id = 1")
    table.fires("CALL $system.fast_forward($id, 'main', 'audit')")
    table.quiet(insert(31, "$t.branch_audit"))
    table.fires(insert(32))
    (staged,) = table.sql("SELECT snapshot_id FROM $t.refs WHERE name = 'audit'")
    table.fires(f"CALL $system.cherrypick_snapshot($id, {staged.snapshot_id})")
    table.check_every_range()


def test_expiry_beyond_the_checkpoint_is_a_gap(table):
    table.fires(insert(30), insert(31), EXPIRE, gap=True, refused="expired")
    table.fires(insert(32), EXPIRE, refused="expired")


def test_a_replaced_or_recreated_table_is_no_new_version(table):
    replace = "REPLACE TABLE $t USING iceberg AS SELECT"
    table.fires(f"{replace} * FROM $t WHERE id < 3", change="rollback")
    table.fires(f"{replace} 'one' AS id", change="rollback", refused="column id")
    table.fires("REPLACE TABLE $t (id STRING) USING iceberg", change="rollback")
    table.fires("INSERT INTO $t VALUES ('two')")
    table.fires("DROP TABLE $t PURGE", CREATE, insert(1), change="recreated")
    table.fires(insert(2))


def test_columns_and_partitions_may_evolve(iceberg):
    iceberg.quiet(f"{CREATE} PARTITIONED BY (bucket(2, id)) {properties(2, 'merge-on-read')}")
    iceberg.fires(ROWS)
    iceberg.quiet(
        "ALTER TABLE $t RENAME COLUMN amount TO total",
        "ALTER TABLE $t ADD COLUMN amount STRING FIRST",
        "ALTER TABLE $t ALTER COLUMN id TYPE BIGINT",
        "ALTER TABLE $t REPLACE PARTITION FIELD bucket(2, id) WITH region",
    )
    iceberg.rename("amount", "total")
    iceberg.fires("UPDATE $t SET amount = 'some', id = 5000000000 WHERE id < 2")
    iceberg.quiet("ALTER TABLE $t DROP COLUMN total")
    iceberg.fires("DELETE FROM $t WHERE id % 2 = 0")


def test_every_type_is_read_as_spark_reads_it(iceberg):
    values = """
        true AS flag, 1.5F AS single, 12345678901234567890.123BD AS wide, 1.25BD AS narrow,
        DATE '1500-02-03' AS day, TIMESTAMP '9999-12-31 01:02:03.456789' AS instant,
        TIMESTAMP_NTZ '1969-12-31 23:59:59.5' AS local, X'00FF' AS bytes, 'é' AS `a.b c`,
        array(named_struct('x', 1), NULL) AS items, map('k', array(1.5D), 'l', NULL) AS pairs,
        named_struct('inner', named_struct('y', 'z')) AS nested
    """
    settings = properties(2, "merge-on-read")
    iceberg.fires(
        f"CREATE TABLE $t USING iceberg PARTITIONED BY (narrow, day, flag, hours(local)) "
        f"{settings} AS SELECT id, {values} FROM range(3)",
        change="enrollment",
    )
    iceberg.fires("INSERT INTO $t (id) VALUES (3), (4)")
    iceberg.fires("UPDATE $t SET nested.inner.y = 'other' WHERE id IN (1, 3)")


def test_files_that_were_imported_from_hive_are_read_by_name(iceberg, spark, tmp_path):
    rows = "SELECT id, TIMESTAMP '2500-01-01 00:00:00' AS at, array(named_struct('x', id)) AS items"
    frame = spark.sql(f"{rows}, DATE '2026-01-01' + int(id % 2) AS day FROM range(4)")
    frame.write.partitionBy("day").parquet(str(tmp_path / "hive"))
    columns = "id BIGINT, at TIMESTAMP, items ARRAY<STRUCT<x: BIGINT>>, day DATE"
    settings = properties(2, "merge-on-read")
    iceberg.quiet(f"CREATE TABLE $t ({columns}) USING iceberg PARTITIONED BY (day) {settings}")
    iceberg.fires(f"CALL $system.add_files($id, '`parquet`.`{tmp_path}/hive`')")
    iceberg.quiet("ALTER TABLE $t RENAME COLUMN id TO key")
    iceberg.rename("id", "key")
    iceberg.fires("DELETE FROM $t WHERE key = 1")


def test_orc_files_fire_and_their_rows_are_refused_by_name(iceberg):
    iceberg.sql(f"{CREATE} TBLPROPERTIES ('write.format.default' = 'orc')")
    iceberg.sql(ROWS)
    (event,) = iceberg.watch.poll(accept)
    with pytest.raises(ChangeSetError, match="it has ORC files"):
        ChangeSet.from_event(event).read()
