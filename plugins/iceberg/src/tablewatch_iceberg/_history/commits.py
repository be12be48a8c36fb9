"""Turns the snapshots on one branch into commits."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from tablewatch.plugin import Commit, Position
from tablewatch_iceberg._history.evidence import Evidence
from tablewatch_iceberg._metadata.document import MAIN, IcebergMetadata, IcebergSnapshot

_WRITER_FIELDS = ("engine-name", "app-name", "app-id", "spark.app.id", "trino_user", "flink.job-id")
# What the libraries put in every summary. The rest is the writer's own.
_STANDARD = (
    *("added-", "deleted-", "removed-", "total-", "manifests-", "partitions.", "partition-summ"),
    *("changed-partition-count", "entries-processed", "engine-", "iceberg-version"),
)


def position_at(metadata: IcebergMetadata, snapshot: IcebergSnapshot | None) -> Position:
    """The fingerprint is the snapshot's time. With `sequence`, it places one that has expired."""
    if snapshot is None:
        return Position(metadata.table_uuid, None)
    state = {"sequence": snapshot.sequence_number} if snapshot.sequence_number else {}
    version, fingerprint = str(snapshot.snapshot_id), str(snapshot.timestamp_ms)
    return Position(metadata.table_uuid, version, fingerprint, state)


class BranchLine:
    """Consecutive snapshots that end at a branch's head, oldest first."""

    def __init__(
        self, metadata: IcebergMetadata, branch: str, snapshots: list[IcebergSnapshot]
    ) -> None:
        self._metadata = metadata
        self._branch = branch
        self._snapshots = snapshots

    def commit(self, evidence: Evidence, index: int) -> Commit:
        snapshot = self._snapshots[index]
        summary = snapshot.summary()
        parent = None if snapshot.parent is None else self._metadata.by_id.get(snapshot.parent)
        before = parent.summary() if parent else None
        empty = evidence.is_empty(snapshot, summary)
        return Commit(
            position_at(self._metadata, snapshot),
            operation=summary.get("operation"),
            timestamp=snapshot.time,
            details={
                "summary": summary,
                "parent": None if snapshot.parent is None else str(snapshot.parent),
                "parent_summary": before,
                "proven_empty": empty,
            },
            writers=tuple(
                dict.fromkeys(summary[name] for name in _WRITER_FIELDS if name in summary)
            ),
            user_metadata=tuple(
                f"{name}={value}"
                for name, value in summary.items()
                if name != "operation" and not name.startswith(_STANDARD)
            ),
            partial=self.is_partial(index),
            net_rows=0 if empty else _net_rows(summary, before),
        )

    def is_partial(self, index: int) -> bool:
        """Whether one catalog commit brought a snapshot and the next, as far as the logs say."""
        if index + 1 == len(self._snapshots):
            return False
        snapshot, child = self._snapshots[index : index + 2]
        # Java leaves out of the snapshot log what main never pointed at, as does a fast-forward.
        log = self._metadata.snapshot_log
        covered = self._branch == MAIN and log and log[0].timestamp_ms <= snapshot.timestamp_ms
        if covered and snapshot.snapshot_id not in self._logged:
            return self._snapshots[-1].snapshot_id in self._logged
        # pyiceberg logs them all, but then no metadata file was written between the two.
        times = self._file_times
        after = bisect_left(times, snapshot.timestamp_ms)
        in_order = snapshot.timestamp_ms < child.timestamp_ms
        return in_order and 0 < after < len(times) and times[after] >= child.timestamp_ms

    @cached_property
    def _logged(self) -> set[int]:
        return {each.snapshot_id for each in self._metadata.snapshot_log or ()}

    @cached_property
    def _file_times(self) -> list[int]:
        earlier = [each.timestamp_ms for each in self._metadata.metadata_log or ()]
        return sorted([*earlier, self._metadata.last_updated_ms])


def _net_rows(summary: Mapping[str, str], before: Mapping[str, str] | None) -> int | None:
    """A summary counts the rows of files, which is all that changed unless there are deletes."""
    with suppress(KeyError, ValueError):
        added, deleted = (int(summary.get(f"{how}-records", 0)) for how in ("added", "deleted"))
        if summary["operation"] == "append":
            return added or None  # A zero proves nothing.
        if before and summary["operation"] == "replace":
            return 0
        if before and summary["total-delete-files"] == before["total-delete-files"] == "0":
            grown = int(summary["total-records"]) - int(before["total-records"])
            return grown if (added or deleted) and grown == added - deleted else None
    return None
