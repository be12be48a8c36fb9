"""`tablewatch apply`."""

from __future__ import annotations

import logging
import sys
from contextlib import nullcontext, suppress
from typing import Any

import click
import msgspec

from tablewatch import ConfigError, Table, TablewatchError
from tablewatch.plugin import Sleeper, parse_duration, printable
from tablewatch_cdc._apply import Applier
from tablewatch_cdc._model.options import flags
from tablewatch_cdc._model.summary import COUNTS, Summary
from tablewatch_cdc._target.address import file_at, is_glob, names_files

log = logging.getLogger("tablewatch")

_SECTIONS = {
    "Keys and order": "keys scd sequence_by tiebreak sequence_as max_lateness",
    "Change feeds": "feed delete_when truncate_when ignore_null_updates unchanged_when",
    "Full dumps": "snapshot_at max_deletes",
    "Source tables": "format from_version resync",
    "CSV files": "delimiter csv_columns",
    "Records and columns": "assignments where columns except_columns track track_except",
    "The target": "valid_from valid_to current seed target_format partition_by merge_on_read",
}


class _Sectioned(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {}
        for each in self.get_params(ctx):
            if isinstance(each, click.Option) and (row := each.get_help_record(ctx)):
                rows[each.name] = row[0] + "..." * each.multiple, row[1]
        # One width for all, so that the sections line up.
        width = max(len(usage) for usage, _ in rows.values())
        sections = {title: [*map(rows.pop, names.split())] for title, names in _SECTIONS.items()}
        for title, section in (sections | {"The run": [*rows.values()]}).items():
            with formatter.section(title):
                formatter.write_dl([(usage.ljust(width), help) for usage, help in section], width)


class _TargetFormats(click.Choice):  # type: ignore[type-arg, unused-ignore]
    """Lists the installed writers. Any other name gets the registry's advice on what to install."""

    def __init__(self) -> None:
        super().__init__(sorted({"delta", "iceberg", *Table(".").plugins.parts("target_writer")}))

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return value


def _flags() -> list[click.Parameter]:
    found: list[click.Parameter] = []
    for option in flags():
        flag, _, value = option.metadata["usage"].partition(" ")
        settings: dict[str, Any] = {"metavar": value} if value else {"is_flag": True}
        if option.name == "scd":
            settings = {"type": click.Choice(["1", "2"])}
        settings["multiple"] = value in ("COL", "NAME=SQL")
        found.append(click.Option([flag, option.name], help=option.metadata["help"], **settings))
    return found


@click.command("apply", cls=_Sectioned, params=_flags())
@click.argument("source")
@click.argument("target")
@click.option("--format", metavar="NAME", help="The source table's format; else detected.")
@click.option(
    "--target-format", type=_TargetFormats(), metavar="NAME", help="delta (default) or iceberg."
)
@click.option(
    "--engine", type=click.Choice(["duckdb", "spark"]), default="duckdb", help="Default: duckdb."
)
@click.option("--follow", is_flag=True, help="Keep applying as the source changes.")
@click.option("--interval", metavar="DURATION", default="10s", help="Between looks. Default: 10s.")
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
    **options: Any,
) -> None:
    """Keep an SCD1 or SCD2 table up to date with a feed, dumps or another table.

    SOURCE is a table; a file, folder or glob of Parquet, JSON lines or CSV; or - for standard
    input. TARGET is made by the first run and stores its options, so a later run needs only
    SOURCE and TARGET. A flag with ... may be repeated.

    \b
      tablewatch apply landing/ users --key id --sequence-by updated_at
      tablewatch apply events/ users --key id --scd 2 --feed debezium
      tablewatch apply dump.csv users --key id --scd 2 --snapshot-at 2026-03-01
      tablewatch apply orders order_history --key id --scd 2 --from 0
    """
    pause = parse_duration(interval).total_seconds()
    given = {name: value for name, value in options.items() if value not in ((), None)}
    if "scd" in given:
        given["scd"] = int(given["scd"])
    origin_of = click.get_current_context().get_parameter_source
    for flag in () if follow else ("interval", "wake"):
        if origin_of(flag) is click.core.ParameterSource.COMMANDLINE:
            raise ConfigError(f"--{flag} does not apply: there is only one run", "Add --follow.")
    if source == "-" and (follow or format):
        flag = "--follow" if follow else "--format"
        raise ConfigError(f"{flag} does not apply: the source is standard input", "Leave it out.")
    with (
        nullcontext(sys.stdin.buffer) if source == "-" else Table(source, format=format) as origin,
        Table(target) as table,
        Table(given["seed"]) if "seed" in given else nullcontext() as seed,
    ):
        if format and isinstance(origin, Table) and (is_glob(origin) or file_at(origin)):
            raise ConfigError("--format does not apply: the source is a file", "Leave it out.")
        applier = Applier(
            origin, table, given | {"seed": seed, "format": format}, target_format, engine
        )
        if not follow:
            _report(applier.run(), as_json)
            return
        assert isinstance(origin, Table)
        watched = source if wake and names_files(origin) else origin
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
    counts = [f"{name} {getattr(summary, name):,}" for name in COUNTS]
    keys, changes = ", ".join(counts[:3]), ", ".join(counts[3:])
    click.echo(printable(f"{summary.target}: {outcome}; {keys} ({changes}){gap}"))
