"""A Hudi table has no id, and its times keep rising across a recreation.

So recreation is told from what became of the instants that a position has seen.
"""

from __future__ import annotations

from collections.abc import Callable

from tablewatch.plugin import Continuity, History, Position
from tablewatch_hudi._content import Content
from tablewatch_hudi._cursor import Cursor, is_write, time_of
from tablewatch_hudi._timeline import UNDOS, Instant, Timeline

_CONTINUITY = {
    "active": Continuity.CONTINUOUS,
    "archived": Continuity.GAP,
    "undone": Continuity.ROLLBACK,
    "gone": Continuity.RECREATED,
}


def detect(since: Position, history: History) -> Continuity:
    return _CONTINUITY[history.details.get("fate", "active")]


def fate(
    cursor: Cursor, timeline: Timeline, new: list[Instant], read: Callable[[Instant], Content]
) -> str:
    """What became of the position's instants. For an idle table this makes no request."""
    anchor = cursor.anchor
    if anchor is None:
        return "archived" if new and timeline.may_have_archived() else "active"
    active = {each.id for each in timeline.completed}
    undos = [each for each in new if each.action in UNDOS]
    undone = {time for each in undos for time in read(each).undone}
    missing = {time_of(each) for each in cursor.seen if each not in active}
    survived = not active.isdisjoint(cursor.seen)
    if missing & undone or (survived and any(each.action == "restore" for each in undos)):
        return "undone"
    # Writes are archived oldest first, but `hoodie.archive.beyond.savepoint` passes over those
    # with a savepoint. So the timeline is known to be whole only from its oldest other write.
    kept = timeline.savepoints.union(cursor.savepoints)
    oldest = min((id for id in active if is_write(id) and time_of(id) not in kept), default=None)
    if anchor in active:
        lost = unaccounted(cursor, timeline, undone)
        archived = lost and oldest and lost[0] < oldest and timeline.may_have_archived()
        passed_over = new and _archived_beyond(anchor, oldest, cursor, timeline)
        return "archived" if archived or passed_over else "active"

    # An undo under way has turned the instant back to inflight, or has already deleted it.
    undoing = any(each.endswith(UNDOS) for each in timeline.pending)
    if oldest and anchor < oldest and timeline.may_have_archived(time_of(anchor)):
        return "archived"
    if time_of(anchor) in timeline.requested or (survived and undoing):
        return "undone"
    if survived:
        # A savepoint, since deleted, can have held older instants back from the archive.
        return (
            "archived" if any(map(is_write, active)) and timeline.may_have_archived() else "undone"
        )
    return "archived" if not oldest and active and timeline.may_have_archived() else "gone"


def _archived_beyond(anchor: str, oldest: str | None, cursor: Cursor, timeline: Timeline) -> bool:
    """Whether writes that came after the anchor may be in the archive, though it is not."""
    if timeline.version >= 8 and timeline.archived_spans:
        seen = set(map(time_of, cursor.seen))
        times = (time for span in timeline.archived_spans for time in span)
        return any(time > time_of(anchor) and time not in seen for time in times)
    # An older archive does not say what it holds.
    whole = oldest is not None and oldest <= anchor
    return is_write(anchor) and not whole and timeline.may_have_archived()


def unaccounted(cursor: Cursor, timeline: Timeline, undone: set[str]) -> list[str]:
    """Writes that were pending and have vanished: they may have completed and been archived."""
    known = undone | timeline.requested.keys() | {each.time for each in timeline.completed}
    return sorted(each for each in cursor.pending if is_write(each) and time_of(each) not in known)
