"""How a branch's ancestry relates to a stored position. Snapshot ids are random, never an order."""

from __future__ import annotations

from collections.abc import Sequence

from tablewatch.plugin import Commit, Continuity, History, Kind, Position
from tablewatch_iceberg._history.classifier import classify
from tablewatch_iceberg._history.evidence import Evidence
from tablewatch_iceberg._metadata.document import IcebergMetadata, IcebergSnapshot


def detect(since: Position, history: History) -> Continuity:
    head, found = history.head, history.found
    if found is since:
        return Continuity.CONTINUOUS
    # The id is optional in format version 1, and an upgrade adds it.
    if since.table_id and since.table_id != head.table_id:
        return Continuity.RECREATED
    if found and since.fingerprint and found.fingerprint not in (None, since.fingerprint):
        return Continuity.RECREATED
    if history.details.get("left_the_line"):
        return Continuity.ROLLBACK
    return Continuity.CONTINUOUS if found else Continuity.GAP


def left_the_line(
    metadata: IcebergMetadata, since: Position, line: list[IcebergSnapshot], evidence: Evidence
) -> bool:
    """For a position that is not among the head's retained ancestors: is that provably no expiry?

    `line` is all of those ancestors, oldest first.
    """
    if since.version is None:
        return False
    if not line:
        return True
    root, snapshot = line[0], metadata.by_id.get(int(since.version))
    if snapshot:
        ours = {each.snapshot_id for each in line} | ({root.parent} - {None})
        if any(each.parent in ours for each in metadata.ancestors(snapshot)):
            return True
    sequence = since.state.get("sequence")
    # What is younger than the oldest retained ancestor cannot lie behind it.
    if sequence and root.sequence_number:
        if root.sequence_number < sequence:
            return True
    elif since.fingerprint and root.timestamp_ms < int(since.fingerprint):
        return True
    # REPLACE TABLE starts again from no parent, but pyiceberg's expiry also clears a parent id.
    if snapshot is None or not evidence.is_first(root):
        return False
    start, end = sequence or 0, root.sequence_number or 0
    between = sum(start < (each.sequence_number or 0) < end for each in metadata.by_id.values())
    return between >= end - start - 1


def came_back(metadata: IcebergMetadata, since: Position, commits: Sequence[Commit]) -> bool:
    """Whether main went elsewhere and returned since the last poll, with no new data to tell."""
    log, mark = metadata.snapshot_log or [], (since.version, since.state.get("logged"))
    if mark[1] is None:
        return False
    visited = set()
    for move in reversed(log):
        if (str(move.snapshot_id), move.timestamp_ms) == mark:
            break
        visited.add(str(move.snapshot_id))
    else:
        return False
    for commit in reversed(commits):
        if classify(commit).kind is Kind.DATA:
            return False
        visited.discard(commit.version or "")
    return bool(visited - {since.version})


def has_lost_snapshots(metadata: IcebergMetadata, evidence: Evidence) -> bool:
    snapshots = metadata.by_id.values()
    numbered = sum(bool(each.sequence_number) for each in snapshots)
    return numbered < (metadata.last_sequence_number or 0) or any(
        each.parent not in metadata.by_id and not evidence.is_first(each) for each in snapshots
    )
