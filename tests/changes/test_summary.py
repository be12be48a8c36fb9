"""Summaries on events, and how core joins what splits say. The formats test their own."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tablewatch import ChangeSet, Checkpoint, Event, Watch
from tablewatch._rows.summary import as_json
from tablewatch.rows import Plan, Side, Split, Summary
from tests.support.cli import json_lines

UNKNOWN = dict.fromkeys(["net_rows", "files_added", "files_removed", "partitions", "columns"])


def append(table, day, *ids):
    rows = pa.table({"day": [day] * len(ids), "id": ids})
    write_deltalake(table, rows, partition_by=["day"], mode="append")


@pytest.fixture
def table(tmp_path):
    append(tmp_path / "t", "a", 1)
    return tmp_path / "t"


def watching(table, **policy):
    return Watch(table, state=table.with_name("state.db"), baseline="0", **policy)


def test_a_held_event_covers_all_that_it_merged(table):
    now = [datetime.now(UTC)]
    with watching(table, by="id", quiet_period="1m", clock=lambda: now[0]) as watch:
        for day, id in [("c", 5), ("b", 9)]:
            append(table, day, id)
            assert watch.poll(print) == []
        now[0] += timedelta(minutes=2)
        (event,) = watch.poll(print)
    assert event.summary == {
        "net_rows": 2,
        "files_added": 2,
        "files_removed": 0,
        "partitions": [{"day": "b"}, {"day": "c"}],
        "bounds": {"id": {"min": 5, "max": 9}},
        "columns": {"added": [], "dropped": [], "renamed": {}, "retyped": []},
    }
    assert json_lines("changes", table, "--from", 0, "--by", "id") == [event.summary]
    assert ChangeSet.from_event(event).summary("id") == event.summary
    assert {event} == {Event.from_dict(json.loads(event.to_json()))}


def test_a_redelivery_has_the_same_summary_though_the_table_is_gone(table):
    append(table, "b", 2)
    seen = []
    with watching(table, summary=True) as watch, pytest.raises(ZeroDivisionError):
        watch.poll(lambda event: seen.append(event) or 1 / 0)
    shutil.rmtree(table)
    append(table, "z", 9)
    with watching(table, summary=True) as watch:
        assert Checkpoint.from_dict(watch.checkpoint().to_dict()).pending == tuple(seen)
        again, recreated = watch.poll(print)
    assert [again] == seen
    assert again.summary["partitions"] == [{"day": "b"}]
    assert recreated.summary == UNKNOWN | {"bounds": {}}


def test_an_event_has_no_summary_unless_it_is_asked_for(table):
    append(table, "b", 2)
    with watching(table) as watch:
        (event,) = watch.poll(print)
    assert event.summary is None
    assert "summary" not in json.loads(event.to_json())


def test_an_unknown_column_costs_only_its_bounds(table, caplog):
    append(table, "b", 2)
    with watching(table, by="price") as watch:
        (event,) = watch.poll(print)
    assert (event.summary["net_rows"], event.summary["bounds"]) == (1, {"price": None})
    assert "no column 'price'" in caplog.text


def test_a_summary_that_cannot_be_made_holds_nothing_back(table, monkeypatch):
    append(table, "b", 2)
    monkeypatch.setattr("tablewatch._changes.summary.closing", lambda reader: 1 / 0)
    with watching(table, summary=True) as watch:
        assert [event.summary for event in watch.poll(print)] == [UNKNOWN | {"bounds": {}}]


def joined(type, *pairs):
    splits = [Split((), (Side.ADDED,), bounds={"c": pair} if pair else {}) for pair in pairs]
    return as_json(Summary.of(Plan(None, pa.schema([("c", type)]), splits), ["c"]), ["c"])[
        "bounds"
    ]["c"]


@pytest.mark.parametrize(
    ("type", "low", "high"),
    [
        (pa.decimal128(5, 2), "9.50", "10.00"),
        (pa.string(), "10.00", "9.50"),
        (pa.float64(), "-Infinity", 1.5),
        (pa.binary(), "AA==", "/w=="),
        (pa.date32(), "9999-12-31", "10000-01-01"),
        (pa.timestamp("us", "UTC"), "-0002-01-01T00:00:00.000000Z", "-0001-01-01T00:00:00.000000Z"),
    ],
)
def test_bounds_are_joined_by_their_type_and_not_their_spelling(type, low, high):
    assert joined(type, (high, high), (None, None), (low, low)) == {"min": low, "max": high}
    assert joined(type, (low, high), None) is None


def test_what_is_too_large_for_an_event_is_unknown():
    def partitions(count, width=1):
        given = [{"p": f"{number:0{width}}"} for number in range(count)] * 2
        return as_json(Summary(partitions=given), ())["partitions"]

    assert len(partitions(1000)) == 1000
    assert partitions(1001) is partitions(100, width=400) is None
    assert joined(pa.string(), ("a", "z" * 3000)) is None
