"""`--set`, `--where` and fields: one record at a time, alike on every engine and in every run."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import ConfigError
from tablewatch_cdc import ApplyError, Dumps, Shape, apply
from tablewatch_cdc._shape.shaping_sql import sandbox
from tablewatch_cdc._sources import json_lines
from tests.support.scd import FORMATS, both_engines, files, parquet, read, rows

FEED = {"keys": "id", "sequence_by": "seq"}


def lines(path, *records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


@both_engines
def test_sql_is_duckdbs_on_every_engine(tmp_path, target, engine):
    records = {
        "id": [1, 2, 3],
        "meta": [{"lsn": 7, "at": "2026-03-01 09:00+09"}, {"lsn": 8, "at": None}, None],
        "price": ["1,5", "7", "not a price"],
        "tags": [["a", None], [], None],
        "kind": ["real", "real", "test"],
    }
    steps = {
        "price": "CAST(replace(price, ',', '.') AS DECIMAL(6, 2))",
        "half": "CAST(price AS INT) // 2",
        "at": "meta.at::TIMESTAMPTZ",
        "tags": "[upper(tag) FOR tag IN tags IF tag IS NOT NULL]",
    }
    options = {"keys": "id", "sequence_by": "meta.lsn", "except_columns": ["meta", "kind"]}
    path = parquet(tmp_path, records)
    with pytest.raises(ApplyError, match=rf"{path.name}: row 3, column 'price'.*not a price"):
        apply(path, target, shape=Shape(set=steps), engine=engine, **options)
    assert not files(target)
    apply(path, target, shape=Shape(set=steps, where="kind <> 'test'"), engine=engine, **options)
    assert read(target).column_names == ["id", "price", "tags", "half", "at"]
    assert rows(target) == [
        (1, Decimal("1.50"), ["A"], 1, datetime(2026, 3, 1, tzinfo=UTC)),
        (2, Decimal("7.00"), [], 3, None),
    ]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("random()", "may not call random"),
        ("id.abs() + epoch(now())", "may not call now"),
        ("current_date", "may not use current_date"),
        ("age(DATE '2020-01-01')", "may not call age"),
        ("ago(INTERVAL 1 DAY)", "may not call ago"),
        ("[uuid() FOR x IN [1]]", "may not call uuid"),
        ("current_setting('threads')", "may not call current_setting"),
        ("(SELECT content FROM read_text('notes.txt'))", "a subquery"),
        ("row_number() OVER ()", "a window"),
        ("sum(id)", "aggregate"),
        ("geomean(id)", "aggregate"),
        ("unnest([1, 2])", "UNNEST"),
        ("COLUMNS('i.*')", "COLUMNS"),
        ("1 FROM 'notes.csv'", "not one expression"),
        ("1; SELECT 2", "not one expression"),
        ("1, 2", "not one expression"),
        ("1 +", "cannot be parsed"),
        ("idd", "no column 'idd' for --set"),
        ("meta.lsm", "no column 'meta.lsm'.*It has: meta.lsn"),
        ("INTERVAL 1 DAY", "cannot hold"),
    ],
)
def test_sql_that_needs_more_than_its_record_is_refused(tmp_path, target, sql, message):
    path = parquet(tmp_path, {"id": [1], "seq": [1], "meta": [{"lsn": 1}]})
    with pytest.raises(ConfigError, match=message):
        apply(path, target, shape=Shape(set={"x": sql}), **FEED)
    assert not files(target)


def test_the_sandbox_reads_no_file_even_if_asked(tmp_path):
    import duckdb

    (tmp_path / "notes.txt").write_text("private")
    with sandbox() as db:
        for statement in (f"FROM read_text('{tmp_path}/notes.txt')", "SET TimeZone = 'Asia/Tokyo'"):
            with pytest.raises(duckdb.Error):
                db.execute(statement)


def test_a_column_that_is_left_out_cannot_fail_the_run(tmp_path, target):
    wait = pa.array([1], pa.duration("s"))
    meta = pa.StructArray.from_arrays([pa.array([5]), wait], ["lsn", "wait"])
    path = parquet(tmp_path, {"id": [1], "v": ["x"], "wait": wait, "meta": meta})
    apply(
        path,
        target,
        keys="id",
        sequence_by="meta.lsn",
        except_columns=["bad", "meta"],
        shape=Shape(set={"bad": "CAST(v AS INT)", "wait": "0"}),
    )
    assert rows(target) == [(1, "x", 0)]


def test_a_field_that_is_left_out_cannot_fail_the_run(tmp_path, target, monkeypatch):
    metas = [{"lsn": 1, "note": 1}, {"lsn": 2, "note": "text"}]
    path = lines(tmp_path / "a.jsonl", *({"id": 1, "v": m["lsn"], "meta": m} for m in metas))
    options = {"keys": "id", "sequence_by": "meta.lsn"}
    apply(path, target, except_columns="meta", **options)
    assert rows(target) == [(1, 2)]
    monkeypatch.setattr(json_lines, "_BLOCK_BYTES", 1)
    apply(path, tmp_path / "other", except_columns="meta.note", **options)
    assert rows(tmp_path / "other") == [(1, 2, {"lsn": 2})]
    with pytest.raises(ConfigError, match=r"no column 'meta\.not'"):
        apply(path, tmp_path / "third", except_columns=["meta.note", "meta.not"], **options)


@pytest.mark.parametrize("format", FORMATS)
def test_a_field_serves_wherever_a_column_does(tmp_path, target, format):
    def record(id, lsn, part, city, **more):
        place = {"city": city, "secret": "x", "geo": {"zip": "01"}}
        return {"key": {"ID": id}, "log": {"lsn": lsn, "part": part, **more}, "place": place}

    options = {
        "keys": "key.id",
        "sequence_by": "log.lsn",
        "tiebreak": "log.part",
        "delete_when": "log.op = 'd'",
        "except_columns": ["key", "log", "place.secret"],
        "shape": Shape(set={"place.geo.zip": "CAST(place.geo.zip AS INT)"}),
    }
    first = [record(1, 5, 2, "a"), record(1, 5, 1, "z"), record(2, 5, 1, "b", op="u")]
    apply(lines(tmp_path / "a.jsonl", *first), target, target_format=format, **options)
    apply(lines(tmp_path / "b.jsonl", record(2, 6, 1, None, op="d")), target)
    assert read(target).to_pylist() == [{"place": {"city": "a", "geo": {"zip": 1}}, "key.id": 1}]


@pytest.mark.parametrize("choice", [{"track": "place.city"}, {"track_except": "place.seen"}])
def test_one_field_can_be_tracked_or_not(tmp_path, target, choice):
    def run(*changes):
        records = [{"id": 1, "seq": n, "place": {"city": c, "seen": n}} for n, c in changes]
        path = lines(tmp_path / "a.jsonl", *records)
        apply(path, target, scd=2, except_columns="seq", **FEED, **choice)
        return [(row[1]["city"], row[1]["seen"], *row[2:]) for row in rows(target)]

    assert run((1, "a"), (3, "a"), (5, "b")) == [("a", 3, 1, 5), ("b", 5, 5, None)]
    assert run((2, "c"), (6, "b")) == [
        ("a", 1, 1, 2),
        ("a", 3, 3, 5),
        ("b", 6, 5, None),
        ("c", 2, 2, 3),
    ]


def test_a_column_with_a_dot_in_its_name_wins_over_a_field(tmp_path, target):
    records = {"id": [1, 1, 2], "a": [{"b": 9}, {"b": 1}, {"b": 1}], "a.b": [1, 2, 3]}
    options = {"keys": "id", "sequence_by": "a.b", "delete_when": "a.b = 3"}
    apply(parquet(tmp_path, records), target, shape=Shape(set={"v": "a.b * 10"}), **options)
    assert rows(target) == [(1, {"b": 1}, 2, 20)]


def test_where_sees_what_set_made_and_later_files_are_shaped_alike(tmp_path, target):
    steps = {"amount": "CAST(amount AS DECIMAL(5, 2))", "day": "strptime(day, '%d/%m/%Y')::DATE"}
    (path := tmp_path / "a.csv").write_text("id,seq,amount,day\n01,1,10,02/03/2026\n02,1,9,\n")
    shape = Shape(set=steps | {"line": "_file || ':' || _row"}, where="amount >= 10")
    apply(path, target, shape=shape, except_columns="seq", **FEED)
    path.write_text("id,seq,amount,day\n03,1,11,04/03/2026\n\n04,1,lots,\n")
    before = files(target)
    with pytest.raises(ApplyError, match=r"a.csv: line 4, column 'amount'.*lots"):
        apply(path, target)
    assert files(target) == before
    path.write_text("id,seq,amount,day\n03,1,11,04/03/2026\n")
    apply(path, target)
    assert rows(target) == [
        ("01", Decimal(10), date(2026, 3, 2), "a.csv:1"),
        ("03", Decimal(11), date(2026, 3, 4), "a.csv:1"),
    ]


def test_what_a_file_lacks_or_has_no_value_for_is_null(tmp_path, target):
    shape = Shape(set={"twice": "m.n * 2", "first": "tags[1]"})
    options = {"shape": shape, "except_columns": ["m", "tags", "seq"], **FEED}
    for record in [
        {"id": 1, "m": {"n": None}, "tags": None},
        {"id": 2, "m": {"n": 1.5}, "tags": ["a"]},
        {"id": 3, "m": {"other": 1}},
    ]:
        apply(lines(tmp_path / "a.jsonl", record | {"seq": 1}), target, **options)
    assert rows(target) == [(1, None, None), (2, 3.0, "a"), (3, None, None)]


def test_a_column_derived_from_an_unchanged_one_is_unchanged(tmp_path, target):
    records = {"id": [1, 1, 2, 2], "seq": [1, 2, 1, 2], "n": ["4", "~", "5", None], "v": [*"abcd"]}
    path = parquet(tmp_path, records)
    with pytest.raises(ApplyError, match=r"row 2, column 'n'.*omits it"):
        apply(path, target, shape=Shape(set={"both": "n || v"}, unchanged_when="~"), **FEED)
    shape = Shape(set={"n": "CAST(n AS INT)", "more": "n + id"}, unchanged_when="~")
    apply(path, target, shape=shape, **FEED)
    assert rows(target) == [(1, 2, 4, "b", 5), (2, 2, None, "d", None)]


def test_a_mirrored_row_that_leaves_the_filter_is_deleted(source, target):
    write_deltalake(source, pa.table({"id": [1, 2], "n": [1, 20]}))
    apply(source, target, keys="id", shape=Shape(set={"n": "n * 2"}, where="n < 10"))
    assert rows(target) == [(1, 2)]
    DeltaTable(source).update({"n": "21 - n"})
    apply(source, target)
    assert rows(target) == [(2, 2)]
    apply(source, target, keys="id", shape=Shape(set={"n": "n * 3"}))
    assert rows(target) == [(1, 60), (2, 3)]


def test_a_dump_can_take_its_time_from_the_files_name(tmp_path, target):
    (folder := tmp_path / "dumps").mkdir()
    for day, value in [(2, "b"), (1, "a")]:
        (folder / f"2026-03-0{day}.csv").write_text(f"id,v\n1,{value}\n")
    shape = Shape(set={"at": "CAST(_file[:10] AS DATE)"})
    apply(folder, target, keys="id", scd=2, shape=shape, dumps=Dumps(snapshot_at="at"))
    assert [(row[1], row[2].day) for row in rows(target)] == [("a", 1), ("b", 2)]


def test_a_null_key_is_traced_through_the_shaping(tmp_path, target):
    records = [{"n": n, "seq": 1} for n in (0, 1, 2)]
    shape = Shape(set={"id": "nullif(n % 2, 0)"}, where="n > 0")
    with pytest.raises(ApplyError, match=r"a\.jsonl: line 3: the key 'id' is null"):
        apply(lines(tmp_path / "a.jsonl", *records), target, shape=shape, **FEED)


def test_sql_is_given_no_rounded_number(tmp_path, target):
    path = lines(tmp_path / "a.jsonl", {"id": 1, "seq": 1, "big": 2**63 + 1})
    with pytest.raises(ApplyError, match=r"line 1.*would round"):
        apply(path, target, shape=Shape(set={"n": "big::HUGEINT"}), except_columns="big", **FEED)


def test_a_field_of_json_that_spells_times_is_a_sequence_of_times(tmp_path, target):
    for day in (1, 2):
        path = lines(tmp_path / "a.jsonl", {"id": day, "m": {"at": f"2026-03-0{day}T00:00:00Z"}})
        apply(path, target, keys="id", sequence_by="m.at", except_columns="m", scd=2)
    assert rows(target) == [(day, datetime(2026, 3, day, tzinfo=UTC), None) for day in (1, 2)]
