"""`tablewatch watch`."""

from __future__ import annotations

import sys
import time
from contextlib import ExitStack, suppress
from typing import Any

import click

from tablewatch._cli.output import format_option, json_option, log, wants_json
from tablewatch._durations import parse_duration
from tablewatch._errors import ConfigError, TablewatchError
from tablewatch._event import Event, GroupEvent
from tablewatch._policy import Policy
from tablewatch._sinks import open_sink
from tablewatch._sinks.base import Sink
from tablewatch._sinks.stdout import OutputClosedError, StdoutSink
from tablewatch._stores import open_store
from tablewatch._text import printable
from tablewatch._watch import Watch

_MODE = click.Choice(["publish", "fail"])


@click.command()
@click.argument("tables", nargs=-1, required=True, metavar="TABLE...")
@click.option("--once", is_flag=True, help="Poll each table once, then exit.")
@click.option("--state", metavar="PATH|URL", help="Where checkpoints are kept.")
@click.option("--name", default="default", help="Each name has its own checkpoints.")
@click.option("--interval", default="10s", help="The time between polls.")
@click.option("--baseline", metavar="V", help="With no checkpoint, start after this version.")
@click.option("--every-commit", is_flag=True, help="One event for each data commit.")
@click.option("--on-recreation", type=_MODE, default="publish")
@click.option("--on-gap", type=_MODE, default="publish")
@click.option("--sink", "sink_url", metavar="URL", help="Where events go.")
@click.option("--adopt", is_flag=True, help="Take over checkpoints that feed another sink.")
@format_option
@json_option
def watch(
    tables: tuple[str, ...],
    once: bool,
    state: str | None,
    name: str,
    interval: str,
    sink_url: str | None,
    adopt: bool,
    format: str | None,
    as_json: bool,
    **policy_fields: Any,
) -> None:
    """Publish an event for each new data version of the tables."""
    pause = parse_duration(interval).total_seconds()
    policy = Policy(**policy_fields)
    status = 0
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        store = stack.enter_context(open_store(state))
        default = StdoutSink(None if wants_json(as_json) else _readable)
        sink = stack.enter_context(open_sink(sink_url) if sink_url else default)
        watches = [
            stack.enter_context(
                Watch(table, state=store, name=name, format=format, policy=policy, adopt=adopt)
            )
            for table in tables
        ]
        while True:
            worst = max([_poll(each, sink) for each in watches])
            if once:
                status = worst
                break
            time.sleep(pause)
    sys.exit(status)


def _poll(watch: Watch, sink: Sink) -> int:
    try:
        watch.poll(sink)
    except OutputClosedError:
        raise
    except TablewatchError as error:
        log.error("%s", error)
        return 2 if isinstance(error, ConfigError) else 1
    return 0


def _readable(event: Event | GroupEvent) -> str:
    if isinstance(event, GroupEvent):
        return printable(f"group {event.name}: {len(event.events)} tables changed")
    gap = " (history gap)" if event.history_gap else ""
    versions = f"{event.previous_version or '-'} -> {event.version or '-'}"
    return printable(f"{event.change:<11}  {event.table}  {versions}  {event.operation or ''}{gap}")
