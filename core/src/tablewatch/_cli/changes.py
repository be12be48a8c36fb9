"""`tablewatch changes`."""

from __future__ import annotations

from functools import partial
from typing import BinaryIO

import click

from tablewatch._changes.change_set import ChangeSet
from tablewatch._cli.event_input import announced
from tablewatch._cli.output import format_option, json_option, log
from tablewatch._cli.range_output import RowOutput, SummaryOutput
from tablewatch._model.errors import ChangeSetError
from tablewatch._stores import open_store
from tablewatch._tables.table import Table
from tablewatch._watching.place import Place

# The flags that cannot be given along with each of these.
_EXCLUDED = {
    "event": ("start", "end", "since", "until", "state"),
    "state": ("end", "until"),
    "start": ("since",),
    "end": ("until",),
    "summary": ("key", "per_commit", "columns", "where", "output"),
}


def _settings(_: object, __: object, given: tuple[str, ...]) -> dict[str, str]:
    if not all(each.find("=") > 0 for each in given):
        raise click.BadParameter("write it as NAME=VALUE")
    return dict(each.split("=", 1) for each in given)


@click.command()
@click.argument("table", required=False)
@click.option("--state", metavar="PATH|URL", help="Keep a place here, and give what is new since.")
@click.option("--name", metavar="NAME", help="Each name has its own place. [changes]")
@click.option("--from", "start", metavar="V", help="Start after this version.")
@click.option("--to", "end", metavar="V", help="End with this version; else with the head.")
@click.option("--since", metavar="TIME", help="Start from the table as it stood then (UTC).")
@click.option("--until", metavar="TIME", help="End with the table as it stood then (UTC).")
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
    "--column", "columns", multiple=True, metavar="COL", help="Only this column, and the key."
)
@click.option("--where", metavar="SQL", help="Only the rows that meet this condition.")
@click.option("--summary", is_flag=True, help="No rows, but what the change touched.")
@click.option(
    "--by", multiple=True, metavar="COL", help="Give this column's bounds in the summary."
)
@click.option(
    "--output",
    type=click.Path(),
    help="Write this file: JSON lines if it is named .jsonl, else Parquet. "
    "In a folder (DIR/), a file for each range.",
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
    state: str | None,
    name: str | None,
    start: str | None,
    end: str | None,
    since: str | None,
    until: str | None,
    event: BinaryIO | None,
    full: bool,
    key: tuple[str, ...],
    per_commit: bool,
    columns: tuple[str, ...],
    where: str | None,
    summary: bool,
    by: tuple[str, ...],
    output: str | None,
    options: dict[str, str],
    format: str | None,
    as_json: bool,
) -> None:
    """Write the rows that changed: since the last run, in a range, or as events announce.

    With --event, TABLE picks one table's events from among others.
    """
    _check_flags(click.get_current_context())
    writer = (
        SummaryOutput(by, as_json)
        if summary or by
        else RowOutput(output, as_json, key, per_commit, columns or None, where)
    )
    opened = None if table is None else Table(table, format=format, options=options)
    if event:
        if (found := announced(event, opened)) is None:
            left = f" {output} was not written." if output else ""
            log.info("There is no event, so no rows changed.%s", left)
            return
        opened = opened or Table(found.table, format=found.format, options=options)
    else:
        assert opened
        if state is not None:
            with opened, open_store(state) as store:
                first = partial(_first_version, opened, start, since)
                _catch_up(Place(opened, store, name or "changes", first), opened, writer, full)
            return
        if since is not None or until is not None:
            times = ChangeSet.during(opened, since, until)
            start = start if since is None else times.from_version
            end = end if until is None else times.to_version
        found = (
            times if until is not None and end is None else ChangeSet.between(opened, start, end)
        )
    with opened:
        writer.write(found.full() if full else found, opened)


def _check_flags(context: click.Context) -> None:
    flags = {each.name: each.opts[0] for each in context.command.params}
    given = {name for name, value in context.params.items() if value not in (None, False, ())}
    given |= {"summary"} if "by" in given else set()
    for name, others in _EXCLUDED.items():
        if name in given and (clash := given.intersection(others)):
            raise click.UsageError(f"{flags[name]} and {flags[min(clash)]} do not go together.")
    if "name" in given and "state" not in given:
        raise click.UsageError("--name names a place in a --state, so give that too.")
    if "event" not in given and not (
        "table" in given and given & {"state", "start", "since", "full"}
    ):
        raise click.UsageError(
            "Give TABLE with --state, --from, --since or --full, or give --event."
        )


def _first_version(table: Table, start: str | None, since: str | None) -> str | None:
    return start if since is None else ChangeSet.during(table, since).from_version


def _catch_up(place: Place, table: Table, writer: RowOutput | SummaryOutput, full: bool) -> None:
    if full:
        place.start_again()
    try:
        _write_batches(place, table, writer, "--full asks for it" if full else None)
    except ChangeSetError as error:
        if not place.is_lost(error):
            raise
        place.start_again()
        if writer.has_begun:
            advice = "Drop these rows and run it again, which gives the whole table."
            raise ChangeSetError(error.problem, advice, error.table) from None
        _write_batches(place, table, writer, error.problem)


def _write_batches(
    place: Place, table: Table, writer: RowOutput | SummaryOutput, why: str | None
) -> None:
    batches = list(place.batches(merged=not writer.is_folder))
    if not batches:
        log.info("Nothing is new.")
    for batch in batches:
        if batch.whole_because:
            end = batch.changes.to_version
            log.warning(
                "%s: this batch is the whole table%s, since %s. Replace what you hold.",
                *(table.url, f" at version {end}" if end else "", why or batch.whole_because),
            )
        if writer.write(batch.changes, table, batch.events[-1]):
            place.confirm(batch)
        else:
            log.info("Not all were shown, so the place has not moved.")
