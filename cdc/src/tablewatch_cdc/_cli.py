"""`tablewatch apply`."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import click
import msgspec

from tablewatch import ConfigError, Table, TablewatchError
from tablewatch.plugin import parse_duration, printable
from tablewatch_cdc._apply import apply
from tablewatch_cdc._model.summary import Summary

log = logging.getLogger("tablewatch")

_F = TypeVar("_F", bound=Callable[..., None])


def _columns(flag: str, name: str, help: str, **settings: Any) -> Callable[[_F], _F]:
    return click.option(flag, name, metavar="COL", multiple=True, help=help, **settings)


@click.command("apply")
@click.argument("source")
@click.argument("target")
@_columns("--key", "keys", "A column of the key.", required=True)
@click.option("--scd", type=click.Choice(["1", "2"]), default="1", help="2 keeps history.")
@_columns("--sequence-by", "sequence_by", "Orders a feed. Without it, SOURCE is mirrored.")
@click.option("--delete-when", metavar="SQL", help="When a record deletes its key.")
@click.option("--truncate-when", metavar="SQL", help="When a record deletes every key (SCD1).")
@_columns("--column", "columns", "Keep only these columns, and the keys.")
@_columns("--except", "except_columns", "Leave this column out.")
@_columns("--track", "track", "Only changes of these columns open a row (SCD2).")
@_columns("--track-except", "track_except", "Changes of this column open no row (SCD2).")
@click.option("--ignore-null-updates", is_flag=True, help="A null leaves the old value.")
@click.option("--max-lateness", metavar="N|DURATION", help="Reject changes later than this.")
@click.option("--resync", is_flag=True, help="Compare the whole source table with the target.")
@click.option("--format", metavar="NAME", help="The source table's format; else detected.")
@click.option("--target-format", type=click.Choice(["delta", "iceberg"]), help="Default: delta.")
@click.option("--engine", type=click.Choice(["duckdb", "spark"]), default="duckdb")
@click.option("--follow", is_flag=True, help="Keep applying as the source changes.")
@click.option("--interval", default="10s", help="The time between looks, with --follow.")
@click.option("--json", "as_json", is_flag=True, help="JSON, even on a terminal.")
def apply_command(
    source: str,
    target: str,
    scd: str,
    format: str | None,
    follow: bool,
    interval: str,
    as_json: bool,
    **options: Any,
) -> None:
    """Keep an SCD1 or SCD2 table up to date with a table, or with a Parquet or JSON-lines file."""
    pause = parse_duration(interval).total_seconds()
    options |= {"scd": int(scd)} | {name: options[name] or None for name in ("columns", "track")}
    with Table(source, format=format) as table:
        if not follow:
            _report(apply(table, target, **options), as_json)
            return
        with suppress(KeyboardInterrupt):
            while True:
                try:
                    summary = apply(table, target, **options)
                except ConfigError:
                    raise
                except TablewatchError as error:
                    log.error("%s", error)
                else:
                    options["resync"] = False
                    if summary.committed:
                        _report(summary, as_json)
                time.sleep(pause)


def _report(summary: Summary, as_json: bool) -> None:
    if summary.rejected:
        log.warning("%s: %d changes were past the lateness limit", summary.target, summary.rejected)
    if as_json or not sys.stdout.isatty():
        # JSON is UTF-8 whatever the locale is.
        click.echo(printable(msgspec.json.encode(summary).decode()).encode())
        return
    outcome = f"version {summary.version}" if summary.committed else "nothing new"
    names = ("read", "applied", "duplicates", "ties", "rejected")
    counts = ", ".join(f"{name} {getattr(summary, name):,}" for name in names)
    click.echo(printable(f"{summary.target}: {outcome} ({counts})"))
