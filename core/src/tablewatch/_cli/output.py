"""Standard output and logs: readable on a terminal, JSON when piped."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import click
import msgspec

from tablewatch._model.event import format_time
from tablewatch._model.text import printable, redact, spelled
from tablewatch._storage.address import local_path

log = logging.getLogger("tablewatch")

_PARTITIONS_SHOWN = 8

json_option = click.option("--json", "as_json", is_flag=True, help="JSON, even on a terminal.")
format_option = click.option("--format", metavar="NAME", help="The table format; else detected.")


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{record.levelname.lower()}: {printable(redact(record.getMessage()))}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": format_time(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "table": getattr(record, "table", None),
            "name": getattr(record, "watch", None),
        }
        safe = {key: printable(redact(str(value))) for key, value in fields.items() if value}
        return msgspec.json.encode(safe).decode()


def set_log_format(format: str) -> None:
    for handler in logging.getLogger().handlers:
        handler.setFormatter(_JsonFormatter() if format == "json" else _SafeFormatter())


def set_up_logging() -> None:
    """Libraries' warnings go through the same formatter, so they are redacted too."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SafeFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)


def wants_json(as_json: bool) -> bool:
    return as_json or not sys.stdout.isatty()


def print_json(value: object) -> None:
    # JSON is UTF-8 whatever the locale is.
    click.echo(printable(msgspec.json.encode(value).decode()).encode())


def print_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None
) -> None:
    """Cells are shown as plain text: a table's own words are neither markup nor escapes."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in row))
    console = Console()
    if title:
        console.print(Text(printable(title), style="bold"))
    console.print(table)


def show_seconds(seconds: float | None) -> str:
    """A length of time in the largest unit that it holds twice: `45s`, `90m`, `3d`."""
    if seconds is None:
        return "-"
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0) // 1:.0f}s"


def show_ago(age: float | None) -> str:
    return "-" if age is None else f"{show_seconds(age)} ago"


def show_version(version: str | None) -> str:
    """For an overview, the end of a long id is enough to see that it has changed."""
    if version is None:
        return "-"
    return version if len(version) <= 9 else f"\N{HORIZONTAL ELLIPSIS}{version[-8:]}"


def show_table(url: str) -> str:
    """A local table as its path, from the working folder if it lies below that."""
    if not url.startswith("file://"):
        return url
    path, here = local_path(url), os.path.join(os.getcwd(), "")
    return os.path.join(".", path.removeprefix(here)) if path.startswith(here) else path


def show_summary(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A change's summary, as pairs of what and how. Pass them through `printable`."""

    def known(value: Any, show: Callable[[Any], str]) -> str:
        return "unknown" if value is None else show(value)

    added, removed = (known(summary[f"files_{x}"], "{:,}".format) for x in ("added", "removed"))
    facts = [
        ("net rows", known(summary["net_rows"], "{:+,}".format)),
        ("files", f"{added} added, {removed} removed"),
    ]
    if summary["partitions"] != [{}]:
        facts.append(("partitions", known(summary["partitions"], _show_partitions)))
    for column, bounds in (summary["bounds"] or {}).items():
        facts.append((column, known(bounds, _show_bounds)))
    if columns := known(summary["columns"], _show_columns):
        facts.append(("columns", columns))
    return facts


def _show_partitions(partitions: list[dict[str, Any]]) -> str:
    shown = [
        "/".join(f"{name}={spelled(value)}" for name, value in each.items()) or "(no partition)"
        for each in partitions[:_PARTITIONS_SHOWN]
    ]
    more = len(partitions) - len(shown)
    return (", ".join(shown) or "none") + (f", and {more:,} more" if more else "")


def _show_bounds(bounds: Mapping[str, Any]) -> str:
    ends = (bounds["min"], bounds["max"])
    return "no values" if ends == (None, None) else " to ".join(map(spelled, ends))


def _show_columns(columns: Mapping[str, Any]) -> str:
    renamed = [f"{old} to {new}" for old, new in (columns["renamed"] or {}).items()]
    changes = {**columns, "renamed": renamed}
    return "; ".join(f"{how} {', '.join(names)}" for how, names in changes.items() if names)


def silence_stdout() -> None:
    """Flush what can be; Python would print a traceback for a closed pipe as it exits."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
