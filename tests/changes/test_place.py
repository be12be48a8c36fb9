"""`tablewatch changes --state`: a reader that keeps its own place."""

import json
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import LongType

from tablewatch import CheckpointError, TablewatchError, Watch
from tablewatch._cli import cli
from tablewatch._watching.place import Place
from tests.support.cli import TABLEWATCH


class Reader:
    def __init__(self, folder):
        self.table, self.state, self.out = folder / "t", folder / "state.db", folder / "out"

    def write(self, *ids, mode="append"):
        write_deltalake(self.table, pa.table({"id": list(ids)}), mode=mode)

    def arguments(self, *more):
        return ["changes", *map(str, (self.table, "--state", self.state, *more))]

    def run(self, *more):
        result = CliRunner().invoke(cli, self.arguments(*more), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return [tuple(json.loads(line).values()) for line in result.stdout.splitlines()]

    def files(self, *more):
        self.run("--output", f"{self.out}/", *more)
        return [
            ("full" in file.name, sorted(pq.read_table(file)["id"].to_pylist()))
            for file in sorted(self.out.iterdir())
        ]


@pytest.fixture
def reader(tmp_path):
    reader = Reader(tmp_path)
    reader.write(1)
    return reader


def test_each_run_gives_what_is_new_and_says_when_that_is_everything(reader, caplog):
    assert reader.run() == [(1, "insert")]
    assert "is the whole table at version 0" in caplog.text
    caplog.clear()
    assert reader.run() == []
    reader.write(2)
    assert reader.run() == [(2, "insert")]
    assert "whole table" not in caplog.text
    assert len(reader.run("--name", "other")) == len(reader.run("--full")) == 2


def test_a_first_run_may_start_from_a_version(reader):
    reader.write(2)
    assert reader.run("--from", "0") == [(2, "insert")]
    assert reader.run("--from", "0") == []


def test_output_that_fails_leaves_the_place_and_the_next_run_is_right(reader):
    reader.run()
    reader.write(2)
    with open("/dev/full", "w") as full:
        failed = subprocess.run(
            [TABLEWATCH, *reader.arguments()], stdout=full, stderr=subprocess.PIPE
        )
    assert failed.returncode == 1
    reader.write(1, 3, mode="overwrite")
    assert reader.run() == [(2, "delete"), (3, "insert")]
    assert reader.run() == []


def test_a_retry_replaces_its_file_and_files_sort_in_order(reader, monkeypatch):
    assert reader.files() == [(True, [1])]
    reader.write(2)
    with monkeypatch.context() as patch:
        patch.setattr(Place, "confirm", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            reader.files()
    reader.write(3)
    assert reader.files() == [(True, [1]), (False, [2]), (False, [3])]
    assert len(reader.files()) == 3
    reader.state.unlink()
    assert reader.files()[3:] == [(True, [1, 2, 3])]


def test_a_recreated_table_is_given_whole(reader, caplog):
    reader.files()
    shutil.rmtree(reader.table)
    reader.write(7)
    assert reader.files() == [(True, [1]), (True, [7])]
    assert "since the table was recreated" in caplog.text


def test_a_vacuumed_range_leads_to_the_whole_table_and_then_on(reader, caplog):
    reader.files()
    reader.write(2, mode="overwrite")
    DeltaTable(reader.table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert reader.files() == [(True, [1]), (True, [2])]
    assert "is missing" in caplog.text
    reader.write(3)
    assert reader.files()[2:] == [(False, [3])]


def test_a_wrong_flag_or_folder_loses_nothing(reader, tmp_path):
    (tmp_path / "file").touch()
    for wrong in (["--where", "price > 1"], ["--output", f"{tmp_path}/file/out/"]):
        with pytest.raises(TablewatchError):
            reader.run(*wrong)
    assert reader.files() == [(True, [1])]


def test_a_watch_cannot_take_the_readers_ranges(reader):
    reader.run()
    with (
        Watch(reader.table, state=reader.state, name="changes") as watch,
        pytest.raises(CheckpointError),
    ):
        watch.poll(print)


def test_a_failed_range_of_a_table_that_was_then_recreated_is_passed_over(reader):
    reader.files()
    reader.write(2)
    with pytest.raises(TablewatchError):
        reader.files("--where", "price > 1")
    shutil.rmtree(reader.table)
    reader.write(7)
    assert reader.files() == [(True, [1]), (True, [7])]


@pytest.mark.parametrize("failed", [False, True])
def test_a_table_that_is_put_back_from_a_backup_is_given_whole(reader, tmp_path, failed):
    shutil.copytree(reader.table, tmp_path / "backup")
    reader.write(2)
    reader.files()
    if failed:
        reader.write(3)
        with pytest.raises(TablewatchError):
            reader.files("--where", "price > 1")
    shutil.rmtree(reader.table)
    shutil.copytree(tmp_path / "backup", reader.table)
    assert reader.files() == [(True, [1, 2]), (True, [1])]


def test_names_keep_their_order_across_a_reload_into_an_emptied_folder(reader):
    names = []
    for flags in ([], [], ["--full"], []):
        reader.write(2)
        reader.files(*flags)
        names += [file.name[:10] for file in reader.out.iterdir()]
        shutil.rmtree(reader.out)
    assert list(map(int, names)) == [1, 2, 3, 4]


def test_a_start_that_is_not_there_is_refused_and_not_kept(reader):
    reader.write(2)
    with pytest.raises(TablewatchError, match="no version 99"):
        reader.run("--from", "99")
    assert reader.run("--from", "0") == [(2, "insert")]


def test_a_start_before_the_retained_history_matters_only_to_a_first_run(reader):
    with pytest.raises(TablewatchError, match="retained history"):
        reader.run("--since", "2001-01-01")
    assert reader.run("--since", "2999-01-01") == []
    reader.write(2)
    assert reader.run("--since", "2001-01-01") == [(2, "insert")]


def test_a_reload_that_failed_is_still_whole_when_a_start_is_given(reader):
    reader.write(2)
    reader.run("--from", "0")
    with pytest.raises(TablewatchError):
        reader.run("--from", "0", "--full", "--where", "price > 1")
    assert sorted(reader.run("--from", "0")) == [(1, "insert"), (2, "insert")]


def test_the_summary_of_a_reload_does_not_leave_out_what_the_old_table_had(reader):
    assert reader.run("--summary")[0][:4] == (1, 1, 0, [{}])
    shutil.rmtree(reader.table)
    reader.write(7)
    assert reader.run("--summary")[0][:4] == (None,) * 4


def test_a_column_that_takes_anothers_name_leads_to_the_whole_table(tmp_path):
    catalog = SqlCatalog("c", uri="sqlite:///:memory:", warehouse=tmp_path.as_uri())
    catalog.create_namespace("n")
    reader, first = Reader(tmp_path), pa.table({"id": [1], "v": [10]})
    table = catalog.create_table("n.t", first.schema, location=reader.table.as_uri())
    table.append(first)
    reader.run()

    table.update_schema().delete_column("v").commit()
    table.update_schema().add_column("v", LongType()).commit()
    table.append(pa.table({"id": [2], "v": [20]}))
    assert sorted(reader.run()) == [(1, None, "insert"), (2, 20, "insert")]

    table.update_schema().rename_column("v", "w").commit()
    table.append(pa.table({"id": [3], "w": [30]}))
    assert reader.run() == [(3, 30, "insert")]
