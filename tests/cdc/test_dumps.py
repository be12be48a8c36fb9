"""Full dumps: the target depends on which there are, and not on the order of their arrival."""

import random
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from tablewatch import ConfigError
from tablewatch_cdc import ApplyError, Dumps, apply
from tests.support.histories import scd2_rows
from tests.support.scd import (
    MODES,
    Crash,
    crashing,
    files,
    ordered,
    parquet,
    read,
    rows,
)

SCHEMA = pa.schema({"id": "int64", "a": "string", "b": "string"})


def day(number):
    return datetime(2026, 3, number, tzinfo=UTC)


def daily(seed, days):
    """By day, a table's rows by key. Few values, so that rows often return to old ones."""
    generator, table, found = random.Random(seed), {}, {}
    for number in range(1, days + 1):
        for key in range(300):
            if number == 1 or generator.random() < 0.35:
                table[key] = generator.choice(["A", "B", None]), generator.choice(["x", None])
                if generator.random() < 0.25:
                    del table[key]
        found[number] = dict(table)
    return found


def model(dumps, scd=1, track_except=None):
    if scd == 1:
        return ordered((key, *values) for key, values in dumps[max(dumps)].items())
    keys = {key for table in dumps.values() for key in table}
    steps = {key: [(day(n), dumps[n].get(key)) for n in sorted(dumps)] for key in keys}
    return ordered(row for key in keys for row in scd2_rows(key, steps[key], track_except))


def as_arrow(table):
    records = [dict(zip(SCHEMA.names, (key, *row), strict=True)) for key, row in table.items()]
    return pa.Table.from_pylist(records, SCHEMA)


def dump(target, number, table, max_deletes=None, **options):
    dumps = Dumps(snapshot_at=day(number), max_deletes=max_deletes)
    source = parquet(target.parent, as_arrow(table))
    return apply(source, target, keys="id", dumps=dumps, **{"scd": 2} | options)


def same(keys, value="A"):
    return dict.fromkeys(keys, (value, None))


@pytest.mark.parametrize(
    ("mode", "engine"),
    [
        *((mode, "duckdb") for mode in MODES),
        pytest.param("scd2_track_a", "spark", marks=pytest.mark.spark),
    ],
    indirect=["engine"],
)
def test_dumps_in_any_order_give_the_same_table(target, mode, engine):
    dumps, arrived, options = daily(len(mode), 6), {}, {"scd": 1} | MODES[mode]
    format = "iceberg" if mode == "scd2" else "delta"
    for number in [5, 2, 6, 1, 4, 3]:
        own = engine if number == 4 else "duckdb"  # Spark is slow, and this dump needs all its SQL.
        dump(target, number, dumps[number], engine=own, target_format=format, **options)
        arrived[number] = dumps[number]
        assert rows(target) == model(arrived, **options)


def test_an_unchanged_row_is_stored_once_whichever_way_the_dumps_come(target):
    for number in (3, 4, 2, 1):
        summary = dump(target, number, same(range(100)) | {0: (str(number), None)})
        assert len(read(target / "_tablewatch_aux")) == len(read(target))
    assert (summary.read, len(read(target))) == (100, 103)
    before = files(target)
    assert dump(target, 5, same(range(100)) | {0: ("4", None)}).committed
    assert not [path for path in files(target).keys() - before if path.match("part-*")]


def test_a_backfill_that_crashed_is_finished_by_the_next_run(target):
    dump(target, 3, same([1, 2]))
    # Between the commit to the auxiliary table and that to the target.
    with crashing(5), pytest.raises(Crash):
        dump(target, 1, same([1, 2]))
    dump(target, 4, same([1]))
    dump(target, 1, same([1, 2]))
    assert rows(target) == [(1, "A", None, day(1), None), (2, "A", None, day(1), day(4))]


def test_a_dump_that_deletes_over_half_is_refused_until_that_is_allowed(target):
    dump(target, 1, same(range(6)))
    before = files(target)
    with pytest.raises(ApplyError, match=r"delete 4 of 6 keys.*over 50%.*--max-deletes 67"):
        dump(target, 3, same(range(2)))
    assert files(target) == before
    assert dump(target, 3, same(range(2)), max_deletes=67).deleted == 4
    # An older dump is measured against the one before it.
    with pytest.raises(ApplyError, match="delete 6 of 6 keys"):
        dump(target, 2, {})
    assert dump(target, 4, same([0])).deleted == 1
    assert dump(target, 5, {}, max_deletes=100).deleted == 1


def test_a_dump_is_corrected_by_its_own_file_and_by_another_only_with_resync(target):
    dumps = daily(1, 4)
    path = target.parent / "monday.parquet"
    for number in (1, 3):
        dump(target, number, dumps[number])
    for table in (dumps[4], dumps[2]):
        parquet(target.parent, as_arrow(table)).replace(path)
        apply(path, target, keys="id", scd=2, dumps=Dumps(snapshot_at="2026-03-02"))
    assert rows(target) == model({number: dumps[number] for number in (1, 2, 3)}, scd=2)
    assert not dump(target, 3, dumps[3]).applied
    with pytest.raises(ApplyError, match=r"another file gave other rows.*--resync"):
        dump(target, 3, dumps[4])
    dump(target, 3, dumps[4], resync=True)
    assert rows(target) == model({1: dumps[1], 2: dumps[2], 3: dumps[4]}, scd=2)


def test_a_column_gives_each_file_its_time_and_is_no_change(source, target):
    source.mkdir()
    (source / "a.csv").write_text("id,city,Day\n1,Oaxaca,2026-03-03\n")
    (source / "b.jsonl").write_text('{"id": "1", "city": "Cancun", "Day": "2026-03-02"}\n')
    parquet(source, {"id": ["1"], "city": ["Oaxaca"], "Day": [date(2026, 3, 4)]})
    for name in sorted(source.iterdir()):
        apply(name, target, keys="id", scd=2, dumps=Dumps(snapshot_at="day"))
    assert rows(target) == [("1", "Cancun", day(2), day(3)), ("1", "Oaxaca", day(3), None)]


def test_a_time_stands_in_for_the_stored_column_in_one_run(source, target):
    source.mkdir()
    (source / "a.csv").write_text("id,day\n1,2026-03-01\n")
    apply(source, target, keys="id", scd=2, dumps=Dumps(snapshot_at="day"))
    (source / "b.csv").write_text("id,day\n")
    apply(source, target, dumps=Dumps(snapshot_at=day(2), max_deletes=100))
    (source / "c.csv").write_text("id,day\n1,2026-03-03\n")
    apply(source, target)
    assert rows(target) == [("1", day(1), day(2)), ("1", day(3), None)]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"at": ["2026-03-01", "2026-03-02"]}, {}, "several times in 'at'"),
        ({"at": ["soon", "soon"]}, {}, "'soon', which is no time"),
        ({"at": pa.nulls(2, pa.date32())}, {}, "is null, which is no time"),
        ({}, {}, "neither a time nor a column"),
        ({"id": [1, 1], "at": [20260301] * 2}, {}, "duplicate keys, such as id=1"),
        ({"id": [1, None], "at": [20260301] * 2}, {}, "the key 'id' is null"),
        ({"at": [20260301] * 2}, {"tiebreak": "id"}, "--tiebreak does not apply"),
    ],
)
def test_a_bad_dump_is_refused_and_writes_nothing(target, columns, options, message):
    source = parquet(target.parent, {"id": [1, 2]} | columns)
    with pytest.raises((ApplyError, ConfigError), match=message):
        apply(source, target, keys="id", dumps=Dumps(snapshot_at="at"), **options)
    assert not files(target)


def test_dumps_from_before_a_seed_end_where_its_rows_start(target):
    seed = parquet(
        target.parent,
        as_arrow(same([1, 2]))
        .append_column("__START_AT", [[day(5), day(8)]])
        .append_column("__END_AT", pa.nulls(2, pa.timestamp("us", "UTC"))),
    )
    dump(target, 1, same([1, 2]), seed=seed)
    dump(target, 3, same([1, 2], "B"))
    assert rows(target, "id", "a", "__START_AT", "__END_AT") == [
        (key, value, day(start), end and day(end))
        for key, seeded in [(1, 5), (2, 8)]
        for value, start, end in [("A", 1, 3), ("A", seeded, None), ("B", 3, seeded)]
    ]
