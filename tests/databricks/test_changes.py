"""Changed rows of Unity Catalog tables, against the difference of deltalake's own reads."""

import functools
import itertools
import re
import uuid
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import ChangeSet, ChangeSetError, Table
from tablewatch_delta import DatabricksDeltaTableError
from tests.support.watching import accept

pytestmark = pytest.mark.databricks

FEED = {"delta.enableChangeDataFeed": "true"}
WAREHOUSE = {"warehouse": "analytics"}


def rows(*ids, **more):
    return pa.table(
        {
            "id": list(ids),
            "amount": pa.array([Decimal("1.50")] * len(ids), pa.decimal128(9, 2)),
            "at": [datetime(2026, 3, 1, tzinfo=UTC)] * len(ids),
            **more,
        }
    )


@pytest.fixture
def path(workspace, tmp_path):
    """Versions 0 to 4: write, append, update, compact, delete."""
    path = tmp_path / "orders"
    write_deltalake(path, rows(1, 2, 2), configuration=FEED)
    write_deltalake(path, rows(3), mode="append")
    DeltaTable(path).update({"amount": "9.25"}, predicate="id = 1")
    DeltaTable(path).optimize.compact()
    DeltaTable(path).delete("id = 3")
    workspace.register(path)
    return path


def read(workspace, route, start, end, **options):
    with Table(workspace.url(**route)) as table:
        changes = ChangeSet.between(table, start, end)
    return changes.read(options=route, **options).read_all()


def brief(table, *columns):
    return sorted(tuple(row.values()) for row in table.select(columns).to_pylist())


def test_changes_are_the_difference_between_any_two_versions(workspace, path, route):
    @functools.cache
    def at(version):
        if version is None:
            return Counter()
        table = workspace.tables["main", "sales", "orders"].rows(version)
        return Counter(brief(table, "id", "amount", "at"))

    for start, end in [*itertools.combinations([None, 0, 2, 4], 2), (2, 2)]:
        expected = [(*row, "insert") for row in (at(end) - at(start)).elements()]
        expected += [(*row, "delete") for row in (at(start) - at(end)).elements()]
        found = read(workspace, route, start, end)
        assert brief(found, *found.column_names) == sorted(expected), (start, end)
        assert found.schema.field("at").type == pa.timestamp("us", "UTC")


def test_an_event_leads_to_its_updates(workspace, path, route, watch):
    [event] = watch(workspace.url(**route), baseline=1).poll(accept)
    found = ChangeSet.from_event(event).read(key="id", options=route).read_all()
    assert brief(found, "id", "_change_type") == [
        (1, "update_postimage"),
        (1, "update_preimage"),
        (3, "delete"),
    ]


def test_per_commit_changes_leave_out_maintenance_and_fill_added_columns(workspace, path, route):
    write_deltalake(path, rows(5, note=["new"]), mode="append", schema_mode="merge")
    found = read(workspace, route, 2, 5, per_commit=True)
    assert brief(found, "_commit_version", "id", "note", "_change_type") == [
        ("4", 3, None, "delete"),
        ("5", 5, "new", "insert"),
    ]
    assert found["_commit_timestamp"].null_count == 0


def test_rows_are_read_from_a_commit_whose_metrics_wrongly_say_zero(workspace, path, route):
    commit = path / "_delta_log" / f"{4:020}.json"
    commit.write_text(re.sub(r'("num_\w+":)\d+', r"\g<1>0", commit.read_text()))
    found = read(workspace, route, 3, 4, per_commit=True)
    assert brief(found, "id", "_change_type") == [(3, "delete")]


def test_rows_have_the_columns_of_the_last_version_of_the_range(workspace, path, route):
    write_deltalake(path, rows(5, note=["new"]), mode="append", schema_mode="merge")
    assert read(workspace, route, 0, 1).column_names == ["id", "amount", "at", "_change_type"]


def test_a_summary_says_what_its_route_can_prove(workspace, path, route):
    def summary(start, end):
        changes = ChangeSet.between(workspace.url(**route), start, end)
        found = changes.summary("id", options=route)
        return found["net_rows"], found["files_added"], found["partitions"], found["bounds"]["id"]

    assert summary(2, 3) == (0, 0, [], {"min": None, "max": None})
    if route:
        assert [summary(0, 1), summary(3, 4)] == [(1, 1, None, None), (None,) * 4]
    else:
        assert summary(0, 1) == (1, 1, [{}], {"min": 3, "max": 3})
        assert summary(3, 4) == (-1, 1, [{}], {"min": 1, "max": 3})


def test_history_has_times_and_the_rows_of_appends(workspace, path, route):
    with Table(workspace.url(**route)) as table:
        commits = table.history().commits
        assert table.reader.locate_time(commits[2].timestamp).version == "2"
    assert [commit.net_rows for commit in commits[1:]] == [1, None, 0, None]


def test_another_table_under_the_name_is_refused(workspace, path, route, tmp_path):
    changes = ChangeSet.between(workspace.url(**route), 0, 1)
    for _ in range(2):
        write_deltalake(tmp_path / "new", rows(7), mode="append", configuration=FEED)
    workspace.register(tmp_path / "new")
    with pytest.raises(ChangeSetError, match="id"):
        changes.read(options=route).read_all()


@pytest.mark.parametrize("per_commit", [False, True])
def test_an_expired_start_offers_the_reload(workspace, path, route, per_commit):
    DeltaTable(path).create_checkpoint()
    for version in range(3):
        (path / "_delta_log" / f"{version:020}.json").unlink()
    with pytest.raises(ChangeSetError, match=r"expired.*--full"):
        read(workspace, route, 0, 4, per_commit=per_commit)


def test_without_the_feed_only_storage_gives_changes(workspace, tmp_path):
    for each in (1, 2):
        write_deltalake(tmp_path / "plain", rows(each), mode="append")
    workspace.register(tmp_path / "plain")
    assert brief(read(workspace, {}, 0, 1), "id") == [(2,)]
    with pytest.raises(ChangeSetError, match=r"enableChangeDataFeed.*--full"):
        read(workspace, WAREHOUSE, 0, 1)
    assert brief(read(workspace, WAREHOUSE, None, 1), "id") == [(1,), (2,)]


def test_rows_of_unpublished_commits_are_read(workspace, path):
    log, table = path / "_delta_log", workspace.tables["main", "sales", "orders"]
    features = '"readerFeatures":["catalogManaged"],"writerFeatures":["catalogManaged"]'
    with open(log / f"{3:020}.json", "a") as commit:
        commit.write(f'\n{{"protocol":{{"minReaderVersion":3,"minWriterVersion":7,{features}}}}}')
    (log / "_staged_commits").mkdir()
    staged = (log / f"{4:020}.json").rename(log / f"_staged_commits/{4:020}.{uuid.uuid4()}.json")
    table.staged, table.latest_version = [staged], 4
    assert brief(read(workspace, {}, 3, None), "id", "_change_type") == [(3, "delete")]


def test_the_name_stays_text_inside_table_changes(workspace, path):
    name = ("main", "sales", "it's `a\\b`")
    workspace.register(path, name)
    changes = ChangeSet.between(workspace.url(name, **WAREHOUSE), 0, 1)
    assert brief(changes.read(options=WAREHOUSE).read_all(), "id") == [(3,)]


def test_a_recreation_during_the_query_gives_no_rows(workspace, path, tmp_path):
    for _ in range(2):
        write_deltalake(tmp_path / "new", rows(7), mode="append", configuration=FEED)
    workspace.warehouse.before_query = lambda query: (
        "table_changes" in query and workspace.register(tmp_path / "new")
    )
    with pytest.raises(DatabricksDeltaTableError, match="recreated while it was read"):
        read(workspace, WAREHOUSE, 0, 1)


def test_a_column_that_the_feed_has_lost_is_not_read_as_null(workspace, path):
    workspace.warehouse.reshape = lambda rows: (
        rows.drop_columns("amount") if "_change_type" in rows.column_names else rows
    )
    for per_commit in (False, True):
        with pytest.raises(ChangeSetError, match="no longer has the column 'amount'"):
            read(workspace, WAREHOUSE, 0, 2, per_commit=per_commit)


@pytest.mark.parametrize("ending", ["whole", "abandoned", "lost"])
def test_a_long_result_is_streamed_whole_or_fails(workspace, tmp_path, ending):
    write_deltalake(tmp_path / "long", pa.table({"id": range(150_000)}))
    workspace.register(tmp_path / "long")
    stream = ChangeSet.between(workspace.url(**WAREHOUSE), None).read(options=WAREHOUSE)
    first = len(stream.read_next_batch())
    if ending == "whole":
        assert first + len(stream.read_all()) == 150_000
    elif ending == "lost":
        workspace.warehouse.lose_results()
        with pytest.raises(DatabricksDeltaTableError, match="query failed"):
            stream.read_all()
    del stream
    assert not workspace.warehouse.sessions
