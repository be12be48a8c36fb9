"""`tablewatch history`."""

from __future__ import annotations

import click

from tablewatch._cli.output import format_option, json_option, print_json, print_table, wants_json
from tablewatch._model.event import format_time
from tablewatch._tables.table import Table

_COLUMNS = ["version", "timestamp", "operation", "kind", "net_rows", "reason"]


@click.command()
@click.argument("table")
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="Only the newest N commits.")
@format_option
@json_option
def history(table: str, limit: int | None, format: str | None, as_json: bool) -> None:
    """Show a table's commits, and why each has its kind."""
    with Table(table, format=format) as opened:
        found = opened.history(limit)
        format = opened.format
    head = found.head
    rows = [
        (
            each.version,
            format_time(each.timestamp),
            each.operation,
            each.kind,
            each.net_rows,
            each.reason,
        )
        for each in found.commits
    ]
    if wants_json(as_json):
        commits = [dict(zip(_COLUMNS, row, strict=True)) for row in rows]
        print_json(
            {"format": format, "table_id": head.table_id, "head": head.version, "commits": commits}
        )
    else:
        title = f"{opened.url} ({format}, id {head.table_id or '-'}, head {head.version or '-'})"
        print_table(_COLUMNS, rows, title)
