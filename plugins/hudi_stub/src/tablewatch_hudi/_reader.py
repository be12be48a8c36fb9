"""Reads a Hudi table's history from its active timeline."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache, partial

import msgspec

from tablewatch import ChangeSetError, Table, TableError
from tablewatch.plugin import Commit, Description, History, HistoryReader, LazyCommits, Position
from tablewatch_hudi._content import Content, read_content
from tablewatch_hudi._cursor import Cursor, time_of
from tablewatch_hudi._detector import fate, unaccounted
from tablewatch_hudi._timeline import UNDOS, WRITES, Instant, Timeline, parse_time

_STUCK_AFTER = timedelta(hours=1)
_ROWLESS = ("clean", "indexing", "savepoint")
_SCHEMA_KEYS = ("schema", "latest_schema")


class TimelineReader(HistoryReader):
    """A version is an instant's requested time, and its fingerprint the action."""

    def __init__(self, table: Table) -> None:
        self._storage = table.storage

    def read(self, since: Position | None) -> History:
        timeline = Timeline(self._storage)
        read = cache(partial(read_content, self._storage, timeline))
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

    def locate_time(self, time: datetime) -> Position:
        """By completion, and not at an old clean or savepoint that outlived the writes after it."""
        timeline = Timeline(self._storage)
        times = [(each, timeline.completion(each)) for each in timeline.unbroken]
        known = [(each, completion) for each, completion in times if completion]
        if not known:
            raise ChangeSetError("its history has no commit with a time", "Give a version instead.")
        if not (done := [each for each, completion in known if completion <= time]):
            earliest = min(completion for _, completion in known)
            raise ChangeSetError(
                f"{time.isoformat()} is before its retained history",
                f"Use {earliest.isoformat()} or later, or read the whole table.",
            )
        cursor = Cursor.of(Position(None, done[-1].time), timeline.completed)
        return Position(None, done[-1].time, done[-1].action, msgspec.to_builtins(cursor))

    def describe(self) -> Description:
        timeline = Timeline(self._storage)
        kind = timeline.properties.get("hoodie.table.type", "COPY_ON_WRITE")
        newest = max((each.completed for each in timeline.completed), default="")
        warnings = []
        for id in timeline.pending:
            # The writer's clock may be in any zone, so age is first judged against other instants.
            started, now = parse_time(time_of(id)), datetime.now(UTC) - timedelta(hours=12)
            if started and max(parse_time(newest) or now, now) - started > _STUCK_AFTER:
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
        written, replaced = content.file_counts(instant.action)
        net_rows = 0 if instant.action in _ROWLESS else None
        if instant.action in WRITES and None not in (written, replaced):
            net_rows = content.net_rows
        return Commit(
            position(index + 1),
            operation=content.operation_type or instant.action,
            timestamp=timeline.completion(instant),
            details={
                "action": instant.action,
                "compacted": bool(content.compacted),
                "service": content.service,
                "files_written": written,
                "files_replaced": replaced,
                "only_failed_writes": bool(failed),
            },
            user_metadata=tuple(f"{key}={extra[key]}" for key in extra if key not in _SCHEMA_KEYS),
            net_rows=net_rows,
        )

    return History(position(len(new)), LazyCommits(len(new), commit), since)
