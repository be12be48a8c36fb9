"""The real Debezium engine reads PostgreSQL, and the target ends up equal to the database."""

import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import pairwise

import pytest

from tablewatch_cdc import Shape, apply
from tests.support.debezium_engine import Capture
from tests.support.postgres import PostgresServer, sql
from tests.support.scd import read
from tests.support.servers import wait_until

pytestmark = pytest.mark.debezium

TABLES = """
CREATE EXTENSION hstore;
CREATE TABLE things (
    id int PRIMARY KEY, name text NOT NULL, tier text DEFAULT 'basic', small smallint, ratio float8,
    flag boolean, price numeric(10, 2), huge numeric(50, 5), free numeric, day date,
    millis timestamp(3), micros timestamp, instant timestamptz, clock time, token uuid,
    body text, doc jsonb, bytes bytea, words text[], numbers int[], tokens uuid[], tags hstore,
    prices numeric(6, 2)[], days date[]
);
ALTER TABLE things ALTER body SET STORAGE EXTERNAL, ALTER doc SET STORAGE EXTERNAL,
    ALTER bytes SET STORAGE EXTERNAL, ALTER words SET STORAGE EXTERNAL,
    ALTER numbers SET STORAGE EXTERNAL, ALTER tokens SET STORAGE EXTERNAL,
    ALTER tags SET STORAGE EXTERNAL;
CREATE TABLE carts (id int PRIMARY KEY, code text, amount int);
ALTER TABLE carts REPLICA IDENTITY FULL;
INSERT INTO carts VALUES (1, 'a', 1), (2, 'b', 2);
"""
WHOLE_ROWS = """
INSERT INTO things SELECT n, 'Café ' || n, 'gold', n, n / 3.0, n % 2 = 0, n * -10.25,
    n * 1e40 + 0.5, round(n / 7.0, n), date '1969-12-30' + n, '1969-12-31 23:59:59.999',
    '2026-03-01 08:15:30.123456', '2026-03-01 08:15:30.25+09', '23:59:01.5', md5(n::text)::uuid,
    repeat('text ' || n, 900), jsonb_build_object('k', repeat('v' || n, 2000)),
    repeat('b' || n, 2000)::bytea, array_fill('w' || n, '{900}'), array_fill(n, '{900}'),
    array_fill(md5(n::text)::uuid, '{300}'), hstore('k', repeat('h' || n, 2000)),
    '{1.5, NULL, -2}', '{2026-01-01}'
FROM generate_series(FIRST, LAST) AS n
"""
CHANGES = [
    WHOLE_ROWS.replace("FIRST, LAST", "6, 9"),
    "UPDATE things SET name = 'large values are left alone' WHERE id IN (1, 6)",
    "UPDATE things SET tier = NULL, body = NULL, numbers = NULL, price = NULL WHERE id = 2",
    "UPDATE things SET id = 103 WHERE id = 3; UPDATE things SET id = 203 WHERE id = 103",
    "UPDATE things SET small = 9 WHERE id = 7; UPDATE things SET small = 1 WHERE id = 7",
    "DELETE FROM things WHERE id = 4; INSERT INTO things (id, name) VALUES (4, 'again')",
    "DELETE FROM things WHERE id = 8",
    "INSERT INTO things (id, name, ratio, day, millis, micros, instant, clock) VALUES"
    " (20, 'last', 'Infinity', 'infinity', 'infinity', 'infinity', 'infinity', '24:00'),"
    " (21, 'first', '-Infinity', '-infinity', '-infinity', '-infinity', '-infinity', '00:00')",
    "ALTER TABLE things ADD added text, ALTER price TYPE numeric(12, 4)",
    "UPDATE things SET added = 'new', price = 1.2345 WHERE id = 9",
    "INSERT INTO carts VALUES (3, 'c', 3); TRUNCATE carts; INSERT INTO carts VALUES (2, 'd', 4)",
    "INSERT INTO carts VALUES (5, 'e', 5), (6, 'f', 6); UPDATE carts SET code = 'g' WHERE id = 5",
    "UPDATE carts SET id = 7 WHERE id = 6",
]
LOCAL_ENDS = datetime.min, datetime.max  # noqa: DTZ901
ENDS = {
    "day": (date.min, date.max),
    "millis": LOCAL_ENDS,
    "micros": LOCAL_ENDS,
    "instant": [each.replace(tzinfo=UTC) for each in LOCAL_ENDS],
}


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """The lines of three runs of the engine, and the database's rows after each."""
    import psycopg

    with PostgresServer() as server:
        url, capture = server.url(), Capture(server, tmp_path_factory.mktemp("debezium"))
        sql(url, "ALTER SYSTEM SET wal_level = logical")
        server.stop()
        server.start()
        sql(url, TABLES + WHOLE_ROWS.replace("FIRST, LAST", "1, 5"))
        after = []

        def finish(name):
            sql(url, f"UPDATE things SET name = '{name}' WHERE id = 5")
            capture.wait_for(name)
            after.append({table: database_rows(url, table) for table in ("things", "carts")})

        chatty = {"provide.transaction.metadata": "true", "offset.flush.interval.ms": 600_000}
        with capture.running(chatty):
            capture.wait_for('"snapshot":"last"')
            # The one that starts first commits last, so the log's positions run backwards.
            with psycopg.connect(url) as slow:
                slow.execute("UPDATE things SET small = 50 WHERE id = 1")
                sql(url, "UPDATE things SET small = 51 WHERE id = 2")
                slow.execute("UPDATE things SET small = 52 WHERE id = 2")
            for change in CHANGES:
                sql(url, change)
            finish("end of the first run")
        with capture.running({"snapshot.mode": "no_data", "hstore.handling.mode": "json"}):
            finish("end of the second run")

        # The slot is lost, and with it some changes. A new snapshot makes up for them.
        idle = "SELECT 1 FROM pg_replication_slots WHERE NOT active"
        wait_until(lambda: sql(url, idle), "the slot to be free")
        sql(url, "SELECT pg_drop_replication_slot('debezium')")
        sql(url, "UPDATE things SET name = 'changed unseen' WHERE id IN (1, 9)")
        (capture.files[0].parent / "offsets").unlink(missing_ok=True)
        with capture.running({"converter.decimal.format": "NUMERIC"}):
            capture.wait_for('"snapshot":"last"')
            finish("end of the third run")
    return [path.read_text().splitlines(keepends=True) for path in capture.files], after


def database_rows(url, table):
    columns = sql(
        url, f"SELECT * FROM json_object_keys((SELECT to_json(t) FROM {table} t LIMIT 1))"
    )
    texts = ("huge", "clock", "token", "doc", *ENDS)
    casts = dict.fromkeys(texts, "::text") | {"tokens": "::text[]", "tags": "::json"}
    names = [name for (name,) in columns]
    chosen = ", ".join(name + casts.get(name, "") for name in names)
    found = [
        dict(zip(names, row, strict=True)) for row in sql(url, f"SELECT {chosen} FROM {table}")
    ]
    for row in found if table == "things" else ():
        for name, ends in ENDS.items():
            if row[name] and "infinity" in row[name]:
                row[name] = ends[row[name] == "infinity"]
            elif row[name]:
                row[name] = type(ends[0]).fromisoformat(row[name])
        row["clock"] = row["clock"] and row["clock"].replace(".5", ".500000")
    return sorted(found, key=lambda row: row["id"])


def applied(target, batches, table, **options):
    shape = Shape(where=f"source.table = '{table}'")
    for lines in batches:
        (path := target.with_suffix(".jsonl")).write_text("".join(lines))
        apply(path, target, feed="debezium", shape=shape, **{"keys": "id"} | options)
    found = read(target).to_pylist()
    for row in found:
        if row.get("tags"):
            row["tags"] = json.loads(row["tags"])
    return sorted(found, key=lambda row: (row["id"], row.get("__START_AT")))


def current(history):
    rows = [row for row in history if row["__END_AT"] is None]
    return [{name: value for name, value in row.items() if name[:2] != "__"} for row in rows]


@pytest.mark.parametrize("table", ["things", "carts"])
def test_the_target_equals_the_database_after_each_run(captured, tmp_path, table):
    runs, after = captured
    for lines, tables in zip(runs, after, strict=True):
        assert applied(tmp_path / table, [lines], table) == tables[table]


@pytest.mark.parametrize(("table", "format"), [("things", "delta"), ("carts", "iceberg")])
def test_history_is_the_same_in_any_order(captured, tmp_path, table, format):
    runs, after = captured
    history = applied(tmp_path / "a", runs, table, scd=2, target_format=format)
    assert current(history) == after[-1][table]
    for row, following in pairwise(history):
        if row["id"] == following["id"]:
            assert row["__START_AT"] < row["__END_AT"] <= following["__START_AT"]
    lines = [line for run in runs for line in run]
    random.Random(1).shuffle(lines)
    assert applied(tmp_path / "b", [lines[part::3] for part in range(3)], table, scd=2) == history


def test_what_a_restart_repeats_changes_no_history(captured, tmp_path):
    runs, _ = captured
    repeated = [line for line in runs[1] if "end of the second run" not in line]
    assert any("large values are left alone" in line for line in repeated)
    once = applied(tmp_path / "t", runs[:1], "things", scd=2)
    assert applied(tmp_path / "t", [repeated], "things", scd=2) == once


def test_a_key_other_than_the_primary_key_follows_its_changes(captured, tmp_path):
    runs, after = captured
    assert applied(tmp_path / "t", runs[:1], "carts", keys="code") == after[0]["carts"]


def test_records_without_the_wrapper_give_the_same_keys_and_texts(captured, tmp_path):
    runs, after = captured
    payloads = [(json.loads(line) or {}).get("payload") for line in runs[0]]
    kept = ["name", "tier", "small", "free", "body", "doc", "words", "numbers", "tokens", "added"]
    lines = [json.dumps(each) + "\n" for each in payloads]
    found = applied(tmp_path / "t", [lines], "things", columns=kept)
    assert found == [{name: row[name] for name in ["id", *kept]} for row in after[0]["things"]]
    assert isinstance(found[0]["free"], Decimal)
