"""Judges a row of DESCRIBE HISTORY, which has a name and metrics but no actions.

The names are those of Delta's DeltaOperations.scala and of deltalake. Any other is data.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tablewatch.plugin import Commit, Kind, Verdict
from tablewatch_delta._history.metrics import appended

_MAINTENANCE = {
    "COMPUTE STATS",
    "DELETION VECTOR TOMBSTONES",
    "DOMAIN METADATA CLEANUP",
    "OPTIMIZE",
    "OPTIMIZE CHECKPOINT",
    "REMOVE COLUMN MAPPING",
    "REORG",
    "REORG TABLE UPGRADE UNIFORM",
    "ROW TRACKING BACKFILL",
    "ROW TRACKING UNBACKFILL",
    "VACUUM END",
    "VACUUM START",
}
_METADATA = {
    "ADD COLUMN",
    "ADD COLUMNS",
    "ADD CONSTRAINT",
    "ADD FEATURE",
    "CHANGE COLUMN",
    "CHANGE COLUMNS",
    "CLUSTER BY",
    "DLT SETUP",
    "DROP COLUMNS",
    "DROP CONSTRAINT",
    "DROP FEATURE",
    "RENAME COLUMN",
    "REPLACE COLUMNS",
    "SET TBLPROPERTIES",
    "UNSET TBLPROPERTIES",
    "UPDATE FIELD METADATA",
    "UPDATE SCHEMA",
    "UPDATE TABLE METADATA",
    "UPGRADE PROTOCOL",
}
# These call a creation with rows CREATE TABLE AS SELECT. Others give both kinds one name.
_SPARK = ("Apache-Spark/", "Databricks-Runtime/")
# Metrics are optional, so a writer that is not known to count may only have filled in zeros.
_COUNTING = (*_SPARK, "delta-rs")
# An operation changed nothing if one of these sets of metrics is there, and all counts are zero.
# Each has files as well as rows: a delete of whole files may report 0 for rows it did not count.
_FILES = {"numaddedfiles", "numremovedfiles"}
_MERGED = ("rowsinserted", "rowsupdated", "rowsdeleted", "filesadded", "filesremoved")
_PROOFS = {
    "MERGE": [{f"numtarget{each}" for each in _MERGED}],
    "UPDATE": [{"numupdatedrows", *_FILES}],
    "DELETE": [{"numdeletedrows", *_FILES}],
    "COPY INTO": [{"numfiles", "numoutputrows"}],
    "WRITE": [{"numfiles", "numoutputrows"}, {"numaddedfiles", "numaddedrows"}],
    "STREAMING UPDATE": [{"numoutputrows", *_FILES}],
}
# The parameter that must say Append: an overwrite with no rows empties the table.
_MODES = {"WRITE": "mode", "STREAMING UPDATE": "outputMode"}
_COUNTS_A_CHANGE = re.compile(
    r"num(?:files|output(?:rows|bytes)|.*(?:added|removed|inserted|updated|deleted|copied).*)"
)


def classify_history_row(commit: Commit) -> Verdict:
    name = (commit.operation or "").strip().upper()
    row = commit.details.get("commit_info") or {}
    engine = str(row.get("engineInfo") or "")
    # deltalake writes num_deleted_rows for numDeletedRows.
    metrics = {
        key.replace("_", "").lower(): value
        for key, value in _mapping(row.get("operationMetrics")).items()
    }
    counted = any(
        str(value) != "0" for key, value in metrics.items() if _COUNTS_A_CHANGE.fullmatch(key)
    )
    if name in _MAINTENANCE:
        return Verdict(Kind.MAINTENANCE, f"{name} keeps the same rows")
    if counted:
        return Verdict(Kind.DATA, "its metrics count rows or files that changed")
    if name in _METADATA or (name == "CREATE TABLE" and engine.startswith(_SPARK)):
        return Verdict(Kind.METADATA, f"{name} changes only schema, properties or protocol")
    if name in _MODES and not _is_append(name, row):
        return Verdict(Kind.DATA, "not an append, so it may have removed rows")
    if engine and not engine.startswith(_COUNTING):
        return Verdict(Kind.DATA, "its writer's metrics are not known to be reliable")
    if any(proof <= metrics.keys() for proof in _PROOFS.get(name, ())):
        return Verdict(Kind.NOOP, "its metrics show that no row or file changed")
    return Verdict(Kind.DATA, "neither its name nor its metrics show that the rows are the same")


def added_by_history_row(commit: Commit) -> tuple[int, int] | None:
    """The files and rows that a commit added, if it is known to have removed none."""
    if classify_history_row(commit).kind is not Kind.DATA:
        return 0, 0
    name, row = (commit.operation or "").strip().upper(), commit.details["commit_info"]
    return appended(row) if name in _MODES and _is_append(name, row) else None


def _is_append(name: str, row: Mapping[str, Any]) -> bool:
    mode = _mapping(row.get("operationParameters")).get(_MODES[name])
    return str(mode).strip('"').lower() == "append"


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
