"""Reads a Hudi table's history from its active timeline."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sized
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache, partial

import msgspec

from tablewatch import Table, TableError
from tablewatch.plugin import Commit, Description, History, HistoryReader, LazyCommits, Position
from tablewatch_hudi._content import Content, read_content
from tablewatch_hudi._cursor import Cursor, time_of
from tablewatch_hudi._detector import fate, unaccounted
from tablewatch_hudi._timeline import UNDOS, WRITES, Instant, Timeline

_STUCK_AFTER = timedelta(hours=1)
_SCHEMA_KEYS = ("schema", "latest_schema")


class TimelineReader(HistoryReader):
    """A version is an instant's requested time, and its fingerprint the action."""

    def __init__(self, table: Table) -> None:
        self._storage = table.storage

    def read(self, since: Position | None) -> History:
        timeline = Timeline(self._storage)
        read = cache(partial(read_content, self._storage))
        if since is None:
            return _history(timeline, read, Cursor([]), None)
        cursor = Cursor.of(since, timeline.completed)
        if cursor.anchor not in {None, *(each.id for each in timeline.completed)}:
            timeline.add_other_layout()
        new = [each for each in timeline.completed if not cursor.covers(each.id)]
        details = {"fate": fate(cursor, timeline, new, read)}
        if details["fate"] == "active":
            return _history(timeline, read, cursor, since)
        history = _history(timeline, read, Cursor([]), None)
        head = history.head
        if details["fate"] == "archived":
            # The gap needs a version that no event has had, and a late writer's is not the highest.
            lost = [each.id for each in new] or unaccounted(cursor, timeline, set())
            version, _, action = (lost[-1] if lost else "").partition(".")
            head = Position(None, version, action, head.state) if lost else head
        return History(head, history.commits, None, details)

    def locate(self, version: str) -> Position:
        timeline = Timeline(self._storage)
        writes = {each.time for each in timeline.completed if each.action in WRITES}
        times = writes - timeline.savepoints or writes
        archived = re.fullmatch("[0-9]{14,30}", version) and times and version < min(times)
        if any(each.time == version for each in timeline.completed) or (
            archived and timeline.may_have_archived(version)
        ):
            cursor = Cursor.of(Position(None, version), timeline.completed)
            return Position(None, version, None, msgspec.to_builtins(cursor))
        raise TableError(
            f"the table has no completed instant {version}", "Pick one from `tablewatch history`."
        )

    def describe(self) -> Description:
        timeline = Timeline(self._storage)
        kind = timeline.properties.get("hoodie.table.type", "COPY_ON_WRITE")
        newest = max((each.completed for each in timeline.completed), default="")
        warnings = []
        for id in timeline.pending:
            # The writer's clock may be in any zone, so age is first judged against other instants.
            started, now = _parse_time(time_of(id)), datetime.now(UTC) - timedelta(hours=12)
            if started and max(_parse_time(newest) or now, now) - started > _STUCK_AFTER:
                warnings.append(
                    f"the instant {id} has been pending for over an hour; "
                    "it holds up archiving, and may hold up readers, until it is finished or undone"
                )
        features = (f"table version {timeline.version}", kind.lower().replace("_", "-"))
        return Description(features=features, warnings=tuple(warnings))


def _history(
    timeline: Timeline, read: Callable[[Instant], Content], cursor: Cursor, since: Position | None
) -> History:
    old = [each.id for each in timeline.completed if cursor.covers(each.id)]
    new = [each for each in timeline.completed if not cursor.covers(each.id)]
    ids, pending = [each.id for each in new], timeline.pending
    savepoints = timeline.savepoints.union(cursor.savepoints)

    def position(count: int) -> Position:
        after = Cursor.after(old + ids[:count], ids[count:], pending)
        kept = [time for time in map(time_of, after.seen) if time in savepoints]
        state = msgspec.to_builtins(msgspec.structs.replace(after, savepoints=kept))
        if count:
            return Position(None, new[count - 1].time, new[count - 1].action, state)
        return msgspec.structs.replace(since or Position(None, None), state=state)

    def commit(index: int) -> Commit:
        instant = new[index]
        content = read(instant) if instant.action in WRITES + UNDOS else Content()
        failed = content.commits_rollback and all(map(cursor.saw_pending, content.commits_rollback))
        extra = content.extra_metadata or {}
        replaced = content.partition_to_replace_file_ids
        if instant.action != "replacecommit":  # No other action has the list.
            replaced = replaced or {}
        return Commit(
            position(index + 1),
            operation=content.operation_type or instant.action,
            timestamp=_timestamp(timeline, instant),
            details={
                "action": instant.action,
                "compacted": content.compacted
                or timeline.requested.get(instant.time) == "compaction",
                "files_written": _count(content.partition_to_write_stats),
                "files_replaced": _count(replaced),
                "only_failed_writes": bool(failed),
            },
            user_metadata=tuple(f"{key}={extra[key]}" for key in extra if key not in _SCHEMA_KEYS),
        )

    return History(position(len(new)), LazyCommits(len(new), commit), since)


def _count(files: Mapping[str, Sized | None] | None) -> int | None:
    """None unless every partition has its list."""
    if files is None or None in files.values():
        return None
    return sum(len(each or ()) for each in files.values())


def _timestamp(timeline: Timeline, instant: Instant) -> datetime | None:
    """Names are in the writer's zone unless the table says UTC; a file's time has no such doubt."""
    named = _parse_time(instant.completed)
    exact = timeline.properties.get("hoodie.table.timeline.timezone") == "UTC"
    # A file's time that is far from its name comes from a copy.
    if named and not exact and abs(named.timestamp() - instant.file.modified) < 86_400:
        return datetime.fromtimestamp(instant.file.modified, UTC)
    return named


def _parse_time(time: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(f"{time[:17]:0<17}+0000", "%Y%m%d%H%M%S%f%z")
    return None
