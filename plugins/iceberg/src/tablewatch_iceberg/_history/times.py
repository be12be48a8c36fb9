"""Where main stood at a time, by the snapshot log, which also knows of rollbacks."""

from __future__ import annotations

from datetime import datetime

from tablewatch import ChangeSetError
from tablewatch_iceberg._history.commits import BranchLine
from tablewatch_iceberg._history.evidence import Evidence
from tablewatch_iceberg._metadata.document import MAIN, IcebergMetadata, IcebergSnapshot, time_of


def snapshot_at(metadata: IcebergMetadata, evidence: Evidence, time: datetime) -> IcebergSnapshot:
    log, by_id = metadata.snapshot_log or [], metadata.by_id
    first_moves = {move.snapshot_id: move for move in reversed(log)}
    earliest, later = None, None
    for move in reversed(log):
        snapshot, moved_at = by_id.get(move.snapshot_id), time_of(move.timestamp_ms)
        if snapshot is None or moved_at is None:
            break
        # pyiceberg logs each snapshot of a transaction, though no reader saw any but the last.
        is_parent = later is not None and later.parent == snapshot.snapshot_id
        if not (
            later and is_parent and BranchLine(metadata, MAIN, [snapshot, later]).is_partial(0)
        ):
            if moved_at <= time:
                return snapshot
            earliest = moved_at
        # Its expiry takes entries out of the middle, so the log is whole only up to a lost parent.
        lost = snapshot.parent not in by_id and not evidence.is_first(snapshot)
        if lost and move is first_moves[move.snapshot_id]:
            break
        later = snapshot
    if earliest is None:
        raise ChangeSetError("its history has no commit with a time", "Give a version instead.")
    raise ChangeSetError(
        f"{time.isoformat()} is before its retained history",
        f"Use {earliest.isoformat()} or later, or read the whole table.",
    )
