"""A summary may be missing or full of zeros. Only the manifests can prove a commit empty."""

from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from tablewatch import ChangeSetError, Table
from tablewatch_cdc import apply
from tests.support.iceberg_files import HandTable, with_id
from tests.support.watching import poll

ONE, TWO, THREE = ((id, "east", "old") for id in (1, 2, 3))
NO_ROWS = pa.schema([with_id("id", pa.int64(), 1)]).empty_table()
TOTALS = ("data-files", "delete-files", "records", "files-size")
ZEROS = {f"total-{name}": "0" for name in TOTALS}
COUNTS = ("added-records", "added-data-files", "deleted-data-files", "added-delete-files")
SUMMARIES = {
    "totals": ZEROS,
    "counts": dict.fromkeys(COUNTS, "0"),
    "partitions": {"changed-partition-count": "0"},
    "files without rows": {"added-data-files": "1", "added-records": "0"},
}


@pytest.fixture
def table(tmp_path):
    table = HandTable(tmp_path / "orders")
    table.summary = ZEROS
    return table


def kinds(table):
    return [commit.kind for commit in Table(table.path).history().commits]


@pytest.mark.parametrize("summary", SUMMARIES)
@pytest.mark.parametrize("merge", [False, True])
def test_the_manifests_decide_whatever_the_summary_denies(table, summary, merge):
    table.summary = SUMMARIES[summary]
    first, second = table.data([ONE]), table.data([TWO])
    expected = []
    for kind, operation, added, removed in [
        ("noop", "append", [], []),
        ("data", "append", [first], []),
        ("data", "append", [second], []),
        ("noop", "append", [], []),
        ("noop", "append", [table.data(NO_ROWS)], []),
        ("data", "append", [second], []),
        ("data", "delete", [table.equality_deletes([1], [(1,)])], []),
        ("data", "overwrite", [table.data([THREE])], [second]),
        ("data", "delete", [], [first]),
        ("noop", "overwrite", [], []),
    ]:
        table.commit(*added, remove=removed, operation=operation, merge=merge)
        expected.append(kind)
    assert kinds(table) == expected


@pytest.mark.parametrize("summary", [ZEROS, {}, None])
def test_such_appends_fire_and_are_read_and_mirrored(table, watching, tmp_path, summary):
    watch, versions = watching(), [""]
    poll(watch)
    for row in (ONE, TWO, THREE):
        versions.append(table.commit(table.data([row]), operation="append"))
        snapshot = table.metadata["snapshots"][-1]
        snapshot["summary"] = None if summary is None else {"operation": "append", **summary}
        table.save()
        assert poll(watch) == [f"new_version {versions[-2]}->{versions[-1]}"]
        apply(table.path, tmp_path / "copy", keys="id")
    assert [row[0] for row in table.changes(versions[1], per_commit=True)] == [2, 3]
    assert sorted(pa.table(DeltaTable(tmp_path / "copy").scan())["id"].to_pylist()) == [1, 2, 3]


def test_a_manifest_list_that_counts_no_files_is_not_believed(table):
    first = table.commit(table.data([ONE]))
    table.counts_files = False
    table.commit(table.data([TWO]), operation="append")
    assert kinds(table) == ["data", "data"]
    assert table.changes(first) == [(*TWO, "insert")]


def test_a_file_that_is_said_to_hold_no_rows_is_checked_when_read(table):
    table.commit(table.data([ONE]) | {"record_count": 0})
    with pytest.raises(ChangeSetError, match="1 rows, where its manifest says 0"):
        table.changes(None)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"spoilt")])
def test_what_cannot_be_proven_empty_is_data(table, damage):
    table.commit(table.data([ONE]))
    table.commit()
    damage(table.path / f"metadata/snap-{table.commit()}.avro")
    assert kinds(table) == ["data", "noop", "data"]


def test_zeros_do_not_hide_a_gap_before_a_snapshot_whose_parent_id_was_cleared(table, watching):
    watch = watching()
    poll(watch)
    table.commit(table.data([ONE]))
    head = table.commit(operation="append")
    del table.metadata["snapshots"][0], table.metadata["snapshots"][0]["parent-snapshot-id"]
    table.save()
    assert poll(watch) == [f"new_version ->{head} gap"]


def test_a_first_snapshot_with_zeros_is_no_gap(table, watching):
    watch = watching()
    poll(watch)
    table.metadata["last-sequence-number"] = 5
    head = table.commit(table.data([ONE]))
    assert poll(watch) == [f"new_version ->{head}"]
