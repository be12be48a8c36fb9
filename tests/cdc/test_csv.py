"""CSV as people save it, the files of AWS DMS, and the limits on any file."""

import gzip
import json
import pickle
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tablewatch import ConfigError, TablewatchError
from tablewatch.plugin import open_storage
from tablewatch_cdc import ApplyError, Csv, Shape, apply
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._sources import content, csv_file
from tablewatch_cdc._sources.readers import read_file
from tests.support.scd import both_engines, rows

BASE = {"keys": "id", "sequence_by": "seq"}
CLEAN = 'id,note,seq\n007,"a,b;c",9\n007,#1 \'x\',10\n8,"two\nlines ""q""",1\n9,,1\n'
RECORDS = [("007", "a,b;c", 9), ("007", "#1 'x'", 10), ("8", 'two\nlines "q"', 1), ("9", None, 1)]


def saved(folder, text, name="feed.csv"):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def parsed(folder, text, known=(), name="feed.csv", **options):
    """What the reader alone makes of a file."""
    size = saved(folder, text, name).stat().st_size
    file = content.InputFile(open_storage(str(folder)), name, size)
    found = read_file(file, Options.parse(BASE | options), pa.schema(known))
    # An executor gets a copy, and reads the file for itself.
    readers = [found, pickle.loads(pickle.dumps(found))]
    with file.named_errors():
        here, there = (
            [r for batch in each.batches() for r in batch.to_pylist()] for each in readers
        )
    assert here == there
    return [tuple(row.values()) for row in here]


def separated(delimiter):
    return CLEAN.replace(",", delimiter).replace(f"a{delimiter}b", "a,b")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        *((separated(each), {}) for each in ";\t|"),
        (separated("^"), {"delimiter": "^"}),
        (separated("\t"), {"delimiter": "\\t"}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n").replace("two\r", "two").strip(), {}),
        (CLEAN.replace("id,note,seq", '" ID ", Note,SEQ'), {}),
        ("\n,,\n" + CLEAN.replace("9\n", '9\n\n,,\n"","",""\n') + "\n\n", {}),
        ('sep=;\n"Export, 5 March\nby,whom,when\n\n' + separated(";"), {}),
        (
            CLEAN.replace("seq\n", "seq,\n")
            .replace("9\n", "9,\n")
            .replace("0\n", "0,\n")
            .replace("1\n", "1,\n"),
            {},
        ),
        (CLEAN.replace(",9\n", ", 09 \n").replace(",10\n", ",+10\n"), {}),
        (CLEAN.partition("\n")[2], {"csv_columns": "id,note,seq"}),
        (CLEAN.replace("9\n", "9\r\n \t\n,\n") + "  ", {}),
        (CLEAN.replace(",", ", ").replace("a, b", "a,b"), {}),
        (CLEAN.replace("id,note,seq", '"id","note","seq"').replace(",,", ',"",'), {}),
        (CLEAN, {"csv_columns": "seq,id,note"}),
        (gzip.compress(b"Title\n" + CLEAN.encode()), {}),
    ],
    ids=lambda each: repr(each[:24]) if isinstance(each, str) else "",
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, text, options):
    assert parsed(tmp_path, text, **options) == RECORDS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n" + CLEAN + "\n1,x\n", "line 9: the line has 2 fields, not 3, .* column 'seq'"),
        (CLEAN + "1,x,y,2\n", "line 7: the line has 4 fields, not 3"),
        (CLEAN + '1,"x,2\n3,y,4\n', "line 7: a quoted value does not end"),
        (CLEAN + "  \r\n1,x\n", "line 8: the line has 2 fields"),
        (CLEAN.encode() + b"1,\xe9,2\n", "line 7, column 'note': the text is not UTF-8"),
        (CLEAN.encode("utf-16"), "neither Parquet nor UTF-8"),
        (CLEAN.partition("\n")[2], "line 1: the file has no column 'id'.*--csv-columns"),
        (separated("^"), "no column 'id'.*--delimiter"),
        ("id,ID,seq\n", "line 1: the header has several columns named 'id'"),
        ("id,,seq\n1,,1\n2,x,1\n", "line 3: column 2 has a value, and no name"),
        (CLEAN + ",,\n" + CLEAN, "line 8: the column 'seq' has 'seq', though '9' is a number"),
        (CLEAN + "1,x,1 000\n", "line 7: the column 'seq' has '1 000'"),
        (CLEAN + "1,x,1.000\n", "line 7: .*'1.000', whose point may separate thousands"),
        (gzip.compress(CLEAN.encode())[:-9], "the file cannot be read"),
    ],
    ids=lambda each: repr(each[-16:]) if isinstance(each, str) else "bytes",
)
def test_a_fault_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(ApplyError, match=rf"feed\.csv: .*{message}"):
        parsed(tmp_path, text)


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["9", "10.25"], [9, Decimal("10.25")]),
        (["9.5", "10.25"], [Decimal("9.5"), Decimal("10.25")]),
        (["1", "2026030112000000000000000000000005"], [1, 2026030112000000000000000000000005]),
        (["2026-03-01T12:00:00+02:00"], [datetime(2026, 3, 1, 10, tzinfo=UTC)]),
        (["2026-03-01", "2026-03-01 00:00:01"], [datetime(2026, 3, 1, 0, 0, s) for s in (0, 1)]),  # noqa: DTZ001
        (["42.987", "42.1204"], None),
        (["2026-03-01 00:00:00", "2026-03-01 00:00:00Z"], None),
        (["bin.9:1", "bin.10:1"], None),
    ],
)
def test_a_sequence_becomes_a_number_or_a_time(tmp_path, monkeypatch, block_bytes, texts, values):
    """Or it stays text, which is ordered by what it spells."""
    monkeypatch.setattr(csv_file, "_batch_rows", lambda *_: block_bytes)
    monkeypatch.setattr(csv_file, "BLOCK_BYTES", block_bytes)
    found = parsed(tmp_path, "id,seq\n" + "".join(f"1,{each}\n" for each in texts))
    assert [seq for _, seq in found] == (values or texts)


@pytest.mark.parametrize(
    ("type", "text", "value"),
    [
        (pa.int8(), " 007", 7),
        (pa.int8(), "300.0", 300),
        (pa.int8(), '""', None),
        (pa.string(), '""', ""),
        (pa.float64(), "1e3", 1000.0),
        (pa.decimal128(3, 2), "-12345.6", Decimal("-12345.60")),
        (pa.bool_(), "F", False),
        (pa.bool_(), "TRUE", True),
        (pa.date32(), "2026-03-01", date(2026, 3, 1)),
        (pa.time64("us"), "09:30:00.5", time(9, 30, 0, 500000)),
        *(
            (pa.int64(), text, ApplyError)
            for text in ["0x10", "1.000", "1.5", "9" * 20, "-", "9" * 80]
        ),
        (pa.decimal128(3, 2), "1.005", ApplyError),
        (pa.float64(), '"1,5"', ApplyError),
        (pa.float64(), "9007199254740993", ApplyError),
        (pa.bool_(), "2", ApplyError),
    ],
)
def test_a_value_takes_the_targets_type_or_is_refused(tmp_path, type, text, value):
    text = f"id,v,seq\n1,,1\n\n2,{text},1\n"
    if value is ApplyError:
        with pytest.raises(ApplyError, match="line 4: the column 'v' has '"):
            parsed(tmp_path, text, [("V", type)])
    else:
        assert parsed(tmp_path, text, [("V", type)])[1] == ("2", value, 1)


def test_a_column_that_is_cast_comes_as_text_in_every_run(tmp_path, target):
    shape = Shape(set={"price": "CAST(replace(price, ',', '.') AS DECIMAL(9, 2))"})
    apply(saved(tmp_path, "id;price;seq\n01;1,5;9\n"), target, shape=shape, **BASE)
    apply(saved(tmp_path, "id;price;seq\n01;2,5;10\n"), target)
    assert rows(target, "id", "price", "seq") == [("01", Decimal("2.50"), 10)]


def test_a_sequence_that_the_rules_refuse_is_traced_to_its_line(tmp_path, target):
    source = saved(tmp_path, "id,seq\n1,2026-03-01\n\n2,yesterday\n")
    with pytest.raises(ApplyError, match=r"feed\.csv: line 4: the sequence 'seq' has both times"):
        apply(source, target, **BASE)
    source = saved(tmp_path, "id,v,seq\n1,new,01/03/2026\n1,old,02/01/2026\n")
    with pytest.raises(ApplyError, match=r"line 2: the sequence 'seq' has dates"):
        apply(source, target, **BASE)
    apply(source, target, sequence_as="%d/%m/%Y", **BASE)
    assert rows(target, "v") == [("new",)]


def test_options_for_csv_are_refused_elsewhere(tmp_path, target):
    for source in (saved(tmp_path, '{"id": 1, "seq": 1}', "a.jsonl"), pa.table({"id": [1]})):
        with pytest.raises(ConfigError, match="--delimiter does not apply"):
            apply(source, target, csv=Csv(delimiter=";"), **BASE)
    with pytest.raises(ConfigError, match="--delimiter is ';;'"):
        apply(saved(tmp_path, CLEAN), target, csv=Csv(delimiter=";;"), **BASE)


def at(second):
    return datetime.fromisoformat(f"2026-03-01 10:00:0{second}")


DMS = {
    "LOAD00000001": [(None, at(1), "1", "z"), (None, at(1), "2", "z"), (None, at(1), "3", None)],
    "20260301-100002000": [("U", at(1), "1", "y"), ("D", at(2), "2", None), ("U", at(2), "3", "z")],
    "20260301-100003000": [("I", at(2), "2", "b"), ("U", at(2), "3", "y"), ("U", at(2), "3", "x")],
}


def dms_file(folder, name, format):
    names, records = ["Op", "ts", "id", "v"], DMS[name]
    if name.startswith("LOAD"):
        names, records = names[1:], [each[1:] for each in records]
    texts = [[each and str(each) for each in record] for record in records]
    if format == "parquet":
        folder.mkdir(exist_ok=True)
        table = pa.table(list(zip(*texts, strict=True)), names=names)
        return pq.write_table(table, folder / f"{name}.parquet")
    lines = [names] * (format == "header") + [[each or "NULL" for each in text] for text in texts]
    return saved(folder, "".join(",".join(line) + "\n" for line in lines), f"{name}.csv")


@both_engines
@pytest.mark.parametrize("format", ["csv", "header", "parquet"])
def test_dms_ties_go_by_file_order_however_the_files_arrive(source, target, engine, format):
    options = {"keys": "id", "feed": "dms", "engine": engine}
    options["csv"] = Csv(columns="ts,id,v") if format == "csv" else None
    for name in reversed(DMS):
        dms_file(source, name, format)
        apply(source, target, scd=2, sequence_by="ts", except_columns="ts", **options)
    assert rows(target) == [
        ("1", "y", at(1), None),
        ("2", "b", at(2), None),
        ("2", "z", at(1), at(2)),
        ("3", "x", at(2), None),
        ("3", None, at(1), at(2)),
    ]
    apply(source, target.with_name("latest"), except_columns="ts", **options)
    assert rows(target.with_name("latest")) == [("1", "y"), ("2", "b"), ("3", "x")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("1.csv", "U,1,a\nX,2,b\n", "line 2: the column 'Op' has 'X'"),
        ("1.csv", "U,1\n", "line 1: the line has 2 fields, and there should be 3"),
        ("LOAD1.csv", "1,a,more\n", "line 1: the column 'Op' has '1'"),
    ],
)
def test_a_dms_file_with_other_columns_is_refused(source, target, name, text, message):
    with pytest.raises(ApplyError, match=message):
        apply(saved(source, text, name), target, keys="id", feed="dms", csv=Csv(columns="Op,id,v"))


def test_where_spares_a_dms_delete_that_has_only_its_key(source, target):
    text = "I,1,5\nI,2,5\nI,3,0\nD,1,\nD,2,0\n"
    shape, csv = Shape(set={"n": "CAST(v AS INT)"}, where="n > 1"), Csv(columns="id,v")
    apply(saved(source, text, "1.csv"), target, keys="id", feed="dms", csv=csv, shape=shape)
    assert rows(target) == [("2", "5", 5)]


def test_the_dms_folders_of_two_tables_are_not_mixed(source, target):
    source.mkdir(exist_ok=True)
    for table in "customers", "orders":
        saved(source / table, f"id,v\n1,{table}\n", "LOAD00000001.csv")
    with pytest.raises(ApplyError, match="full load in orders, and another is in customers"):
        apply(source, target, keys="id", feed="dms")
    apply(f"{source}/c*", target, keys="id", feed="dms")
    assert rows(target) == [("1", "customers")]


WIDE = {"id": 1, "seq": 1} | {f"c{n}": 1 for n in range(2100)}


@pytest.mark.parametrize("name", ["wide.csv", "wide.jsonl", "wide.parquet"])
def test_too_many_columns_are_refused_unless_they_are_left_out(tmp_path, target, name):
    if name.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist([WIDE]), tmp_path / name)
    else:
        text = f"{','.join(WIDE)}\n{','.join('1' * len(WIDE))}\n"
        saved(tmp_path, text if name.endswith("csv") else json.dumps(WIDE), name)
    with pytest.raises(ApplyError, match=rf"{name}: .*past the column limit of 2,000"):
        apply(tmp_path / name, target, **BASE)
    apply(tmp_path / name, target, columns="c7", **BASE)
    assert [tuple(map(int, row)) for row in rows(target)] == [(1, 1)]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_long_line_and_a_gzip_bomb_are_refused_by_the_limits_name(tmp_path, monkeypatch, name):
    def text(length):
        value = "x" * length
        return (
            f"id,seq,v\n1,1,{value}\n" if "csv" in name else f'\n{{"id":1,"seq":1,"v":"{value}"}}'
        )

    assert len(parsed(tmp_path, text(content.LINE_BYTES - 30), name=name)) == 1
    with pytest.raises(TablewatchError, match=r"line 2: .* line length limit of 16 MB"):
        parsed(tmp_path, text(content.LINE_BYTES), name=name)
    monkeypatch.setattr(content, "_ANY_EXPANSION", 1 << 20)
    with pytest.raises(TablewatchError, match="gzip expansion limit of 250 times"):
        parsed(tmp_path, gzip.compress(text(2 << 20).encode()), name=f"{name}.gz")


def test_json_with_a_new_name_in_every_line_is_refused_before_it_is_parsed(tmp_path):
    text = "".join(f'{{"id": 1, "seq": 1, "o": {{"k{n}": 1}}}}\n' for n in range(30_000))
    with pytest.raises(ApplyError, match="line 1999: 2,001 columns are past the column limit"):
        parsed(tmp_path, text, name="a.jsonl")
    assert parsed(tmp_path, text, name="a.jsonl", except_columns="o") == [(1, 1)] * 30_000


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_json_that_changes_its_type_is_named_unless_left_out(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr("tablewatch_cdc._sources.json_lines._BLOCK_BYTES", block_bytes)
    text = '{"id": 1, "seq": 1, "o": {"a": 1}}\nnull\n\n{"id": 2, "seq": 1, "o": {"a": "x"}}\n'
    with pytest.raises(
        ApplyError, match=r"line 4: the column 'o' changed from .*, at a.*--except o"
    ):
        parsed(tmp_path, text, name="a.jsonl")
    assert parsed(tmp_path, text, name="a.jsonl", except_columns="o") == [(1, 1), (2, 1)]


def test_a_long_json_line_has_the_same_values_as_a_short_one(tmp_path):
    long = "x" * 1_000_000
    text = "".join(
        f'{{"id": {id}, "seq": 1, "v": "{v}", "d": 12345678901234567.89, "o": {{"a": [{a}]}}}}\n'
        for id, v, a in [(1, "a", 0.5), (2, long, 1), (3, "c", 2)]
    )
    exact = Decimal("12345678901234567.89")
    assert parsed(tmp_path, text, [("d", pa.decimal128(30, 2))], "a.jsonl") == [
        (id, 1, v, exact, {"a": [a]}) for id, v, a in [(1, "a", 0.5), (2, long, 1), (3, "c", 2)]
    ]


def test_a_typed_column_may_be_left_unchanged(tmp_path, target):
    apply(pa.table({"id": [1, 2], "a": [1, 1], "b": [True, True], "seq": [1, 1]}), target, **BASE)
    source = saved(tmp_path, "id,a,b,seq\n1,?,?,2\n2,,?,2\n3,5,f,2\n")
    apply(source, target, shape=Shape(unchanged_when="?"), **BASE)
    assert rows(target) == [(1, 1, True, 2), (2, None, True, 2), (3, 5, False, 2)]
