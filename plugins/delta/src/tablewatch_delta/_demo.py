"""`tablewatch demo`: writes a real Delta table, and shows its events, rows and history."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from tablewatch import Event, SinkError, Watch
from tablewatch.plugin import printable

if TYPE_CHECKING:
    from arro3.core import Table as Rows


class _Step(NamedTuple):
    action: str
    events: list[Event]
    note: str = ""
    #: What a command gave, if the step is one.
    rows: list[dict[str, Any]] | None = None


@click.command()
@click.option("--json", "as_json", is_flag=True, help="JSON, even on a terminal.")
def demo(as_json: bool) -> None:
    """Write a Delta table, and show its events, changed rows and history."""
    with tempfile.TemporaryDirectory(prefix="tablewatch-demo-") as folder:
        steps = list(_play(Path(folder)))
    if as_json or not sys.stdout.isatty():
        for step in steps:
            events = [event.to_dict() for event in step.events]
            line = {"step": step.action, "events": events, "note": step.note, "rows": step.rows}
            click.echo(json.dumps(line))
    else:
        _show(steps)


def _play(folder: Path) -> Iterator[_Step]:
    from deltalake import DeltaTable, write_deltalake

    path = folder / "orders"
    with Watch(path, state=folder / "state.db") as watch:

        def poll(action: str, note: str = "") -> _Step:
            return _Step(action, watch.poll(lambda event: None), note)

        write_deltalake(path, _orders({1: "new", 2: "new"}))
        yield poll("create the table", "the first look enrolls it")
        yield poll("do nothing")
        write_deltalake(path, _orders({3: "new"}), mode="append")
        yield poll("append")
        DeltaTable(path).merge(
            _orders({1: "paid", 4: "new"}), "t.id = s.id", source_alias="s", target_alias="t"
        ).when_matched_update_all().when_not_matched_insert_all().execute()
        yield poll("merge")
        DeltaTable(path).optimize.compact()
        yield poll("OPTIMIZE", "new files, same rows")
        write_deltalake(path, _orders({5: "new"}), mode="append")
        DeltaTable(path).optimize.compact()
        yield poll("append, then OPTIMIZE", "found behind the compaction")

        write_deltalake(path, _orders({6: "new"}), mode="append")
        try:
            watch.poll(_failing_sink)
        except SinkError:
            pending = len(watch.checkpoint().pending)
            yield _Step("append; the sink fails", [], f"{pending} event kept as pending")
        yield poll("the sink is back", "nothing was lost")

        yield from _commands(folder)

        shutil.rmtree(path)
        write_deltalake(path, _orders({1: "new"}))
        yield poll("drop and recreate", "same path, another table")


def _commands(folder: Path) -> Iterator[_Step]:
    """These run as a user would run them, so one that is not installed says what it needs."""
    merge = "changes orders --from 1 --to 2"
    commands = {
        f"{merge} --summary --by id": "what the merge touched",
        f"{merge} --key id": "the rows that it changed",
        "apply orders history --key id --scd 2 --from 0": "every state that each order has had",
    }
    for command, note in commands.items():
        program = [sys.executable, "-m", "tablewatch", *command.split()]
        run = subprocess.run(program, cwd=folder, capture_output=True, encoding="utf-8")
        if run.returncode:
            yield _Step(f"tablewatch {command}", [], run.stderr.strip(), [])
            continue
        rows = list(map(json.loads, run.stdout.splitlines()))
        if command.startswith("apply"):
            rows = _history(folder / "history")
        yield _Step(f"tablewatch {command}", [], note, rows)


def _history(path: Path) -> list[dict[str, Any]]:
    import pyarrow as pa
    from deltalake import DeltaTable

    from tablewatch.rows import json_values

    table = pa.table(DeltaTable(path).scan())
    columns = [json_values(each.combine_chunks()) for each in table.columns]
    rows = [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]
    return sorted(rows, key=lambda row: (row["id"], row["__START_AT"]))


def _failing_sink(event: Event) -> None:
    raise SinkError("the receiver is down")


def _orders(statuses: dict[int, str]) -> Rows:
    from arro3.core import Array, DataType, Table

    ids = Array(list(statuses), DataType.int64())
    return Table.from_pydict(
        {"id": ids, "status": Array(list(statuses.values()), DataType.string())}
    )


def _show(steps: list[_Step]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table("a writer did", "event", "versions", "", box=box.SIMPLE_HEAD, show_edge=False)
    for action, events, note, _ in (step for step in steps if step.rows is None):
        for event in events:
            versions = f"{event.previous_version or '-'} -> {event.version}"
            table.add_row(action, Text(event.change, "bold green"), versions, Text(note, "dim"))
        if not events:
            table.add_row(action, Text("none", "dim"), "", Text(note, "dim"))
    console = Console(highlight=False)
    console.print(table)
    for command, _, note, rows in steps:
        if rows is not None:
            console.print(
                Text.assemble("\n", (f"$ {command}", "bold"), "\n", (printable(note), "dim"))
            )
        if rows and "--summary" in command:
            for name, value in rows[0].items():
                console.print(Text(f" {name:15}{json.dumps(value)}"))
        elif rows:
            table = Table(*rows[0], box=box.SIMPLE_HEAD, show_edge=False)
            for row in sorted(rows, key=lambda row: row["id"]):
                table.add_row(*(Text("" if each is None else str(each)) for each in row.values()))
            console.print(table)
    console.print("\nNow watch a table of your own: [bold]tablewatch watch PATH[/]")
