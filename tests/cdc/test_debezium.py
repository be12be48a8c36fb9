"""`--feed debezium`. These records are like those of the engine in test_debezium_engine.py."""

import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tablewatch import Table
from tablewatch_cdc import ApplyError, Shape, apply
from tablewatch_cdc._model.feeds import UNCHANGED
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._sources.content import InputFile
from tablewatch_cdc._sources.debezium import DebeziumFile, flattening, reader
from tablewatch_cdc._sources.debezium.layout import Layout
from tests.support.debezium import (
    UNAVAILABLE,
    decimal_of,
    mysql,
    postgres,
    time_of,
    unscaled,
    wrapped,
    write,
)
from tests.support.scd import both_engines, files, rows

VARIABLE = {
    "type": "struct",
    "name": "io.debezium.data.VariableScaleDecimal",
    "fields": [{"type": "int32", "field": "scale"}, {"type": "bytes", "field": "value"}],
}
TEXT = {"type": "string"}


def run(target, *records, **options):
    path = write(target.with_name("feed.jsonl"), *records)
    return apply(path, target, **{"keys": "id", "feed": "debezium"} | options)


def history(target):
    return [(*row[:-2], *(at and int(at.timestamp()) for at in row[-2:])) for row in rows(target)]


def content(tmp_path, *records):
    path = write(tmp_path / "feed.jsonl", *records)
    file = InputFile(Table(tmp_path).storage, path.name, path.stat().st_size)
    return DebeziumFile(file, Options.parse({"keys": "id", "feed": "debezium"}), pa.schema([]))


def column(content, name):
    return [value for batch in content.batches() for value in batch[name].to_pylist()]


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        (decimal_of(10, 2), ["BBo=", "+gs=", "AIA="], ["10.50", "-15.25", "1.28"]),
        (decimal_of(10, 2), [10.5, -3], ["10.50", "-3.00"]),
        (decimal_of(38, 9), [unscaled(1 - 10**38)], ["-" + "9" * 29 + "." + "9" * 9]),
        (decimal_of(2, -3), [unscaled(12)], ["12000"]),
        (decimal_of(50, 1), [unscaled(10**49 + 5)], ["1" + "0" * 48 + ".5"]),
        (
            VARIABLE,
            [{"scale": 3, "value": "Aa0="}, {"scale": -1, "value": "AQ=="}],
            ["0.429", "10.000"],
        ),
        (time_of("int32", "Date"), [-184, 2146033979], [date(1969, 7, 1), date.max]),
        (time_of("int64", "Timestamp"), [-1], ["1969-12-31 23:59:59.999000"]),
        (time_of("int64", "MicroTimestamp"), [-(2**63)], ["0001-01-01 00:00:00"]),
        (time_of("int64", "NanoTimestamp"), [-1], ["1969-12-31 23:59:59.999999"]),
        (time_of("string", "IsoDate"), ["2026-03-01Z"], [date(2026, 3, 1)]),
        (time_of("string", "IsoTimestamp"), ["2026-03-01T01:02:03Z"], ["2026-03-01 01:02:03"]),
        (
            time_of("string", "ZonedTimestamp"),
            ["2026-03-01T09:00:00.123456789+09:00", "infinity"],
            [datetime(2026, 3, 1, 0, 0, 0, 123456, UTC), "9999-12-31 23:59:59.999999+00:00"],
        ),
        (time_of("int64", "MicroTime"), [1, -3020399 * 10**6], ["00:00:00.000001", "-838:59:59"]),
        (time_of("int32", "Time"), [61_000], ["00:01:01"]),
        ("bytes", ["AP8=", ""], [b"\0\xff", b""]),
        ("double", ["NaN", 1], ["nan", 1.0]),
        ("string", ["2026-03-01", "007"], ["2026-03-01", "007"]),
        ({"type": "array", "items": decimal_of(4, 1)}, [["AQ==", None]], [[Decimal("0.1"), None]]),
        ({"type": "map", "keys": TEXT, "values": TEXT}, [{"a": "b"}], [[("a", "b")]]),
    ],
)  # fmt: skip
def test_values_are_decoded_by_their_schema(tmp_path, schema, sent, meant):
    records = [postgres("c", {"id": 1, "v": value}, 1) for value in [*sent, None]]
    found = content(tmp_path, *(wrapped(each, id="int32", v=schema) for each in records))
    assert list(map(str, column(found, "v"))) == list(map(str, [*meant, None]))


@both_engines
def test_each_record_has_its_own_schema_and_large_values_are_kept(target, engine):
    old = {
        "id": "int32",
        "price": decimal_of(5, 1),
        "ns": {"type": "array", "items": {"type": "int32"}},
    }
    new = old | {"price": decimal_of(7, 3), "bio": "string"}
    left = {"ns": list(UNAVAILABLE.encode()), "bio": UNAVAILABLE}
    records = [
        wrapped(postgres("r", {"id": 1, "price": unscaled(15), "ns": [1]}, 10), **old),
        wrapped(postgres("u", {"id": 1, "price": unscaled(15), "ns": [2], "bio": "b"}, 20), **new),
        wrapped(postgres("d", {"id": 1, "price": "AA==", "ns": [], "bio": ""}, 30), **new),
        {"schema": None, "payload": None},
        None,
        wrapped(postgres("c", {"id": 2, "price": None, **left}, 30), **new),
        wrapped(postgres("u", {"id": 2, "price": None, **left, "bio": None}, 40), **new),
    ]
    run(target, *records[3:], scd=2, engine=engine)
    run(target, *records[:3], scd=2, engine=engine)
    assert history(target) == [
        (1, Decimal("0.015"), [2], "b", 20, 30),
        (1, Decimal("1.500"), [1], None, 10, 20),
        (2, None, [2], "b", 30, 40),
        (2, None, [2], None, 40, None),
    ]


def test_postgres_changes_count_in_the_order_of_their_commits(target):
    summary = run(
        target,
        postgres("r", {"id": 1, "v": "read"}, 100, 5),
        postgres("u", {"id": 1, "v": "in flight at the snapshot"}, 90, 4),
        # The insert was logged first, and then waited for the delete to commit.
        postgres("d", {"id": 2, "v": ""}, 990, 8, commit=900),
        postgres("c", {"id": 2, "v": "inserted"}, 980, 7, commit=1000),
    )
    assert rows(target) == [(1, "in flight at the snapshot"), (2, "inserted")]
    assert summary.ties == 0


def test_mysql_changes_count_by_file_position_and_row(target):
    run(
        target,
        mysql("u", {"id": 1, "v": "last"}, 1_000_000, 4, 20, number=10),
        mysql("u", {"id": 1, "v": "same second"}, 1_000_000, 4, 20, number=9),
        {"source": {"file": "binlog.999999", "pos": 1}, "ddl": "ALTER TABLE customers ..."},
        mysql("u", {"id": 1, "v": "first"}, 999_999, 900, 10),
        {"ts_ms": 5},
        {"status": "END", "id": "1", "event_count": 2},
        scd=2,
    )
    assert history(target) == [(1, "first", 10, 20), (1, "last", 20, None)]


def test_a_truncate_can_be_the_first_to_arrive(target):
    run(target, postgres("t", None, 20), scd=2, delete_when="gone", except_columns="gone")
    run(
        target,
        postgres("c", {"id": 1}, 10),
        postgres("c", {"id": 2}, 21, 20),
        scd=2,
        except_columns="gone",
    )
    assert history(target) == [(1, 10, 20), (2, 20, None)]


def test_an_update_of_the_key_deletes_the_old_one(target):
    first = {"id": 1, "mail": "a"}
    update = mysql("u", {"id": 1, "mail": "b"}, 1, 20, 2, before=first)
    run(target, mysql("c", first, 1, 10, 1), update, keys="mail")
    assert rows(target) == [(1, "b")]


def test_shaping_sees_the_envelope_and_spares_deletes(target):
    def customer(op, id, lsn, **row):
        return postgres(op, {"id": id, "n": "1", "source": "web", "bio": "b"} | row, lsn)

    records = [
        postgres("c", {"id": "another type", "other": 1}, 1, table="orders"),
        customer("c", 1, 2),
        customer("u", 1, 3, n="2", bio=UNAVAILABLE),
        customer("c", 2, 4),
        customer("d", 2, 5, n="", source=""),
        customer("c", 3, 6, source="test"),
        postgres("t", None, 7, table="orders"),
    ]
    with pytest.raises(ApplyError, match=r"line 2.*shop\.public\.customers.*source\.table ="):
        run(target, *records)
    steps = {"n": "CAST(n AS INT)", "bio": "upper(bio)", "at": "op || source.lsn"}
    run(
        target,
        *records,
        shape=Shape(set=steps, where="source.table = 'customers' AND source = 'web'"),
    )
    assert rows(target) == [(1, 2, "web", "B", "u3")]


def test_another_tables_file_is_not_mixed_in(target):
    run(target, postgres("c", {"id": 1}, 1))
    with pytest.raises(ApplyError, match=r"change of shop\.public\.orders"):
        run(target, postgres("d", {"id": 1}, 2, table="orders"))
    assert rows(target) == [(1,)]


def test_another_connector_takes_the_order_that_is_named(target):
    def record(value, lsn):
        source = {"connector": "sqlserver", "ts_ms": 5, "change_lsn": f"00000025:{lsn:08x}:0002"}
        return {"op": "u", "after": {"id": 1, "v": value}, "source": source}

    records = record("a", 16), record("z", 15)
    with pytest.raises(ApplyError, match=r"line 1, column 'source.lsn'.*--sequence-by"):
        run(target, *records)
    run(target, *records, sequence_by="source.ts_ms", tiebreak="source.change_lsn")
    assert rows(target) == [(1, "a")]


def test_it_says_what_is_unknown_without_the_wrapper(target, caplog):
    run(target, postgres("c", {"id": 1, "price": "BBo=", "free": {"scale": 1, "value": "AQ=="}}, 1))
    assert rows(target) == [(1, "BBo=", Decimal("0.1"))]
    assert "no schema" in caplog.text


def typed(value, schema):
    return wrapped(postgres("c", {"id": 1, "v": value}, 2), id="int32", v=schema)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([1], "line 3: it is no Debezium record"),
        ({"id": 1, "v": 2}, "line 3, column 'op': it is missing"),
        ({"op": "x", "source": {}}, "line 3, column 'op': it is 'x'"),
        ({"op": "c", "after": {"id": 1}}, "line 3, column 'source'"),
        (postgres("c", "text", 2), "line 3, column 'after'"),
        (postgres("u", None, 2), "line 3.*key 'id' is null"),
        (postgres("c", {"id": 1}, 2**64, 1), "line 3, column 'source.lsn'"),
        (typed("not base64", decimal_of(5, 2)), "line 3, column 'v'"),
        (typed(unscaled(100_000), decimal_of(5, 2)), "line 3, column 'v'"),
        (typed("text", "int32"), "line 3, column 'v'"),
        (typed(1.5, "int32"), "line 3, column 'v'"),
        (typed(1, "int128"), "line 3, column 'schema'"),
        (typed("x", "string"), "line 3: the column 'v' was decimal.*is now string"),
    ],
)
def test_a_bad_record_is_named_and_nothing_is_written(target, bad, message):
    with pytest.raises(ApplyError, match=f"feed.jsonl: {message}"):
        run(target, typed("AQ==", decimal_of(5, 2)), None, bad)
    assert not files(target)


def test_a_bad_value_in_a_column_that_is_left_out_does_no_harm(target):
    run(target, typed({"not": "a decimal"}, decimal_of(5, 2)), except_columns="v")
    assert rows(target) == [(1,)]


@pytest.mark.parametrize("wrapper", [True, False])
def test_a_file_of_many_blocks_gives_the_rows_that_one_block_would(tmp_path, monkeypatch, wrapper):
    records = []
    for n in range(120):
        row = {"id": n, "v": UNAVAILABLE if n % 7 == 3 else f"v{n}"} | (
            {"w": 1.5} if n > 70 else {}
        )
        before = row | {"id": -n} if n % 11 == 0 else None
        record = postgres("uuucd"[n % 5], row, 1000 + n, commit=n, before=before)
        types = {"id": "int32", "v": "string"} | ({"w": "double"} if n > 70 else {})
        records += [wrapped(record, **types) if wrapper else record, *[None] * (n % 5 == 4)]

    def read(*more):
        found = [
            row for each in content(tmp_path, *records, *more).batches() for row in each.to_pylist()
        ]
        return [row | {UNCHANGED: row[UNCHANGED] or None} for row in found]

    whole, parsed = read(), []
    parse = Layout.parse
    monkeypatch.setattr(
        Layout, "parse", lambda *given: parsed.append(found := parse(*given)) or found
    )
    monkeypatch.setattr(flattening, "_BLOCK_BYTES", 3000)
    assert read() == whole
    assert None in parsed
    assert len(list(filter(None, parsed))) > 3
    last = records[-2]["payload"] if wrapper else records[-2]
    for bad in (last | {"op": "x"}, last | {"source": last["source"] | {"table": "other"}}):
        with pytest.raises(ApplyError, match=f"line {len(records) + 1}, column"):
            read(records[-2] | {"payload": bad} if wrapper else bad)


def test_a_large_file_is_not_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_HELD_BYTES", 1)
    found = content(tmp_path, typed(1, "int32"), None, typed(2**40, "int64"), typed(3, "int32"))
    assert (found.held, found.place(2)) == (0, "line 3")
    assert column(found, "v") == column(pickle.loads(pickle.dumps(found)), "v") == [1, 2**40, 3]


@pytest.mark.parametrize("scd", [1, 2])
def test_a_row_that_comes_back_from_a_soft_delete_has_its_large_values(target, scd):
    def update(lsn, is_gone, bio=UNAVAILABLE):
        return postgres("u", {"id": 1, "gone": is_gone, "bio": bio}, lsn, commit=lsn)

    options = {"scd": scd, "delete_when": "gone", "columns": "bio"}
    run(target, update(1, False, "old"), update(2, True, "new"), update(3, True), **options)
    run(target, update(4, False), **options)
    assert rows(target)[0][:2] == (1, "new")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delete_when": "bio IS NULL"}, "line 3: the column 'bio' is omitted.*--delete-when"),
        ({"delete_when": "after.bio IS NULL"}, "line 3: the column 'after.bio' is omitted"),
        ({"shape": Shape(set={"both": "id || bio"})}, "line 3, column 'bio'.*omits it"),
    ],
)
def test_sql_is_refused_where_an_omitted_value_would_decide(target, options, message):
    old, new = {"id": 1, "bio": "b"}, {"id": 2, "bio": UNAVAILABLE}
    with pytest.raises(ApplyError, match=message):
        run(target, postgres("c", old, 1), postgres("d", old, 2), postgres("c", new, 2), **options)


def test_a_truncate_of_one_table_does_not_delete_anothers_keys(target):
    shape = Shape(where="source.table LIKE 'shard%'")
    insert, truncate = postgres("c", {"id": 1}, 1, table="shard1"), postgres("t", None, 2)
    truncate["source"]["table"] = "shard2"
    with pytest.raises(ApplyError, match="a truncate of one would delete the keys of all"):
        run(target, insert, truncate, shape=shape)
    run(target, truncate, shape=shape)
    with pytest.raises(ApplyError, match="a truncate of one"):
        run(target, insert, shape=shape)
    run(target, insert, shape=shape, truncate_when="op = 't'")
    assert rows(target) == []


def test_a_log_that_starts_anew_is_warned_of(target, caplog):
    run(target, mysql("c", {"id": 1}, 50, 100, 1))
    run(target, mysql("u", {"id": 1}, 50, 90, 2))
    assert "started anew" not in caplog.text
    run(target, mysql("d", {"id": 1}, 1, 100, 9000))
    assert "started anew" in caplog.text
