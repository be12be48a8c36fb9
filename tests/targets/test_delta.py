"""A Delta target lives with other engines, and keeps the protocol's rules for writers."""

import json
import os
import shutil
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from tablewatch import ChangeSet, ConfigError, TableError
from tablewatch.targets import CommitConflictError, Edit
from tests.targets.support import Delta, rows

LONG_AGO = time.time() - 40 * 86400


@pytest.fixture
def target(tmp_path):
    target = Delta(tmp_path / "target")
    target.batches([1, 2, 3])
    return target


def features(*names, readers=()):
    lists = {"readerFeatures": list(readers), "writerFeatures": [*names, *readers]}
    return {"minReaderVersion": 3, "minWriterVersion": 7, **lists}


def test_a_batch_does_not_fail_an_optimize_that_is_under_way(target):
    theirs = target.theirs()
    target.batches([4])
    assert target.actions().keys() == {"commitInfo", "txn", "add"}
    assert theirs.optimize.compact()["numFilesRemoved"] == 3
    assert (target.head().state, target.head().foreign) == ("4", [])
    target.expect(rows(1, 2, 3, 4))


@pytest.mark.parametrize("compacted", [False, True])
def test_the_state_outlives_the_log_and_vacuum(target, compacted):
    if compacted:
        target.theirs().optimize.compact()
    target.theirs().vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    target.forget_history()
    assert (target.head().state, target.head().foreign) == ("3", [])
    target.batches([4])
    target.expect(rows(1, 2, 3, 4))


def test_a_lost_state_is_named_and_can_be_put_back(target, tmp_path):
    shutil.move(target.path / "_tablewatch_state", tmp_path / "away")
    with pytest.raises(TableError, match=r"_tablewatch_state/\d+.json, is missing"):
        target.head()
    shutil.move(tmp_path / "away", target.path / "_tablewatch_state")
    assert target.head().state == "3"


@pytest.mark.parametrize("damage", ["deleted", "garbage", "older", "of another log"])
def test_the_note_of_the_head_is_only_a_cache(target, damage):
    note = target.path / "_tablewatch_state" / "head.json.gz"
    older = note.read_bytes()
    if damage == "of another log":
        (target.log / f"{3:020}.json").unlink()
    target.batches([4])
    note.write_bytes(b"\x1f\x8b garbage" if damage == "garbage" else older)
    if damage == "deleted":
        note.unlink()
    assert target.head().state == "4"
    target.expect(rows(1, 2, 4) if damage == "of another log" else rows(1, 2, 3, 4))


@pytest.mark.parametrize("forgotten", [False, True])
def test_a_restore_brings_back_the_state_of_its_version(target, forgotten):
    target.theirs().restore(2)
    if forgotten:
        target.forget_history()
    assert (target.head().state, target.head().foreign) == ("2", [])
    target.batches([4])
    assert target.head().state == "4"
    target.expect(rows(1, 2, 4))


def test_a_restore_is_followed_through_compactions_other_restores_and_empty_batches(target):
    target.theirs().optimize.compact()  # Version 4.
    target.open().commit(target.head(), rows(0).schema, "no rows")
    target.batches([6])
    for version, state in [(4, "3"), (6, "6"), (7, "3"), (5, "no rows"), (1, "1")]:
        target.theirs().restore(version)
        assert target.head().state == state
    target.theirs().restore(datetime.now(UTC).replace(year=2000), ignore_missing_files=True)
    assert target.head().state == "created"


def test_a_foreign_append_is_named_until_it_is_undone(target):
    write_deltalake(target.path, rows(9), mode="append")
    assert target.head().foreign == ["version 4 (WRITE) added rows"]
    target.theirs().restore(3)
    assert target.head().foreign == []
    write_deltalake(target.path, rows(9), mode="append")
    target.theirs().optimize.compact()
    assert target.head().foreign == ["version 6 (WRITE) added rows"]
    target.forget_history()
    assert target.head().foreign == ["a commit that has since expired added rows"]
    target.theirs().delete("id = 9")
    assert (target.head().state, target.head().foreign) == ("3", [])


def test_an_erasure_neither_counts_as_an_append_nor_hides_one(target):
    target.theirs().optimize.compact()
    target.theirs().delete("id < 3")
    assert target.head().foreign == []
    write_deltalake(target.path, rows(9), mode="append")
    assert target.head().foreign == ["version 6 (WRITE) added rows"]
    assert target.theirs().optimize.compact()["numFilesRemoved"] == 2
    assert target.head().foreign == ["version 6 (WRITE) added rows"]
    target.theirs().delete("id = 9")
    assert target.head().foreign == []


def test_a_file_without_statistics_is_counted_by_its_footer(target):
    add = target.actions()["add"][0]
    target.commit({"add": add | {"stats": None, "dataChange": False}})
    assert (target.file_with(3).rows, dict(target.file_with(3).highs)) == (1, {})
    target.delete(3, 0)
    target.expect(rows(1, 2))


def test_other_writers_bounds_are_widened_where_they_may_be_short(tmp_path):
    target, exact = Delta(tmp_path / "target"), Decimal("12345678901234567890123.45")
    values = {"text": "x" * 99, "money": exact, "at": datetime(2026, 3, 1, 0, 0, 0, 999, UTC)}
    row = pa.table({"id": [1], **{name: [value] for name, value in values.items()}})
    target.create(row)
    target.add(row, row)
    target.theirs().optimize.compact()
    (file,) = target.head().files
    assert all(file.lows[name] <= value <= file.highs[name] for name, value in values.items())


@pytest.mark.parametrize(
    ("properties", "protocol", "name"),
    [
        ({"delta.appendOnly": "TRUE"}, None, "delta.appendOnly"),
        ({"delta.appendonly": "True"}, None, "delta.appendOnly"),
        ({"delta.columnMapping.mode": "name"}, None, "delta.columnMapping.mode"),
        ({"delta.setTransactionRetentionDuration": "1 day"}, None, "setTransactionRetention"),
        ({}, features("rowTracking"), "rowTracking"),
        ({}, features(readers=["typeWidening"]), "typeWidening"),
        ({}, {"minReaderVersion": 1, "minWriterVersion": 8}, "writer version 8"),
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(target, properties, protocol, name):
    target.alter(properties, protocol=protocol)
    with pytest.raises(TableError, match=name):
        target.head()


@pytest.mark.parametrize("name", ["variantType", "variantType-preview"])
def test_the_variant_feature_is_kept_until_a_column_uses_it(target, name):
    target.alter(protocol=features(readers=[name]))
    target.add(rows(4, 5))
    target.delete(4, 0)
    assert target.actions()["protocol"][0]["readerFeatures"] == ["deletionVectors", name]
    target.expect(rows(1, 2, 3, 5))
    target.alter(columns=lambda columns: columns["v"].update(type="variant"))
    with pytest.raises(TableError, match="'v'"):
        target.rules()


def test_rules_on_rows_go_to_the_engine_and_outlive_a_wider_schema(tmp_path):
    def declare(columns):
        columns["id"].update(nullable=False, metadata={"comment": "the key"})
        columns["v"]["metadata"] = {"__CHAR_VARCHAR_TYPE_STRING": "varchar(9)"}
        columns["s"]["type"]["fields"][0].update(nullable=False, metadata={"comment": "PII"})
        invariant = json.dumps({"expression": {"expression": "n > 0"}})
        columns["n"]["metadata"] = {
            "delta.invariants": invariant,
            "delta.generationExpression": "id",
        }

    target = Delta(tmp_path / "target")
    target.create(rows(1, s=[{"a": 1}], n=pa.array([1], pa.int32())))
    protocol = {"minReaderVersion": 1, "minWriterVersion": 4}
    target.alter({"delta.constraints.small": "id < 9", "owner": "me"}, declare, protocol)
    target.add(wider := rows(1, s=[{"a": 1, "b": 2}], n=[1]))
    rules = target.rules(wider.schema)
    assert rules.required == [("id",), ("s", "a")]
    assert rules.checks == {
        "the constraint delta.constraints.small": "id < 9",
        "the length of 'v'": "coalesce(length(`v`), 0) <= 9",
        "the invariant of 'n'": "n > 0",
        "the generated column 'n'": "`n` <=> (id)",
    }
    metadata = target.metadata()
    assert metadata["configuration"]["owner"] == "me"
    assert all(comment in metadata["schemaString"] for comment in ("the key", "PII"))
    with pytest.raises(TableError, match=r"delta\.constraints\.small.*Upgrade"):
        target.open().commit(target.head(), wider.schema, "by an engine that knows no rules")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda c: c["id"].update(metadata={"delta.identity.start": 1}), "identity column 'id'"),
        (lambda c: c["l"]["type"].update(containsNull=False), "inside the list or map 'l'"),
        (lambda c: c["id"].update(type="string"), "changed the type of 'id'"),
    ],
)
def test_columns_that_cannot_be_written_are_refused_before_any_file(tmp_path, change, problem):
    target = Delta(tmp_path / "target")
    target.create(row := rows(1, l=[[1]]))
    target.add(row)
    target.alter(columns=change)
    with pytest.raises(TableError, match=problem):
        target.rules(row.schema)


def test_the_protocol_is_the_lowest_that_will_do_and_loses_no_feature(tmp_path):
    target = Delta(tmp_path / "target")
    target.create(row := rows(1, timestamp_ntz=["timestamp_ntz"]))
    assert target.actions()["protocol"] == [{"minReaderVersion": 1, "minWriterVersion": 2}]
    target.alter(protocol={"minReaderVersion": 1, "minWriterVersion": 3})
    target.add(row.append_column("at", pa.array([[0]], pa.list_(pa.timestamp("us")))))
    names = ("appendOnly", "checkConstraints", "invariants")
    assert target.actions()["protocol"] == [features(*names, readers=["timestampNtz"])]


def test_deletion_vectors_are_turned_on_once_and_read_by_change_sets(target):
    before = target.add(rows(5, 6, 7))
    target.delete(5, 0)
    assert "deletionVectors" in target.actions()["protocol"][0]["readerFeatures"]
    after = target.delete(5, 2)
    assert target.actions().keys() == {"commitInfo", "txn", "add", "remove"}
    assert json.loads(target.actions()["add"][0]["stats"])["tightBounds"] is False
    changed = ChangeSet.between(target.path, before, after).read().read_all()
    assert sorted(changed["id"].to_pylist()) == [5, 7]
    with pytest.raises(TableError, match=r"deletion vectors.*Upgrade"):
        target.open().commit(target.head(), rows(0).schema, "by an engine that knows none")
    target.alter({"delta.enableDeletionVectors": "false"})
    with pytest.raises(ConfigError, match="enableDeletionVectors=false"):
        target.rules(merge_on_read=True)
    target.expect(rows(1, 2, 3, 6))


def test_the_change_feed_lists_just_the_engines_rows(target):
    target.theirs().alter.set_table_properties({"delta.enableChangeDataFeed": "true"})
    assert target.rules().change_feed
    with pytest.raises(TableError, match="enableChangeDataFeed"):
        target.add(rows(1), remove=[target.file_with(1)])
    files = [target.file_with(1), target.file_with(2)]
    first = int(target.add(rows(1, 2), remove=files, changes=[]))
    changes = [target.write(target.head(), rows(2, _change_type=["delete"]))]
    target.add(rows(1), remove=[target.file_with(1)], changes=changes)
    feed = pa.table(target.theirs().load_cdf(first).read_all())
    assert feed.select(["id", "_change_type"]).to_pylist() == [{"id": 2, "_change_type": "delete"}]


@pytest.mark.parametrize(
    "values",
    [
        [True, False],
        [-1, 2],
        [Decimal("0.00000001"), Decimal("5.00000000")],
        [date(1, 1, 1), date(2026, 3, 1)],
        [datetime(2026, 3, 1, 1, 2, 3, 4, UTC), datetime(1960, 1, 1, tzinfo=UTC)],
        [datetime.fromisoformat("2026-03-01 01:02:03.000004"), None],
    ],
    ids=str,
)
def test_deltalake_reads_and_prunes_partitions_of_every_type(tmp_path, values):
    target, table = Delta(tmp_path / "target"), rows(1, 2, p=values)
    target.create(table, partition_by=["p"])
    target.add(table[:1], table[:1], table[1:])
    target.expect(table, table[:1])
    assert len(target.theirs().partitions()) == 2
    target.theirs().optimize.compact()
    assert "p" not in target.stored(target.file_with(1)).column_names
    assert target.file_with(1).partition == {"p": table["p"][0]}


def test_partitions_that_delta_would_read_back_wrong_are_ruled_out(tmp_path):
    writer, schema = Delta(tmp_path / "target").open(), rows(1, x=[0.5]).schema
    assert "NOT IN (''" in str(writer.rules(None, Edit(schema, "", partition_by=["v"])).checks)
    with pytest.raises(ConfigError, match="cannot be partitioned by 'x'"):
        writer.rules(None, Edit(schema, "", partition_by=["x"]))


def test_in_commit_timestamps_rise(target):
    target.alter({"delta.enableInCommitTimestamps": "true"}, protocol=features("inCommitTimestamp"))
    target.commit({"commitInfo": {"inCommitTimestamp": 10**13}})
    target.batches([4])
    assert target.actions()["commitInfo"][0]["inCommitTimestamp"] == 10**13 + 1


def test_statistics_are_only_for_the_columns_that_the_table_names(target):
    target.alter({"delta.dataSkippingStatsColumns": "`ID`"})
    target.batches([4])
    assert json.loads(target.actions()["add"][0]["stats"])["maxValues"] == {"id": 4}


def test_checkpoints_hold_all_of_the_table_with_its_tombstones(target):
    domain = {"domain": "theirs", "configuration": "kept", "removed": False}
    target.alter({"delta.checkpointInterval": "3"}, protocol=features("domainMetadata"))
    target.commit({"txn": {"appId": "theirs", "version": 7}}, {"domainMetadata": domain})
    gone = [target.file_with(id) for id in (1, 2)]
    target.add(rows(4, 5), remove=gone[:1])  # Version 6.
    target.delete(4, 0)
    target.add(rows(6), remove=gone[1:])
    target.batches([7])
    for file in target.log.glob("0*"):
        if file.name != f"{9:020}.checkpoint.parquet":
            file.unlink()
    checkpoint = pq.read_table(target.log / f"{9:020}.checkpoint.parquet")
    removed = {
        f"{target.path}/{each['path']}" for each in checkpoint["remove"].drop_null().to_pylist()
    }
    assert removed == {file.location for file in [*gone, target.file_with(4)]}
    assert checkpoint["domainMetadata"].drop_null().to_pylist() == [domain]
    assert (target.theirs().transaction_version("theirs"), target.head().state) == (7, "7")
    target.expect(rows(3, 5, 6, 7))


def test_tombstones_survive_when_another_writer_replaces_our_checkpoint(target):
    target.alter({"delta.checkpointInterval": "5"})
    target.add(rows(4), remove=[target.file_with(1)])  # Version 5.
    target.batches([6])
    target.theirs().create_checkpoint()
    (target.log / f"{5:020}.checkpoint.parquet").unlink()
    target.batches(range(7, 11))
    assert (
        len(pq.read_table(target.log / f"{10:020}.checkpoint.parquet")["remove"].drop_null()) == 1
    )


def test_a_kind_of_checkpoint_that_we_do_not_write_is_left_to_others(target):
    target.alter({"delta.checkpointInterval": "1", "delta.checkpoint.writeStatsAsStruct": "true"})
    target.batches([4])
    assert not list(target.log.glob("*checkpoint*"))


@pytest.mark.parametrize(
    ("properties", "oldest"),
    [
        ({}, 6),
        ({"delta.logRetentionDuration": "interval 7 weeks"}, 0),
        ({"delta.enableExpiredLogCleanup": "FALSE"}, 0),
    ],
)
def test_the_log_is_cleaned_up_as_the_table_says(target, properties, oldest):
    target.alter({"delta.checkpointInterval": "3", **properties})
    target.batches(range(5, 9))
    for version in range(8):
        os.utime(target.log / f"{version:020}.json", (LONG_AGO, LONG_AGO))
    target.batches([9])
    assert target.versions() == list(range(oldest, 10))
    assert len(list(target.path.glob("_tablewatch_state/0*"))) == (4 if oldest else 8)
    target.theirs().restore(6)
    assert target.head().state == "6"


def test_a_version_that_was_cleaned_up_meanwhile_is_not_written_again(target):
    target.alter({"delta.checkpointInterval": "1", "delta.logRetentionDuration": "0 seconds"})
    base = target.head()
    target.batches([5, 6])
    assert target.versions() == [6]
    with pytest.raises(CommitConflictError):
        target.open().commit(base, rows(0).schema, "late")
