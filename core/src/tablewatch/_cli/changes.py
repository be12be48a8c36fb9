"""`tablewatch changes`."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from tablewatch._changes.change_set import ChangeSet, check_libraries, check_readable
from tablewatch._cli.output import format_option, json_option, log, wants_json
from tablewatch._model.errors import ConfigError
from tablewatch._tables.table import Table

if TYPE_CHECKING:
    from tablewatch._changes.reading import Progress

_JSON_NAME = re.compile(r"\.(jsonl?|ndjson|jsonlines)$", re.IGNORECASE)
_TEXT_NAME = re.compile(
    r"\.(jsonl?|ndjson|jsonlines|[cpt]sv|tab|te?xt|log|md|sql|html?|xml|ya?ml|toml)"
    r"(\.(gz|bz2|xz|zst|lz4|zip))?$",
    re.IGNORECASE,
)


def _settings(_: object, __: object, given: tuple[str, ...]) -> dict[str, str]:
    if not all(each.find("=") > 0 for each in given):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(each.split("=", 1) for each in given)


@click.command()
@click.argument("table", required=False)
@click.option("--from", "start", metavar="V", help="Start after this version.")
@click.option("--to", "end", metavar="V", help="End with this version; else with the head.")
@click.option(
    "--event",
    type=click.File("rb"),
    help="Take the range from the events, or the change set, in this file; - is standard input.",
)
@click.option("--full", is_flag=True, help="The whole table at the last version, as inserts.")
@click.option("--key", multiple=True, metavar="COL", help="Pair deletes and inserts as updates.")
@click.option(
    "--per-commit", is_flag=True, help="Each commit's changes, with its version and time."
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False),
    help="Write this file: JSON lines if it is named .jsonl, else Parquet.",
)
@click.option(
    "--option",
    "options",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_settings,
    help="A setting of the table's format, such as a warehouse.",
)
@format_option
@json_option
def changes(
    table: str | None,
    start: str | None,
    end: str | None,
    event: BinaryIO | None,
    full: bool,
    key: tuple[str, ...],
    per_commit: bool,
    output: str | None,
    options: dict[str, str],
    format: str | None,
    as_json: bool,
) -> None:
    """Write the rows that changed between two versions, or that events announce.

    With --event, TABLE picks one table's events from among others.
    """
    if event and (start is not None or end is not None):
        raise click.UsageError("--event gives the versions, so leave out --from and --to.")
    if not event and (table is None or (start is None and not full)):
        raise click.UsageError("Give TABLE with --from or --full, or give --event.")
    lines = output is not None and _is_json_lines(output, as_json)
    check_libraries()
    from tablewatch._changes.reading import read_changes
    from tablewatch._cli import row_output

    opened = None if table is None else Table(table, format=format, options=options)
    if event:
        found = _announced(_read_json(event), opened)
    elif opened:
        found = ChangeSet.between(opened, start, end)
    if found is None:
        left = f" {output} was not written." if output else ""
        log.info("There is no event, so no rows changed.%s", left)
        return
    found = found.full() if full else found
    check_readable(found)
    opened = opened or Table(found.table, format=found.format, options=options)
    # Rows on a terminal show progress by themselves.
    with _progress_bar(sys.stderr.isatty() and bool(output or not sys.stdout.isatty())) as progress:
        rows = read_changes(found, opened, key, per_commit, progress)
        if output:
            row_output.write_file(rows, output, lines)
        elif wants_json(as_json):
            row_output.print_lines(rows)
        else:
            row_output.show(rows)


def _is_json_lines(output: str, as_json: bool) -> bool:
    """A file holds what its name says. A name that says nothing gets Parquet."""
    if output in ("", "-") or "://" in output:
        raise click.UsageError("--output takes a local file. Leave it out for standard output.")
    if _JSON_NAME.search(output):
        return True
    if as_json or _TEXT_NAME.search(output):
        raise click.UsageError(
            "--output writes JSON lines to a name that ends in .jsonl, and Parquet to one that "
            "ends in .parquet. Name the file for what it should hold."
        )
    return False


def _announced(values: list[Any], table: Table | None) -> ChangeSet | None:
    """`watch --once` prints nothing for an unchanged table, which is then no error here."""
    if not values:
        return None
    if len(values) == 1 and isinstance(values[0], dict) and "to_version" in values[0]:
        found = ChangeSet.from_dict(values[0])
        if table and table.url != found.table:
            raise ConfigError(
                f"the change set is about {found.table}", "Leave TABLE out.", table.url
            )
        return found
    return ChangeSet.from_events(values, table=table.url if table else None)


def _read_json(file: BinaryIO) -> list[Any]:
    """JSON values one after another, or a list of them, in any encoding that JSON may have."""
    content, decoder, values, at = file.read(), json.JSONDecoder(), [], 0
    try:
        text = content.decode(json.detect_encoding(content)).strip()
        while at < len(text):
            value, at = decoder.raw_decode(text, at)
            values += value if isinstance(value, list) else [value]
            while text[at : at + 1].isspace():
                at += 1
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"the event is not JSON ({error})", "Pass it as `tablewatch watch` wrote it."
        ) from None
    return values


@contextmanager
def _progress_bar(shown: bool) -> Iterator[Progress | None]:
    if not shown:
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), "{task.completed:,} rows read", progress.TimeElapsedColumn())
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda rows, total: bar.update(task, advance=rows, total=total)
