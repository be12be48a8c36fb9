"""Writes tables.tar.xz: tables made by Hudi itself, with what Spark read after each statement.

This Hudi does not run on the Spark of the other tests, so run this with pyspark 3.5 and
org.apache.hudi:hudi-spark3.5-bundle_2.12:1.0.2: `python write.py BUNDLE.jar`.
"""

import os
import sys
import tarfile
import tempfile
from pathlib import Path

from pyspark.sql import SparkSession

COLUMNS = """id int, name string, ts long, price decimal(9,2), ratio float, at timestamp,
    tags array<string>, attrs map<string,int>, s struct<a:int>, day date"""
SMALL = {"hoodie.metadata.enable": "false", "hoodie.bloom.index.filter.type": "SIMPLE"}
SMALL |= {"hoodie.index.bloom.num_entries": "10", "hoodie.embed.timeline.server": "false"}
SMALL |= {"hoodie.spark.sql.insert.into.operation": "upsert"}
MOR = {"type": "mor", "hoodie.parquet.small.file.limit": "0"}
ARCHIVING = {"hoodie.keep.min.commits": "4", "hoodie.keep.max.commits": "5"}
ARCHIVING |= {"hoodie.clean.commits.retained": "2", "hoodie.commits.archival.batch": "1"}
ARCHIVING |= {"hoodie.compact.inline": "true", "hoodie.compact.inline.max.delta.commits": "4"}
V6 = {"hoodie.write.table.version": "6", "hoodie.table.version": "6"}


def upsert(*rows, into="into"):
    values = (
        f"({id}, '{name}', {ts}, {id}.25, {id}.1, timestamp'2026-03-01 07:00:0{id}.5', "
        f"array('{name}', 'z'), map('k', {id}), "
        f"named_struct('a', {id}), {f'date{day!r}' if day else 'null'})"
        for id, name, ts, day in rows
    )
    return f"insert {into} {{t}} values {', '.join(values)}"


ONE, TWO = "2026-03-01", "2026-03-02"
LIFE = [
    upsert((1, "a", 5, ONE), (2, "b", 5, ONE), (3, "c", 5, TWO), (4, "d", 5, None)),
    upsert((1, "new", 6, ONE), (2, "late", 1, ONE), (5, "e", 5, ONE)),
    "delete from {t} where id = 3",
    "merge into {t} t using (select 2 id, 'merged' name, 7L ts) s on t.id = s.id "
    "when matched then update set t.name = s.name, t.ts = s.ts",
]
SERVICES = [
    "call run_clustering(table => '{t}')",
    upsert((6, "f", 5, TWO), into="overwrite"),
]
COMPACT = ["call run_compaction(op => 'run', table => '{t}')"]
LONG = [LIFE[0], *(upsert((1, f"v{n}", 6 + n, ONE)) for n in range(7)), *LIFE[2:3]]
LONG += ["delete from {t} where id = 4"]
EVOLVING = [
    "insert into {t} values (1, 'a', 5, 1.1, 'x'), (2, 'b', 5, 2.2, 'y'), (3, 'c', 5, 3.3, 'y')",
    "alter table {t} add columns (note string)",
    "alter table {t} alter column ratio type double",
    "update {t} set note = 'n', ratio = 0.123456789012 where id = 2",
]
RENAMING = [
    "alter table {t} rename column name to title",
    "alter table {t} drop column note",
    "alter table {t} add columns (note string)",
    "delete from {t} where id = 3",
]
PLAIN = "id int, name string, ts long, ratio float, day string"
ON_READ = {"hoodie.schema.on.read.enable": "true"}
DROPPED = {"hoodie.datasource.write.drop.partition.columns": "true"}
TWINS = [
    "insert into {t} values (1, 'a', 5, 1.1, 'x'), (1, 'twin', 5, 2.2, 'x'), (2, 'b', 5, 3.3, 'x')",
    "delete from {t} where name = 'twin'",
]
INSERTS = {"hoodie.spark.sql.insert.into.operation": "bulk_insert"}
TABLES = {
    "mor_repeated_key": (PLAIN, MOR | INSERTS, TWINS),
    "mor": (
        COLUMNS,
        MOR | {"hoodie.compact.inline.max.delta.commits": "1"},
        LIFE + COMPACT + SERVICES,
    ),
    "mor_archived": (COLUMNS, MOR | ARCHIVING, LONG),
    "mor_v6_archived": (COLUMNS, MOR | ARCHIVING | V6, LONG[:8]),
    "cow_evolving": (PLAIN, ON_READ, EVOLVING + RENAMING),
    "mor_evolving": (PLAIN, MOR | ON_READ, EVOLVING),
    "mor_no_partition_column": (PLAIN, MOR | DROPPED, [EVOLVING[0], LIFE[2]]),
}


def write(spark, folder, name, columns, settings, statements):
    settings = SMALL | settings
    table = {"primaryKey": "id", "preCombineField": "ts"} | settings
    session = {key: value for key, value in settings.items() if key.startswith("hoodie.")}
    for key, value in session.items():
        spark.conf.set(key, value)
    spark.sql(
        f"create table {name} ({columns}) using hudi partitioned by (day) "
        f"tblproperties ({', '.join(f'{key!r} = {value!r}' for key, value in table.items())}) "
        f"location '{folder / name}'"
    )
    for statement in statements:
        spark.sql(statement.replace("{t}", name)).collect()
        timeline = (folder / name / ".hoodie").rglob("[0-9]*commit")
        version = max(file.name[:17] for file in timeline if file.suffix != ".schemacommit")
        spark.catalog.refreshTable(name)
        rows = spark.table(name)
        rows = rows.drop(*(each for each in rows.columns if each.startswith("_hoodie_")))
        rows.coalesce(1).write.mode("overwrite").parquet(str(folder / f"{name}.rows" / version))
    for key in session:
        spark.conf.unset(key)


def plain(entry):
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return None if entry.name.endswith((".crc", "_SUCCESS")) else entry


def main(bundle):
    folder = Path(tempfile.mkdtemp(prefix="hudi-"))
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.extraClassPath": bundle,
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.driver.memory": "2g",
        "spark.log.level": "ERROR",
        "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.hudi.catalog.HoodieCatalog",
        "spark.sql.extensions": "org.apache.spark.sql.hudi.HoodieSparkSessionExtension",
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": tempfile.mkdtemp(),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    for name, table in TABLES.items():
        write(spark, folder, name, *table)
    with tarfile.open(Path(__file__).with_name("tables.tar.xz"), "w:xz") as archive:
        archive.add(folder, ".", filter=plain)


if __name__ == "__main__":
    main(sys.argv[1])
