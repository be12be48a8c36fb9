"""Spark writes Delta tables: each step gives the right event or none, and the right rows."""

import shutil

import pytest

pytestmark = pytest.mark.spark

CREATE = "CREATE TABLE $t (id INT, region STRING, amount DOUBLE) USING delta"
ROWS = "INSERT INTO $t SELECT id, if(id % 2 = 0, 'a/b %c', NULL), id % 3 FROM range(8)"
MERGE = """
    MERGE INTO $t t
    USING (FROM VALUES (1, 10.0), (2, 2.0), (3, NULL), (20, 1.0) v(id, amount)) s
    ON t.id = s.id
    WHEN MATCHED AND s.amount IS NULL THEN DELETE
    WHEN MATCHED THEN UPDATE SET amount = s.amount
    WHEN NOT MATCHED THEN INSERT (id, region, amount) VALUES (s.id, 'new', s.amount)
"""
VECTORS = "delta.enableDeletionVectors = true"
FEED = "delta.enableChangeDataFeed = true"
MAPPING = "delta.columnMapping.mode = 'name'"


@pytest.mark.parametrize(
    "properties",
    [
        "delta.checkpointInterval = 4",
        f"{VECTORS}, delta.checkpointPolicy = 'v2', delta.checkpointInterval = 4",
        f"{VECTORS}, {FEED}, {MAPPING}, delta.enableInCommitTimestamps = true",
    ],
    ids=["copy-on-write", "vectors", "feed"],
)
def test_writes_fire_and_maintenance_does_not(delta, properties):
    create = f"{CREATE} PARTITIONED BY (region) TBLPROPERTIES ({properties})"
    delta.fires(create, ROWS, change="enrollment")
    merged = delta.fires(MERGE).version
    delta.fires("DELETE FROM $t WHERE id IN (4, 5)")
    delta.quiet("DELETE FROM $t WHERE id = 99")
    if VECTORS in properties:
        assert delta.quiet("REORG TABLE $t APPLY (PURGE)").metrics.numFilesRemoved
    else:
        assert delta.quiet("OPTIMIZE $t ZORDER BY (id)").metrics.numFilesRemoved
    delta.fires(f"RESTORE TABLE $t TO VERSION AS OF {merged}")
    delta.check_every_range()


def test_a_replaced_table_is_recreated_exactly_if_its_id_changes(delta, tmp_path):
    id = delta.fires(CREATE, ROWS, change="enrollment").table_id
    delta.sql("CREATE OR REPLACE TABLE $t USING delta AS SELECT * FROM $t WHERE id < 3")
    # Releases of Delta differ on this.
    kept = delta.sql("DESCRIBE DETAIL $t")[0].id == id
    delta.fires(change="new_version" if kept else "recreated")
    shutil.rmtree(tmp_path / "orders")
    delta.fires(CREATE, ROWS, change="recreated")


def test_a_clone_is_read_from_the_files_of_its_source(delta, tmp_path):
    source = f"delta.`{tmp_path}/the source`"
    delta.sql(f"{CREATE} TBLPROPERTIES ({VECTORS})".replace("$t", source))
    delta.sql(ROWS.replace("$t", source))
    delta.sql(f"DELETE FROM {source} WHERE id = 1")
    delta.fires(f"CREATE TABLE $t SHALLOW CLONE {source}", change="enrollment")
    delta.fires("DELETE FROM $t WHERE id = 2")
    delta.fires("TRUNCATE TABLE $t")
    delta.fires(f"CREATE OR REPLACE TABLE $t SHALLOW CLONE {source}")


def test_columns_may_evolve_and_vacuumed_rows_are_refused(delta, spark):
    properties = f"{MAPPING}, delta.enableTypeWidening = true"
    delta.fires(f"{CREATE} TBLPROPERTIES ({properties})", ROWS, change="enrollment")
    delta.quiet(
        "ALTER TABLE $t RENAME COLUMN amount TO total",
        "ALTER TABLE $t ADD COLUMN amount STRING FIRST",
        "ALTER TABLE $t ALTER COLUMN id TYPE BIGINT",
    )
    delta.rename("amount", "total")
    delta.fires("UPDATE $t SET amount = 'some', id = 5000000000 WHERE id < 2")
    spark.conf.set("spark.databricks.delta.retentionDurationCheck.enabled", "false")
    vacuum = "VACUUM $t RETAIN 0 HOURS"
    delta.fires("DELETE FROM $t WHERE id = 4", vacuum, refused="(?i)vacuum")
