"""Judges each table from its checkpoint and from what the watchers last reported."""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from tablewatch._fleet.config import Config, Settings
from tablewatch._fleet.discovery import Pattern, is_pattern
from tablewatch._fleet.other_logs import other_logs
from tablewatch._fleet.reports import ONCE, Polled, Report
from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.errors import TablewatchError
from tablewatch._model.groups import GROUP_PREFIX, GroupCheckpoint, member_name
from tablewatch._model.records import decode_record
from tablewatch._plugins.store import CheckpointStore, Record

_Key = tuple[str, str]
# Nothing says how often a scheduler starts `watch --once`.
_ONCE_POLL_AGE = 3600
_DESCRIBE_SECONDS = 10
_DESCRIBE_THREADS = 16


@dataclass
class TableStatus:
    """Ages are in seconds."""

    name: str
    table: str
    settings: Settings
    format: str | None = None
    #: `running`, `dead`, `stopped` or `once`; None if no process has reported the table.
    watcher: str | None = None
    version: str | None = None
    poll_age: float | None = None
    committed: datetime | None = None
    pending: int = 0
    #: Whether a change is waiting for its timers or its group.
    held: bool = False
    error: str | None = None
    error_age: float | None = None
    history_left: float | None = None
    #: `on`, or why wake-ups do not reach it. None if it asks for none.
    wake: str | None = None
    #: What needs attention, gravest first.
    problems: list[str] = field(default_factory=list)


class Findings(NamedTuple):
    """What only the table itself can say."""

    #: In seconds, where it is known.
    retention: float | None
    #: Names another format's log that has newer data, and the cure.
    newer_log: str | None


def survey(
    store: CheckpointStore,
    reports: list[Report],
    config: Config,
    name: str | None,
    offline: bool,
    every_pattern: bool = False,
) -> list[TableStatus]:
    """Every table in the store, or only the config's if it has any."""
    records = store.records()
    said: defaultdict[_Key, list[tuple[Report, Polled]]] = defaultdict(list)
    for report in reports:
        for key, polled in report.tables.items():
            said[key].append((report, polled))
    named = {
        **{key: entry.settings for key, entry in config.entries.items()},
        **{(each, member_name(each)): group.settings for each, group in config.groups.items()},
        **{m.key: m.settings for group in config.groups.values() for m in group.members},
    }
    # A pattern's table is deleted if the watcher that last searched the pattern does not list it.
    listed = {
        id(entry): min(said[key], key=_currency)[0].tables
        for key, entry in config.entries.items()
        if isinstance(entry.source, Pattern) and key in said
    }

    rows = []
    for key in sorted({*records, *said, *named}):
        if name and key[0] not in (name, member_name(name)):
            continue
        entry = config.entry_for(*key) if named and key not in named else None
        if named and key not in named and entry is None:
            continue
        row = TableStatus(*key, entry.settings if entry else named.get(key, config.settings))
        _read_reports(row, said.get(key, []))
        if key in records:
            _read_record(row, records[key])
        if row.pending or key in listed.get(id(entry), [key]):
            rows.append(row)
    # A pattern is worth a row only if something is wrong with it, or it has found nothing.
    if not every_pattern:
        rows = [row for row in rows if row.problems or not is_pattern(row.table)] or rows
    if not offline:
        for row, findings in ask_tables(sorted(rows, key=lambda row: not row.problems), config):
            if findings:
                apply_findings(row, findings)
    return rows


def commit_time(checkpoint: Checkpoint) -> datetime | None:
    """The time of the newest commit that has fired, or is waiting to."""
    news = checkpoint.held or checkpoint.last
    with suppress(ValueError, OverflowError):
        if news and news.timestamp:
            return datetime.fromisoformat(news.timestamp).astimezone(UTC)
    return None


def age_of(moment: datetime | None) -> float | None:
    return None if moment is None else (datetime.now(UTC) - moment).total_seconds()


def _read_reports(row: TableStatus, said: list[tuple[Report, Polled]]) -> None:
    if not said:
        row.problems.append("unwatched")
        return
    report, polled = said[0]
    latest = polled
    row.poll_age, row.error_age, row.error = polled.good_age, polled.error_age, polled.error
    if len(said) > 1:
        report, polled = min(said, key=_currency)
        row.poll_age = _least(each.good_age for _, each in said)
        row.error_age = _least(each.error_age for _, each in said)
        row.error = next(each.error for _, each in said if each.error_age == row.error_age)
        # Of all that report the table, the one that tried last knows best.
        _, latest = min(said, key=lambda each: _attempt_age(each[1]))
    row.watcher = report.state

    if report.state in ("dead", "stopped"):
        row.problems.append(report.state)
    if latest.failing:
        row.problems.append("failing")
    # A report is up to a lease old, and a takeover takes as long.
    limit = _ONCE_POLL_AGE if report.state == ONCE else 3 * polled.interval + 2 * report.lease
    if row.settings["max_poll_age"]:
        limit = row.settings["max_poll_age"].total_seconds()
    if (report.uptime if row.poll_age is None else row.poll_age) > limit:
        row.problems.append("late")
    if report.state == "running":
        row.wake = latest.wake
        if row.wake and any(each.error == row.wake for one, _ in said for each in one.wake_sources):
            row.problems.append("unwoken")


def _read_record(row: TableStatus, record: Record) -> None:
    try:
        if row.table.startswith(GROUP_PREFIX):
            group = decode_record(record.data, GroupCheckpoint, None)
            row.pending, row.held = len(group.pending), group.first_change is not None
            return
        checkpoint = decode_record(record.data, Checkpoint, None)
    except TablewatchError as error:
        row.error, row.error_age = str(error), 0
        row.problems[:] = ["corrupt", *row.problems]
        return
    row.format, row.committed = checkpoint.format, commit_time(checkpoint)
    row.version = checkpoint.last.version if checkpoint.last else None
    row.pending, row.held = len(checkpoint.pending), checkpoint.held is not None
    oldest = row.settings["max_commit_age"]
    if oldest and row.committed and datetime.now(UTC) - row.committed > oldest:
        row.problems.append("stale")


def ask_table(row: TableStatus, config: Config) -> Findings:
    with config.open(row.table, row.name, row.format) as table:
        retention = table.describe().retention
        newer_log = next((each.detail for each in other_logs(table) if each.ahead), None)
    return Findings(retention.total_seconds() if retention else None, newer_log)


def apply_findings(row: TableStatus, findings: Findings) -> None:
    """Complete a row of an offline survey."""
    if findings.newer_log:
        row.problems.append("superseded")
        if "failing" not in row.problems:
            row.error, row.error_age = findings.newer_log, 0
    # Whatever has not been read was committed after the last good poll.
    age = age_of(row.committed) if row.poll_age is None else row.poll_age
    if findings.retention and age is not None:
        row.history_left = max(findings.retention - age, 0)
        least = row.settings["min_history_left"]
        if least and row.history_left < least.total_seconds():
            row.problems.append("expiring")


def ask_tables(
    rows: list[TableStatus], config: Config
) -> list[tuple[TableStatus, Findings | None]]:
    """Ask in order, for as long as an alerting check can wait. None is a table that failed."""
    queue = deque(row for row in rows if row.format)
    found: list[tuple[TableStatus, Findings | None]] = []
    deadline = time.monotonic() + _DESCRIBE_SECONDS

    def ask() -> None:
        while time.monotonic() < deadline:
            try:
                row = queue.popleft()
            except IndexError:
                return
            try:
                found.append((row, ask_table(row, config)))
            except TablewatchError:
                found.append((row, None))

    count = min(len(queue), _DESCRIBE_THREADS)
    threads = [threading.Thread(target=ask, daemon=True) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        # The extra time lets the last reads end, unless they hang.
        thread.join(max(deadline + 2 - time.monotonic(), 0))
    return found.copy()


def _currency(said: tuple[Report, Polled]) -> tuple[bool, float]:
    return said[0].state != "running", said[0].age


def _attempt_age(polled: Polled) -> float:
    age = polled.error_age if polled.failing else polled.good_age
    return float("inf") if age is None else age


def _least(ages: Iterable[float | None]) -> float | None:
    return min((age for age in ages if age is not None), default=None)
