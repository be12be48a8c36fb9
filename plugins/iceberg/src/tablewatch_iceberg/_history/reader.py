"""Reads the history of one branch of an Iceberg table from its metadata."""

from __future__ import annotations

import logging
import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from msgspec.structs import replace

from tablewatch import ConfigError, Table, TableError
from tablewatch.plugin import Description, History, HistoryReader, LazyCommits, Position
from tablewatch_iceberg._history.commits import BranchLine, position_at
from tablewatch_iceberg._history.detector import came_back, has_lost_snapshots, left_the_line
from tablewatch_iceberg._history.evidence import Evidence
from tablewatch_iceberg._history.times import snapshot_at
from tablewatch_iceberg._metadata.document import MAIN, Document, IcebergMetadata, IcebergSnapshot
from tablewatch_iceberg._sources.base import Known
from tablewatch_iceberg._sources.opening import open_source

log = logging.getLogger("tablewatch.iceberg")

_EARLIER_FILES = 100
_DEFAULT_AGE_MS = 5 * 86_400_000


class MetadataReader(HistoryReader):
    """A head's state holds `file` and `tag` (cache hints), and `logged`: when main moved there."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._branch = str(table.options.get("branch") or MAIN)
        self._in_catalog = table.scheme == "iceberg"
        self._source = open_source(table)

    def read(self, since: Position | None) -> History:
        if since is None:
            return self._history(self._source.current(), None)
        known = Known(since.state.get("file", ""), since.state.get("tag", ""))
        document = self._source.changed(known)
        return self._history(document, since) if document else History(since, found=since)

    def locate(self, version: str) -> Position:
        if not re.fullmatch(r"-?[0-9]{1,19}", version):
            raise ConfigError(
                f"{version!r} is not a snapshot id", "Pick one from `tablewatch history`."
            )
        wanted, current = int(version), self._source.current()
        metadata = current.metadata
        unplaced = Position(metadata.table_uuid, str(wanted))
        if wanted in metadata.by_id:
            return position_at(metadata, metadata.by_id[wanted])
        mentioned = {each.parent for each in metadata.by_id.values()}
        if wanted in mentioned | {each.snapshot_id for each in metadata.snapshot_log or ()}:
            return unplaced
        # Only the earlier metadata files can tell an expired snapshot from a mistyped one.
        files = (metadata.metadata_log or [])[-_EARLIER_FILES:]
        document = current
        while has_lost_snapshots(metadata, Evidence(self._table, document)):
            try:
                name = files.pop().metadata_file.rpartition("/")[2]
                document = self._source.earlier(current, name)
                metadata = document.metadata
            except (IndexError, FileNotFoundError, TableError):
                log.warning("%s: snapshot %s is taken to have expired.", self._table.url, wanted)
                return unplaced
            if wanted in metadata.by_id:
                return position_at(metadata, metadata.by_id[wanted])
        raise TableError(
            f"the table never had snapshot {version}", "Pick one from `tablewatch history`."
        )

    def locate_time(self, time: datetime) -> Position:
        document = self._source.current()
        metadata = document.metadata
        if self._branch != MAIN or not metadata.snapshot_log:
            # Only main has a log. Any other branch goes by the times of its head's ancestors.
            return super().locate_time(time)
        return position_at(metadata, snapshot_at(metadata, Evidence(self._table, document), time))

    def describe(self) -> Description:
        metadata = self._source.current().metadata
        head, refs = metadata.head(self._branch), metadata.refs or {}
        summary = head.summary() if head else {}
        features = [f"format version {metadata.format_version or 1}"]
        features += [
            f"{kind} deletes"
            for kind in ("position", "equality")
            if summary.get(f"total-{kind}-deletes", "0") != "0"
        ]
        features += [f"{ref.type} {name}" for name, ref in sorted(refs.items()) if name != MAIN]
        warnings = self._source.warnings()
        if head is None and self._branch != MAIN:
            warnings.append(f"the branch {self._branch} does not exist yet")
        elif count := sum(_is_newer(each, head) for each in metadata.by_id.values()):
            warnings.append(
                f"{count} newer {'snapshot is' if count == 1 else 'snapshots are'} outside the "
                f"branch {self._branch}: staged, rolled back or on another branch"
            )
        return Description(
            self._source.route, tuple(features), self._retention(metadata), tuple(warnings)
        )

    def _history(self, document: Document, since: Position | None) -> History:
        metadata = document.metadata
        head = metadata.head(self._branch)
        wanted = int(since.version) if since and since.version else None
        line, found = [], None
        for snapshot in metadata.ancestors(head):
            if snapshot.snapshot_id == wanted:
                found = position_at(metadata, snapshot)
                break
            line.append(snapshot)
        line.reverse()
        evidence = Evidence(self._table, document)
        commits = self._commits(metadata, line, evidence)
        position = self._head_position(document, head)
        if since is None:
            return History(position, commits)

        if wanted is None and (not line or evidence.is_first(line[0])):
            found = Position(metadata.table_uuid, None)
        elif wanted is not None and not found and line and line[0].parent == wanted:
            # Only the position's own snapshot has expired.
            found = Position(metadata.table_uuid, since.version)
        left = (
            came_back(metadata, since, commits)
            if found
            else left_the_line(metadata, since, line, evidence)
        )
        if left and found:
            commits = self._commits(metadata, list(metadata.ancestors(head))[::-1], evidence)
        return History(position, commits, found, {"left_the_line": left})

    def _commits(
        self, metadata: IcebergMetadata, line: list[IcebergSnapshot], evidence: Evidence
    ) -> LazyCommits:
        commit = BranchLine(metadata, self._branch, line).commit
        return LazyCommits(len(line), partial(commit, evidence))

    def _head_position(self, document: Document, head: IcebergSnapshot | None) -> Position:
        position, moves = position_at(document.metadata, head), document.metadata.snapshot_log
        state: dict[str, Any] = {**position.state, "file": document.location, "tag": document.tag}
        if self._branch == MAIN and head and moves and moves[-1].snapshot_id == head.snapshot_id:
            state["logged"] = moves[-1].timestamp_ms
        location = document.metadata.location if self._in_catalog else None
        return replace(position, state=state, location=location)

    def _retention(self, metadata: IcebergMetadata) -> timedelta | None:
        settings, ref = metadata.properties or {}, (metadata.refs or {}).get(self._branch)
        if str(settings.get("gc.enabled")).lower() == "false":
            return None
        age = settings.get("history.expire.max-snapshot-age-ms", _DEFAULT_AGE_MS)
        with suppress(TypeError, ValueError, OverflowError):
            return timedelta(milliseconds=int((ref and ref.max_snapshot_age_ms) or age))
        return None


def _is_newer(snapshot: IcebergSnapshot, head: IcebergSnapshot | None) -> bool:
    if head and snapshot.sequence_number and head.sequence_number:
        return snapshot.sequence_number > head.sequence_number
    return head is None or snapshot.timestamp_ms > head.timestamp_ms
