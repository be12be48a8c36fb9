"""Tiebreaks, unchanged values and a database's log: still, only the set of changes counts."""

import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from tablewatch import ConfigError
from tablewatch_cdc import ApplyError, Shape, apply
from tablewatch_cdc._model.feeds import OPENING, STREAMED
from tests.support.histories import SAME, Record, history, replayed
from tests.support.scd import (
    MODES,
    OPTIONS,
    Crash,
    crashing,
    feed,
    parquet,
    read,
    rows,
    shuffled,
)

SCHEMA = pa.schema(dict(zip(Record._fields, ["string"] * 4 + ["int64"] * 2, strict=True)))
SCD2 = {"scd": 2}


def run(target, records, log=False, **options):
    table = pa.Table.from_pylist([each._asdict() for each in records], SCHEMA)
    options |= {"tiebreak": ["n"], "shape": Shape(unchanged_when=SAME)} | options
    if log:
        table = table.append_column(STREAMED, [[each.op != "R" for each in records]])
        options["tiebreak"] = ["n", STREAMED]
    options["except_columns"] = ["op", "seq", "n", *[STREAMED] * log]
    return apply(parquet(target.parent, table), target, **OPTIONS | options)


@pytest.fixture(autouse=True)
def as_a_feeds_own_options(monkeypatch):
    """Only `--feed` may truncate SCD2 or have a reserved column, and it reads other records."""
    monkeypatch.setattr("tablewatch_cdc._model.options.Options.__post_init__", lambda _: None)
    monkeypatch.setattr("tablewatch_cdc._shape.columns.RESERVED", "__tw_none")


def in_pieces(records, seed):
    """Stretches of the history in a random order, and then stragglers and replays."""
    generator, size = random.Random(seed), -(-len(records) // 3)
    late = set(generator.sample(records, len(records) // 8))
    pieces = [records[start : start + size] for start in range(0, len(records), size)]
    pieces = [[each for each in piece if each not in late] for piece in pieces]
    pieces[1:] = pieces[1:][:: generator.choice([1, -1])]
    return [*pieces, [*sorted(late, key=repr), *generator.sample(records, 20)]]


def database_log(seed, keys=25):
    """With a clock that jumps, keys that change, and a snapshot that open transactions overtake."""
    generator, records = random.Random(seed), []
    for each in history(seed, keys=keys, jitter=2):
        last = next((r for r in reversed(records) if r.id == each.id or r.op == "T"), None)
        if each.op == "D" and last and last.op == "U" and generator.random() < 0.7:
            heir = f"k{generator.randrange(keys)}"
            known = next((r for r in reversed(records) if r.id == heir), None)
            if heir != each.id and (not known or known.op == "D"):
                records += [each, each._replace(id=heir, op="U", a=SAME)]
                continue
        records.append(each)
    return [Record(f"k{key}", "read", "r", "R", -1, 60) for key in range(30)] + records


@pytest.mark.parametrize(
    ("mode", "log", "engine"),
    [
        ("scd1", False, "duckdb"),
        ("scd2", False, "duckdb"),
        ("scd1", True, "duckdb"),
        ("scd2_track_a", True, "duckdb"),
        pytest.param("scd2", False, "spark", marks=pytest.mark.spark),
        pytest.param("scd2_track_a", True, "spark", marks=pytest.mark.spark),
    ],
    indirect=["engine"],
)
def test_any_order_and_batching_give_what_the_database_had(target, mode, log, engine, caplog):
    seed = len(mode)
    records = database_log(seed) if log else history(seed)
    options = MODES[mode] | {"truncate_when": "op = 'T'"}
    for number, batch in enumerate(in_pieces(records, seed)):
        # Spark is slow, so it gets only the last batch, which has late changes of every kind.
        run(target, batch, log, engine=engine if number == 3 else "duckdb", **options)
    assert rows(target) == replayed(records, **MODES[mode])
    assert not run(target, records, log, **options).committed
    assert not caplog.records


@pytest.mark.parametrize("mode", [{}, SCD2 | {"ignore_null_updates": True}])
def test_a_tiebreak_alone_holds_across_batches(target, mode):
    records = [r._replace(a=r.a and r.a[-1], b=r.b and r.b[-1]) for r in history(3, 300)]
    for batch in shuffled(records, 1, 3):
        run(target, batch, shape=None, truncate_when="op = 'T'", **mode)
    assert rows(target) == replayed(records, **mode)


def test_a_log_under_a_lateness_limit_forgets_its_past_and_keeps_the_values(target):
    records = [each for each in database_log(7, keys=100) if each.op not in "RT"]
    # The late change of this key needs a value that only the forgotten past has.
    records.insert(0, Record("old", "A", "kept", "U", 0, -1))
    records.insert(420, Record("old", "B", SAME, "U", 17, 998))
    records.append(Record("old", "A", "newer", "U", 19, 999))
    options = MODES["scd2_track_a"] | {"max_lateness": 7}
    # The third compacts the auxiliary table, and the fourth is late.
    pieces = [records[:40], records[40:400], records[450:], records[400:450]]
    assert not sum(run(target, piece, True, **options).rejected for piece in pieces)
    assert rows(target) == replayed(records, **MODES["scd2_track_a"])
    assert len(read(target / "_tablewatch_aux")) < len(records)


def test_a_late_change_reaches_the_last_of_a_chain_of_new_keys_even_after_a_crash(target):
    def moved(old, new, n):
        return [Record(old, None, None, "D", n, n), Record(new, new, SAME, "U", n, n)]

    heirs = [*moved("one", "two", 2), *moved("two", "three", 3)]
    run(target, heirs[1:], True)
    assert rows(target) == [("three", "three", None)]
    with crashing(5), pytest.raises(Crash):
        run(target, [Record("one", "one", "long", "U", 1, 1), heirs[0]], True)
    assert not run(target, heirs, True).applied
    assert rows(target) == [("three", "three", "long")]


@pytest.mark.parametrize("step", [1, -1])
def test_the_first_transaction_outranks_the_first_snapshot_though_it_seems_older(target, step):
    def at(second):
        return datetime(2026, 3, 1, 0, 0, second, tzinfo=UTC)

    # The key, its value, the second, the position, and the two flags.
    opening = [(key, "new", at(9), 90, True, True) for key in (1, 2)]
    reads = [(key, "read", at(10), 100, False, False) for key in (1, 2)]
    again = [(2, "again", at(12), 200, False, False)]
    names = ["id", "v", "seq", "n", OPENING, STREAMED]
    for batch in [opening, reads, again][::step]:
        source = parquet(target.parent, dict(zip(names, zip(*batch, strict=True), strict=True)))
        apply(source, target, keys="id", scd=2, sequence_by="seq", tiebreak=names[3:], columns="v")
    expected = [(1, "new", at(9), None), (2, "again", at(12), None), (2, "new", at(9), at(12))]
    assert rows(target) == expected


def test_a_second_snapshot_overrules_what_was_streamed_before_it(target):
    run(target, [Record("k", "again", "r", "R", 20, 200)], True, **SCD2)
    run(target, [Record("k", "old", "x", "U", 10, 100)], True, **SCD2)
    assert rows(target) == [("k", "again", "r", 20, None), ("k", "old", "x", 10, 20)]


@pytest.mark.parametrize(
    "values",
    [
        ["9", "10"],
        ["0/FFFFF", "0/16B3748"],
        ["2026-03-01T10:00:00+02:00", "2026-03-01T09:00:00Z"],
        [None, False],
        [b"\x01\xff", b"\x02"],
        [Decimal("9.5"), Decimal("10.25")],
    ],
    ids=str,
)
def test_a_tiebreak_of_any_type_is_ordered_by_what_it_means(target, values):
    for name, value in [("second", values[1]), ("first", values[0])]:
        source = parquet(target.parent, {"id": [1], "v": [name], "seq": [5], "n": [value]})
        apply(source, target, keys="id", sequence_by="seq", tiebreak="N", columns="v", scd=2)
    assert rows(target) == [(1, "second", 5, None)]


def test_a_tie_is_warned_of_and_the_advice_works(target, caplog):
    source = parquet(
        target.parent, {"id": [7, 7], "v": ["z", "a"], "seq": [1, 1], "at": [time(1), time(2)]}
    )
    options = {"keys": "id", "sequence_by": "seq", "except_columns": "at", "scd": 2}
    options |= {"target_format": "iceberg"}
    assert apply(source, target, **options).ties == 1
    assert "1 tie between changes of one key and sequence, as for the key '7'" in caplog.text
    assert "--tiebreak" in caplog.text
    caplog.clear()
    assert apply(source, target, tiebreak="at", **options).ties == 0
    assert rows(target, "v", "__START_AT") == [("a", 1)]
    assert not caplog.records
    with pytest.raises(ConfigError, match="the tiebreak changed"):
        apply(source, target, tiebreak="v", **options)


def test_the_value_is_unchanged_in_every_type_that_has_it_and_null_stays_null(target):
    def run(seq, value, **columns):
        source = parquet(target.parent, {"id": [1], "seq": [seq], **columns})
        options = {"except_columns": "seq", "shape": Shape(unchanged_when=value)}
        apply(source, target, keys="id", sequence_by="seq", **options)
        return rows(target)[0][1:]

    old = {"n": [5], "f": [0.5], "t": ["x"], "raw": [b"y"], "l": [["z"]], "d": [date(2026, 3, 1)]}
    before = run(1, "-1", **old)
    assert run(2, "-1", n=[-1], f=[-1.0], t=["-1"], raw=[b"-1"], l=[["-1"]], d=["-1"]) == before
    after = run(3, "-1", n=[None], f=[1.0], t=[None], raw=[b"-1"], l=[["-1", "-1"]], d=["-1"])
    assert after == (None, 1.0, None, b"y", ["-1", "-1"], date(2026, 3, 1))


def test_what_cannot_order_or_fill_is_refused(target):
    source = parquet(target.parent, {"id": [1], "seq": [1], "s": [{"x": 1}]})
    with pytest.raises(ApplyError, match=r"the tiebreak 's' is a struct.*s\.FIELD"):
        apply(source, target, keys="id", sequence_by="seq", tiebreak="s")
    for seq in (10, 20):
        feed(target, [("k", "A", "x", "U", seq)], max_lateness=1)
    with pytest.raises(ConfigError, match="--max-lateness has let go"):
        feed(target, [("k", SAME, "x", "U", 30)], shape=Shape(unchanged_when=SAME))
