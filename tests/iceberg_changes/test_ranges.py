"""Which files a range needs, which commits it has, and which ranges are refused."""

import io
import shutil
from pathlib import Path

import fastavro
import pytest

from tablewatch import ChangeSet, ChangeSetError
from tests.support import cli
from tests.support.iceberg_files import BY_REGION, HandTable

EAST, WEST = (BY_REGION, ("east",)), (BY_REGION, ("west",))
ONE, TWO, THREE = ((id, "east", "old") for id in (1, 2, 3))


def spoil(*paths):
    """Any read of these files now fails."""
    for path in paths:
        Path(path).write_bytes(b"spoilt")


def manifests(table):
    return set(table.path.glob("metadata/*-m.avro"))


def per_commit(table, start):
    return [(row[0], row[3], row[4]) for row in table.changes(start, per_commit=True)]


def test_an_append_reads_no_older_manifest_or_file(table):
    table.commit(table.data([ONE, TWO]))
    second = table.commit(table.equality_deletes([1], [(1,)]))
    spoil(*manifests(table), *table.path.glob("data/*"))
    table.commit(table.data([THREE]))
    assert table.changes(second) == [(*THREE, "insert")]


def test_a_delete_reads_no_manifest_of_another_partition(table):
    table.commit(table.data([(1, "west", "old")], WEST))
    table.commit(table.equality_deletes([1], [(2,)], WEST))
    spoil(*manifests(table))
    start = table.commit(table.data([ONE], EAST))
    table.commit(table.equality_deletes([1], [(1,)], EAST))
    assert table.changes(start) == [(*ONE, "delete")]


def test_a_delete_reads_no_data_file_that_it_cannot_match(table):
    hit, missed = table.data([ONE, TWO]), table.data([THREE])
    first = table.commit(hit, missed)
    spoil(missed["file_path"])
    by_position = table.position_deletes([(hit["file_path"], 1)])
    table.commit(table.equality_deletes([1], [(1,)]), by_position, merge=True)
    assert table.changes(first) == [(*ONE, "delete"), (*TWO, "delete")]


def test_the_rows_of_a_compaction_are_not_read(table):
    old = table.data([ONE, TWO])
    table.commit(old)
    start = table.commit(table.position_deletes([(old["file_path"], 0)]))
    compacted = table.data([TWO])
    table.commit(compacted, remove=[old], operation="replace")
    last = table.commit(table.data([THREE]))
    spoil(old["file_path"], compacted["file_path"])
    assert table.changes(start) == [(*THREE, "insert")]
    assert per_commit(table, start) == [(3, "insert", last)]


def test_a_replace_snapshot_that_brings_rows_is_read(table):
    old = table.data([ONE])
    first = table.commit(old)
    last = table.commit(table.data([ONE, TWO]), remove=[old], operation="replace")
    assert table.changes(first) == [(*TWO, "insert")]
    assert per_commit(table, first) == [(2, "insert", last)]


def test_across_a_rollback_the_undone_rows_come_first(table):
    first = table.commit(table.data([ONE]))
    undone = table.commit(table.data([TWO]))
    table.point_at(first)
    last = table.commit(table.data([THREE]))
    assert table.changes(undone, first) == [(*TWO, "delete")]
    assert per_commit(table, undone) == [(2, "delete", first), (3, "insert", last)]


def test_a_range_that_runs_backwards_is_refused(table):
    first, second = table.commit(table.data([ONE])), table.commit(table.data([TWO]))
    with pytest.raises(ChangeSetError, match="Give the older one first"):
        table.changes(second, first)


@pytest.mark.parametrize("start", [None, "12345", "latest", "²"])
def test_an_expired_or_unknown_start_offers_the_reload(table, start):
    first = table.commit(table.data([ONE]))
    table.commit(table.data([TWO]))
    del table.metadata["snapshots"][0]
    table.save()
    changes = ChangeSet.between(table.path, start or first)
    with pytest.raises(ChangeSetError, match=r"has expired.*--full"):
        changes.read()
    assert changes.full().read().read_all().num_rows == 2


def test_commits_are_not_told_apart_across_expired_ones(table):
    first, *_ = [table.commit(table.data([row])) for row in (ONE, TWO, THREE)]
    del table.metadata["snapshots"][1]
    table.save()
    assert table.changes(first) == [(*TWO, "insert"), (*THREE, "insert")]
    with pytest.raises(ChangeSetError, match=r"between .* have expired"):
        per_commit(table, first)


def test_a_recreated_table_is_refused(table):
    table.commit(table.data([ONE]))
    changes = ChangeSet.between(table.path, None)
    shutil.rmtree(table.path)
    HandTable(table.path).commit()
    with pytest.raises(ChangeSetError, match="recreated"):
        changes.read()


def test_a_missing_file_is_refused_before_the_first_row(table):
    gone = table.data([TWO])
    table.commit(table.data([ONE]), gone)
    Path(gone["file_path"]).unlink()
    with pytest.raises(ChangeSetError, match=f"{Path(gone['file_path']).name} is (missing|gone)"):
        ChangeSet.between(table.path, None).read()


@pytest.mark.parametrize("only_added", [True, False])
def test_a_lost_manifest_list_is_rebuilt_only_if_the_next_one_holds_it_all(table, only_added):
    data = table.data([ONE])
    table.commit(data)
    second = table.commit(table.data([TWO]))
    table.commit(table.data([THREE]), remove=[] if only_added else [data])
    (table.path / f"metadata/snap-{second}.avro").unlink()
    if only_added:
        assert table.changes(None, second) == [(*ONE, "insert"), (*TWO, "insert")]
    else:
        with pytest.raises(ChangeSetError, match=f"snap-{second}.avro is missing"):
            table.changes(None, second)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"file_format": "LANCE"}, "it has LANCE files"),
        ({"key_metadata": b"key"}, "encryption"),
        ({"record_count": 2}, "it has 1 rows, where its manifest says 2"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(table, entry, cause):
    table.commit(table.data([ONE]) | entry)
    with pytest.raises(ChangeSetError, match=cause):
        table.changes(None)


@pytest.mark.parametrize("pattern", ["*/snap-*.avro", "*/*-m.avro", "*/*.parquet", "*/*.puffin"])
def test_a_file_that_is_cut_short_is_named(table, pattern):
    data = table.data([ONE, TWO])
    table.commit(data, table.vector(data, [0]))
    path = min(table.path.glob(pattern))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ChangeSetError, match=path.name):
        table.changes(None)


@pytest.mark.parametrize("pattern", ["*/snap-*.avro", "*/*-m.avro"])
def test_a_file_that_ends_after_its_header_is_not_taken_for_empty(table, pattern):
    table.commit(table.data([ONE]))
    path = min(table.path.glob(pattern))
    content = path.read_bytes()
    sync_marker = content[-16:]
    path.write_bytes(content[: content.index(sync_marker) + 16])
    with pytest.raises(ChangeSetError, match=f"{path.name} lists fewer files"):
        table.changes(None)


@pytest.mark.parametrize("codec", ["deflate", "bzip2", "snappy", "zstandard", "xz"])
def test_manifests_are_read_in_every_codec(table, codec):
    table.commit(table.data([ONE]))
    for path in table.path.glob("metadata/*.avro"):
        stored = fastavro.reader(io.BytesIO(path.read_bytes()))
        with path.open("wb") as file:
            fastavro.writer(file, stored.writer_schema, list(stored), codec=codec)
    assert table.changes(None) == [(*ONE, "insert")]


def test_a_missing_extra_says_what_to_install(table, tmp_path):
    table.commit(table.data([ONE]))
    (tmp_path / "pyroaring.py").write_text("raise ModuleNotFoundError(name='pyroaring')")
    done = cli.run("changes", table.path, "--full", status=1, env={"PYTHONPATH": str(tmp_path)})
    assert "needs pyroaring. Install tablewatch-iceberg[changes]" in done.stderr


def test_the_command_pairs_updates_by_key(table):
    first = table.commit(table.data([ONE]))
    table.commit(table.equality_deletes([1], [(1,)]), table.data([(1, "east", "new")]))
    rows = cli.json_lines("changes", table.path, "--from", first, "--key", "id")
    assert [(row["note"], row["_change_type"]) for row in rows] == [
        ("old", "update_preimage"),
        ("new", "update_postimage"),
    ]
