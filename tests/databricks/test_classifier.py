"""What a row of DESCRIBE HISTORY is taken for."""

import json

import pytest

from tablewatch import Table
from tablewatch.plugin import Commit, Position
from tablewatch_delta._databricks import classify_history_row

NO_FILES = {"numAddedFiles": "0", "numRemovedFiles": "0"}
NO_ROWS_MERGED = {f"numTargetRows{each}": "0" for each in ("Inserted", "Updated", "Deleted")}
NOTHING_MERGED = NO_ROWS_MERGED | {"numTargetFilesAdded": "0", "numTargetFilesRemoved": "0"}
NOTHING_WRITTEN = {"numFiles": "0", "numOutputRows": "0", "numOutputBytes": "0"}
NOTHING_STREAMED = NO_FILES | {"numOutputRows": "0"}


def kind(operation, metrics=None, engine="Databricks-Runtime/17.3", **parameters):
    row = {"operationMetrics": metrics, "operationParameters": parameters, "engineInfo": engine}
    commit = Commit(Position("id", "1"), operation, details={"commit_info": row})
    return classify_history_row(commit).kind


@pytest.mark.parametrize("name", ["OPTIMIZE", "Vacuum Start", "VACUUM END", "REORG"])
def test_maintenance_is_known_by_name_whatever_files_it_rewrote(name):
    assert kind(name, {"numAddedFiles": "1", "numRemovedFiles": "9"}) == "maintenance"


@pytest.mark.parametrize("name", ["SET TBLPROPERTIES", "ADD COLUMNS", "CREATE TABLE", "CLUSTER BY"])
def test_property_and_schema_changes_are_metadata_unless_they_wrote_files(name):
    assert kind(name) == kind(name, {}) == "metadata"
    assert kind(name, {"numFiles": "1"}) == "data"


@pytest.mark.parametrize(
    ("name", "metrics", "parameters"),
    [
        ("MERGE", NOTHING_MERGED | {"numSourceRows": "12", "executionTimeMs": "80"}, {}),
        (
            "MERGE",
            {f"num_target_rows_{each}": 0 for each in ("inserted", "updated", "deleted")}
            | {"num_target_files_added": 0, "num_target_files_removed": 0},
            {"engine": "delta-rs:py-1.7.0"},
        ),
        ("UPDATE", NO_FILES | {"numUpdatedRows": "0", "scanTimeMs": "5"}, {}),
        ("DELETE", NO_FILES | {"numDeletedRows": "0"}, {"engine": None}),
        ("WRITE", NOTHING_WRITTEN, {"mode": "Append"}),
        ("STREAMING UPDATE", NOTHING_STREAMED, {"outputMode": "Append"}),
        ("COPY INTO", NOTHING_WRITTEN, {}),
    ],
)
def test_metrics_can_prove_that_nothing_changed(name, metrics, parameters):
    assert kind(name, metrics, **parameters) == "noop"
    assert kind(name, None, **parameters) == kind(name, {}, **parameters) == "data"


@pytest.mark.parametrize(
    ("name", "metrics", "parameters"),
    [
        ("WRITE", NOTHING_WRITTEN, {"mode": "Overwrite"}),
        ("WRITE", NOTHING_WRITTEN, {}),
        ("STREAMING UPDATE", NOTHING_STREAMED, {"outputMode": "Complete"}),
        ("CREATE OR REPLACE TABLE", {}, {}),
        ("CREATE OR REPLACE TABLE AS SELECT", NOTHING_WRITTEN, {}),
        ("MERGE", {"numTargetRowsInserted": "0", "numTargetRowsUpdated": "0"}, {}),
        ("MERGE", NOTHING_MERGED | {"numTargetRowsNotMatchedBySourceDeleted": "1"}, {}),
        ("DELETE", {"numDeletedRows": "0", "numRemovedFiles": "2"}, {}),
        ("DELETE", {"numDeletedRows": "0", "numDeletionVectorsAdded": "1"}, {}),
        ("DELETE", {"numDeletedRows": "-1"}, {}),
        ("DELETE", {"numDeletedRows": "0"}, {}),
        ("UPDATE", {"numUpdatedRows": "0"}, {}),
        ("MERGE", NO_ROWS_MERGED, {}),
        ("WRITE", NOTHING_WRITTEN | {"numOutputBytes": "512"}, {"mode": "Append"}),
        ("WRITE", NOTHING_WRITTEN, {"mode": "Append", "engine": "some-engine/0.1"}),
        ("CREATE TABLE", {}, {"engine": "delta-rs:py-1.7.0"}),
        ("CREATE TABLE", {}, {"engine": None}),
        ("UPDATE", {"numUpdatedRows": None}, {}),
        ("RESTORE", {"numRestoredFiles": "0", "numRemovedFiles": "0"}, {}),
        ("TRUNCATE", {}, {}),
        ("DLT REFRESH", {}, {}),
        ("OPTIMIZE AND DELETE", {}, {}),
        (None, None, {}),
    ],
)
def test_whatever_is_not_proven_harmless_is_data(name, metrics, parameters):
    assert kind(name, metrics, **parameters) == "data"


@pytest.mark.corpus
def test_no_data_commit_of_the_corpus_is_called_anything_else(corpus, workspace):
    """Every Delta log is replayed through the connector, those that Databricks wrote among them."""
    tables = json.loads((corpus / "expected.json").read_text())
    pairs = set()
    for each in (each for each in tables if each["format"] == "delta" and each["commits"]):
        workspace.register(corpus / each["path"])
        with Table(workspace.url(warehouse="analytics")) as table:
            history = table.history()
        kinds = {commit.version: commit.kind for commit in history.commits}
        assert (history.head.table_id, history.head.version) == (each["table_id"], each["head"])
        for commit in each["commits"]:
            found = kinds[commit["version"]]
            assert found in (commit["kind"], "data"), (each["name"], commit)
            if each["name"].startswith("dbx_") and commit["operation"] != "DLT REFRESH":
                pairs.add((commit["kind"], found))
    assert pairs == {(each, each) for each in ("data", "maintenance", "metadata", "noop")}
