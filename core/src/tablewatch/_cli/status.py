"""`tablewatch status`."""

from __future__ import annotations

import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from tablewatch._cli.options import config_option, open_existing_store, setting_options
from tablewatch._cli.output import (
    json_option,
    log,
    print_json,
    print_table,
    show_ago,
    show_seconds,
    show_table,
    show_version,
    wants_json,
)
from tablewatch._fleet.config import load_config
from tablewatch._fleet.config.settings import THRESHOLDS
from tablewatch._fleet.reports import WAKE_ON, Report, read_reports
from tablewatch._fleet.status import TableStatus, age_of, survey
from tablewatch._model.event import format_time
from tablewatch._model.groups import GROUP_PREFIX
from tablewatch._model.text import printable


@click.command()
@config_option
@setting_options(["state", *THRESHOLDS])
@click.option("--name", metavar="NAME", help="Only the watches of this name.")
@click.option("--offline", is_flag=True, help="Read only the state, and not the tables.")
@json_option
def status(
    config_path: str | None, name: str | None, offline: bool, as_json: bool, **flags: Any
) -> None:
    """Show how each table is doing; exit with 1 if any needs attention."""
    config = load_config(config_path, flags)
    if name and name not in {*config.groups, *(each for each, _ in config.entries)}:
        # The watcher was given this name as a flag.
        config = load_config(config_path, {**flags, "name": name})
    with open_existing_store(config) as store:
        reports = list(read_reports(store))
        rows = survey(store, reports, config, name, offline)
    troubled = sum(1 for row in rows if row.problems)
    healthy = bool(rows) and not troubled
    if wants_json(as_json):
        tables, watchers = list(map(_table, rows)), list(map(_watcher, reports))
        print_json({"healthy": healthy, "tables": tables, "watchers": watchers})
    elif rows:
        _show(sorted(rows, key=lambda row: not row.problems))
        _show_helpers(rows, [each for each in reports if each.state == "running"])
    if not rows:
        log.error("The state holds no such watch. Give the watcher's own --state or --config.")
    elif troubled:
        log.error("Tables that need attention: %d of %d.", troubled, len(rows))
    sys.exit(0 if healthy else 1)


def _table(row: TableStatus) -> dict[str, object]:
    return {
        "name": row.name,
        "table": row.table,
        "status": row.problems[0] if row.problems else "ok",
        "problems": row.problems,
        "watcher": row.watcher,
        "version": row.version,
        "last_good_poll": _time(row.poll_age),
        "last_data_commit": format_time(row.committed),
        "pending": row.pending,
        "held": row.held,
        "last_error": row.error,
        "last_error_at": _time(row.error_age),
        "wake": row.wake,
        "history_left_seconds": None if row.history_left is None else int(row.history_left),
    }


def _watcher(report: Report) -> dict[str, object]:
    return {
        "host": report.process.host,
        "pid": report.process.pid,
        "state": report.state,
        "last_heartbeat": _time(report.age),
        "wake_sources": report.wake_sources,
        "alerts_error": report.alerts_error,
    }


def _time(age: float | None) -> str | None:
    return None if age is None else format_time(datetime.now(UTC) - timedelta(seconds=age))


def _show(rows: list[TableStatus]) -> None:
    columns = ["table", "status", "version", "polled", "data", "pending", "expires"]
    print_table(
        columns,
        (
            (
                _label(row),
                ", ".join(row.problems) or "ok",
                show_version(row.version),
                show_ago(row.poll_age),
                show_ago(age_of(row.committed)),
                row.pending or ("held" if row.held else 0),
                show_seconds(row.history_left),
            )
            for row in rows
        ),
    )
    for row in rows:
        if row.error:
            click.echo(printable(f"{_label(row)}, {show_ago(row.error_age)}: {row.error}"))


def _show_helpers(rows: list[TableStatus], reports: list[Report]) -> None:
    lines = []
    for text, count in Counter(row.wake for row in rows if row.wake not in (None, WAKE_ON)).items():
        first = _label(next(row for row in rows if row.wake == text))
        lines.append(f"{first}{f' and {count - 1:,} more' if count > 1 else ''}: {text}")
    for report in reports:
        who = f"{report.process.host}, pid {report.process.pid}"
        for each in report.wake_sources:
            counts = f"{each.matched:,} matched, {each.ignored:,} foreign or malformed"
            lines.append(f"{who}: wake-ups from {each.name}: {counts}")
        lines += [f"{who}: {report.alerts_error}"] if report.alerts_error else []
    for line in lines:
        click.echo(printable(line))


def _label(row: TableStatus) -> str:
    plain = row.name == "default" or row.table.startswith(GROUP_PREFIX)
    return show_table(row.table) + ("" if plain else f" ({row.name})")
