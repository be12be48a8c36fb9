"""`tablewatch apply`."""

from __future__ import annotations

import logging
import sys
from contextlib import suppress
from dataclasses import fields
from typing import Any

import click
import msgspec

from tablewatch import ConfigError, Table, TablewatchError
from tablewatch.plugin import Sleeper, parse_duration, printable
from tablewatch_cdc._apply import Applier
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._target.address import file_at

log = logging.getLogger("tablewatch")


class _TargetFormats(click.Choice):  # type: ignore[type-arg, unused-ignore]
    """Lists the installed writers. Any other name gets the registry's advice on what to install."""

    def __init__(self) -> None:
        super().__init__(sorted({"delta", "iceberg", *Table(".").plugins.parts("target_writer")}))

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return value


def _flags() -> list[click.Parameter]:
    flags: list[click.Parameter] = []
    for option in fields(Options):
        flag, _, value = option.metadata["usage"].partition(" ")
        settings: dict[str, Any] = {"metavar": value} if value else {"is_flag": True}
        if option.name == "scd":
            settings = {"type": click.Choice(["1", "2"]), "default": "1"}
        settings |= {"multiple": value in ("COL", "NAME=SQL"), "required": flag == "--key"}
        flags.append(click.Option([flag, option.name], help=option.metadata["help"], **settings))
    return flags


@click.command("apply", params=_flags())
@click.argument("source")
@click.argument("target")
@click.option("--format", metavar="NAME", help="The source table's format; else detected.")
@click.option("--target-format", type=_TargetFormats(), help="For a new target. Default: delta.")
@click.option("--engine", type=click.Choice(["duckdb", "spark"]), default="duckdb")
@click.option("--follow", is_flag=True, help="Keep applying as the source changes.")
@click.option("--interval", default="10s", help="The time between looks, with --follow.")
@click.option("--wake", metavar="local|URL", help="What tells of a change at once, with --follow.")
@click.option("--json", "as_json", is_flag=True, help="JSON, even on a terminal.")
def apply_command(
    source: str,
    target: str,
    format: str | None,
    target_format: str | None,
    engine: str,
    follow: bool,
    interval: str,
    wake: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Keep an SCD1 or SCD2 table up to date with a table, or with a Parquet or JSON-lines file."""
    pause = parse_duration(interval).total_seconds()
    given = {name: value for name, value in flags.items() if value != ()}
    options = Options.parse(given | {"scd": int(flags["scd"])})
    origin_of = click.get_current_context().get_parameter_source
    for flag in () if follow else ("interval", "wake"):
        if origin_of(flag) is click.core.ParameterSource.COMMANDLINE:
            raise ConfigError(f"--{flag} does not apply: there is only one run", "Add --follow.")
    with Table(source, format=format) as origin, Table(target) as table:
        if format and file_at(origin):
            raise ConfigError("--format does not apply: the source is a file", "Leave it out.")
        applier = Applier(origin, table, options, target_format, engine)
        if not follow:
            _report(applier.run(), as_json)
            return
        watched = source if wake and file_at(origin) else origin
        with suppress(KeyboardInterrupt), Sleeper(wake, watched) as sleeper:
            while True:
                try:
                    if not applier.is_idle() and (summary := applier.run()).committed:
                        _report(summary, as_json)
                except ConfigError:
                    raise
                except TablewatchError as error:
                    log.error("%s", error)
                sleeper.sleep(pause)


def _report(summary: Summary, as_json: bool) -> None:
    if summary.rejected:
        log.warning("%s: %d changes were past the lateness limit", summary.target, summary.rejected)
    if as_json or not sys.stdout.isatty():
        # JSON is UTF-8 whatever the locale is.
        click.echo(printable(msgspec.json.encode(summary).decode()).encode())
        return
    outcome = f"version {summary.version}" if summary.committed else "nothing new"
    gap = "; the history has a gap" * summary.history_gap
    names = ("read", "applied", "duplicates", "ties", "rejected")
    counts = ", ".join(f"{name} {getattr(summary, name):,}" for name in names)
    click.echo(printable(f"{summary.target}: {outcome} ({counts}){gap}"))
