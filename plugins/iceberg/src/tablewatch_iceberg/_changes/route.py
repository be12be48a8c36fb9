"""The snapshots that lie between two others."""

from __future__ import annotations

import re

from tablewatch import ChangeSetError
from tablewatch.rows import RELOAD
from tablewatch_iceberg._metadata.document import MAIN, IcebergMetadata, IcebergSnapshot


def find_snapshot(metadata: IcebergMetadata, version: str, is_start: bool) -> IcebergSnapshot:
    if re.fullmatch(r"-?[0-9]{1,20}", version) and int(version) in metadata.by_id:
        return metadata.by_id[int(version)]
    raise ChangeSetError(
        f"snapshot {version} is not in its history: it has expired, or it belongs to another "
        f"table, as after this one (id {metadata.table_uuid}) was recreated",
        RELOAD if is_start else "Reload the whole table: `tablewatch changes TABLE --full`.",
    )


def route(
    metadata: IcebergMetadata, start: IcebergSnapshot, end: IcebergSnapshot
) -> tuple[IcebergSnapshot | None, list[IcebergSnapshot]]:
    """The newest retained ancestor that the two share, and what follows it up to `end`.

    That ancestor is `start` itself, unless the table was rolled back or replaced.
    """
    if end.parent == start.snapshot_id:
        return start, [end]
    behind_start = {each.snapshot_id for each in metadata.ancestors(start)}
    line: list[IcebergSnapshot] = []
    for snapshot in metadata.ancestors(end):
        if snapshot.snapshot_id in behind_start:
            return snapshot, line[::-1]
        line.append(snapshot)
    return None, line[::-1]


def check_order(
    metadata: IcebergMetadata, branch: str, start: IcebergSnapshot, end: IcebergSnapshot
) -> None:
    """Refuse a range that runs backwards, where the log shows that the table never did."""
    if branch != MAIN or route(metadata, start, end)[0] is not end:
        return
    log = [move.snapshot_id for move in metadata.snapshot_log or ()]
    if start.snapshot_id in log and end.snapshot_id in log:
        since = log[log.index(start.snapshot_id) :]
        if end.snapshot_id not in since:
            raise ChangeSetError(
                f"snapshot {end.snapshot_id} comes before {start.snapshot_id}, "
                "and the table was not rolled back to it",
                "Give the older one first.",
            )
