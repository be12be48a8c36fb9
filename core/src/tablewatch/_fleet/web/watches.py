"""The watches of a state, as `tablewatch status` judges them, for the page."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

from tablewatch._fleet.config import Config
from tablewatch._fleet.discovery import is_pattern
from tablewatch._fleet.last_events import read_last_event
from tablewatch._fleet.reports import ONCE, Report, read_reports
from tablewatch._fleet.status import Findings, TableStatus, apply_findings, ask_table, survey
from tablewatch._fleet.web.html import compile_templates
from tablewatch._fleet.web.page import page_with_notices
from tablewatch._fleet.web.server import Reply
from tablewatch._fleet.web.watch_status import WatchStatus
from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.errors import TablewatchError
from tablewatch._model.groups import GROUP_PREFIX
from tablewatch._model.records import decode_record
from tablewatch._plugins.store import CheckpointStore

_ADVICE = {
    "corrupt": "Its checkpoint cannot be read, and was left as it is.",
    "failing": "Its last poll or delivery failed. Once the cause is mended, it goes on from where "
    "it stands.",
    "dead": "Its watcher's heartbeat has stopped. Check that process and its way to the state, and "
    "start it again.",
    "stopped": "Its watcher was stopped, and no other has started. Start tablewatch watch again.",
    "late": "Its last good poll is too long ago. If the watcher runs, look for a table or sink "
    "that hangs.",
    "superseded": "Its folder holds newer data in another format, which this watch misses.",
    "expiring": "Unread commits may expire sooner than min_history_left. Get the watch polling, "
    "or lengthen the table's retention.",
    "stale": "Its last data commit is older than max_commit_age. Check the job that writes it.",
    "unwoken": "Its wake-ups do not work, so a commit waits for the next poll. No event is lost.",
    "unwatched": "No tablewatch watch has reported it. Start one, unless a Watch in Python polls "
    "it: those write no reports.",
}
_WATCHERS = {"once": "a run with --once"}
# Retention and a second log are read from the tables, which the list cannot wait for.
_FINDINGS_SECONDS = 600
_TABLES_A_REQUEST = 200
_LIST_WAITS, _TABLE_WAITS = 0.15, 2.0
_PAUSE_SECONDS = 0.05


class StatePage:
    """Safe to share between threads. It writes nothing."""

    def __init__(self, store: CheckpointStore, config: Config) -> None:
        self._store = store
        self._config = config
        self._findings: dict[tuple[str, str], Findings] = {}
        self._asked: dict[tuple[str, str], float] = {}
        # Not one alone, since a table that hangs keeps its asker.
        self._askers = threading.BoundedSemaphore(4)
        compile_templates()

    def __call__(self, query: str) -> Reply:
        notices: list[str] = []
        return page_with_notices(query, partial(self._watches, notices), notices)

    def _watches(self, notices: list[str], table: str | None) -> list[WatchStatus]:
        reports = list(read_reports(self._store))
        notices += _notices(reports)
        rows = survey(self._store, reports, self._config, None, offline=True)
        if table is None:
            self._ask(sorted(rows, key=lambda row: not row.problems), _LIST_WAITS)
        else:
            self._ask([row for row in rows if row.table == table], _TABLE_WAITS)
        now, watches = datetime.now(UTC), []
        for row in rows:
            if findings := self._findings.get((row.name, row.table)):
                apply_findings(row, findings)
            watches.append(_status(row, now))
            if row.table == table:
                self._add_details(watches[-1], row, now)
        return watches

    def _add_details(self, watch: WatchStatus, row: TableStatus, now: datetime) -> None:
        watch.notes = notes = {}
        if row.watcher:
            notes["Watcher"] = _WATCHERS.get(row.watcher, row.watcher)
        if row.wake:
            notes["Wake-ups"] = row.wake
        if row.history_left is not None:
            until = now + timedelta(seconds=row.history_left)
            notes["History lasts"] = f"until {until:%Y-%m-%d %H:%M} UTC"
        if row.table.startswith(GROUP_PREFIX) or is_pattern(row.table):
            return
        watch.open_table = partial(self._config.open, row.table, row.name, row.format)
        watch.last_event = read_last_event(self._store, row.name, row.table)
        if "corrupt" not in row.problems and (record := self._store.load(row.name, row.table)):
            watch.checkpoint = decode_record(record.data, Checkpoint, row.table)

    def _ask(self, rows: list[TableStatus], wait: float) -> None:
        """Ask some of the tables in the background. Later requests use what comes too late."""
        # A large fleet is not waited for, and is asked slowly so that pages and polls go first.
        large = len(rows) > _TABLES_A_REQUEST

        def is_due(row: TableStatus) -> bool:
            asked = self._asked.get((row.name, row.table))
            return asked is None or time.monotonic() - asked > _FINDINGS_SECONDS

        def ask() -> None:
            try:
                for row in filter(is_due, due):
                    key = row.name, row.table
                    self._asked[key] = time.monotonic()
                    time.sleep(_PAUSE_SECONDS if large else 0)
                    with suppress(TablewatchError):
                        self._findings[key] = ask_table(row, self._config)
            finally:
                self._askers.release()

        due = [row for row in rows if row.format and is_due(row)][:_TABLES_A_REQUEST]
        if due and self._askers.acquire(blocking=False):
            thread = threading.Thread(target=ask, daemon=True)
            thread.start()
            thread.join(0 if large else wait)


def _notices(reports: list[Report]) -> list[str]:
    """What is wrong with the running watchers' alerts and wake-ups. Replicas say the same."""
    notices = set()
    for report in reports:
        if report.state == "running":
            notices |= {f"There are {each.error}" for each in report.wake_sources if each.error}
        if report.alerts_error and report.state in ("running", ONCE):
            notices.add(f"Alerts are not being sent: {report.alerts_error}")
    return sorted(notices)


def _status(row: TableStatus, now: datetime) -> WatchStatus:
    return WatchStatus(
        name=row.name,
        table=row.table,
        problems={problem: _ADVICE.get(problem, "") for problem in row.problems},
        version=row.version,
        pending=row.pending,
        last_poll=None if row.poll_age is None else now - timedelta(seconds=row.poll_age),
        last_commit=row.committed,
        error=row.error,
        error_time=None if row.error_age is None else now - timedelta(seconds=row.error_age),
    )
