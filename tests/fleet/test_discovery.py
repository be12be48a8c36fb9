import shutil

import pytest

from tablewatch import SinkError, TablewatchError
from tablewatch.plugin import find_tables
from tests.support import cli
from tests.support.delta import Log
from tests.support.fleet import Fleet
from tests.support.iceberg_catalogs import ROWS, append, sql_catalog
from tests.support.servers import wait_until

TABLES = ["a", "b_tmp", "été [1] 50%", "eu/c", "eu/de/d", ".trash/e", "a/inner"]


@pytest.mark.parametrize(
    ("pattern", "exclude", "found"),
    [
        ("lake/*", [], ["a", "b_tmp", "été [1] 50%"]),
        ("lake/*/", ["*_tmp", "lake/a"], ["été [1] 50%"]),
        ("lake/*[1]*", [], ["été [1] 50%"]),
        ("lake/*/*", [], ["eu/c"]),
        ("lake/**", [], ["a", "b_tmp", "été [1] 50%", "eu/c", "eu/de/d"]),
        ("lake/**/d", [], ["eu/de/d"]),
        ("lake/eu/**", ["de"], ["eu/c"]),
        ("lake/nothing*", [], []),
    ],
)
def test_a_pattern_finds_tables_and_nothing_else(fleet, tmp_path, pattern, exclude, found):
    for name in TABLES:
        Log(tmp_path / "lake" / name)
    (tmp_path / "lake/plain").mkdir()
    (tmp_path / "lake/notes.txt").touch()
    fleet.write(pattern, exclude=exclude)
    assert sorted(event.table for event in fleet.once()) == sorted(
        (tmp_path / "lake" / name).as_uri() for name in found
    )


def test_a_link_back_to_its_folder_finds_no_table_twice(fleet, tmp_path):
    Log(tmp_path / "lake/a")
    (tmp_path / "lake/loop").symlink_to(tmp_path / "lake")
    fleet.write("lake/**")
    assert len(fleet.once()) == 1


def test_a_missing_folder_is_an_error_and_not_an_empty_lake(fleet, caplog):
    fleet.write("lake/*")
    fleet.once(status=1)
    assert "lake/*: there is no such folder" in caplog.text


def test_a_tables_own_entry_wins_over_patterns_and_the_first_pattern_over_later(fleet, tmp_path):
    logs = [Log(tmp_path / "lake" / name) for name in ("a1", "a2", "b")]
    for each in logs:
        each.write(2)
    entries = [("lake/a*", 0), ("lake/*", 1), ("lake/a2", 2)]
    fleet.write(text="".join(f"[[watch]]\ntable='{t}'\nbaseline={v}\n" for t, v in entries))
    assert sorted((e.table, e.previous_version) for e in fleet.once()) == [
        (logs[0].path.as_uri(), "0"),
        (logs[2].path.as_uri(), "1"),
    ]


def test_tables_come_and_go_while_it_runs(fleet, tmp_path):
    first = Log(tmp_path / "lake/first")
    fleet.write("lake/*")
    with fleet.running() as service:
        fleet.sink.wait_for(first, 0)
        fleet.sink.wait_for(Log(tmp_path / "lake/second"), 0)
        shutil.rmtree(first.path)
        wait_until(lambda: first.path.as_uri() not in [job.url for job in service.jobs], "a drop")
        Log(tmp_path / "draft").path.rename(first.path)
        wait_until(lambda: fleet.sink.events[-1].change == "recreated", "its return")


def test_the_pending_event_of_a_deleted_table_is_still_delivered(fleet, tmp_path):
    def refuse(event):
        raise SinkError("down")

    table = Log(tmp_path / "lake/a")
    fleet.write("lake/*")
    fleet.sink.before = refuse
    fleet.once(status=1)
    shutil.rmtree(table.path)
    fleet.sink.before = lambda event: None
    assert [event.change for event in fleet.once(status=1)] == ["enrollment"]
    assert fleet.once() == []


def test_a_namespace_is_searched_through_its_catalog(fleet, tmp_path, monkeypatch):
    catalog = sql_catalog(tmp_path)
    for name in ("orders", "refunds", "orders_tmp"):
        append(catalog.create_table(f"sales.{name}", ROWS.schema))
    options = f"options.catalog.uri = '{catalog.properties['uri']}'"
    fleet.write("iceberg://lake/sales.*", exclude=["*_tmp"], text=options)
    assert sorted(event.table for event in fleet.once()) == [
        "iceberg://lake/sales.orders",
        "iceberg://lake/sales.refunds",
    ]


@pytest.mark.s3
def test_a_prefix_is_searched_in_an_object_store(log, bucket, s3_server):
    for name in ("sales/a", "sales/eu/b c", "other"):
        s3_server.upload(log.path, f"{bucket}/{name}")
    events = cli.json_lines("watch", "--once", f"{bucket}/sales/**")
    assert sorted(e["table"] for e in events) == [f"{bucket}/sales/a", f"{bucket}/sales/eu/b c"]
    assert [e["table"] for e in cli.json_lines("watch", "--once", f"{bucket}/*")] == [
        f"{bucket}/other"
    ]


@pytest.mark.parametrize("name", ["a*b", "a?b"])
def test_the_name_of_the_configs_folder_neither_makes_nor_hides_a_pattern(tmp_path, name):
    log = Log(tmp_path / name / "lake/orders")
    fleet = Fleet(tmp_path / name)
    fleet.write("lake/*", "missing")
    assert [event.table for event in fleet.once(status=1)] == [log.path.as_uri()]


def test_the_url_of_a_table_with_a_star_in_its_name_is_no_pattern(fleet, tmp_path):
    log, _ = Log(tmp_path / "a*"), Log(tmp_path / "ab")
    fleet.write(f"file://{log.path}")
    assert [event.table for event in fleet.once()] == [log.path.as_uri()]


def test_plugins_can_search_too(tmp_path):
    logs = [Log(tmp_path / name) for name in ("b", "a", "old")]
    assert find_tables(f"{tmp_path}/*", exclude="old") == [logs[i].path.as_uri() for i in (1, 0)]
    assert find_tables(f"{tmp_path}/*", format="hudi") == []
    with pytest.raises(TablewatchError, match="no such folder"):
        find_tables(f"{tmp_path}/unmounted/*")
