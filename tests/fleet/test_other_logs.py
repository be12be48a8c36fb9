"""A folder that holds the logs of two formats: converted in place, or with a copy of its log."""

import json
import os
import shutil
import time
from datetime import UTC, datetime
from itertools import permutations

import pytest
from click.testing import CliRunner
from deltalake import DeltaTable

from examples.journal_format import tablewatch_journal
from tablewatch import Table
from tablewatch._cli import cli
from tablewatch._fleet.other_logs import other_logs
from tablewatch.plugin import Plugins
from tests.support import delta
from tests.support.hudi import Timeline
from tests.support.iceberg_catalogs import ROWS, sql_catalog

LOGS = {"delta": "_delta_log", "iceberg": "metadata", "hudi": ".hoodie"}


def invoke(*arguments, status):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


class Folder:
    """Each method makes a data commit in one format."""

    def __init__(self, tmp_path):
        self.path, self._home = tmp_path / "orders", tmp_path

    def delta(self):
        delta.append(self.path)

    def iceberg(self, files=None, **properties):
        if not (self.path / "metadata").exists():
            catalog = sql_catalog(self._home)
            self.table = catalog.create_table("sales.orders", ROWS.schema, self.path.as_uri())
        if files is None:
            self.table.append(ROWS, snapshot_properties=properties)
        else:
            self.table.add_files(files)

    def hudi(self, **extra):
        timeline = Timeline(self._home / "draft")
        timeline.tick((datetime.now(UTC) - datetime(2026, 3, 1, 9, 31, tzinfo=UTC)).total_seconds())
        time.sleep(0.02)  # A file's time, which stands for the instant's, is a coarse one.
        timeline.write(extra=extra)
        shutil.copytree(timeline.path, self.path, dirs_exist_ok=True)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def assert_quiet(fleet, folder):
    assert invoke("status", "--config", fleet.path, status=0)["healthy"]
    assert invoke("doctor", folder.path, "--config", fleet.path, status=0)["healthy"]


@pytest.mark.parametrize(("old", "new"), list(permutations(LOGS, 2)))
@pytest.mark.parametrize("cure", ["format", "removal"])
def test_a_newer_log_is_named_and_the_advice_works(fleet, folder, old, new, cure):
    getattr(folder, old)()
    fleet.write("orders")
    fleet.once()
    getattr(folder, new)()
    assert fleet.once() == []

    [row] = invoke("status", "--config", fleet.path, status=1)["tables"]
    assert row["problems"] == ["superseded"]
    assert f"with --format {new}, or remove the {old} log" in row["last_error"]
    # Doctor knows no checkpoint. If it detects the new log, it says what an old watch needs.
    checks = invoke("doctor", folder.path, status=int(Table(folder.path).format == old))["checks"]
    [detail] = [each["detail"] for each in checks if each["check"] == "other log"]
    assert f"--format {new}" in detail

    if cure == "format":
        fleet.write("orders", format=new)
    else:
        shutil.rmtree(folder.path / LOGS[old])
    assert [(each.change, each.format) for each in fleet.once()] == [("recreated", new)]
    assert_quiet(fleet, folder)
    fleet.write("orders")
    getattr(folder, new)()
    assert [(each.change, each.format) for each in fleet.once()] == [("new_version", new)]
    assert invoke("status", "--state", fleet.state, status=0)["healthy"]


@pytest.mark.parametrize(
    ("copy", "sign"),
    [("iceberg", "XTABLE_METADATA"), ("hudi", "XTABLE_METADATA"), ("hudi", "delta-version")],
)
def test_a_signed_copy_is_no_alarm_until_something_else_commits(fleet, folder, copy, sign):
    folder.delta()
    fleet.write("orders")
    fleet.once()
    getattr(folder, copy)(**{sign: "0"})
    assert_quiet(fleet, folder)
    getattr(folder, copy)()
    invoke("status", "--config", fleet.path, status=1)


@pytest.mark.parametrize("behind", [False, True])
def test_a_log_of_the_same_files_is_no_alarm_until_they_differ(fleet, folder, behind):
    folder.delta()
    folder.delta()
    files = DeltaTable(folder.path).file_uris()
    if behind:
        folder.delta()
    fleet.write("orders")
    fleet.once()
    folder.iceberg(files)
    assert_quiet(fleet, folder)
    folder.table.delete("id = 1")
    invoke("status", "--config", fleet.path, status=1)


def test_an_unsigned_copy_of_a_hudi_table_is_no_alarm_until_it_has_a_new_file(fleet, folder):
    folder.delta()
    files = DeltaTable(folder.path).file_uris()
    shutil.rmtree(folder.path / "_delta_log")
    folder.hudi()
    fleet.write("orders")
    fleet.once()
    folder.iceberg(files)
    assert_quiet(fleet, folder)
    time.sleep(0.02)
    folder.iceberg()
    invoke("status", "--config", fleet.path, status=1)


def test_uniform_is_no_alarm_where_files_cannot_be_listed(fleet, folder):
    delta.Log(folder.path).commit(delta.protocol("icebergCompatV2"))
    folder.iceberg()
    shutil.rmtree(folder.path / "data")
    for manifest in folder.path.glob("metadata/*.avro"):
        manifest.unlink()
    fleet.write("orders")
    fleet.once()
    assert_quiet(fleet, folder)


@pytest.mark.parametrize("age", [60, -60])
def test_a_plugins_log_without_times_is_judged_by_its_files(folder, age):
    folder.delta()
    (entry := folder.path / "_journal/0").parent.mkdir()
    entry.write_text('{"table": "t", "operation": "write"}')
    os.utime(entry, (time.time() - age,) * 2)
    for format, other, ahead in [("delta", "journal", age < 0), ("journal", "delta", age > 0)]:
        table = Table(folder.path, format=format, plugins=Plugins(tablewatch_journal))
        assert [each[:2] for each in other_logs(table)] == [(other, ahead)]


def test_a_damaged_second_log_is_only_a_warning(fleet, folder, caplog):
    folder.delta()
    (folder.path / ".hoodie").mkdir()
    fleet.write("orders")
    fleet.once()
    assert_quiet(fleet, folder)
    assert "no hudi log can be read" in caplog.text
