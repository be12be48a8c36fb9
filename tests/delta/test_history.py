"""What the Delta reader makes of logs, ordinary and odd."""

import json
import os
import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tablewatch import Table, TableError, TableNotFoundError
from tests.support.delta import add, append, compact, info, metadata, protocol
from tests.support.watching import poll


def kinds(table):
    return [(commit.operation, commit.kind) for commit in Table(table).history().commits]


def test_a_real_tables_commits_are_judged_by_their_actions(tmp_path):
    append(tmp_path, 1)
    append(tmp_path, 2)
    compact(tmp_path)
    table = DeltaTable(tmp_path)
    write_deltalake(table, pa.table({"id": pa.array([], pa.int64())}), mode="append")
    table.alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    table.delete("id = 1")
    table.restore(1)
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert kinds(tmp_path) == [
        ("WRITE", "data"),
        ("WRITE", "data"),
        ("OPTIMIZE", "maintenance"),
        ("WRITE", "noop"),
        ("SET TBLPROPERTIES", "metadata"),
        ("DELETE", "data"),
        ("RESTORE", "data"),
        ("VACUUM START", "maintenance"),
        ("VACUUM END", "maintenance"),
    ]


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ([info("WRITE"), add(False)], ("WRITE", "maintenance")),
        ([add(False), add(), info("OPTIMIZE")], ("OPTIMIZE", "data")),
        ([{"cdc": {"path": "c", "dataChange": False}}], (None, "data")),
        ([{"remove": {"path": "p"}}], (None, "data")),
        ([{"txn": {"appId": "a", "version": 1}}], (None, "noop")),
        ([{"domainMetadata": {"domain": "d"}}], (None, "metadata")),
        ([info("WRITE"), {"inventedLater": {}}], ("WRITE", "data")),
        ([{"commitInfo": "free text"}, add()], (None, "data")),
        ([info(7, timestamp="noon", readVersion=-1), add()], (None, "data")),
        ([{"add": None, "txn": None, **info("DELETE")}], ("DELETE", "noop")),
        ([{"commitInfo": {}}], (None, "noop")),
        ([{**info("WRITE"), **add()}], ("WRITE", "data")),
        ([{**add(False), "remove": {"path": "p", "dataChange": True}}], (None, "data")),
    ],
)
def test_the_kind_does_not_depend_on_the_name(log, actions, expected):
    log.commit(*actions)
    assert kinds(log.path)[-1] == expected


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.rstrip("\n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: "\ufeff" + text,
    ],
)
def test_line_endings_and_a_byte_order_mark_do_not_matter(log, respell):
    log.file(0).write_bytes(respell(log.file(0).read_text()).encode())
    assert kinds(log.path) == [("CREATE TABLE AS SELECT", "data")]


def test_a_large_commit_is_read_to_its_last_line(log):
    filler = json.dumps(add(False)) + "\n"
    log.file(1).write_text(filler * (9_000_000 // len(filler)) + json.dumps(add()))
    assert kinds(log.path)[-1] == (None, "data")


def test_the_in_commit_timestamp_is_the_commits_time(log):
    log.write(inCommitTimestamp=1_000)
    log.commit(add())
    os.utime(log.file(2), (0, 2))
    times = [commit.timestamp for commit in Table(log.path).history(2).commits]
    assert times == [datetime.fromtimestamp(seconds, UTC) for seconds in (1, 2)]


def test_net_rows_are_given_where_a_commit_proves_them(tmp_path, log):
    append(tmp_path / "real", 1, 2)
    append(tmp_path / "real", 3)
    compact(tmp_path / "real")
    write_deltalake(tmp_path / "real", pa.table({"id": [4]}), mode="overwrite")
    assert [each.net_rows for each in Table(tmp_path / "real").history().commits] == [2, 1, 0, None]
    for files, rows in [("1", "7"), ("2", "7"), ("1", "0"), ("1", "-1"), ("1", None)]:
        log.write(operationMetrics={"numFiles": files, "numOutputRows": rows})
    assert [each.net_rows for each in Table(log.path).history(5).commits] == [7, *[None] * 4]


def stood_at(log, hour):
    return Table(log.path).reader.locate_time(datetime.fromtimestamp(hour * 3600, UTC)).version


def write_at(log, *hours, name="timestamp"):
    for hour in hours:
        log.write(**{name: hour * 3_600_000})


def test_a_time_finds_no_commit_behind_one_that_was_still_to_come(log):
    log.file(0).write_text(log.file(0).read_text().replace("1772357400000", "3600000"))
    write_at(log, 2, 5, 3)
    write_at(log, 6, name="inCommitTimestamp")
    assert [stood_at(log, hour) for hour in range(1, 8)] == ["0", "1", "1", "1", "3", "4", "4"]
    with pytest.raises(TableError, match=r"before its retained history.*1970-01-01T01:00:00"):
        stood_at(log, 0)


def test_a_time_is_refused_if_its_version_can_no_longer_be_rebuilt(log):
    write_at(log, 1, 2, 3)
    log.expire(before=1)
    write_at(log, 4)
    with pytest.raises(TableError, match="Use 1970-01-01T03:00:00"):
        stood_at(log, 2)
    assert stood_at(log, 3) == "3"
    log.file(3).unlink()
    with pytest.raises(TableError, match="Use 1970-01-01T04:00:00"):
        stood_at(log, 3)
    log.file(4).unlink()
    with pytest.raises(TableError, match="no commit with a time"):
        stood_at(log, 9)


def test_only_commits_directly_in_the_log_count(log, watching):
    watch = watching()
    poll(watch)
    commit = json.dumps(add())
    for folder in ("_staged_commits", "_commits", ".tmp"):
        (log.folder / folder).mkdir()
        (log.folder / folder / log.file(1).name).write_text(commit)
    for suffix in ("crc", "json.tmp", "json#1", f"{3:020}.compacted.json"):
        log.file(1, suffix).write_text(commit)
    assert poll(watch) == []
    assert Table(log.path).history().head.version == "0"


def test_a_catalog_managed_table_warns_once_that_it_may_lag(log, watching, caplog):
    log.commit(info("UPGRADE PROTOCOL"), protocol("catalogManaged"))
    poll(watching())
    caplog.clear()
    watch = watching()
    poll(watch)
    log.write()
    assert poll(watch) == ["new_version 1->2"]
    assert ["may lag" in record.message for record in caplog.records] == [True]
    assert "catalogManaged" in watch.table.describe().features


@pytest.fixture
def expired(tmp_path):
    """A real table whose id is only in the Parquet checkpoint at version 2."""
    path = tmp_path / "a=1" / "or[d]ers *"
    staging = tmp_path / "staging"
    for number in range(3):
        append(staging, number)
    DeltaTable(staging).create_checkpoint()
    append(staging, 3)
    table_id = DeltaTable(staging).metadata().id
    shutil.copytree(staging, path)
    for version in range(3):
        (path / f"_delta_log/{version:020}.json").unlink()
    return path, path / f"_delta_log/{2:020}.checkpoint.parquet", table_id


def split(checkpoint, count):
    rows = pq.read_table(checkpoint)
    checkpoint.unlink()
    parts = [
        checkpoint.with_name(f"{2:020}.checkpoint.{part + 1:010}.{count:010}.parquet")
        for part in range(count)
    ]
    for index, part in enumerate(parts):
        pq.write_table(rows.take(list(range(index, len(rows), count))), part)
    return parts


def test_a_watch_reads_a_checkpoint_without_pyarrow(expired):
    path, _, table_id = expired
    script = (
        "import sys, tablewatch; sys.modules['pyarrow'] = None; "
        "print(tablewatch.Table(sys.argv[1]).history().head.table_id)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == table_id
    )


@pytest.mark.parametrize("layout", ["classic", "multi-part", "v2", "no pointer", "bad pointer"])
def test_the_id_is_found_in_any_checkpoint_layout(expired, layout):
    path, checkpoint, table_id = expired
    if layout == "multi-part":
        split(checkpoint, 3)
    elif layout == "v2":
        uuid = "80a083e8-7026-4e79-81be-64bd76c43a11"
        checkpoint.rename(checkpoint.with_name(f"{2:020}.checkpoint.{uuid}.parquet"))
    elif layout == "no pointer":
        checkpoint.with_name("_last_checkpoint").unlink()
    elif layout == "bad pointer":
        checkpoint.with_name("_last_checkpoint").write_text('{"version": 9')
    history = Table(path).history()
    assert (history.head.table_id, history.head.version) == (table_id, "3")


def test_a_checkpoint_can_be_all_there_is(expired, watching):
    path, checkpoint, _ = expired
    commit = checkpoint.with_name(f"{3:020}.json")
    aside = commit.rename(path / "aside")
    watch = watching(path)
    assert (poll(watch), poll(watch)) == (["enrollment ->2"], [])
    aside.rename(commit)
    assert poll(watch) == ["new_version 2->3"]


@pytest.mark.parametrize("lost", range(3))
def test_a_checkpoint_that_lacks_a_part_is_not_used(expired, lost):
    path, checkpoint, _ = expired
    split(checkpoint, 3)[lost].unlink()
    with pytest.raises(TableError, match="no metaData"):
        Table(path).history()


def test_a_half_written_checkpoint_is_passed_over_if_the_commits_can_answer(log):
    log.write(30)
    log.file(30, "checkpoint.parquet").write_bytes(b"PAR1")
    assert Table(log.path).history(0).head.table_id == log.id
    log.file(0).unlink()
    with pytest.raises(TableError, match=r"checkpoint\.parquet is half-written"):
        Table(log.path).history(0)


def test_a_compacted_log_can_give_the_id(log):
    log.write(2)
    log.file(0).rename(log.file(0, f"{1:020}.compacted.json"))
    assert Table(log.path).history().head.table_id == log.id


@pytest.mark.parametrize("commits", [1, 3, 5])
def test_recreation_is_caught_below_at_and_past_the_old_version(tmp_path, watching, commits):
    path, watch = tmp_path / "orders", watching()
    for _ in range(3):
        append(path)
    poll(watch)
    shutil.rmtree(path)
    with pytest.raises(TableNotFoundError):
        poll(watch)
    for _ in range(commits):
        append(path)
    assert poll(watch) == [f"recreated 2->{commits - 1}"]


def test_recreation_is_caught_when_the_new_tables_log_has_expired_too(log, watching):
    watch = watching()
    poll(watch)
    log.recreate()
    log.write(5)
    log.expire(before=4)
    assert poll(watch) == ["recreated 0->5"]


def test_recreation_is_caught_when_the_head_commit_is_the_same_to_the_byte(log, watching):
    log.commit(info("DELETE"))
    watch = watching()
    poll(watch)
    time.sleep(0.02)
    log.recreate()
    log.commit(info("DELETE"))
    assert poll(watch) == ["recreated 1->1"]


def test_an_id_that_changes_behind_newer_commits_is_a_recreation(log, watching):
    watch = watching(scan_limit=2)
    poll(watch)
    log.commit(info("CREATE OR REPLACE TABLE"), metadata("another"))
    log.write(5)
    assert poll(watch) == ["recreated 0->6"]


def test_a_baseline_from_before_the_id_changed_is_a_recreation(log, watching):
    log.commit(info("CREATE OR REPLACE TABLE"), metadata("another"))
    assert poll(watching(baseline=0)) == ["recreated 0->1"]


@pytest.mark.parametrize(("writes", "expected"), [(0, "2->1"), (1, "2->2"), (2, "2->3")])
def test_a_log_put_back_from_a_backup_is_a_recreation(log, watching, writes, expected):
    log.write(2)
    watch = watching()
    poll(watch)
    log.file(2).unlink()
    log.head = 1
    log.write(writes)
    assert poll(watch) == [f"recreated {expected}"]


def test_a_log_that_was_copied_or_touched_is_the_same_table(log, watching, tmp_path):
    log.write()
    watch = watching()
    poll(watch)
    shutil.copytree(log.path, tmp_path / "copy", copy_function=shutil.copy)
    shutil.rmtree(log.path)
    (tmp_path / "copy").rename(log.path)
    assert poll(watch) == []
    os.utime(log.file(1), (0, 0))
    log.write()
    assert poll(watch) == ["new_version 1->2"]


def test_a_link_that_is_pointed_at_another_table_is_a_recreation(log, watching, tmp_path):
    append(tmp_path / "other")
    link = tmp_path / "current"
    link.symlink_to(log.path)
    watch = watching(link)
    poll(watch)
    link.unlink()
    link.symlink_to(tmp_path / "other")
    assert poll(watch) == ["recreated 0->0"]


def test_expiry_of_only_the_checkpoints_own_commit_is_no_gap(log, watching):
    watch = watching()
    poll(watch)
    log.write()
    log.expire(before=1)
    assert poll(watch) == ["new_version 0->1"]


def test_a_hole_behind_a_surviving_commit_is_a_gap(log, watching):
    watch = watching()
    poll(watch)
    time.sleep(0.02)
    log.write()
    log.optimize(2)
    log.expire(before=0)
    log.file(1).unlink()
    assert poll(watch) == ["new_version 0->3 gap"]


def test_a_recreation_in_the_middle_of_a_poll_is_not_misread(log, watching, monkeypatch):
    watch = watching()
    poll(watch)
    log.write()
    storage = watch.table.storage
    read = storage.read

    def recreate_then_read(*arguments):
        monkeypatch.undo()
        time.sleep(0.02)
        log.recreate()
        log.write()
        return read(*arguments)

    monkeypatch.setattr(storage, "read", recreate_then_read)
    assert poll(watch) == ["recreated 0->1"]


def test_a_commit_in_the_same_tick_of_the_folders_clock_is_seen(log, watching, monkeypatch):
    watch = watching()
    poll(watch)
    stat = watch.table.storage.stat
    folder = stat("_delta_log")
    monkeypatch.setattr(
        watch.table.storage, "stat", lambda path: folder if path == "_delta_log" else stat(path)
    )
    assert poll(watch) == []
    log.write()
    assert poll(watch) == ["new_version 0->1"]


def test_an_idle_poll_on_local_disk_lists_and_reads_nothing(log, watching, monkeypatch):
    poll(watching())
    watch = watching()
    for method in ("files", "read", "has_folder"):
        monkeypatch.setattr(watch.table.storage, method, None)
    assert poll(watch) == []


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({}, timedelta(days=30)),
        ({"delta.logRetentionDuration": "interval 1 week 12 hours"}, timedelta(days=7.5)),
        ({"delta.enableExpiredLogCleanup": "false"}, None),
    ],
)
def test_retention_comes_from_the_tables_properties(log, properties, expected):
    log.commit(metadata(log.id, **properties))
    assert Table(log.path).describe().retention == expected
