"""From events to change sets, and from change sets to the libraries that read them."""

import shutil
import subprocess
import sys
from itertools import permutations

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from msgspec.structs import replace

from tablewatch import ChangeSet, ChangeSetError, ConfigError, Event, GroupEvent, Watch
from tablewatch.plugin import Format, Plugins, hookimpl


def event(sequence, previous, version, change="new_version", **fields):
    defaults = {"table": "file:///t", "format": "delta", "table_id": "a", "previous_table_id": "a"}
    return Event(
        change=change,
        sequence=sequence,
        previous_version=previous,
        version=version,
        dedup_id=f"{version}",
        **defaults | fields,
    )


def span(*events, **options):
    changes = ChangeSet.from_events(events, **options)
    return changes.from_version, changes.to_version


def ids(changes):
    return sorted(pa.table(changes)["id"].to_pylist())


def test_a_watchs_events_read_as_the_table_and_then_its_changes(orders, tmp_path):
    events = []
    with Watch(orders, state=tmp_path / "state.db") as watch:
        watch.poll(events.append)
        write_deltalake(orders, pa.table({"id": [5], "status": ["new"]}), mode="append")
        watch.poll(events.append)
    first, second = (ChangeSet.from_event(each.to_dict()) for each in events)
    assert (first.is_full, ids(first)) == (True, [1, 2, 3, 4])
    assert (second.is_full, ids(second)) == (False, [5])
    assert ids(ChangeSet.from_events(events)) == [1, 2, 3, 4, 5]


def test_a_recreated_table_is_refused_and_can_be_reloaded(orders, tmp_path):
    events, earlier = [], ChangeSet.between(orders, 0, 1)
    with Watch(orders, state=tmp_path / "state.db") as watch:
        watch.poll(events.append)
        shutil.rmtree(orders)
        for id in range(4):
            write_deltalake(orders, pa.table({"id": [id]}), mode="append")
        watch.poll(events.append)
    announced = ChangeSet.from_json(ChangeSet.from_event(events[1]).to_json())
    for changes in (announced, earlier, earlier.full()):
        with pytest.raises(ChangeSetError, match=r"recreated \(its id was.*--full"):
            changes.read()
    assert ids(announced.full()) == [0, 1, 2, 3]


def test_events_join_in_any_order_and_with_duplicates():
    events = [event(1, "3", "4"), event(2, "4", "7"), event(2, "4", "7"), event(3, "7", "9")]
    assert {span(*order) for order in permutations(events)} == {("3", "9")}


def test_a_rollback_that_returns_to_a_version_still_joins():
    events = [event(1, "A", "B"), event(2, "B", "A", "rollback"), event(3, "A", "C")]
    assert {span(*order) for order in permutations(events)} == {("A", "C")}


def test_events_with_a_hole_between_them_are_refused():
    with pytest.raises(ChangeSetError, match="ends at version 4, and the next starts after 7"):
        span(event(1, "3", "4"), event(3, "7", "9"))


def test_an_enrollment_starts_afresh_unless_it_only_came_late():
    change = event(5, "7", "8", timestamp="2026-03-02T00:00:00.000Z")
    assert span(change, event(1, None, "9", "enrollment")) == (None, "9")
    assert span(event(2, "3", "4"), event(1, None, "3", "enrollment")) == (None, "4")
    with pytest.raises(ChangeSetError, match="do not chain"):
        span(change, event(1, None, "3", "enrollment", timestamp="2026-03-01T00:00:00.000Z"))


@pytest.mark.parametrize("change", ["recreated", "reshuffled"])
def test_a_break_among_the_events_asks_for_a_reload_unless_all_is_read_anyway(change):
    events = [event(2, "3", "0", change), event(3, "0", "5")]
    assert change in ChangeSet.from_events(events).reload_reason
    assert not ChangeSet.from_events([event(1, None, "3", "enrollment"), *events]).reload_reason


def test_a_gap_is_read_if_the_log_still_reaches_back(orders):
    gap = event(2, "0", "1", table=orders.as_uri(), table_id=None, history_gap=True)
    assert ids(ChangeSet.from_event(gap)) == [4]


def test_a_null_version_is_the_table_without_rows(orders):
    emptied = ChangeSet.from_event(event(2, "0", None, table=orders.as_uri(), table_id=None))
    for per_commit in (False, True):
        rows = emptied.read(per_commit=per_commit).read_all()
        assert rows["_change_type"].to_pylist() == ["delete"] * 3
    assert ids(emptied.full()) == []


def test_a_groups_member_is_picked_by_any_spelling(orders, tmp_path):
    events = (event(1, "0", "1", table=(tmp_path / "a").as_uri()), event(1, "5", "6"))
    versions = {each.table: each.version for each in events} | {orders.as_uri(): "2"}
    group = GroupEvent(name="g", sequence=1, dedup_id="g", events=events, versions=versions)
    assert span(group.to_dict(), table=f"{tmp_path}/a/") == ("0", "1")
    assert ids(ChangeSet.from_event(group, table=orders)) == []
    with pytest.raises(ConfigError, match="about 2 tables"):
        span(group)
    with pytest.raises(ConfigError, match="none of the events"):
        span(group, table="/other")


@pytest.mark.parametrize("events", [[], ["text"], [{"change": "new_version"}]])
def test_what_is_no_event_is_refused(events):
    with pytest.raises(ConfigError, match="event"):
        ChangeSet.from_events(events)


def test_the_head_is_fixed_when_the_change_set_is_made(orders):
    changes = ChangeSet.between(orders, 2)
    write_deltalake(orders, pa.table({"id": [5], "status": ["new"]}), mode="append")
    assert ids(changes) == []
    assert ids(replace(changes, to_version="3")) == [5]


def test_duckdb_polars_and_pandas_take_it_directly(orders):
    changes = ChangeSet.between(orders, 1)
    expected = [(1, "new", "delete"), (1, "paid", "insert")]
    assert duckdb.sql("FROM changes").fetchall() == expected
    assert pl.DataFrame(changes).rows() == expected
    assert list(pd.DataFrame.from_arrow(changes).itertuples(index=False)) == expected
    assert duckdb.from_arrow(changes.read(key="id")).fetchall()[1][2] == "update_postimage"


def test_a_format_without_a_change_reader_says_that_it_reads_no_rows():
    class WatchOnly:
        @hookimpl
        def tablewatch_history_reader(self):
            return Format("plain", open=None)

    changes = ChangeSet.from_event(event(1, "0", "1", format="plain"))
    with pytest.raises(ChangeSetError, match="the plain plugin watches tables but reads no rows"):
        changes.read(plugins=Plugins(WatchOnly(), installed=False))


def test_a_reference_needs_no_heavy_library_and_reading_says_what_to_install(orders):
    script = f"""
import sys
sys.modules.update(pyarrow=None, duckdb=None, deltalake=None)
from tablewatch import ChangeSet, PluginError
try:
    ChangeSet.from_json(ChangeSet.between({str(orders)!r}, 0).to_json()).read()
except PluginError as error:
    print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "Install tablewatch[changes]" in printed


def test_events_of_two_tables_do_not_chain_though_their_versions_meet():
    other = event(2, "1", "2", table_id="b", previous_table_id="b")
    with pytest.raises(ChangeSetError, match="do not chain"):
        ChangeSet.from_events([event(1, "0", "1"), other])
