"""Netting, in memory and on disk, through a format whose rows the test supplies."""

import math
import random
import tempfile
import uuid
from datetime import date, time
from decimal import Decimal

import pyarrow as pa
import pytest

from tablewatch import ChangeSet, ChangeSetError, ConfigError, TableError
from tablewatch._changes.netting import net as netting
from tablewatch.plugin import Opener, Plugins, hookimpl
from tablewatch.rows import ChangeReader, Difference, Side, split_feed
from tests.support.change_sets import assert_is_difference, assert_updates_are_paired


class Given(ChangeReader):
    closed = False

    def __init__(self, schema, batches):
        self.schema, self.batches = schema, batches

    @hookimpl
    def tablewatch_change_reader(self):
        return Opener("given", lambda table: self)

    def difference(self, start, end, columns_at):
        return Difference(None, self.schema, self.batches)

    def steps(self, start, end):
        raise NotImplementedError

    def close(self):
        self.closed = True

    def read(self, **options):
        changes = ChangeSet(
            table="/given", format="given", table_id=None, from_version="0", to_version="1"
        )
        return changes.read(plugins=Plugins(self, installed=False), **options)


def given(old, new, batch_rows=3):
    sides = {Side.ADDED: pa.table(new), Side.REMOVED: pa.table(old)}
    batches = [(side, each) for side, rows in sides.items() for each in rows.to_batches(batch_rows)]
    return Given(sides[Side.ADDED].schema, batches)


def net(old, new, **options):
    rows = given(old, new).read(**options).read_all().to_pylist()
    return [tuple(row.values()) for row in rows]


@pytest.fixture(autouse=True, params=["in memory", "on disk"])
def place(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(netting, "IN_MEMORY_ROWS", 1)
    return request.param


def test_repeated_rows_are_counted():
    changes = net({"n": [1, 1, 1, 2, 3]}, {"n": [1, 2, 2, 2, 3]})
    assert changes == [(1, "delete")] * 2 + [(2, "insert")] * 2
    assert net({"n": [1, 2]}, {"n": [1, 1, 3, 3]}) == [
        (2, "delete"),
        *((n, "insert") for n in (1, 3, 3)),
    ]


def test_a_row_repeated_more_often_than_a_batch_holds_comes_out_in_full():
    changes = given({"n": [1]}, {"n": [1] * 150_000}, 50_000).read()
    assert [len(batch) for batch in changes] == [1, 65536, 65536, 18926]


@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize("keys", [range(500), range(550), list(map(str, range(600)))], ids=len)
def test_random_rows_give_the_multiset_difference(keys, repeats):
    dice, keys = random.Random(1), [*keys, None]

    def rows():
        chosen = (dice.choices if repeats else dice.sample)(keys, k=501)
        texts, numbers = (dice.choices(each, k=501) for each in (["", "a", None], [0.0, None]))
        return pa.table({"key": sorted(chosen, key=str), "text": texts, "number": numbers})

    old, new = rows(), rows()
    changes = given(old, new, 37).read(key="key").read_all()
    assert_is_difference(changes, old.to_pylist(), new.to_pylist(), new.column_names)
    assert_updates_are_paired(changes, "key")


STRUCT = pa.struct({"a": pa.string(), "b": pa.string()})
DISTINCT = [
    pa.array([True, False, None]),
    pa.array([0.0, math.nan, math.inf, 5e-324, None]),
    pa.array([0.5, math.nan, None], pa.float32()),
    pa.array([2**64 - 1, 0, None], pa.uint64()),
    pa.array(["a", "A", "a ", "", None], pa.large_string()),
    pa.array([b"\0", b"\0\0", b"\xff", b"", None]),
    pa.array(["x" * 127, "x" * 128, "x" * 5000, "x" * 4999 + "y", None]),
    pa.array([Decimal("1e-10"), Decimal(0), None], pa.decimal128(38, 10)),
    pa.array([Decimal(10**50), Decimal(0), None], pa.decimal256(60, 0)),
    pa.array([1, 2, None], pa.timestamp("ns", "Asia/Tokyo")),
    pa.array([date.min, date.max, None]),
    pa.array([time.min, time.max, None]),
    pa.array([uuid.UUID(int=1).bytes, uuid.UUID(int=2).bytes, None], pa.uuid()),
    pa.array(["a", "b", None]).dictionary_encode(),
    pa.array([[], [None], [""], ["", ""], ["a", "b"], ["b", "a"], ["ab"], ["1:a"], ["-"], None]),
    pa.array([[[1], [2]], [[1, 2]], [[12]], [[]], [None], [], None]),
    pa.array([[math.nan], [0.0], None]),
    pa.array([[Decimal(1)], [Decimal(2)], [None]]),
    pa.array([{"a": "x", "b": ""}, {"a": "", "b": "x"}, {"a": "x"}, {}, None], STRUCT),
    pa.array(
        [[("a", 1)], [("a", None)], [("a", 1), ("b", 1)], [], None], pa.map_("string", "int8")
    ),
]


@pytest.mark.parametrize("values", DISTINCT, ids=lambda values: str(values.type))
def test_values_cancel_only_themselves_and_keep_their_type(values):
    # Each value leaves once. It comes back once under its own tag, and once under every other.
    count = range(len(values))
    old = pa.table({"tag": list(count), "value": values})
    tags, picks = zip(*((tag, pick) for tag in count for pick in count), strict=True)
    new = pa.table({"tag": tags, "value": values.take(list(picks))})
    changes = given(old, new).read().read_all()
    expected = new.filter([tag != pick for tag, pick in zip(tags, picks, strict=True)])
    assert changes.schema.field("value").type == values.type
    assert set(changes["_change_type"].to_pylist()) == {"insert"}
    assert repr(changes.drop_columns("_change_type").to_pylist()) == repr(expected.to_pylist())


def test_the_sign_of_zero_or_nan_and_the_order_of_a_map_are_no_change():
    def rows(zero, nan, entries):
        mapped = pa.array([entries], pa.map_("string", "int8"))
        return {"zero": [zero], "nan": [nan], "nested": [[zero, nan]], "map": mapped}

    entries = [("a", 1), ("b", 2)]
    assert net(rows(0.0, math.nan, entries), rows(-0.0, -math.nan, entries[::-1])) == []


def test_a_key_pairs_only_its_one_delete_with_its_one_insert():
    old = {"id": [1, 2, 2, 3, None], "v": [0, 0, 1, 0, 0]}
    new = {"id": [1, 2, 2, 4, None], "v": [5, 5, 6, 5, 5]}
    assert [(id, type) for id, _, type in net(old, new, key="id")] == [
        (1, "update_preimage"),
        (2, "delete"),
        (2, "delete"),
        (3, "delete"),
        (None, "update_preimage"),
        (1, "update_postimage"),
        (2, "insert"),
        (2, "insert"),
        (4, "insert"),
        (None, "update_postimage"),
    ]


def test_columns_that_differ_only_in_case_or_look_like_sql_stay_apart():
    old = {"id": [1], "ID": [1], 'a"; --.b': [1], "row": [1], "side": [1]}
    new = old | {"id": [2]}
    assert [row[-1] for row in net(old, new, key="id")] == ["delete", "insert"]
    assert [row[-1] for row in net(old, new, key=["ID", 'a"; --.b', "ROW", "ID"])] == [
        "update_preimage",
        "update_postimage",
    ]
    with pytest.raises(ConfigError, match="no key column 'Id'"):
        net(old, new, key="Id")


def test_a_column_named_like_ours_gives_way(caplog):
    rows = {"_Change_Type": ["a"], "_source_change_type": ["b"], "_commit_version": ["c"]}
    (row,) = given(pa.table(rows).slice(0, 0), rows).read().read_all().to_pylist()
    assert row == {
        "_source_source_Change_Type": "a",
        "_source_change_type": "b",
        "_commit_version": "c",
        "_change_type": "insert",
    }
    assert "_Change_Type is given as" in caplog.text


def test_a_failure_midway_gives_no_row_and_names_the_table():
    def batches():
        yield Side.ADDED, pa.record_batch({"n": [1, 2]})
        raise OSError("the disk went away")

    reader = Given(pa.schema({"n": pa.int64()}), batches())
    with pytest.raises(TableError, match=r"file:///given: .*the disk went away"):
        reader.read().read_next_batch()
    assert reader.closed


def test_a_stream_that_is_dropped_half_read_leaves_nothing_behind(tmp_path, monkeypatch, place):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    reader = given({"n": range(10)}, {"n": range(5, 15)})
    stream = reader.read()
    stream.read_next_batch()
    assert any(tmp_path.iterdir()) == (place == "on disk")
    del stream
    assert reader.closed
    assert not any(tmp_path.iterdir())


def test_a_temporary_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(netting, "IN_MEMORY_ROWS", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(ChangeSetError, match=r"temporary folder.*TMPDIR"):
        net({"n": [1]}, {"n": [2]})


def test_a_feed_with_an_unknown_change_type_is_refused():
    with pytest.raises(ChangeSetError, match="unknown _change_type"):
        split_feed(pa.record_batch({"n": [1, 2]}), pa.array(["insert", "upsert"]))
