"""Spark reads what tablewatch writes, and what the tests write by hand."""

import pytest

from tablewatch_cdc import apply
from tests.support.iceberg_histories import random_history
from tests.support.multisets import multiset
from tests.support.spark import rows_of

pytestmark = pytest.mark.spark


def test_spark_reads_the_scd_tables_of_a_table_that_it_writes(iceberg, spark, tmp_path):
    targets = [(scd, format) for scd in (1, 2) for format in ("delta", "iceberg")]
    for statement in [
        "CREATE TABLE $t USING iceberg TBLPROPERTIES ('write.merge.mode' = 'merge-on-read') "
        "AS SELECT id, 'new' AS status FROM range(3)",
        "MERGE INTO $t t USING (FROM range(2)) s ON t.id = s.id "
        "WHEN MATCHED AND s.id = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET status = 'paid'",
    ]:
        iceberg.sql(statement)
        for scd, format in targets:
            target = tmp_path / f"{format}{scd}"
            apply(tmp_path / "db/orders", target, keys="id", scd=scd, target_format=format)

    for scd, format in targets:
        rows = rows_of(spark.read.format(format).load(str(tmp_path / f"{format}{scd}")))
        found = sorted((row["id"], row["status"], row.get("__END_AT") is None) for row in rows)
        ended = [(0, "new", False), (1, "new", False)] if scd == 2 else []
        assert found == [*ended, (1, "paid", True), (2, "new", True)]


@pytest.mark.parametrize("seed", [0, 1])
def test_spark_agrees_with_the_model_of_the_merge_on_read_tests(spark, tmp_path, seed):
    """Spark writes no equality deletes, but it reads them."""
    table, rows = random_history(tmp_path / "orders", seed, commits=10)
    (table.path / "metadata/version-hint.text").write_text("1")
    for version, expected in rows.items():
        frame = spark.read.format("iceberg").option("versionAsOf", version).load(str(table.path))
        assert multiset(rows_of(frame)) == multiset(expected)
