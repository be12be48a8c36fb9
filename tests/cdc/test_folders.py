"""Landing folders, globs and streams: each file counts once, whatever its name or its time."""

import gzip
import io
import json
import os
import shutil
import subprocess
import threading
import time
from contextlib import suppress

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from tablewatch import ConfigError, Table, TableNotFoundError
from tablewatch.plugin import Storage, open_storage
from tablewatch_cdc import ApplyError, Dumps, Shape, apply
from tablewatch_cdc._apply import Applier
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._sources import folders, seen
from tablewatch_cdc._sources.file_batch import FileBatch
from tablewatch_cdc._sources.small_files import joined
from tests.support.cli import TABLEWATCH
from tests.support.scd import FORMATS, Crash, both_engines, crashing, files, read, rows

BASE = {"keys": "id", "sequence_by": "seq"}


def put(path, *records):
    """Records have the form (id, v, seq). The name says how they are written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    found = [dict(zip(("id", "v", "seq"), each, strict=True)) for each in records]
    if path.suffix == ".parquet":
        return pq.write_table(pa.Table.from_pylist(found), path)
    lines = map(json.dumps, found)
    if ".csv" in path.name:
        lines = ["id,v,seq", *(",".join(map(str, each)) for each in records)]
    text = "".join(f"{line}\n" for line in lines).encode()
    return path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)


def run(source, target, **options):
    return apply(source, target, **BASE | options)


def lists(target):
    return list(target.rglob("_tablewatch_seen/*"))


@both_engines
def test_each_file_of_any_format_is_applied_once(source, target, engine):
    put(source / "a.csv.gz", (1, "a", 10))
    put(source / "2026" / "b.jsonl", (2, "b", 10))
    put(source / "_day=1" / "c.parquet", (3, "c", 10))
    put(source / "no suffix", (4, "d", 10))
    for name in [".a.csv", "_SUCCESS", "a.csv.tmp", "a.csv._COPYING_", "~$a.csv", "_temporary/a"]:
        put(source / name, (9, "junk", 10))
    options = {"engine": engine, "columns": ["v", "_file", "_row"]}
    assert run(source, target, **options).files == 4
    again = run(source, target, **options)
    assert (again.files, again.read, again.committed) == (0, 0, False)

    put(source / "0 late.csv", (1, "late", 5), (5, "e", 5))
    os.utime(source / "0 late.csv", (1.5, 1.5))
    put(source / "2026" / "b.jsonl", (2, "B", 11))
    assert run(source, target, **options).files == 2
    assert rows(target, "id", "v", "_file", "_row") == [
        (1, "a", "a.csv.gz", 1),
        (2, "B", "2026/b.jsonl", 1),
        (3, "c", "_day=1/c.parquet", 1),
        (4, "d", "no suffix", 1),
        (5, "e", "0 late.csv", 2),
    ]


def test_a_file_of_duplicates_is_not_read_again(source, target):
    put(source / "a.jsonl", (1, "a", 1))
    run(source, target)
    put(source / "b.jsonl", (1, "a", 1))
    assert [run(source, target).files for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    ("pattern", "ids"),
    [("*.jsonl", [0]), ("**/*.jsonl", [0, 2, 3]), ("x*", [2, 3]), ("x/?/[d-e].*", [3])],
)
def test_a_glob_takes_the_files_that_match(tmp_path, target, pattern, ids):
    for id, name in enumerate(["a.jsonl", "b.csv", "x/c.jsonl", "x/y/d.jsonl"]):
        put(tmp_path / "in [1] 100%" / name, (id, "v", 1))
    run(tmp_path / "in [1] 100%" / pattern, target)
    assert rows(target, "id") == [(id,) for id in ids]


def test_a_folder_may_hold_its_target_but_no_other_table(source):
    put(source / "a.jsonl", (1, "a", 1))
    assert [run(source, source / "target").files for _ in range(2)] == [1, 0]
    with pytest.raises(ConfigError, match="the folder holds a table, target,"):
        run(source, source / "other")
    with pytest.raises(TableNotFoundError, match="no such folder"):
        run(source / "typo" / "*.csv", source / "target")


def test_a_table_that_lost_its_log_is_not_taken_for_a_folder(source, target):
    write_deltalake(source, pa.table({"id": [1], "seq": [1]}))
    run(source, target)
    shutil.rmtree(source / "_delta_log")
    with pytest.raises(TableNotFoundError, match="lost its log"):
        run(source, target)
    with pytest.raises(TableNotFoundError, match=r"not a table.*--sequence-by"):
        apply(source, target.with_name("mirror"), keys="id")


def test_the_parts_of_one_dump_are_not_taken_for_a_dump_each(source, target):
    for id in (1, 2):
        put(source / f"part-{id}.csv", (id, "a", 1))
    with pytest.raises(ApplyError, match="2 new files cannot each be the whole table"):
        apply(source, target, keys="id", dumps=Dumps(snapshot_at="2026-03-01"))
    assert not target.exists()


def test_parts_with_one_time_in_a_column_are_refused_before_the_first_deletes(source, target):
    days = ["2026-03-01", "2026-03-02"]
    put(source / "1.csv", *((id, "a", days[0]) for id in (1, 2, 3)))
    apply(source, target, keys="id", dumps=Dumps(snapshot_at="seq"))
    before = files(target)
    put(source / "2a.csv", (1, "b", days[1]), (2, "b", days[1]))
    put(source / "2b.csv", (3, "b", days[1]))
    for resync in (False, True):
        with pytest.raises(ApplyError, match=r"2a\.csv and 2b\.csv cannot each .* 2026-03-02"):
            apply(source, target, resync=resync)
    assert files(target) == before
    (source / "2b.csv").unlink()
    put(source / "2a.csv", *((id, "b", days[1]) for id in (1, 2, 3)))
    put(source / "3.csv", (1, "c", "soon"))
    with pytest.raises(ApplyError, match=r"3\.csv: the dump's time"):
        apply(source, target)
    assert rows(target) == [(id, "b") for id in "123"]


def test_files_with_other_columns_share_a_batch(source, target):
    source.mkdir()
    (source / "a.jsonl").write_text('{"id": 1, "seq": 1, "n": 1, "s": {"a": null}, "x": null}')
    (source / "b.jsonl").write_text('{"ID": 2, "seq": 1, "n": 0.5, "s": {"b": 1, "a": [2]}}')
    (source / "c.jsonl").write_text('{"id": 3, "seq": 1, "s": {"B": 3}, "x": {"y": 1}}')
    (source / "d.jsonl").write_text("null\n")
    run(source, target)
    assert rows(target, "id", "n", "s", "x") == [
        (1, 1.0, {"a": None, "b": None}, None),
        (2, 0.5, {"a": [2], "b": 1}, None),
        (3, None, {"a": None, "b": 3}, {"y": 1}),
    ]
    assert not run(source, target).committed


@pytest.mark.parametrize(
    ("name", "record", "message"),
    [
        ("b.jsonl", (None, "b", 2), r"b\.jsonl: line 2: the key 'id' is null"),
        ("b.csv", (3, "b", ""), r"b\.csv: line 3: the sequence 'seq' is null"),
        ("b.parquet", (3, "b", None), r"b\.parquet: row 2: the sequence 'seq' is null"),
        ("b.csv", ("x", "b", 2), r"b\.csv: line 3: the column 'id' has 'x', which is no int64"),
        ("b.jsonl", (3, 7, 2), r"b\.jsonl: .* line 2: the column 'v' changed from string"),
    ],
)
def test_a_bad_file_is_named_and_is_taken_once_it_is_fixed(source, target, name, record, message):
    put(source / "a.jsonl", (1, "a", 1))
    run(source, target)
    put(source / name, (2, "b", 2), record)
    put(source / "c.jsonl", (4, "c", 2))
    before = files(target)
    for _ in range(2):
        with pytest.raises(ApplyError, match=message):
            run(source, target)
    assert files(target) == before
    put(source / name, (2, "b", 2), (3, "b", 2))
    assert run(source, target).files == 2
    assert len(read(target)) == 4


def test_a_file_that_changes_a_type_or_is_damaged_is_named_among_others(source, target):
    put(source / "a.parquet", (1, "a", 1))
    run(source, target)
    put(source / "b.parquet", (2, 2, 1))
    put(source / "c.parquet", (3, "c", 1))
    with pytest.raises(ApplyError, match=r"b\.parquet: row 1: the column 'v' was string"):
        run(source, target)
    put(source / "b.parquet", (2, "b", 1))
    content = (source / "c.parquet").read_bytes()
    (source / "c.parquet").write_bytes(content[:4] + b"\xff" * 20 + content[24:])
    with pytest.raises(ApplyError, match=r"c\.parquet: the file cannot be read"):
        run(source, target)


@pytest.mark.parametrize("format", FORMATS)
def test_the_record_of_files_stays_out_of_the_commits(source, target, monkeypatch, format):
    monkeypatch.setattr(folders, "_FIRST_FILES", 1)
    for count in (100, 140, 141, 220):
        for id in range(len(files(source)), count):
            put(source / f"{id}.jsonl", (id, "v", 1))
        run(source, target, target_format=format)
        with Table(target) as table:
            assert len(table.plugins.part("target_writer", format).open(table).read().state) < 1800
    assert [each.stat().st_size for each in lists(target)] == [220 * 16]
    shutil.copytree(target, copy := target.with_name("copy"))
    assert not run(source, copy if format == "delta" else target).files

    lists(target)[0].write_bytes(b"damaged")
    again = run(source, target)
    assert (again.files, again.applied, run(source, target).files) == (220, 0, 0)


def test_a_crash_anywhere_loses_no_file(source, tmp_path, monkeypatch):
    monkeypatch.setattr(seen, "_RECENT", 0)
    put(source / "a.jsonl", (1, "a", 1))
    run(source, tmp_path / "start", scd=2, except_columns="seq")
    put(source / "b.jsonl", (1, "b", 2))
    for boundary in range(100):
        target = shutil.copytree(tmp_path / "start", tmp_path / f"target{boundary}")
        try:
            with crashing(boundary):
                apply(source, target)
            break
        except Crash:
            apply(source, target)
        assert rows(target) == [(1, "a", 1, 2), (1, "b", 2, None)]
        assert len(lists(target)) == 1
        assert not apply(source, target).files
    assert boundary >= 8


def test_a_file_that_changes_as_it_is_read_is_left_for_later(source, target, monkeypatch):
    put(source / "a.jsonl", (1, "a", 1))
    put(source / "b.jsonl", (2, "half", 1))
    load = FileBatch.load

    def interrupted(batch, engine):
        monkeypatch.undo()
        put(source / "b.jsonl", (2, "full", 1))
        return load(batch, engine)

    monkeypatch.setattr(FileBatch, "load", interrupted)
    assert [run(source, target).files for _ in range(3)] == [1, 1, 0]
    assert rows(target, "v") == [("a",), ("full",)]


def test_a_line_that_is_half_written_is_waited_for(source, target, monkeypatch):
    source.mkdir()
    (source / "a.csv").write_text("id,v,seq\n1,a,12")
    slept = []

    def finish(seconds):
        slept.append(seconds)
        (source / "a.csv").write_text("id,v,seq\n1,a,123\n")

    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", finish)
        assert not run(source, target).committed
    assert slept[0] > folders._TICK_SECONDS
    run(source, target)
    assert rows(target) == [("1", "a", 123)]


def test_following_looks_only_at_the_folder_until_it_changes(source, target):
    source.mkdir()
    with Table(source) as origin, Table(target) as table:
        applier = Applier(origin, table, BASE, None, "duckdb")
        assert not applier.run().committed
        for seq in (1, 2):
            assert applier.is_idle()
            put(source / "a.jsonl", (1, "a", seq))
            assert not applier.is_idle()
            assert applier.run().files == 1
    assert rows(target) == [(1, "a", 2)]


def test_a_records_place_is_a_column_only_when_asked_for(source, target):
    put(source / "a.csv", (1, "z", 1), (1, "y", 1), (2, "z", 1))
    put(source / "b.csv", (2, "x", 1))
    shape = Shape(set={"origin": "upper(_file)"})
    run(source, target, tiebreak=["_file", "_row"], shape=shape)
    assert rows(target) == [("1", "y", 1, "A.CSV"), ("2", "x", 1, "B.CSV")]
    own = pa.table({"id": [1, 1], "_ROW": [2, 1], "v": ["a", "b"]})
    apply(own, target.with_name("own"), keys="id", sequence_by="_row")
    assert rows(target.with_name("own")) == [(1, 2, "a")]


def test_standard_input_is_a_source(target):
    command = [TABLEWATCH, "apply", "-", target, "--key", "id"]
    text = gzip.compress(b"id;v;seq\n007;a;9\n007;b;10\n")
    subprocess.run([*command, "--sequence-by", "seq"], input=text, check=True)
    apply(io.BytesIO(b'\n{"id": "8", "seq": 1}'), target)
    os.mkfifo(pipe := target.with_name("pipe"))
    threading.Thread(target=pipe.write_text, args=["id,seq\n9,1\n"], daemon=True).start()
    apply(pipe, target)
    assert rows(target) == [("007", "b", 10), ("8", None, 1), ("9", None, 1)]
    assert not apply(io.BytesIO(), target).committed


def test_any_arrow_stream_is_a_source(target):
    import polars

    def table(id):
        return pa.table(
            {"id": [0, id], "v": pa.array(["x", "y"]).dictionary_encode(), "seq": [1, 1]}
        )

    streams = [
        table(1),
        table(2).to_reader(),
        polars.from_arrow(table(3)),
        table(4).to_pandas().set_axis([5, 3]),
        duckdb.sql("SELECT 5 AS id, 'y' AS v, 1 AS seq"),
    ]
    assert [run(each, target).applied for each in streams] == [2, 1, 1, 1, 1]
    assert rows(target) == [(0, "x", 1), *((id, "y", 1) for id in range(1, 6))]
    with pytest.raises(ConfigError, match="a list is not a source"):
        run([1], target)


def test_a_stream_is_not_lost_when_another_run_commits_first(target, monkeypatch):
    load = FileBatch.load

    def overtaken(batch, engine):
        monkeypatch.undo()
        run(pa.table({"id": [2], "seq": [1]}), target, delete_when="id = 0")
        return load(batch, engine)

    run(pa.table({"id": [1], "seq": [1]}), target)
    monkeypatch.setattr(FileBatch, "load", overtaken)
    apply(pa.table({"id": [3], "seq": [1]}).to_reader(), target)
    assert rows(target, "id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_many_small_files_are_read_as_one_and_still_named(source, target, monkeypatch, suffix):
    for id in range(60):
        put(source / f"{id}.{suffix}", (str(id), "v", 1))
    last = source / f"7.{suffix}"
    put(last, ("7", "v", 1), ("x", "v", "" if suffix == "csv" else None))
    with pytest.raises(ApplyError, match=rf"/7\.{suffix}: line [23]: the sequence 'seq' is null"):
        run(source, target)
    put(last, ("7", "v", 1))
    last.write_bytes(b"\xef\xbb\xbf" + last.read_bytes().strip())
    os.utime(last, (1.5, 1.5))
    read_file, calls = folders.read_file, []
    monkeypatch.setattr(folders, "read_file", lambda *a: calls.append(a) or read_file(*a))
    assert (run(source, target).files, len(calls)) == (60, 1)
    assert rows(target) == sorted((str(id), "v", 1) for id in range(60))


@pytest.mark.parametrize(
    "texts",
    [
        [b"id,v\n1,a\n", b"v,id\nb,2\n"],
        [b'id,v\n1,"a\n', b'id,v\n2,b"\n'],
        [b"Title\nid,v\n1,a\n"] * 2,
        [b'id,"v\nw"\n1,a\n'] * 2,
        [b"id,v\r1,a\r\n"] * 2,
    ],
)
def test_files_are_not_joined_where_that_would_give_other_records(texts):
    with suppress(ApplyError):
        assert joined("a.csv", texts, Options.parse(BASE)) is None


def test_a_storage_that_has_no_walk_of_its_own_finds_the_same_files(source):
    for name in ("a.csv", "x/b.csv", "x/y/c.csv", "x/no/d.csv"):
        put(source / name, (1, "a", 1))
    storage = open_storage(str(source))
    for walk in (Storage.walk, type(storage).walk):
        found = walk(storage, lambda folder: folder != "x/no")
        assert sorted(file.name for file in found) == ["a.csv", "x/b.csv", "x/y/c.csv"]
