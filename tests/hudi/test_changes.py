"""Changed rows, on tables whose files the tests write."""

import os
import shlex
import shutil
from datetime import datetime

import pyarrow as pa
import pytest

from tablewatch import ChangeSet, ChangeSetError, PluginError, Table
from tablewatch.testing import ChangeReaderConformance, RowWriter
from tests.support import cli
from tests.support.docs import snippets
from tests.support.hudi_files import HudiTable
from tests.support.hudi_rows import check_range, each_range
from tests.support.watching import accept

KINDS = {
    "copy-on-write 9": {"version": 9},
    "merge-on-read 6": {"version": 6, "logs": True},
    "merge-on-read 9": {"version": 9, "logs": True},
}


@pytest.fixture(params=KINDS)
def table(request, tmp_path):
    return HudiTable(tmp_path / "orders", **KINDS[request.param])


@pytest.fixture(params=[6, 9], ids="version {}".format)
def logged(request, tmp_path):
    return HudiTable(tmp_path / "orders", request.param, logs=True)


def rows(*ids):
    return [{"id": id, "name": "a"} for id in ids]


def short(changes, **options):
    """Such as ["+1a", "-2a"]."""
    found = changes.read(**options).read_all().to_pylist()
    signs = {"insert": "+", "delete": "-"}
    return sorted(f"{signs[row['_change_type']]}{row['id']}{row['name']}" for row in found)


def between(table, start, end=None):
    return short(ChangeSet.between(table.path, start, end))


class Writer(RowWriter):
    def __init__(self, files):
        self.files = files

    def table(self):
        return Table(self.files.path)

    def append(self, rows):
        return self.files.insert(*rows.to_pylist())

    def delete(self, ids):
        return self.files.change(ids)

    def compact(self):
        if self.files.logs:
            self.files.compact()
        self.files.cluster()

    def recreate(self):
        self.files.recreate()

    def add_column(self, name):
        self.files.schema = self.files.schema.append(pa.field(name, pa.string()))

    def vacuum(self):
        for file in self.files.old_files():
            file.unlink()


class TestHudi(ChangeReaderConformance):
    @pytest.fixture
    def writer(self, table):
        return Writer(table)


def test_the_hudi_package_reads_these_tables_as_they_are_meant(table):
    import hudi

    table.insert(*rows(1, 2, 3))
    table.change([1], name="b")
    table.change([2])
    found = pa.Table.from_batches(hudi.HudiTable(str(table.path)).read())
    assert found.select(["id", "name"]).sort_by("id").to_pylist() == table.rows


@pytest.mark.parametrize("polled_between", [True, False])
def test_a_writer_that_finishes_last_loses_and_repeats_no_row(table, watching, polled_between):
    table.insert(*rows(1))
    table.insert(*rows(2))
    watch, events, read_at_once = watching(), [], []

    def poll():
        new = watch.poll(accept)
        events.extend(new)
        read_at_once.extend(short(ChangeSet.from_event(each)) for each in new)

    poll()
    slow = table.change([1], table.begin(), name="slow")
    table.change([2], name="quick")
    if polled_between:
        poll()
    table.commit(slow)
    poll()
    assert events[-1].version == slow.time
    assert between(table, None) == ["+1slow", "+2quick"]
    table.insert(*rows(3))
    poll()
    both = [["+2quick", "-2a"], ["+1slow", "-1a"]]
    both = both if polled_between else [sorted(both[0] + both[1])]
    assert read_at_once == [["+1a", "+2a"], *both, ["+3a"]]
    assert [short(ChangeSet.from_event(each)) for each in events] == read_at_once


@pytest.mark.parametrize("seconds_a_file", [0.01, 60])
def test_a_copy_keeps_the_order_whatever_its_file_times(table, tmp_path, seconds_a_file):
    versions = [table.insert(*rows(id)) for id in (1, 2, 3)]
    shutil.copytree(table.path, tmp_path / "copy")
    files = sorted((tmp_path / "copy").rglob("2026*"), reverse=True)
    if seconds_a_file > 1:
        files[:3] = reversed(files[:3])
    for number, file in enumerate(files):
        os.utime(file, (1e9 + number * seconds_a_file,) * 2)
    assert short(ChangeSet.between(tmp_path / "copy", versions[0])) == ["+2a", "+3a"]


def test_a_write_that_never_completed_is_in_no_version(logged):
    first = logged.insert(*rows(1, 2, 3))
    logged.change([1], logged.begin(), name="failed")
    logged.insert(*rows(9), write=logged.begin())
    for log in logged.path.glob(".*.log.*"):
        log.write_bytes(log.read_bytes() + log.read_bytes()[:40])
    logged.change([2], name="b")
    assert between(logged, first) == ["+2b", "-2a"]
    logged.archive(first)
    assert between(logged, None) == ["+1a", "+2b", "+3a"]


def test_writes_go_on_while_a_compaction_runs(logged):
    states = {}

    def note(version):
        states[version] = logged.rows

    note(logged.insert(*rows(1, 2, 3)))
    note(logged.change([1], name="b"))
    compaction = logged.compact(logged.begin("COMPACT", "compaction"))
    note(logged.change([2]))
    note(logged.commit(compaction))
    note(logged.change([3], name="c"))
    for each in each_range(logged.path, states):
        check_range(*each)


def test_a_log_that_completes_after_a_compaction_was_requested_stays_on_top(tmp_path):
    table = HudiTable(tmp_path / "orders", logs=True)
    first, second = table.insert(*rows(1, 2)), table.change([2], name="b")
    slow = table.begin()
    compaction = table.compact()
    table.commit(table.change([1], slow, name="slow"))
    table.insert(*rows(3))
    assert between(table, None) == ["+1slow", "+2b", "+3a"]
    table.archive(first, second, slow.time)
    assert between(table, None) == ["+1slow", "+2b", "+3a"]
    with pytest.raises(ChangeSetError, match="were archived"):
        between(table, compaction)


def test_maintenance_alone_reads_no_file(table):
    table.insert(*rows(1, 2))
    start = table.change([1], name="b")
    Writer(table).compact()
    table.insert(*rows(3))
    Writer(table).vacuum()
    assert between(table, start) == ["+3a"]


@pytest.mark.parametrize("archived", [False, True])
@pytest.mark.parametrize("how", ["rewritten", "overwritten"])
def test_cleaned_files_are_an_error_and_the_advice_works(table, archived, how):
    first, start = table.insert(*rows(1, 2)), table.insert(*rows(3))
    if how == "overwritten":
        table.overwrite(*rows(4))
    else:
        table.change([1])
        if table.logs:
            table.compact()
    for file in table.old_files():
        if first in file.name:
            file.unlink()
    if archived:
        table.archive(first)
    changes = ChangeSet.between(table.path, start)
    with pytest.raises(ChangeSetError, match=r"is gone: the cleaner.*--full"):
        changes.read()
    assert short(changes.full()) == [f"+{row['id']}a" for row in table.rows]


@pytest.mark.parametrize("end", ["overwrite", "cluster"])
def test_a_group_that_took_logs_and_was_then_replaced_and_cleaned_is_an_error(logged, end):
    first, start = logged.insert(*rows(1, 2)), logged.insert(*rows(3))
    logged.change([1], name="b")
    getattr(logged, end)()
    logged.archive(first)
    for file in logged.path.glob("*group0-*"):
        file.unlink()
    for ends in [(start, None), (None, start)]:
        with pytest.raises(ChangeSetError, match="is gone"):
            between(logged, *ends)


def test_a_start_that_is_no_version_says_what_to_give(tmp_path):
    table = HudiTable(tmp_path / "orders")
    first = table.insert(*rows(1))
    completed = table.file.stem.partition("_")[2]
    for start, advice in [(0, "tablewatch history"), (completed, f"Give {first}")]:
        changes = ChangeSet.between(table.path, start)
        for read in (changes.read, changes.summary):
            with pytest.raises(ChangeSetError, match=advice):
                read()


def test_a_slice_that_is_half_cleaned_is_an_error(logged):
    old = logged.insert(*rows(1, 2)), logged.change([1], name="b")
    start = logged.insert(*rows(3))
    logged.overwrite(*rows(4))
    logged.archive(*old)
    assert between(logged, start) == ["+4a", "-1b", "-2a", "-3a"]
    logged.plan_clean(logged.old_files())
    next(logged.path.glob(".*.log.*")).unlink()
    with pytest.raises(ChangeSetError, match="is gone"):
        between(logged, start)


def test_a_log_that_is_cut_short_is_an_error(logged):
    first = logged.insert(*rows(1))
    logged.change([1], name="b")
    log = next(logged.path.glob(".*.log.*"))
    log.write_bytes(log.read_bytes()[:-20])
    with pytest.raises(ChangeSetError, match="is damaged"):
        between(logged, first)


def test_a_start_that_was_archived_or_undone_needs_a_reload(table):
    first = table.insert(*rows(1))
    old_clean = table.clean()
    second = table.insert(*rows(2))
    table.insert(*rows(3))
    undone = table.insert(*rows(4))
    clean = table.clean()
    table.archive(first, second)
    table.undo("rollback", undone)
    table.insert(*rows(5))
    for start in (first, old_clean, undone, clean):
        changes = ChangeSet.between(table.path, start)
        with pytest.raises(ChangeSetError, match="--full"):
            changes.read()
        assert changes.summary()["partitions"] is None
    assert short(changes.full()) == ["+1a", "+2a", "+3a", "+5a"]


def test_a_time_without_a_zone_is_merged(logged):
    logged.schema = logged.schema.append(pa.field("at", pa.timestamp("us")))
    first = logged.insert(*rows(1))
    logged.change([1], at=(at := datetime.fromisoformat("2026-03-01T07:00")))
    found = ChangeSet.between(logged.path, first).read(key="id").read_all()
    assert found["at"].to_pylist() == [None, at]


def test_a_merge_that_the_table_defines_itself_is_refused(tmp_path):
    custom = ["hoodie.compaction.payload.class=com.example.Sum"]
    table = HudiTable(tmp_path / "orders", 6, logs=True, properties=custom)
    first = table.insert(*rows(1))
    table.change([1], name="b")
    with pytest.raises(ChangeSetError, match=r"cannot be merged.*compact"):
        between(table, first)
    table.compact()
    assert between(table, None) == ["+1b"]


def test_logs_need_the_extra(logged, monkeypatch):
    monkeypatch.setattr("tablewatch_hudi._changes.planner.find_spec", lambda name: None)
    first = logged.insert(*rows(1))
    logged.change([1])
    with pytest.raises(PluginError, match=r"tablewatch-hudi\[changes\]"):
        between(logged, first)


def test_a_filter_leaves_other_partitions_unread(tmp_path):
    table = HudiTable(tmp_path / "orders", logs=True, partition_by="name")
    first = table.insert(*rows(1, 2), {"id": 3, "name": "b"}, {"id": 4, "name": None})
    table.change([1, 3, 4])
    for file in (table.path / "name=b").glob("*group*"):
        file.write_bytes(b"damaged")
    changes = ChangeSet.between(table.path, first)
    assert short(changes, where="name = 'a'") == ["-1a"]
    found = changes.read(columns=["id"], where="name IS NULL").read_all().to_pylist()
    assert found == [{"id": 4, "_change_type": "delete"}]


@pytest.mark.s3
def test_rows_are_read_with_the_tables_own_credentials(logged, s3_server, monkeypatch):
    first = logged.insert(*rows(1, 2))
    logged.change([1], name="b")
    url = f"{s3_server.new_bucket()}/my orders"
    s3_server.upload(logged.path, url)
    options = {name.lower(): value for name, value in s3_server.environment().items()}
    options.pop("aws_ec2_metadata_disabled", None)
    for name, value in (s3_server.environment() | {"AWS_SECRET_ACCESS_KEY": "wrong"}).items():
        monkeypatch.setenv(name, value)
    with Table(url, storage_options=options) as table:
        changes = ChangeSet.between(table, first)
    assert short(changes, storage_options=options) == ["+1b", "-1a"]
    assert short(changes.full(), storage_options=options) == ["+1b", "+2a"]


def test_the_commands_of_the_docs_work(tmp_path, monkeypatch):
    table = HudiTable(tmp_path / "orders")
    table.insert(*rows(1))
    table.insert(*rows(2))
    monkeypatch.chdir(tmp_path)
    [commands] = snippets("docs/hudi.md", __file__)
    for line in commands.splitlines():
        assert cli.json_lines(*shlex.split(line, comments=True)[1:])


def test_apply_keeps_a_mirror(logged, tmp_path):
    from deltalake import DeltaTable

    from tablewatch_cdc import apply

    def mirrored():
        apply(logged.path, tmp_path / "mirror", keys=["id"])
        found = pa.table(DeltaTable(tmp_path / "mirror").scan()).select(["id", "name"])
        found = found.cast(logged.schema)
        return found.sort_by("id").to_pylist()

    logged.insert(*rows(1, 2, 3))
    assert mirrored() == logged.rows
    slow = logged.insert(*rows(4), write=logged.begin())
    logged.change([1], name="b")
    logged.change([2])
    assert [row["id"] for row in mirrored()] == [1, 3]
    logged.commit(slow)
    assert mirrored() == logged.rows
    logged.overwrite(*rows(3, 5))
    assert mirrored() == logged.rows
