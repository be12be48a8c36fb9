"""Words changes of state as one message."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tablewatch._fleet.status import TableStatus
from tablewatch._model.event import format_time
from tablewatch._model.text import printable, redact

FAILING, EXPIRING, STALE, RECREATED, RECOVERED = _ORDER = (
    "failing",
    "expiring",
    "stale",
    "recreated",
    "recovered",
)

_LISTED = 20
_LONGEST_DETAIL = 400
# Chat services obey @name, <!channel>, <at>name</at> and [text](link), wherever they stand.
_INERT = str.maketrans(
    {
        "@": "@\N{ZERO WIDTH SPACE}",
        "]": "]\N{ZERO WIDTH SPACE}",
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
    }
)


class Message(NamedTuple):
    title: str
    body: str
    #: One of Apprise's types: `failure`, `warning` or `success`.
    tone: str


class Turn(NamedTuple):
    """One thing to tell of one table."""

    row: TableStatus
    state: str


def message_of(turns: Sequence[Turn]) -> Message:
    turns = sorted(turns, key=lambda turn: (_ORDER.index(turn.state), turn.row.table))
    lines, last = [], None
    for turn in turns[:_LISTED]:
        # In an outage, most tables have one error.
        detail = _detail(turn)[:_LONGEST_DETAIL]
        told = "Same cause." if detail == last and turn.state == FAILING else detail
        lines.append(f"{_headline(turn)}. {told}".rstrip())
        last = detail
    if len(turns) > _LISTED:
        lines.append(f"And {len(turns) - _LISTED:,} more: see `tablewatch status`.")
    counts = Counter(turn.state for turn in turns)
    summary = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    title = _headline(turns[0]) if len(turns) == 1 else f"tables: {summary}"
    tone = {FAILING: "failure", RECOVERED: "success"}.get(turns[0].state, "warning")
    return Message(_inert(f"tablewatch: {title}"), "\n".join(map(_inert, lines)), tone)


def _headline(turn: Turn) -> str:
    row = turn.row
    name = "" if row.name == "default" or row.table.endswith(f":{row.name}") else f" ({row.name})"
    verb = {RECREATED: "was", RECOVERED: "has"}.get(turn.state, "is")
    return f"{row.table}{name} {verb} {turn.state}"


def _detail(turn: Turn) -> str:
    row = turn.row
    if turn.state == FAILING:
        cause = row.error if {"failing", "corrupt"} & set(row.problems) else None
        return f"Cause: {cause}" if cause else "Its polls are late: one may hang."
    if turn.state == EXPIRING:
        hours = (row.history_left or 0) / 3600
        return f"Commits that have not been read may expire in {hours:,.1f} hours."
    if turn.state == STALE:
        return f"Its last data commit was at {format_time(row.committed)}."
    return "Its consumers must reload it." if turn.state == RECREATED else ""


def _inert(text: str) -> str:
    return printable(redact(text)).translate(_INERT)
