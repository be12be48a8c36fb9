"""Tells a recreated Delta table from one whose log has only been cleaned."""

from __future__ import annotations

from tablewatch.plugin import Continuity, History, Position


def detect(since: Position, history: History) -> Continuity:
    head, found = history.head, history.found
    if head is since:
        return Continuity.CONTINUOUS
    if since.table_id != head.table_id or int(head.version or 0) < int(since.version or 0):
        return Continuity.RECREATED
    if found is None:
        # A hole after the commit does not hide that the commit itself is another one.
        replaced = history.details.get("replaced")
        return Continuity.RECREATED if replaced else Continuity.GAP
    if fingerprints_differ(since.fingerprint, found.fingerprint):
        return Continuity.RECREATED
    return Continuity.CONTINUOUS


def fingerprints_differ(one: str | None, other: str | None) -> bool:
    """Each route writes `<method>:<value>`, and only those of one method can be compared."""
    if not one or not other:
        return False
    return one != other and one.partition(":")[0] == other.partition(":")[0]
