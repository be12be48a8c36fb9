"""Bad input is refused before any write, and JSON lines read as people save them."""

import json
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tablewatch import ConfigError, TablewatchError
from tablewatch_cdc import ApplyError, apply
from tests.support.scd import files, parquet, rows

GOOD = {"id": [1, 2], "a": ["x", "y"], "op": ["U", "D"], "seq": [1, 2]}
BASE = {"keys": "id", "sequence_by": "seq"}


def run(target, changed=(), **options):
    return apply(parquet(target.parent, GOOD | dict(changed)), target, **BASE | options)


def run_json(target, content, **options):
    source = target.parent / "feed.jsonl"
    source.write_bytes(content if isinstance(content, bytes) else content.encode())
    return apply(source, target, **BASE | options)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"id": [1, None]}, {}, "the key 'id' is null in 1 row, such as id=null, sequence=2"),
        ({"seq": [None, 1]}, {}, "the sequence 'seq' is null in 1 row, such as id=1"),
        ({"a": ["x", None]}, {"sequence_by": ["seq", "a"]}, "'a' is null .* id=2"),
        ({"seq": [1.0, float("nan")]}, {}, "'seq' is NaN.* id=2"),
        ({"id": [1.0, 2.0**70]}, {}, "'id' is NaN, or too large"),
        ({}, {"resync": True}, "--resync does not apply"),
        ({}, {"sequence_as": "position"}, "--sequence-as does not apply"),
        ({"seq": ["1", "2"]}, {"sequence_as": "size"}, "--sequence-as is 'size'"),
        ({"seq": ["1", "2"]}, {"sequence_as": "%d %q"}, "the time format '%d %q'"),
        ({"seq": ["1", "x"]}, {"sequence_as": "number"}, "cannot be read as number.* sequence=x"),
        ({"seq": ["a", "b"]}, {"max_lateness": "1d"}, "text that is no time"),
        ({"id": [1, None], "a": ["x", None]}, {"keys": ["id", "a"]}, "key 'id', 'a' is null"),
        ({"seq": [[1], [2]]}, {}, "'seq' is a list.*cannot order"),
        ({"__start_at": [1, 2]}, {"scd": 2}, "'__start_at' is reserved"),
        ({"__tw_batch": [1, 2]}, {}, "'__tw_batch' is reserved"),
        ({"A": [1, 2]}, {}, "several columns named 'a'"),
        ({"d": [timedelta(1)] * 2}, {}, "'d' has the type duration"),
        ({"t": [time(1)] * 2}, {}, "Delta has no type for the column 't'"),
        ({}, {"keys": "nope"}, "no column 'nope'. It has: id, a, op, seq"),
        ({}, {"except_columns": "nope"}, "no column 'nope'"),
        ({}, {"scd": 2, "track_except": "nope"}, "no column 'nope'"),
        ({}, {"delete_when": 'op = "D"'}, "no column 'D'"),
        ({}, {"delete_when": "op > 1"}, "the condition 'op > 1' fails"),
        ({}, {"except_columns": "ID"}, "the key 'id' is left out"),
        ({}, {"scd": 2, "track": "id"}, "the key 'id' is in a tracking list"),
        ({}, {"max_lateness": "2d"}, "does not fit 'seq'"),
        ({}, {"keys": []}, "there is no key"),
        ({}, {"track": "a"}, "SCD1 tracks no history"),
        ({}, {"scd": 2, "truncate_when": "op = 'T'"}, "SCD2 cannot be truncated"),
        ({}, {"sequence_by": ()}, "only a table has commits"),
        ({}, {"engine": "steam"}, "the engine is 'steam'"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(target, columns, options, message):
    with pytest.raises(TablewatchError, match=message):
        run(target, columns, **options)
    assert not target.exists()


@pytest.mark.parametrize(
    "condition",
    [
        "id IN (SELECT 1)",
        "true; DROP TABLE x",
        "SELECT true",
        "read_text('secret') IS NULL",
        "getenv('HOME') = a",
        "random() > 0.5",
        "now() > seq",
        "max(id) = 1",
        "id IN other",
        "id = ?",
        "op = 'D') OR (true",
        "",
        "(" * 3000 + "true" + ")" * 3000,
    ],
    ids=lambda condition: condition[:20],
)
def test_a_condition_is_only_an_expression_over_the_row(target, condition):
    with pytest.raises(ConfigError):
        run(target, delete_when=condition)
    assert not target.exists()


def test_a_condition_reaches_fields_and_takes_quotes_as_text(target):
    columns = {"meta": [{"Op": "it's; -- gone"}, {"Op": None}]}
    run(target, columns, delete_when="lower(META.op) IN ('it''s; -- gone') -- why", columns="a")
    assert rows(target) == [(2, "y")]


def test_options_that_change_the_targets_meaning_are_refused(target):
    first = {"scd": 2, "except_columns": "op", "track_except": "a"}
    run(target, **first)
    before = files(target)
    for change, message in [
        ({"keys": ["id", "a"]}, "keys changed"),
        ({"scd": 1, "track_except": ()}, "SCD type changed"),
        ({"track_except": ()}, "tracked columns changed since the last run: a"),
        ({"except_columns": ()}, "kept columns changed since the last run: op"),
        ({"sequence_by": "id"}, "sequence changed"),
        ({"ignore_null_updates": True}, "ignore null updates changed"),
    ]:
        with pytest.raises(ConfigError, match=message):
            run(target, **first | change)
    assert files(target) == before


def test_a_target_that_is_not_ours_is_left_alone(tmp_path):
    write_deltalake(tmp_path / "table", pa.table(GOOD))
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "notes.txt").write_text("mine")
    before = files(tmp_path / "table")
    with pytest.raises(ApplyError, match="not made by tablewatch apply"):
        run(tmp_path / "table")
    with pytest.raises(ConfigError, match="is a delta table"):
        run(tmp_path / "table", target_format="iceberg")
    with pytest.raises(ApplyError, match="is not a table"):
        run(tmp_path / "folder")
    assert files(tmp_path / "table") == before


def test_a_target_that_another_writer_altered_is_refused(target):
    run(target)
    write_deltalake(target, pa.table(GOOD | {"x": [1, 2]}), mode="append", schema_mode="merge")
    with pytest.raises(ApplyError, match="changed the columns of the target: x"):
        run(target)


LINES = '{"id": 1, "a": "é", "day": "2026-01-01", "seq": 1}\n{"id": 2, "seq": 1}\n'


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        "\ufeff\r\n" + LINES.replace("\n", "\r\n \r\n"),
        "\ufeff" + LINES.strip(),
        "\ufeffnull\n" + LINES.replace("\n", "\n null\r\nnull\n") + "null",
    ],
    ids=["clean", "crlf and blank lines", "bom and no last newline", "tombstones"],
)
def test_json_lines_read_like_clean_ones(target, content):
    run_json(target, content)
    assert rows(target) == [(1, "é", "2026-01-01", 1), (2, None, None, 1)]


@pytest.mark.parametrize("content", ["", "\ufeff", "\r\n\r\n", "null\n"])
def test_an_empty_json_file_is_nothing_new(target, content):
    assert not run_json(target, content).committed


@pytest.mark.parametrize(
    "content", [LINES[:-5], "id,seq\n1,1\n", LINES.encode("latin-1"), LINES + '{"id": "x"}', "PAR1"]
)
def test_a_damaged_file_is_named(target, content):
    with pytest.raises(ApplyError, match=r"feed\.jsonl: the file cannot be read"):
        run_json(target, content)
    assert not target.exists()


def test_a_line_that_is_not_json_is_named(target):
    with pytest.raises(ApplyError, match="line 4: JSON is malformed"):
        run_json(target, "\ufeff" + LINES + '\n{"id": 3, "seq": oops}\n')


def test_json_columns_get_one_type_over_all_blocks(target, monkeypatch):
    monkeypatch.setattr("tablewatch_cdc._sources.json_lines._BLOCK_BYTES", 1)
    records = [
        {"id": 1, "seq": "2026-01-01T00:00:00Z", "n": 1, "s": {"a": None}},
        None,
        {"id": 2, "seq": "2026-01-01T00:00:00.000000001Z", "n": 0.5, "s": {"a": 1, "b": "x"}},
    ]
    text = "".join(json.dumps(each) + "\n" for each in records)
    with pytest.raises(ApplyError, match="line 4: the column 'n' is read as doubles"):
        run_json(target, text + '{"id": 3, "seq": "2026-01-02T00:00:00Z", "n": 9007199254740993}')
    run_json(target, text)
    assert rows(target) == [
        (1, records[0]["seq"], 1.0, {"a": None, "b": None}),
        (2, records[2]["seq"], 0.5, {"a": 1, "b": "x"}),
    ]


def test_json_times_order_as_times(target):
    times = ["2026-01-01T12:00:00.5Z", "2026-01-01T12:00:00Z", "2026-01-01T13:00:00+02:00"]
    run_json(target, "\n".join(json.dumps({"id": 1, "seq": each}) for each in times))
    assert rows(target) == [(1, datetime(2026, 1, 1, 12, 0, 0, 500000, UTC))]
    late = json.dumps({"id": 2, "seq": "2025-12-30T12:00:00Z"})
    assert run_json(target, late, max_lateness="1d").rejected == 1


def test_json_may_lack_columns_and_takes_the_targets_types(target):
    options = {"delete_when": "op = 'D'", "except_columns": ["op", "a"]}
    run(target, {"price": [Decimal("1.25"), None]}, **options)
    run_json(target, '{"id": 3, "seq": 1, "price": 0.1, "o": {}, "l": []}', **options)
    run_json(target, '{"id": 4, "seq": 1, "o": {"n": 1}, "l": [2]}', **options)
    assert rows(target, "id", "price", "o", "l") == [
        (1, Decimal("1.25"), None, None),
        (3, Decimal("0.10"), {"n": None}, []),
        (4, None, {"n": 1}, [2]),
    ]


@pytest.mark.parametrize("doubles_first", [False, True])
@pytest.mark.parametrize("column", ["a", "seq"])
def test_an_integer_is_never_rounded_to_a_double(target, column, doubles_first):
    first, second = sorted([[2**53 + 1, 1], [1.5, 2.5]], reverse=not doubles_first)
    run(target, {column: first}, except_columns="seq")
    before = files(target)
    with pytest.raises(ApplyError, match=r"round, such as 9007199254740993|too large"):
        run(target, {column: second}, except_columns="seq")
    assert files(target) == before


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("0.5", "9007199254740993"),
        ("1", "18446744073709551615"),
        ("null", '{"b": [0.5, -9007199254740993]}'),
    ],
)
def test_a_json_integer_is_never_rounded_within_one_file(target, first, second):
    text = f'{{"id": 1, "seq": 1, "a": {first}}}\r\n\r\n{{"id": 2, "seq": 1, "a": {second}}}'
    with pytest.raises(ApplyError, match="line 3: the column 'a' is read as doubles"):
        run_json(target, text)
    assert not target.exists()


def test_large_json_doubles_and_exact_integers_are_taken(target):
    run_json(target, '{"id": 1, "seq": 1, "a": {"x": 1e300, "n": 9007199254740993}}')
    assert rows(target, "a") == [({"x": 1e300, "n": 9007199254740993},)]


def test_a_json_number_that_outgrows_a_decimal_widens_it(target):
    run(target, {"a": [Decimal("1.25")] * 2, "o": [{"l": [Decimal("1.5")]}] * 2})
    run_json(target, '{"id": 1, "seq": 5, "a": -12345.67, "o": {"l": [1, 100]}}')
    assert rows(target, "id", "a", "o") == [
        (1, Decimal("-12345.67"), {"l": [1, 100]}),
        (2, Decimal("1.25"), {"l": [Decimal("1.5")]}),
    ]


def test_a_json_number_keeps_every_digit_in_a_decimal_column(target):
    run(target, {"a": pa.array([1, 2], pa.decimal128(30, 2))})
    run_json(target, '{"id": 1, "seq": 5, "a": 12345678901234567.89}')
    assert rows(target, "a") == [(Decimal("12345678901234567.89"),), (Decimal("2.00"),)]


@pytest.mark.parametrize(
    ("condition", "value"),
    [("gone > 0", 1), ("coalesce(gone, false)", True), ("gone.op = 'D'", {"op": "D"})],
)
def test_a_condition_may_use_a_column_that_has_only_been_null(target, condition, value):
    options = {"delete_when": condition, "columns": "a"}
    run(target, {"gone": [None, None]}, **options)
    run(target, {"gone": [value, None], "seq": [3, 3]}, **options)
    assert rows(target) == [(2, "y")]


def test_a_column_that_is_left_out_may_change_its_type(target):
    run(target, columns="a")
    run(target, {"op": [1, 2], "a": ["z", "y"], "seq": [3, 3]}, columns="a")
    assert rows(target) == [(1, "z"), (2, "y")]


def test_a_json_sequence_of_dates_may_go_on_with_times(target):
    run_json(target, '{"id": 1, "a": "old", "seq": "2026-01-01"}')
    run_json(target, '{"id": 1, "a": "new", "seq": "2026-01-01T10:00:00"}')
    assert rows(target, "a") == [("new",)]
