"""Lays out a table's commits over time, and where each watch stands among them.

Places are percentages of the width, so the chart fits any screen while its text keeps its size.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from tablewatch._fleet.web.watch_status import WatchStatus
from tablewatch._model.history import Commit, History, Kind

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_STEPS = (
    *(1, 5, 15, 30),
    *(count * _MINUTE for count in (1, 2, 5, 15, 30)),
    *(count * _HOUR for count in (1, 2, 3, 6, 12)),
    *(count * _DAY for count in (1, 2, 4, 7, 14, 30, 90, 180, 365)),
)
_MOST_TICKS = 6
# The axis runs on to now, unless that would squeeze the commits into less than this share of it.
_LEAST_SHARE = 0.3


class Mark(NamedTuple):
    x: float
    commit: Commit


class Stand(NamedTuple):
    """How far a watch has read."""

    watch: WatchStatus
    version: str | None
    #: None if that is not among the commits that are drawn.
    x: float | None
    #: The commits after it.
    unread: int
    unread_data: int


class Chart(NamedTuple):
    lanes: dict[Kind, list[Mark]]
    stands: list[Stand]
    ticks: list[tuple[float, str]]
    #: The newest commit's place.
    head: float
    #: False if some commit has no time, and so all are spaced evenly.
    timed: bool
    ends_now: bool


def draw(history: History, watches: Sequence[WatchStatus], now: datetime) -> Chart:
    commits = history.commits
    times = [each.timestamp.timestamp() for each in commits if each.timestamp]
    timed = len(times) == len(commits)
    values = times if timed else list(map(float, range(len(commits))))
    first, last = min(values), max(values)
    ends_now = timed and last - first >= _LEAST_SHARE * (now.timestamp() - first) >= 0
    if ends_now:
        last = max(last, now.timestamp())
    if first == last:
        first, last = first - _MINUTE, last + _MINUTE

    def place(value: float) -> float:
        return round(2 + 96 * (value - first) / (last - first), 2)

    marks = [Mark(place(value), commit) for value, commit in zip(values, commits, strict=True)]
    if timed:
        ticks = [(place(value), label) for value, label in _ticks(first, last)]
    else:
        ticks = [(x, (each.version or "")[-8:]) for x, each in marks[:: len(marks) // 4 + 1]]
    return Chart(
        lanes={kind: [each for each in marks if each.commit.kind == kind] for kind in Kind},
        stands=[_stand(each, marks, history.head.table_id) for each in watches],
        ticks=ticks,
        head=marks[-1].x,
        timed=timed,
        ends_now=ends_now,
    )


def _stand(watch: WatchStatus, marks: list[Mark], table_id: str | None) -> Stand:
    position = watch.checkpoint.position if watch.checkpoint else None
    version = position.version if position else watch.version
    for index, (x, commit) in enumerate(marks):
        if commit.version != version:
            continue
        # A table that was recreated has the same versions again.
        if position and (
            _differ(position.table_id, table_id)
            or _differ(position.fingerprint, commit.position.fingerprint)
        ):
            break
        unread = [each.commit.kind for each in marks[index + 1 :]]
        return Stand(watch, version, x, len(unread), unread.count(Kind.DATA))
    return Stand(watch, version, None, 0, 0)


def _differ(one: str | None, other: str | None) -> bool:
    return bool(one and other and one != other)


def _ticks(first: float, last: float) -> list[tuple[float, str]]:
    least = (last - first) / _MOST_TICKS
    step = next((each for each in _STEPS if each >= least), int(least))
    form = "%H:%M:%S" if step < _MINUTE else "%H:%M"
    day = "%b %Y" if step >= 90 * _DAY else "%d %b"
    return [
        (at, f"{datetime.fromtimestamp(at, UTC):{form if at % _DAY and step < _DAY else day}}")
        for at in range(-int(-first // step) * step, int(last) + 1, step)
    ]
