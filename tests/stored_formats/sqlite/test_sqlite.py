"""A state file that an earlier release wrote still opens, and its watches go on.

In v1, `orders` went to version 1 while the sink was down. The tables stood in /lake.
"""

import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tablewatch import Watch, open_store
from tablewatch._fleet.reports import read_reports
from tests.support.fleet import Fleet
from tests.support.watching import poll


@pytest.fixture
def fleet(tmp_path):
    shutil.copytree(Path(__file__).with_name("v1"), tmp_path, dirs_exist_ok=True)
    fleet = Fleet(tmp_path)
    fleet.state = tmp_path / "state.sqlite"
    with closing(sqlite3.connect(fleet.state, isolation_level=None)) as connection:
        connection.execute(
            "UPDATE checkpoints SET table_url = replace(table_url, :old, :new),"
            " data = replace(data, :old, :new)",
            {"old": "file:///lake", "new": tmp_path.as_uri()},
        )
    return fleet


def test_a_pending_event_is_delivered_and_nothing_is_repeated(fleet, tmp_path):
    with Watch(tmp_path / "orders", state=fleet.state, name="pending") as watch:
        assert poll(watch) == ["new_version 0->1"]
        assert poll(watch) == []


def test_a_held_change_is_published_when_its_time_has_come(fleet, tmp_path):
    options = {
        "name": "held",
        "quiet_period": "1h",
        "clock": lambda: datetime(2100, 1, 1, tzinfo=UTC),
    }
    with Watch(tmp_path / "orders", state=fleet.state, **options) as watch:
        assert poll(watch) == ["new_version 0->1"]


def test_groups_keep_their_pending_event_and_their_waiting_member(fleet, tmp_path):
    def groups():
        return [
            (event.name, event.sequence, list(event.versions.values()))
            for event in fleet.once()
            if event.change == "group"
        ]

    assert groups() == [("pending", 2, ["1", "0"])]
    commit = f"_delta_log/{1:020}.json"
    shutil.copy(tmp_path / "orders" / commit, tmp_path / "customers" / commit)
    assert sorted(groups()) == [("pending", 3, ["1", "1"]), ("waiting", 2, ["1", "1"])]


def test_a_report_is_read_and_a_newer_one_is_left_out(fleet, caplog):
    with open_store(fleet.state) as store:
        (report,) = read_reports(store)
        polled = report.tables["pending", "file:///lake/orders"]
        assert (report.state, polled.failing, polled.error) == (
            "once",
            True,
            "the receiver is down.",
        )
        store.beat({report.key: '{"schema": 2}'})
        assert list(read_reports(store)) == []
    assert "newer release" in caplog.text
