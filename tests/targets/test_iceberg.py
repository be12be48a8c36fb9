"""An Iceberg target lives with other engines, and keeps the specification's rules for writers."""

import json
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import EqualTo
from pyiceberg.transforms import BucketTransform, IdentityTransform

from tablewatch import ChangeSet, TableError
from tablewatch.targets import CommitConflictError, Edit
from tablewatch_iceberg._target import expiry, snapshot
from tests.targets.support import Iceberg, rows


@pytest.fixture
def folder(tmp_path):
    return Iceberg(tmp_path / "target")


@pytest.fixture
def target(tmp_path):
    return Iceberg(tmp_path / "target", in_catalog=True)


@pytest.fixture(params=["folder", "target"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def three_kept(monkeypatch):
    monkeypatch.setattr(expiry, "_KEPT", 3)


def snapshots(target):
    return [str(each.snapshot_id) for each in target.theirs().snapshots()]


def expire_all(target):
    target.theirs().maintenance.expire_snapshots().older_than(datetime.now(UTC)).commit()


def rewrite(target):
    """pyiceberg's nearest thing to a compaction."""
    target.theirs().overwrite(target.scan())


def ids(target):
    schema = target.theirs().schema()
    return {name: schema.find_field(name).field_id for name in schema.column_names}


def test_the_metadata_stops_growing(either, three_kept):
    def stored():
        return sorted(file.suffix for file in either.path.rglob("metadata/*"))

    either.batches([0])
    either.set({"write.metadata.previous-versions-max": "2"})
    either.batches(range(1, 5))
    before = stored()
    versions = either.batches(range(5, 8))
    assert (stored(), snapshots(either)) == (before, versions)
    assert [str(each.snapshot_id) for each in either.theirs().history()] == versions
    assert len(either.theirs().scan(snapshot_id=int(versions[0])).to_arrow()) == 6
    either.expect(rows(*range(8)))


def test_a_long_state_is_in_the_metadata_once(folder):
    folder.create(rows(0))
    for id in range(3):
        folder.add(rows(id), state=f"a long state {id}")
    assert Path(folder.theirs().metadata_location).read_text().count("a long state") == 1


@pytest.mark.parametrize(
    "properties",
    [
        {"gc.enabled": "FALSE"},
        {"history.expire.min-snapshots-to-keep": "5"},
        {"history.expire.max-snapshot-age-ms": "3600000"},
    ],
    ids=str,
)
def test_snapshots_stay_as_long_as_the_table_says(folder, three_kept, properties):
    first = folder.batches([0])
    folder.set(properties)
    assert first + folder.batches(range(1, 5)) == snapshots(folder)


def test_old_metadata_files_stay_if_the_table_says_so(folder):
    folder.batches([0])
    folder.set({"write.metadata.previous-versions-max": "1"})
    folder.set({"write.metadata.delete-after-commit.enabled": "false"})
    folder.batches([1, 2])
    assert len(list(folder.path.glob("metadata/*.json"))) == 6


def test_expiry_leaves_tags_and_branches_readable(target, three_kept):
    first, second, third = map(int, target.batches([1, 2, 3]))
    target.theirs().manage_snapshots().create_branch(first, "work").commit()
    target.theirs().append(rows(9), branch="work")
    link = target.theirs().refs()["work"].snapshot_id
    target.theirs().append(rows(10), branch="work")
    # The branch still names the first snapshot's manifest, but no longer descends from it.
    target.theirs().maintenance.expire_snapshots().by_id(link).commit()
    target.theirs().delete("id = 3")
    target.theirs().manage_snapshots().create_tag(second, "audit").commit()
    target.batches(range(4, 9))
    assert str(third) not in snapshots(target)
    for ref, expected in [("work", [1, 9, 10]), ("audit", [1, 2])]:
        assert sorted(target.theirs().scan().use_ref(ref).to_arrow()["id"].to_pylist()) == expected


def test_expiry_leaves_a_manifest_that_another_writers_snapshot_names(target, three_kept):
    target.batches([1, 2])
    target.theirs().append(rows(9))
    theirs = target.theirs().current_snapshot().snapshot_id
    target.batches([3, 4])
    assert len(target.theirs().scan(snapshot_id=theirs).to_arrow()) == 3


@pytest.mark.parametrize("lag", [1, 4])
def test_a_version_that_was_deleted_meanwhile_is_not_taken_for_a_commit(folder, lag):
    folder.batches([0])
    folder.set({"write.metadata.previous-versions-max": "1"})
    base = folder.head()
    folder.batches(range(1, 1 + lag))
    with pytest.raises(CommitConflictError):
        folder.open().commit(base, rows(0).schema, "late", [folder.write(base, rows(9))])
    assert len(folder.scan()) == 1 + lag


def test_a_hint_that_a_crash_left_behind_is_mended(folder):
    folder.batches([1, 2])
    (folder.path / "metadata" / "version-hint.text").write_text("2")
    folder.expect(rows(1, 2))


def test_the_state_follows_a_rollback_and_outlives_expiry(target):
    _, second, _ = target.batches([1, 2, 3])
    target.set_back(second)
    assert (target.head().state, list(target.head().foreign)) == ("2", [])
    target.batches([4])
    rewrite(target)
    expire_all(target)
    assert len(snapshots(target)) == 1
    assert (target.head().state, list(target.head().foreign)) == ("4", [])
    target.batches([5])
    target.expect(rows(1, 2, 4, 5))


def test_a_rollback_whose_state_has_expired_is_refused(target):
    target.batches([1, 2])
    target.theirs().delete("id = 1")
    theirs = target.head().version
    target.batches([3])
    target.set_back(theirs)
    assert target.head().state == "2"
    expire_all(target)
    with pytest.raises(TableError, match="state is lost"):
        target.head()


def test_a_foreign_append_is_named_until_it_is_undone(target):
    *_, ours = target.batches([1, 2])
    target.theirs().append(rows(9))
    named = [f"snapshot {target.head().version} (append) added rows"]
    assert list(target.head().foreign) == named
    target.theirs().delete("id = 1")
    assert list(target.head().foreign) == named
    target.set_back(ours)
    assert not target.head().foreign
    target.theirs().append(rows(9))
    rewrite(target)
    expire_all(target)
    assert target.head().foreign
    target.theirs().delete("id = 9")
    assert not target.head().foreign


@pytest.mark.parametrize("id", [1, 3], ids=["part of a file", "a whole file"])
def test_an_update_is_no_append_but_an_upsert_of_a_new_key_is(target, id):
    target.create(rows(0))
    target.add(rows(1, 2), rows(3))
    target.theirs().upsert(pa.table({"id": [id], "v": ["new"]}), ["id"])
    assert not target.head().foreign
    target.theirs().upsert(pa.table({"id": [id, 9], "v": ["newer", "v9"]}), ["id"])
    assert list(target.head().foreign) == [f"snapshot {target.head().version} (append) added rows"]


def test_an_erasure_does_not_hide_an_append(target):
    target.batches([1, 2, 3])
    target.theirs().delete("id < 3")
    target.theirs().append(rows(9))
    named = [f"snapshot {target.head().version} (append) added rows"]
    assert list(target.head().foreign) == named


def test_promotions_keep_their_ids_and_all_that_was_declared(target):
    def row(id, number, money, *names):
        item = pa.struct([(name, number) for name in names])
        columns = {
            "money": pa.array([1], money),
            "m": pa.array([[("k", {"a": 1})]], pa.map_("string", item)),
        }
        return pa.table({"id": pa.array([id], number), **columns})

    target.create(narrow := row(1, pa.int32(), pa.decimal128(5, 2), "a"))
    first = target.add(narrow)
    with target.theirs().update_schema(allow_incompatible_changes=True) as update:
        update.update_column("id", required=True, doc="the key").set_identifier_fields("id")
    with target.theirs().update_sort_order() as order:
        order.asc("id", IdentityTransform())
    before, wide = ids(target), row(2, pa.int64(), pa.decimal128(20, 2), "a", "b")
    assert target.rules(wide.schema).required == [("id",)]
    second = target.add(wide)
    assert before.items() < ids(target).items()
    schema = target.theirs().schema()
    assert (schema.identifier_field_names(), schema.find_field("id").doc) == ({"id"}, "the key")
    assert (target.file_with(1).highs["id"], sorted(target.scan()["id"].to_pylist())) == (1, [1, 2])
    changed = ChangeSet.between(target.theirs().location(), first, second).read().read_all()
    assert changed["id"].to_pylist() == [2]
    with pytest.raises(TableError, match=r"cannot widen 'id'.*sort order"):
        target.rules(row(3, pa.float64(), pa.decimal128(20, 2), "a", "b").schema)


def test_a_replaced_column_leaves_old_snapshots_without_ids_readable(folder):
    (first,) = folder.batches([1])
    pq.write_table(rows(1), folder.file_with(1).location)
    doubles = rows(1).set_column(0, "id", pa.array([1.0]))
    with pytest.raises(TableError, match="changed the type of 'id'"):
        folder.add(doubles)
    folder.add(doubles, remove=folder.head().files)
    assert folder.theirs().scan(snapshot_id=int(first)).to_arrow()["id"].to_pylist() == [1]
    folder.expect(doubles)


def test_a_file_is_written_again_only_if_it_lacks_field_ids(folder):
    folder.create(
        row := rows(1, m=pa.array([[("k", [1])]], pa.map_("string", pa.list_(pa.int64()))))
    )
    base = folder.head()
    whole, bare = folder.write(base, row), folder.write(base, row)
    pq.write_table(row, bare.location)
    bare = replace(
        bare, footer=pq.read_metadata(bare.location), size=Path(bare.location).stat().st_size
    )
    folder.open().commit(base, row.schema, "", [whole, bare])
    stored = {str(file) for file in folder.path.glob("data/*")}
    assert stored == {file.location for file in folder.head().files}
    assert (whole.location in stored, bare.location in stored) == (True, False)
    assert all("field_id=-1 element" not in str(pq.ParquetFile(each).schema) for each in stored)
    folder.expect(row, row)


def test_files_are_in_the_tables_sort_order(target):
    target.create(table := rows(1, 2, 3, 4, 5, x=[1.0, None, float("nan"), 2.0, 2.0]))
    with target.theirs().update_sort_order() as order:
        order.desc("x", IdentityTransform()).asc("id", BucketTransform(16))
    target.add(table)
    # The ids 4 and 5 are in the buckets 6 and 7.
    assert target.stored(target.file_with(1))["id"].to_pylist() == [3, 4, 5, 1, 2]
    assert [task.file.sort_order_id for task in target.theirs().scan().plan_files()] == [1]


def test_metrics_are_as_the_table_says(folder):
    folder.create(row := rows(1, w=["abcz"], far=pa.array([2**30], pa.date32())))
    modes = {"default": "truncate(2)", "column.id": "none", "column.v": "Counts"}
    folder.set({f"write.metadata.metrics.{name}": mode for name, mode in modes.items()})
    folder.add(row)
    (file,) = folder.head().files
    assert (dict(file.lows), dict(file.highs)) == ({"w": "ab"}, {"w": "ac"})
    assert set(file.nulls) == {"v", "w", "far"}
    (task,) = folder.theirs().scan().plan_files()
    assert task.file.upper_bounds[ids(folder)["far"]] == (2**30).to_bytes(4, "little")


def test_paths_codecs_and_unknown_fields_are_kept(folder, tmp_path):
    folder.batches([1])
    folder.alter(lambda metadata: metadata.update({"of-a-later-version": 1}))
    folder.set({"write.data.path": f"{tmp_path}/elsewhere/"})
    folder.batches([2])
    assert Path(folder.file_with(2).location).parent == tmp_path / "elsewhere"
    assert "of-a-later-version" in json.loads(Path(folder.theirs().metadata_location).read_text())
    folder.set({"write.metadata.compression-codec": "gzip"})
    folder.batches([3, 4])
    assert len(list(folder.path.glob("metadata/*.gz.metadata.json"))) == 2


@pytest.mark.parametrize(
    "values",
    [
        [True, False],
        ["a", ""],
        [Decimal("-0.01"), Decimal("5.00")],
        [date(1, 1, 1), date(2026, 3, 1)],
        [datetime(2026, 3, 1, 1, 2, 3, 4, UTC), None],
    ],
    ids=str,
)
def test_pyiceberg_prunes_partitions_of_every_type(folder, values):
    table = rows(1, 2, p=values)
    folder.create(table, partition_by=["p"])
    folder.set({"write.metadata.metrics.default": "none"})
    folder.add(pa.concat_tables([table[:1]] * 2), table[1:])
    folder.delete(1, 0)
    folder.expect(table)
    assert len(list(folder.theirs().scan(EqualTo("p", values[0])).plan_files())) == 1
    assert folder.file_with(1).partition == {"p": table["p"][0]}


def test_an_owners_identity_partitions_are_taken_up_and_others_refused(target):
    target.batches([1])
    target.theirs().update_spec().add_identity("v").commit()
    target.batches([2])
    assert [len(target.file_with(id).partition) for id in (1, 2)] == [0, 1]
    target.delete(1, 0)
    target.expect(rows(2))
    target.theirs().update_spec().add_field("id", BucketTransform(4), "part").commit()
    with pytest.raises(TableError, match=r"partition field part \(bucket\[4\]\)"):
        target.head()
    target.theirs().update_spec().remove_field("part").commit()
    target.batches([3])
    target.expect(rows(2, 3))


def test_a_file_has_one_delete_file_which_change_sets_read(folder):
    folder.create(rows(0))
    before = folder.add(rows(1, 2, 3))
    folder.delete(1, 0)
    after = folder.delete(1, 2)
    summary = folder.theirs().current_snapshot().summary
    assert (summary["total-delete-files"], summary["total-position-deletes"]) == ("1", "2")
    changed = ChangeSet.between(folder.path, before, after).read().read_all()
    assert sorted(changed["id"].to_pylist()) == [1, 3]
    with pytest.raises(TableError, match=r"delete files.*Upgrade"):
        folder.open().commit(folder.head(), rows(0).schema, "by an engine that knows none")
    folder.open().submit(folder.head(), Edit(rows(0).schema, "", remove=folder.head().files))
    assert folder.theirs().current_snapshot().summary["total-delete-files"] == "0"


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda m: m.update({"format-version": 3}), "format version 3"),
        (lambda m: m["properties"].update({"encryption.key-id": "k"}), "encryption.key-id"),
        (
            lambda m: m["schemas"][0]["fields"][2]["type"].update({"element-required": True}),
            "inside 'l'",
        ),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(folder, change, problem):
    folder.create(row := rows(1, l=[[1]]))
    folder.alter(change)
    with pytest.raises(TableError, match=problem):
        folder.rules(row.schema)


def test_equality_deletes_are_refused_while_they_apply_to_a_file(folder, monkeypatch):
    def by_equality(*arguments, real=snapshot.delete_file):
        content, file = real(*arguments)
        return content, file | {"content": 2}

    folder.batches([1])
    base = folder.head()
    monkeypatch.setattr(snapshot, "delete_file", by_equality)
    folder.delete(1, 0)
    with pytest.raises(TableError, match="equality delete files"):
        folder.rules()
    folder.set_back(base.version)
    # As after a compaction: the delete file is still there, but no file is older.
    deletes = {base.files[0].location: pa.array([0])}
    folder.add(rows(2), remove=base.files, deletes=deletes)
    folder.batches([3])
    folder.expect(rows(2, 3))


def test_a_folder_that_a_catalog_has_taken_over_is_refused(folder):
    folder.batches([1])
    taken = folder.path / "metadata" / "00000-0b7e3a2c-1111-4222-8333-444455556666.metadata.json"
    metadata = json.loads(Path(folder.theirs().metadata_location).read_text())
    taken.write_text(json.dumps(metadata | {"last-updated-ms": metadata["last-updated-ms"] + 9}))
    with pytest.raises(TableError, match="cannot be written by this path"):
        folder.head()


def test_a_column_that_was_dropped_and_added_again_is_refused(target):
    target.batches([1])
    type = target.theirs().schema().find_type("v")
    target.theirs().update_schema().delete_column("v").commit()
    target.theirs().update_schema().add_column("v", type).commit()
    with pytest.raises(TableError, match="replaced 'v'"):
        target.head()
