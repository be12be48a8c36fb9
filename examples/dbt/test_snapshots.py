"""Run with `./run nox -s dbt`. Targets are seeded from dbt's snapshots, and then both carry on.

The export is the one in docs/apply-from-dbt.md.
"""

import json
import subprocess
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.docs import snippets

pytestmark = pytest.mark.dbt
SNAPSHOTS = {
    "by_time": {
        "strategy": "timestamp",
        "updated_at": "updated_at",
        "dbt_valid_to_current": "timestamp '9999-12-31'",
    },
    "by_values": {"strategy": "check", "check_cols": "all", "hard_deletes": "invalidate"},
    "by_values_marked": {"strategy": "check", "check_cols": "all", "hard_deletes": "new_record"},
}
# Each customer's city, and the day on which it was last changed. 2 goes, and comes back.
ROUNDS = [
    {1: ("Oslo", 1), 2: ("Lima", 1), 3: ("Pune", 1)},
    {1: ("Bern", 5), 3: ("Pune", 1), 4: (None, 6)},
    {1: ("Kyiv", 9), 2: ("Cork", 9), 4: (None, 6)},
    {1: ("Kyiv", 9), 2: ("Riga", 12), 5: ("Baku", 12)},
]
FLAGS = "--key id --scd 2 --valid-from dbt_valid_from --valid-to dbt_valid_to --current is_current"
SHOWN = "id, city, updated_at, epoch_us(dbt_valid_from), epoch_us(dbt_valid_to)"


def query(sql):
    with duckdb.connect("warehouse.duckdb") as db:
        return db.execute(sql).fetchall()


def snapshot(customers):
    from dbt.cli.main import dbtRunner

    query("CREATE OR REPLACE TABLE customers (id INT, city TEXT, updated_at TIMESTAMP)")
    for id, (city, day) in customers.items():
        city = f"'{city}'" if city else "NULL"
        query(f"INSERT INTO customers VALUES ({id}, {city}, '2026-03-{day:02} 08:00')")
    assert dbtRunner().invoke(["snapshot", "--quiet"]).success


def apply(source, target, *flags):
    done = subprocess.run(["tablewatch", "apply", source, target, *flags], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout)


def dbts(name):
    live = "dbt_is_deleted = 'False'" if name == "by_values_marked" else "true"
    ends = "nullif(dbt_valid_to, '9999-12-31') AS dbt_valid_to"
    return query(
        f"SELECT {SHOWN} FROM (SELECT * REPLACE ({ends}) FROM {name} WHERE {live}) ORDER BY 1, 4"
    )


def ours(target):
    rows = pa.table(DeltaTable(target).scan())
    assert rows["is_current"].equals(rows["dbt_valid_to"].is_null())
    assert not {"dbt_scd_id", "dbt_updated_at", "dbt_is_deleted"} & set(rows.column_names)
    return duckdb.from_arrow(rows).query("t", f"SELECT {SHOWN} FROM t ORDER BY 1, 4").fetchall()


def test_a_feed_a_dump_and_a_mirror_carry_on_as_dbt_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = {"type": "duckdb", "path": "warehouse.duckdb"}
    snapshots = [
        {
            "name": name,
            "relation": "source('main', 'customers')",
            "config": {"unique_key": "id"} | own,
        }
        for name, own in SNAPSHOTS.items()
    ]
    project = {
        "dbt_project.yml": {"name": "shop", "profile": "shop"},
        "profiles.yml": {"shop": {"target": "local", "outputs": {"local": output}}},
        "models/sources.yml": {"sources": [{"name": "main", "tables": [{"name": "customers"}]}]},
        "snapshots/customers.yml": {"snapshots": snapshots},
    }
    for name, content in project.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(json.dumps(content))
    for customers in ROUNDS[:-1]:
        snapshot(customers)
    (export,) = snippets("docs/apply-from-dbt.md", __file__)
    for name in SNAPSHOTS:
        query(export.replace("customers_snapshot", name))
    snapshot(ROUNDS[-1])
    query("COPY customers TO 'customers.csv'; COPY customers TO 'customers.parquet'")

    apply(
        "customers.csv", "fed", *FLAGS.split(), "--seed=by_time.parquet", "--sequence-by=updated_at"
    )
    assert ours("fed") == dbts("by_time")
    Path("late.jsonl").write_text('{"id": 1, "city": "Nice", "updated_at": "2026-03-03 08:00:00"}')
    apply("late.jsonl", "fed")
    moves = [row for row in ours("fed") if row[0] == 1]
    assert [row[1] for row in moves] == ["Oslo", "Nice", "Bern", "Kyiv"]
    assert [row[4] for row in moves] == [*(row[3] for row in moves[1:]), None]

    [(last_run,)] = query("SELECT max(dbt_valid_from) FROM by_values")
    flags = *FLAGS.split(), "--seed=by_values.parquet", f"--snapshot-at={last_run}"
    summary = apply("customers.csv", "dumped", *flags)
    assert (summary["updated"], summary["deleted"]) == (1, 1)
    assert ours("dumped") == dbts("by_values")

    # A mirror's last changes have the time of its commit, and not that of dbt's run.
    write_deltalake("customers", pa.table(duckdb.read_parquet("customers.parquet")))
    apply("customers", "mirrored", *FLAGS.split(), "--seed=by_values_marked.parquet")
    (commit,) = DeltaTable("customers").history()
    committed = commit["timestamp"] * 1000
    last_run = max(row[3] for row in dbts("by_values_marked"))
    assert ours("mirrored") == [
        tuple(committed if value == last_run else value for value in row)
        for row in dbts("by_values_marked")
    ]
