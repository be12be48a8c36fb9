"""The route through a SQL warehouse: what it costs, and what it survives."""

import os
import threading
import time

import pyarrow as pa
import pytest

from tablewatch_delta import DatabricksDeltaTableError
from tests.support.watching import accept, poll

pytestmark = pytest.mark.databricks

TABLE = "`main`.`sales`.`orders`"
USUAL_POLL = [f"DESCRIBE HISTORY {TABLE} LIMIT 50", f"DESCRIBE DETAIL {TABLE}"]


@pytest.fixture
def warehouse(workspace):
    return workspace.warehouse


@pytest.fixture
def enroll(workspace, orders, watch):
    def enroll(timeout="1m", **policy):
        watching = watch(workspace.url(warehouse="analytics", timeout=timeout), **policy)
        poll(watching)
        workspace.warehouse.queries.clear()
        return watching

    return enroll


def limits(warehouse):
    return [int(each.split()[-1]) for each in warehouse.queries if "HISTORY" in each]


def before_query(warehouse, number, action):
    """Act once, just before the query with that number is answered."""
    warehouse.before_query = lambda _: len(warehouse.queries) == number and action()


@pytest.mark.parametrize("commits", [0, 1, 300])
def test_a_usual_poll_is_two_queries_in_one_closed_session(warehouse, orders, enroll, commits):
    watching = enroll()
    orders.write(commits)
    opened = warehouse.sessions_opened
    assert poll(watching) == ([f"new_version 0->{commits}"] if commits else [])
    assert warehouse.queries == USUAL_POLL
    assert (warehouse.sessions_opened - opened, warehouse.sessions) == (1, set())


def test_enrollment_reads_one_page_of_a_long_history(workspace, warehouse, orders, watch):
    orders.write(120)
    url = workspace.url(http_path="/sql/1.0/warehouses/abc123")
    assert poll(watch(url)) == ["enrollment ->120"]
    assert limits(warehouse) == [50]
    assert not [each for each in workspace.requests if "/api/" in each]


def test_data_behind_maintenance_is_found_without_reading_the_rest(warehouse, orders, enroll):
    watching = enroll()
    orders.write(400)
    orders.optimize(70)
    assert poll(watching) == ["new_version 0->400"]
    assert limits(warehouse) == [50, 250]


@pytest.mark.parametrize(("limit", "pages"), [(5, [6]), (80, [50, 81])])
def test_the_scan_limit_bounds_the_rows_and_gives_a_gap(warehouse, orders, enroll, limit, pages):
    watching = enroll(scan_limit=limit)
    orders.write()
    orders.optimize(100)
    assert poll(watching) == ["new_version 0->101 gap"]
    assert limits(warehouse) == pages


@pytest.mark.parametrize("count", [49, 50, 51, 120])
def test_maintenance_alone_fires_nothing_however_long(orders, enroll, count):
    watching = enroll()
    orders.optimize(count)
    assert poll(watching) == []


def test_expiry_behind_a_page_of_maintenance_is_a_gap(orders, enroll):
    watching = enroll()
    orders.write(3)
    orders.optimize(70)
    orders.expire(5)
    assert poll(watching) == ["new_version 0->73 gap"]


@pytest.mark.parametrize(("expired", "gap"), [(0, ""), (5, " gap")])
def test_a_checkpoint_old_enough_to_expire_is_looked_for(orders, enroll, expired, gap):
    os.utime(orders.file(0), (1e9, 1e9))
    watching = enroll()
    orders.write(70)
    orders.expire(expired)
    assert poll(watching) == [f"new_version 0->70{gap}"]


def test_every_commit_of_a_backlog_is_published_in_order(orders, enroll):
    watching = enroll(every_commit=True)
    orders.write(130)
    assert [int(each.version) for each in watching.poll(accept)] == list(range(1, 131))


def test_commits_that_land_between_pages_are_left_for_the_next_poll(warehouse, orders, enroll):
    watching = enroll()
    orders.write()
    orders.optimize(70)
    before_query(warehouse, 3, lambda: orders.write(5))
    assert poll(watching) == ["new_version 0->1"]
    assert poll(watching) == ["new_version 1->76"]


@pytest.mark.parametrize("query", [1, 2, 3])
@pytest.mark.parametrize("enrolled", [True, False])
def test_an_event_never_mixes_two_tables(workspace, warehouse, orders, watch, query, enrolled):
    watching, old = watch(workspace.url(warehouse="analytics")), orders.id
    if enrolled:
        poll(watching)
        warehouse.queries.clear()
    orders.write(2)

    def recreate():
        orders.recreate()
        orders.write(7)

    before_query(warehouse, query, recreate)
    events = watching.poll(accept) + watching.poll(accept)
    assert {(each.table_id, each.version) for each in events} <= {(old, "2"), (orders.id, "7")}
    assert events[-1].table_id == orders.id != old
    assert events[-1].change == ("recreated" if enrolled else "enrollment")


def test_a_recreation_between_pages_fails_the_poll_and_loses_nothing(warehouse, orders, enroll):
    watching = enroll()
    orders.optimize(70)
    before_query(warehouse, 3, orders.recreate)
    with pytest.raises(DatabricksDeltaTableError, match="recreated while it was read"):
        poll(watching)
    assert poll(watching) == ["recreated 0->0"]


@pytest.mark.parametrize("as_json", [False, True])
def test_columns_are_read_by_name_in_any_encoding(warehouse, orders, enroll, as_json):
    watching = enroll()
    warehouse.nested_as_json = as_json
    warehouse.reshape = lambda rows: rows.select(rows.column_names[::-1]).add_column(
        0, "clusterByAuto", pa.array([False] * len(rows))
    )
    orders.write()
    zeros = dict.fromkeys(["numDeletedRows", "numAddedFiles", "numRemovedFiles"], 0)
    orders.commit({"commitInfo": {"operation": "DELETE", "operationMetrics": zeros}})
    assert poll(watching) == ["new_version 0->1"]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("[DELTA_MISSING_DELTA_TABLE] `t` is not Delta. SQLSTATE: 42P01", "not a Delta table"),
        ("[DELTA_TABLE_NOT_FOUND] No `t`. SQLSTATE: 42P01", "does not exist"),
        ("DESCRIBE HISTORY is only supported for Delta tables.", "not a Delta table"),
        ("PERMISSION_DENIED: User does not have USE SCHEMA", "lack the rights"),
        ("[STREAMING_TABLE_OPERATION_NOT_ALLOWED.X] No.", "streaming table"),
        ("[TABLE_OR_VIEW_NOT_FOUND] `not ready` cannot be found.", "does not exist"),
        ("[INTERNAL_ERROR] Something else.", "query failed.*Something else"),
    ],
)
def test_an_error_is_read_by_its_class_and_not_retried(warehouse, enroll, message, expected):
    from tests.databricks.loopback.tables import SqlError

    def refuse():
        raise SqlError(message)

    watching = enroll()
    before_query(warehouse, 1, refuse)
    with pytest.raises(DatabricksDeltaTableError, match=expected):
        poll(watching)


def test_the_newest_commits_are_listed_without_reading_the_rest(warehouse, orders, enroll):
    reader = enroll().table.reader
    orders.write(100)
    assert [each.version for each in reader.read(None).commits[-60:]] == list(
        map(str, range(41, 101))
    )
    assert limits(warehouse) == [50, 60]


def test_an_empty_history_is_an_error_and_not_no_change(warehouse, enroll):
    watching = enroll()
    warehouse.reshape = lambda rows: rows.slice(0, 0)
    with pytest.raises(DatabricksDeltaTableError, match="gave no row"):
        poll(watching)


@pytest.mark.parametrize(
    "faults", [[429, 503, 429], [None, 502], [None, "drop"], [None, None, "drop"]], ids=str
)
def test_throttling_and_dead_connections_are_retried(workspace, orders, enroll, faults):
    watching = enroll()
    orders.write()
    workspace.faults["/sql/"] = left = list(faults)
    assert poll(watching) == ["new_version 0->1"]
    assert left == []


def test_a_session_that_dies_between_queries_is_replaced(warehouse, orders, enroll):
    watching = enroll()
    orders.write()
    before_query(warehouse, 1, warehouse.sessions.clear)
    assert poll(watching) == ["new_version 0->1"]


def test_a_warehouse_that_starts_is_waited_for(warehouse, orders, enroll):
    from tests.databricks.loopback.tables import SqlError

    def refuse():
        raise SqlError("The SQL warehouse is not ready to accept connections (state: STARTING)")

    watching = enroll()
    orders.write()
    before_query(warehouse, 1, refuse)
    warehouse.starting = True
    threading.Timer(0.3, setattr, (warehouse, "starting", False)).start()
    assert poll(watching) == ["new_version 0->1"]


@pytest.mark.parametrize("trouble", ["queued", "unavailable"])
def test_the_wait_ends_at_the_deadline(workspace, warehouse, orders, enroll, trouble):
    watching = enroll(timeout="2s")
    orders.write()
    warehouse.starting = trouble == "queued"
    workspace.faults["/sql/"] = [503] * 1000 * (trouble == "unavailable")
    start = time.monotonic()
    with pytest.raises(DatabricksDeltaTableError, match="analytics gave no answer within 2 s"):
        poll(watching)
    assert time.monotonic() - start < 30
    assert bool(warehouse.cancelled) == warehouse.starting
    warehouse.starting, workspace.faults = False, {}
    assert poll(watching) == ["new_version 0->1"]


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ({"warehouse": "analytic"}, "no SQL warehouse named 'analytic'.*analytics, finance"),
        ({"http_path": "/sql/1.0/warehouses/gone"}, "cannot be used .HTTP 404.*CAN USE"),
    ],
)
def test_a_wrong_warehouse_fails_at_once(workspace, orders, watch, route, message):
    with pytest.raises(DatabricksDeltaTableError, match=message):
        poll(watch(workspace.url(**route)))
    assert len(workspace.requests) == 2
