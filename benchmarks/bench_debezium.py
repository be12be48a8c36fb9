"""Applying a file of Debezium's records to a new SCD2 table, beside the least that it could cost.

That is DuckDB reading the same file into a table, plus `apply` of the same rows from Parquet,
already decoded. The records are PostgreSQL's: four for each key, the last of which deletes a tenth
of the keys. Peak memory is that of a `tablewatch apply` process.
"""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path

import duckdb

from benchmarks.harness import Result, at_most, peak_megabytes, seconds, within
from tablewatch_cdc import apply

RECORDS = 1_000_000
_DECIMAL = {"scale": "2", "connect.decimal.precision": "10"}
_COLUMNS = [
    {"type": "int32", "field": "id"},
    {"type": "string", "field": "name"},
    {"type": "string", "field": "email"},
    {
        "type": "bytes",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": _DECIMAL,
        "field": "balance",
    },
    {"type": "int32", "name": "io.debezium.time.Date", "field": "joined"},
    {"type": "int64", "name": "io.debezium.time.MicroTimestamp", "field": "last_seen"},
]
_TEXTS = ("version", "connector", "name", "snapshot", "db", "sequence", "schema", "table")
_SOURCE = [{"type": "string", "field": name} for name in _TEXTS]
_SOURCE += [{"type": "int64", "field": name} for name in ("ts_ms", "ts_us", "ts_ns", "txId", "lsn")]
_SCHEMA = {
    "type": "struct",
    "fields": [
        {"type": "struct", "fields": [each | {"optional": True} for each in fields], "field": name}
        for name, fields in [("before", _COLUMNS), ("after", _COLUMNS), ("source", _SOURCE)]
    ]
    + [{"type": "string", "field": "op"}, {"type": "int64", "field": "ts_ms"}],
}


def _changes(records: int) -> str:
    keys = records // 4
    return f"""
        SELECT (range * 7919 % {keys})::INT AS id, 'name ' || hash(range) % 1000000 AS name,
            'c' || id || '@example.invalid' AS email, (hash(range) % 8000000)::INT AS cents,
            (18000 + id % 2000)::INT AS joined, 1772439330123456 + range * 997 AS last_seen,
            CASE WHEN range < {keys} THEN 'c' WHEN range >= {3 * keys} AND id % 10 = 0 THEN 'd'
                ELSE 'u' END AS op,
            26669040 + range * 200 AS lsn, 1798371668995460 + range // 5 * 1000 AS ts_us
        FROM range({records})"""


def write_feed(path: Path, records: int, wrapper: bool) -> None:
    """Each <value> is SQL. Joining text is several times as fast as DuckDB's `to_json`."""
    row = (
        '{"id":<id>,"name":"<name>","email":"<email>",'
        '"balance":"<to_base64(unhex(lpad(hex(cents), 6, 0::TEXT)))>",'
        '"joined":<joined>,"last_seen":<last_seen>}'
    )
    line = (
        """{<CASE op WHEN 'd' THEN '"before":' ELSE '"before":null,"after":' END>"""
        + row
        + """<CASE op WHEN 'd' THEN ',"after":null' END>,"""
        '"source":{"version":"3.7.1.Final","connector":"postgresql","name":"shop",'
        '"ts_ms":<ts_us // 1000>,"snapshot":"false","db":"shop",'
        r'"sequence":"[\"<lsn - lsn % 1000>\",\"<lsn>\"]","ts_us":<ts_us>,"ts_ns":<ts_us>000,'
        '"schema":"public","table":"customers","txId":<lsn // 1000>,"lsn":<lsn>,"xmin":null},'
        '"transaction":null,"op":"<op>","ts_ms":<ts_us // 1000 + 400>}'
    )
    if wrapper:
        line = f'{{"schema":{json.dumps(_SCHEMA, separators=(",", ":"))},"payload":{line}}}'
    parts = (each if n % 2 else f"'{each}'" for n, each in enumerate(re.split("[<>]", line)))
    _execute(
        f"COPY (SELECT concat({', '.join(parts)}) FROM ({_changes(records)}))"
        f" TO '{path}' (FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\x01')"
    )


def _execute(sql: str) -> None:
    with closing(duckdb.connect()) as db:
        db.execute(f"SET enable_progress_bar = false; {sql}")


def run(folder: Path, records: int = RECORDS) -> Iterator[Result]:
    targets = (folder / f"target-{number}" for number in count())
    flat, feed = folder / "flat.parquet", folder / "feed.jsonl"
    _execute(
        "COPY (SELECT id, name, email, (cents * 0.01)::DECIMAL(10, 2) AS balance,"
        " DATE '1970-01-01' + joined AS joined, make_timestamp(last_seen) AS last_seen, op, lsn,"
        f" make_timestamptz(ts_us) AS changed FROM ({_changes(records)})) TO '{flat}'"
    )
    options = {"sequence_by": "changed", "tiebreak": "lsn", "delete_when": "op = 'd'"}
    options |= {"keys": "id", "scd": 2, "except_columns": ["op", "lsn", "changed"]}
    from_parquet = seconds(lambda: apply(flat, next(targets), **options), 3)
    for wrapper in (True, False):
        write_feed(feed, records, wrapper)
        chosen = "payload" if wrapper else "*"
        reading = f"CREATE TABLE t AS SELECT {chosen} FROM read_json('{feed}')"
        peer = seconds(lambda sql=reading: _execute(sql), 1) + from_parquet
        ours = seconds(lambda: apply(feed, next(targets), keys="id", scd=2, feed="debezium"), 1)
        what = f"{records:,} Debezium records {'with' if wrapper else 'without'} the wrapper"
        yield within(what, ours, peer, "DuckDB reading them, and apply from Parquet", 2)
    write_feed(feed, 10 * records, wrapper=False)
    command = [Path(sys.executable).with_name("tablewatch"), "apply", feed, next(targets)]
    peak = peak_megabytes([*command, "--key", "id", "--scd", "2", "--feed", "debezium"])
    feed.unlink()
    yield at_most(f"Peak memory, {10 * records:,} Debezium records", peak, 1500, "MB")
