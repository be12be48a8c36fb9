"""What holds whichever way a table is reached."""

import shutil

import pytest

from tablewatch import Table, TableNotFoundError
from tablewatch_delta import DatabricksDeltaTableError
from tests.support import cli
from tests.support.delta import Log, add, info
from tests.support.watching import accept, poll

pytestmark = pytest.mark.databricks


def test_data_fires_and_maintenance_does_not(workspace, orders, route, watch):
    watching = watch(workspace.url(**route))
    assert poll(watching) == ["enrollment ->0"]
    assert poll(watching) == []
    orders.optimize()
    assert poll(watching) == []
    orders.write()
    orders.optimize()
    [event] = watching.poll(accept)
    assert (event.version, event.observed_version, event.operation) == ("2", "3", "WRITE")
    assert event.dedup_id == f"databricks://{workspace.host}/main/sales/orders@{orders.id}:2"
    assert event.location == workspace.tables["main", "sales", "orders"].location


def test_a_table_that_is_dropped_and_created_elsewhere_is_recreated(
    workspace, orders, route, watch, tmp_path
):
    watching = watch(workspace.url(**route))
    poll(watching)
    other = Log(tmp_path / "other")
    other.write(2)
    workspace.register(other.path)
    [event] = watching.poll(accept)
    assert (event.change, event.table_id, event.version) == ("recreated", other.id, "2")


def test_another_history_under_the_same_id_is_a_recreation(workspace, orders, route, watch):
    orders.write(operationMetrics={"numOutputRows": "1"})
    watching = watch(workspace.url(**route))
    poll(watching)
    orders.recreate(orders.id)
    orders.write(2, operationMetrics={"numOutputRows": "2"})
    assert poll(watching) == ["recreated 1->2"]


@pytest.mark.parametrize(("before", "expected"), [(1, "0->4"), (2, "0->4 gap")])
def test_expiry_is_a_gap_only_if_unseen_commits_went(
    workspace, orders, route, watch, before, expected
):
    watching = watch(workspace.url(**route))
    poll(watching)
    orders.write(4)
    orders.expire(before)
    assert poll(watching) == [f"new_version {expected}"]


def test_switching_routes_keeps_the_checkpoint_and_fires_nothing(workspace, orders, watch):
    sql, storage = watch(workspace.url(warehouse="analytics")), watch(workspace.url())
    assert poll(sql) == ["enrollment ->0"]
    assert poll(storage) + poll(sql) + poll(storage) == []
    orders.write()
    assert poll(sql) == ["new_version 0->1"]
    orders.write()
    assert poll(storage) == ["new_version 1->2"]
    orders.recreate()
    assert poll(sql) == ["recreated 2->0"]
    assert poll(storage) == []


def test_a_baseline_publishes_only_what_follows_it(workspace, orders, route, watch):
    orders.write(2)
    url = workspace.url(**route)
    assert poll(watch(url, name="old", baseline=1)) == ["new_version 1->2"]
    assert poll(watch(url, name="head", baseline=2)) == []
    assert poll(watch(url, name="future", baseline=9)) == []


def test_commits_can_be_ignored_by_job_and_user_metadata(workspace, orders, route, watch):
    ignored = {"ignored_writers": ["backfill*"], "ignored_user_metadata": ["skip"]}
    watching = watch(workspace.url(**route), **ignored)
    poll(watching)
    orders.commit(info("WRITE", job={"jobId": "7", "jobName": "backfill 2"}), add())
    orders.write(userMetadata="skip")
    assert poll(watching) == []


@pytest.mark.parametrize("table", ["my-table", "a`b", "x`; DROP TABLE y; --", "ünï?#%41:x'\\"])
def test_any_name_reaches_its_table(workspace, orders, route, watch, table):
    name = ("main", "sales", table.lower())
    workspace.register(orders.path, name)
    del workspace.tables["main", "sales", "orders"]
    assert poll(watch(workspace.url(("MAIN", "Sales", table), **route))) == ["enrollment ->0"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"type": "VIEW"}, "is a view.*tables that it reads"),
        ({"type": "MATERIALIZED_VIEW"}, "is a view"),
        ({"format": "PARQUET"}, "not a Delta table"),
        ({"readable": False}, "lack the rights.*Grant USE CATALOG"),
    ],
)
def test_what_cannot_be_watched_has_its_own_error(workspace, orders, route, watch, fields, message):
    enrolled = watch(workspace.url(**route))
    poll(enrolled)
    before = enrolled.checkpoint()
    workspace.register(orders.path, **fields)
    for each in (enrolled, watch(workspace.url(**route), name="new")):
        with pytest.raises(DatabricksDeltaTableError, match=f"main/sales/orders: .*{message}"):
            poll(each)
    assert enrolled.checkpoint() == before


def test_a_dropped_table_is_an_error_although_its_files_remain(workspace, orders, route, watch):
    watching = watch(workspace.url(**route))
    poll(watching)
    workspace.tables.clear()
    with pytest.raises(DatabricksDeltaTableError, match="does not exist") as caught:
        poll(watching)
    assert isinstance(caught.value, TableNotFoundError)


def test_copying_the_log_is_no_recreation(workspace, orders, route, watch, tmp_path):
    watching = watch(workspace.url(**route))
    poll(watching)
    workspace.register(shutil.copytree(orders.path, tmp_path / "copy", copy_function=shutil.copy))
    assert poll(watching) == []


def test_history_lists_all_that_is_retained(workspace, orders, route):
    orders.write(60)
    orders.optimize()
    orders.expire(3)
    with Table(workspace.url(**route)) as table:
        commits = table.history().commits
        assert table.describe().retention.days == 30
    assert [each.version for each in commits] == [str(each) for each in range(3, 62)]
    assert [each.kind for each in commits[-2:]] == ["data", "maintenance"]


def test_wildcards_find_the_delta_tables(workspace, orders):
    for name in ("orders_eu", "orders_us", "items"):
        workspace.register(orders.path, ("main", "sales", name))
    workspace.register(orders.path, ("main", "staging", "orders"))
    workspace.register(orders.path, ("main", "hr", "orders"))
    workspace.register(orders.path, ("main", "sales", "orders_view"), type="VIEW")
    workspace.register(orders.path, ("main", "sales", "orders_csv"), format="CSV")
    discover = Table(workspace.url()).plugins.part("history_reader", "delta").discover
    found = discover(f"databricks://{workspace.host}/main/s*/orders*", {})
    assert [url.partition("/main/")[2] for url in found] == [
        "sales/orders",
        "sales/orders_eu",
        "sales/orders_us",
        "staging/orders",
    ]


def test_the_command_line_reports_a_failure_in_one_line(workspace, orders, tmp_path):
    url, state = workspace.url(http_path="/sql/1.0/warehouses/abc123"), tmp_path / "state.db"
    workspace.tokens.clear()
    done = cli.run("watch", url, "--once", "--state", state, status=1)
    [line] = done.stderr.splitlines()
    assert "does not accept the credentials" in line
    assert "dummy" not in line
