"""Columns keep their types, and the target follows the source's columns."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from tablewatch_cdc import ApplyError, apply
from tests.support.scd import FORMATS, TYPED, parquet, read, rows, typed_batch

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
