"""What `tablewatch changes` makes of a range, and where: a file, a folder or standard output."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from tablewatch._changes.change_set import ChangeSet, check_libraries, check_readable
from tablewatch._changes.summary import summarize
from tablewatch._cli.output import log, print_json, print_table, show_summary, wants_json
from tablewatch._model.event import Event
from tablewatch._tables.table import Table

if TYPE_CHECKING:
    from tablewatch._changes.reading import Progress

_JSON_NAME = re.compile(r"\.(jsonl?|ndjson|jsonlines)$", re.IGNORECASE)
_TEXT_NAME = re.compile(
    r"\.(jsonl?|ndjson|jsonlines|[cpt]sv|tab|te?xt|log|md|sql|html?|xml|ya?ml|toml)"
    r"(\.(gz|bz2|xz|zst|lz4|zip))?$",
    re.IGNORECASE,
)
_RANGE_FILE = re.compile(r"(\d{10})-([0-9a-f]{12})(?:-full)?\.(?:parquet|jsonl)")


class SummaryOutput:
    is_folder = has_begun = False

    def __init__(self, by: Sequence[str], as_json: bool) -> None:
        self._by, self._as_json = by, as_json

    def write(self, changes: ChangeSet, table: Table, event: Event | None = None) -> bool:
        if changes.is_full and event and event.sequence > 1:
            # The reader may hold partitions that the table no longer has.
            changes = replace(changes, reload_reason="it replaces earlier batches")
        summary = summarize(changes, table, self._by)
        if wants_json(self._as_json):
            print_json(summary)
        else:
            print_table(["what", "changed"], show_summary(summary))
        return True


@dataclass
class RowOutput:
    path: str | None
    as_json: bool
    key: Sequence[str]
    per_commit: bool
    columns: Sequence[str] | None
    where: str | None
    #: Rows have gone where they cannot be taken back.
    has_begun: bool = False

    def __post_init__(self) -> None:
        path = self.path
        self.is_folder = bool(path and (path.endswith(("/", os.sep)) or os.path.isdir(path)))
        if path is not None and (path in ("", "-") or "://" in path):
            raise click.UsageError("--output takes a local path. Leave it out for standard output.")
        if path and not self.is_folder:
            self.as_json = _is_json_lines(path, self.as_json)
        check_libraries(self.where)

    def write(self, changes: ChangeSet, table: Table, event: Event | None = None) -> bool:
        """Say whether all rows were given: a terminal shows only the first."""
        from tablewatch._changes.reading import Wanted, read_changes
        from tablewatch._cli import row_output

        check_readable(changes, self.where)
        # A reader with a place is given the whole table then, unless it wants every commit.
        by_name = event is not None and not self.per_commit
        wanted = Wanted(self.key, self.per_commit, self.columns, self.where, by_name)
        # Rows on a terminal show progress by themselves.
        with _progress_bar(
            sys.stderr.isatty() and bool(self.path or not sys.stdout.isatty())
        ) as bar:
            rows = read_changes(changes, table, wanted, bar)
            if self.path is None and not wants_json(self.as_json):
                return row_output.show(rows)
            if self.path is None:
                row_output.print_lines(self._noted(rows))
            elif not self.is_folder:
                row_output.write_file(rows, self.path, self.as_json)
            else:
                with row_output.failures(self.path):
                    path = self._file_for(self.path, changes, event)
                row_output.write_file(rows, path, self.as_json)
                log.info("Wrote %s", path)
        return True

    def _noted(self, rows: Any) -> Iterator[Any]:
        for batch in rows:
            self.has_begun = True
            yield batch

    def _file_for(self, folder: str, changes: ChangeSet, event: Event | None) -> str:
        """A range that is written again keeps its name; a new one sorts after all the others.

        The number is the event's own, unless that would sort too early, as after a lost checkpoint.
        """
        os.makedirs(folder, exist_ok=True)
        identity = f"{changes.to_json()} {event and (event.name, event.dedup_id, event.sequence)}"
        tag = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:12]
        found = sorted(m.groups() for m in map(_RANGE_FILE.fullmatch, os.listdir(folder)) if m)
        last, last_tag = found[-1] if found else ("0", None)
        number = (
            int(last) if last_tag == tag else max(int(last) + 1, event.sequence if event else 0)
        )
        name = f"{number:010}-{tag}{'-full' * changes.is_full}"
        return os.path.join(folder, f"{name}.{'jsonl' if self.as_json else 'parquet'}")


def _is_json_lines(output: str, as_json: bool) -> bool:
    """A file holds what its name says. A name that says nothing gets Parquet."""
    if _JSON_NAME.search(output):
        return True
    if as_json or _TEXT_NAME.search(output):
        raise click.UsageError(
            "--output writes JSON lines to a name that ends in .jsonl, and Parquet to one that "
            "ends in .parquet. Name the file for what it should hold."
        )
    return False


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
