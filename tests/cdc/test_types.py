"""Columns keep their types, and the target follows the source's columns."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from tablewatch_cdc import ApplyError, apply
from tests.support.scd import FORMATS, TYPED, both_engines, parquet, read, rows, typed_batch

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def run(target, table, **options):
    options = {"keys": "id", "sequence_by": "seq", "scd": 2} | options
    return apply(parquet(target.parent, table), target, **options)


@pytest.mark.parametrize("format", FORMATS)
def test_types_survive_and_equal_values_open_no_row(tmp_path, format):
    target = tmp_path / "a [b] é=#'"
    for seq, filled in [(1, True), (3, False), (2, True)]:
        run(target, typed_batch(seq, filled), except_columns="seq", target_format=format)
    first, last = sorted(read(target).to_pylist(), key=lambda row: row["__START_AT"])
    values = {name: column[0].as_py() for name, column in TYPED.items()}
    assert first == {"id": 1, **values, "__START_AT": 1, "__END_AT": 3}
    assert last == {"id": 1, **dict.fromkeys(TYPED), "__START_AT": 3, "__END_AT": None}
    assert read(target).schema.field("money").type == TYPED["money"].type


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "values",
    [
        [NOON + timedelta(microseconds=n) for n in (1, 2, 3)],
        [NOON.replace(tzinfo=None) + timedelta(microseconds=n) for n in (1, 2, 3)],
        [date(2026, 1, n) for n in (1, 2, 3)],
        [Decimal(f"1234567890123456789012345678901.{n}") for n in (1, 2, 3)],
        ["it's a long prefix of text " + n for n in "abc"],
        [b"\0\x01", b"\0\x7f", b"\0\xff"],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_a_late_change_finds_its_place_by_any_type_of_sequence(tmp_path, format, values):
    one, two, three = values
    target = tmp_path / "target"
    run(target, {"id": [1, 1], "v": ["a", "c"], "seq": [one, three]}, target_format=format)
    run(target, {"id": [1], "v": ["b"], "seq": [two]})
    expected = [("a", one, two), ("b", two, three), ("c", three, None)]
    assert rows(target, "v", "__START_AT", "__END_AT") == expected


@pytest.mark.parametrize("format", FORMATS)
def test_new_columns_are_added_and_types_widen(tmp_path, format):
    target = tmp_path / "target"
    first = {"id": [1, 2], "n": [1, 2], "s": [{"a": 1}, None], "u": [None, None], "seq": [1, 1]}
    run(target, first, target_format=format, scd=1)
    run(target, {"id": [3], "seq": [1], "new": ["x"]}, scd=1)
    run(target, {"id": [2], "n": [2.5], "s": [{"b": "x"}], "u": [[1]], "seq": [2]}, scd=1)
    assert rows(target) == [
        (1, 1.0, {"a": 1, "b": None}, None, 1, None),
        (2, 2.5, {"a": None, "b": "x"}, [1], 2, None),
        (3, None, None, None, 1, "x"),
    ]
    with pytest.raises(ApplyError, match="'n' was double and is now string"):
        run(target, {"id": [1], "n": ["many"], "seq": [3]}, scd=1)


def test_arrows_other_spellings_are_taken_without_loss(tmp_path):
    zone = timezone(timedelta(hours=2))
    table = {
        "id": pa.array([2**64 - 1], pa.uint64()),
        "kind": pa.array(["a"]).dictionary_encode(),
        "seq": pa.array([NOON.astimezone(zone)], pa.timestamp("ns", "+02:00")),
    }
    run(tmp_path / "target", table, scd=1)
    assert rows(tmp_path / "target") == [(2**64 - 1, "a", NOON)]
    table["seq"] = pa.array([1], pa.timestamp("ns", "UTC"))
    with pytest.raises(ApplyError, match="'seq' does not fit"):
        run(tmp_path / "target", table, scd=1)


def test_sparks_int96_timestamps_are_instants(tmp_path):
    source = tmp_path / "spark.parquet"
    pq.write_table(
        pa.table({"id": [1], "at": [NOON]}), source, use_deprecated_int96_timestamps=True
    )
    apply(source, tmp_path / "target", keys="id", sequence_by="at")
    assert rows(tmp_path / "target") == [(1, NOON)]


def test_duckdb_reads_the_files_that_the_delta_log_names(tmp_path):
    run(tmp_path / "target", {"id": [1, 1], "seq": [1, 2]})
    paths = DeltaTable(tmp_path / "target").file_uris()
    found = duckdb.execute("FROM read_parquet(?) ORDER BY seq", [paths]).fetchall()
    assert found == [(1, 1, 1, 2), (1, 2, 2, None)]


def nested(type, value):
    """A value of a type on its own, in a struct, in a list, and as a map's key and value."""
    inner = pa.struct([("x", type)])
    return {
        "plain": pa.array([value], type),
        "deep": pa.array([[{"x": value}]], pa.list_(inner)),
        "map": pa.array([[(value, [{"x": value}])]], pa.map_(type, pa.list_(inner))),
    }


WIDENINGS = [
    (pa.int8(), 7, pa.int64(), 7),
    (pa.int32(), 7, pa.float64(), 7.0),
    (pa.int64(), 7, pa.decimal128(22, 2), Decimal("7.00")),
    (pa.float32(), 0.5, pa.float64(), 0.5),
    (pa.decimal128(3, 1), Decimal("1.5"), pa.decimal128(20, 3), Decimal("1.500")),
    (pa.date32(), NOON.date(), pa.timestamp("us"), NOON.replace(hour=0, tzinfo=None)),
]


@both_engines
@pytest.mark.parametrize("format", FORMATS)
def test_every_widening_works_at_any_depth(target, format, engine):
    def table(id, side):
        columns = {"id": [id], "seq": [1]}
        for number, widening in enumerate(WIDENINGS):
            found = nested(*widening[2 * side : 2 * side + 2])
            columns |= {f"{name}{number}": each for name, each in found.items()}
        return pa.table(columns)

    for id, side in [(1, 0), (2, 1), (3, 0)]:
        run(target, table(id, side), scd=1, target_format=format, engine=engine)
    assert sorted(read(target).to_pylist(), key=lambda row: row["id"]) == [
        table(id, 1).to_pylist()[0] for id in (1, 2, 3)
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_a_key_and_a_sequence_widen_too(target, format):
    day, noon = NOON.date(), NOON.replace(tzinfo=None)
    first = {"id": pa.array([1, 1], pa.int32()), "v": ["a", "c"], "seq": [day, day + timedelta(1)]}
    run(target, first, target_format=format, max_lateness="3d")
    run(target, {"id": [1.0], "v": ["b"], "seq": [noon]}, max_lateness="3d")
    hours = [noon + timedelta(hours=each) for each in (-12, 0, 12)]
    assert rows(target, "id", "v", "__START_AT") == list(zip([1.0] * 3, "abc", hours, strict=True))


@both_engines
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("type", "step"), [(pa.date32(), 10**6), (pa.timestamp("us", "UTC"), 10**17)], ids=str
)
def test_dates_beyond_pythons_are_values_keys_and_sequences(target, format, engine, type, step):
    def run_at(*steps, **options):
        moments = pa.array([each * step for each in steps], type)
        table = {"id": pa.array([5 * step] * len(steps), type), "v": moments, "seq": moments}
        return run(target, table, target_format=format, engine=engine, **options)

    run_at(-2, 4, 6)
    run_at(5)
    assert run_at(3, 7, max_lateness="2d").rejected == 1
    table = read(target).select(["id", "v", "__END_AT"]).sort_by("v")
    found = [each.cast(f"int{type.bit_width}").to_pylist() for each in table.columns]
    assert found == [
        [n and n * step for n in each] for each in ([5] * 5, [-2, 4, 5, 6, 7], [4, 5, 6, 7, None])
    ]


def test_int96_is_an_instant_at_any_depth_unless_the_target_has_it_as_local(tmp_path):
    def run_int96(target, seq):
        table = pa.table({"id": [1], "seq": [seq], **nested(pa.timestamp("us", "UTC"), NOON)})
        source = tmp_path / "spark.parquet"
        pq.write_table(table, source, use_deprecated_int96_timestamps=True, store_schema=False)
        apply(source, target, keys="id", sequence_by="seq")
        return rows(target, "seq", "deep", "map")

    assert run_int96(tmp_path / "new", 1) == [(1, [{"x": NOON}], [(NOON, [{"x": NOON}])])]
    local = NOON.replace(tzinfo=None)
    run(tmp_path / "old", {"id": [1], "seq": [1], **nested(pa.timestamp("us"), local)}, scd=1)
    assert run_int96(tmp_path / "old", 2) == [(2, [{"x": local}], [(local, [{"x": local}])])]


@both_engines
@pytest.mark.parametrize("format", FORMATS)
def test_a_null_part_of_a_key_equals_itself(target, format, engine):
    for seq, values in [(1, "ab"), (3, "ac"), (2, "ad")]:
        table = {"id": [1, 1], "kind": ["green", None], "v": list(values), "seq": [seq] * 2}
        options = {"target_format": format, "engine": engine, "except_columns": "seq"}
        run(target, table, keys=["id", "kind"], **options)
    assert rows(target) == [
        (1, "green", "a", 1, None),
        (1, None, "b", 1, 2),
        (1, None, "c", 3, None),
        (1, None, "d", 2, 3),
    ]
