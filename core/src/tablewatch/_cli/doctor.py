"""`tablewatch doctor`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from itertools import pairwise
from typing import Any, NamedTuple

import click

from tablewatch._cli.options import config_option
from tablewatch._cli.output import (
    format_option,
    json_option,
    log,
    print_json,
    print_table,
    show_seconds,
    wants_json,
)
from tablewatch._fleet.config import load_config
from tablewatch._fleet.other_logs import other_logs
from tablewatch._install import install_advice
from tablewatch._model.errors import ConfigError, TablewatchError
from tablewatch._model.history import History, Kind
from tablewatch._tables.table import Table

_RECENT_COMMITS = 20


class _Check(NamedTuple):
    check: str
    #: `ok`; `warning` if the table can still be watched; else `failed`.
    result: str
    detail: str


@click.command()
@click.argument("table")
@config_option
@format_option
@json_option
def doctor(table: str, config_path: str | None, format: str | None, as_json: bool) -> None:
    """Check that a table can be watched and its rows read."""
    facts: dict[str, Any] = dict.fromkeys(
        ["format", "table_id", "head", "route", "features", "retention_seconds", "rows_readable"]
    )
    with load_config(config_path, {"format": format}).open(table) as opened:
        checks = list(_examine(opened, facts))
    failures = [each for each in checks if each.result == "failed"]
    if wants_json(as_json):
        listed = [each._asdict() for each in checks]
        print_json({"table": opened.url, "healthy": not failures, **facts, "checks": listed})
        for each in failures:
            log.error("%s: %s", opened.url, each.detail)
    else:
        print_table(_Check._fields, checks, opened.url)
    sys.exit(1 if failures else 0)


def _examine(table: Table, facts: dict[str, Any]) -> Iterator[_Check]:
    try:
        history = table.history(_RECENT_COMMITS)
    except ConfigError:
        raise
    except TablewatchError as error:
        yield _Check("access", "failed", _reason(error))
        return
    head = history.head
    facts.update(format=table.format, table_id=head.table_id, head=head.version)
    found = f"{table.format} table, id {head.table_id or '-'}, head {head.version or '-'}"
    yield _Check("access", "ok", found)

    try:
        about = table.describe()
    except TablewatchError as error:
        yield _Check("features", "warning", _reason(error))
    else:
        kept = int(about.retention.total_seconds()) if about.retention else None
        facts.update(route=about.route, features=about.features, retention_seconds=kept)
        yield _Check("route", "ok", about.route)
        yield _Check("features", "ok", ", ".join(about.features) or "none")
        retention = f"commits are kept for {show_seconds(kept)}" if kept else "no limit is known"
        yield _Check("retention", "ok", retention)
        yield from (_Check("history", "warning", warning) for warning in about.warnings)

    for other in other_logs(table):
        yield _Check("other log", "failed" if other.ahead else "ok", other.detail)

    rows = _rows(table, history)
    facts.update(rows_readable=rows.result == "ok")
    yield rows


def _rows(table: Table, history: History) -> _Check:
    """Read the first rows of the newest data commit, so that the cost has a bound."""
    opener = table.plugins.parts("change_reader").get(table.format)
    if opener is None:
        return _Check("rows", "warning", f"no plugin reads the rows of a {table.format} table")
    if not (find_spec("pyarrow") and find_spec("duckdb")):
        advice = install_advice("tablewatch[changes]")
        return _Check("rows", "warning", f"reading rows needs pyarrow and DuckDB. {advice}")
    start, end = None, history.head.version
    for before, commit in pairwise(history.commits):
        if commit.kind == Kind.DATA:
            start, end = before.version, commit.version
    try:
        with table.named_errors(), closing(opener.open(table)) as reader:
            next(iter(reader.difference(start, end, end).batches), None)
    except TablewatchError as error:
        return _Check("rows", "warning", _reason(error))
    return _Check("rows", "ok", f"a sample of version {end} was read" if end else "there are none")


def _reason(error: TablewatchError) -> str:
    return f"{error.problem.rstrip('.')}. {error.advice}".rstrip()
