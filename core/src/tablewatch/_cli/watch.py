"""`tablewatch watch`."""

from __future__ import annotations

import logging
import os
import signal
import stat
import sys
import threading
from contextlib import ExitStack, suppress
from typing import Any

import click

from tablewatch._cli.options import config_option, setting_options
from tablewatch._cli.output import (
    json_option,
    set_log_format,
    show_summary,
    show_table,
    silence_stdout,
    wants_json,
)
from tablewatch._fleet.config import load_config
from tablewatch._fleet.config.settings import FLAGS
from tablewatch._fleet.service import Service
from tablewatch._model.errors import ConfigError
from tablewatch._model.event import Event, GroupEvent
from tablewatch._model.text import printable
from tablewatch._plugins.sink import Sink
from tablewatch._sinks import open_sink
from tablewatch._sinks.stdout import StdoutSink
from tablewatch._stores import open_store
from tablewatch._stores.sqlite import SqliteStore


@click.command()
@click.argument("tables", nargs=-1, metavar="[TABLE]...")
@config_option
@click.option("--once", is_flag=True, help="Poll each table once, then exit.")
@setting_options(FLAGS)
@click.option("--no-live", is_flag=True, help="On a terminal, print events without the table view.")
@json_option
def watch(
    tables: tuple[str, ...],
    config_path: str | None,
    once: bool,
    no_live: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Publish an event for each new data version of the tables.

    A TABLE is a path or URL, or a pattern such as 's3://lake/sales/*'.
    """
    set_log_format(flags["log_format"])
    config = load_config(config_path, flags, tables)
    set_log_format(config.settings["log_format"])
    if not (config.entries or config.groups):
        raise ConfigError(
            "there is nothing to watch", "Name a TABLE, or a --config with a [[watch]] entry."
        )
    config.check_summaries()

    with ExitStack() as stack:
        view = None
        default: Sink = StdoutSink(None if wants_json(as_json) else _readable)
        if not (once or no_live or wants_json(as_json)) and os.environ.get("TERM") != "dumb":
            from tablewatch._cli.live import LiveView

            view = LiveView(_readable)
            default = view.sink
        sinks = {
            url: stack.enter_context(open_sink(url)) if url and url != "stdout" else default
            for url in {each["sink"] for each in config.owners()}
        }
        store = stack.enter_context(open_store(config.settings["state"]))
        if isinstance(store, SqliteStore) and not once:
            # A server may come back, but waiting does not mend a file.
            store.load("", "")
        service = Service(config, store, sinks, once)
        _stop_on_signals(service)
        if default in sinks.values() and not once:
            _stop_on_closed_pipe(service)
        with ExitStack() as running:
            if config.settings["metrics"] and not once:
                from tablewatch._fleet.metrics import serve_metrics

                running.enter_context(serve_metrics(service, *config.settings["metrics"]))
            if view:
                running.enter_context(view.showing(service))
            status = service.run()
        if service.abandoned:
            _leave(list(sinks.values()), status)
    silence_stdout()
    sys.exit(status)


def _stop_on_signals(service: Service) -> None:
    """The first signal lets running deliveries be confirmed; a second ends the process."""

    def stop(number: int, frame: object) -> None:
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_DFL)
        service.stop()

    if threading.current_thread() is threading.main_thread():
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, stop)


def _stop_on_closed_pipe(service: Service) -> None:
    """Else `watch | head` would linger, and hold its lease, until the next event."""
    import select

    def wait() -> None:
        poller = select.poll()
        # With no events asked for, this returns only when the reader has gone.
        poller.register(sys.stdout, 0)
        poller.poll()
        service.stop(1, "standard output was closed. Events that it did not take stay pending.")

    with suppress(OSError, AttributeError):
        if hasattr(select, "poll") and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
            threading.Thread(target=wait, daemon=True).start()


def _leave(sinks: list[Sink], status: int) -> None:
    """End without waiting for threads that hang, or for the locks that they hold."""
    logging.disable()

    def close() -> None:
        for sink in sinks:
            sink.close()

    closing = threading.Thread(target=close, daemon=True)
    closing.start()
    closing.join(1)
    os._exit(status)


def _readable(event: Event | GroupEvent) -> str:
    if isinstance(event, GroupEvent):
        changed = f"{len(event.events)} of {len(event.versions)} tables changed"
        lines = [f"{event.change:<11}  {event.name}  {changed}"]
        for each in event.events:
            if each.summary:
                lines += [f"{'':13}{show_table(each.table)}", *_summary_lines(each, 15)]
    else:
        gap = " (history gap)" if event.history_gap else ""
        versions = f"{event.previous_version or '-'} -> {event.version or '-'}"
        table = show_table(event.table)
        lines = [f"{event.change:<11}  {table}  {versions}  {event.operation or ''}{gap}"]
        lines += _summary_lines(event, 13)
    return "\n".join(map(printable, lines))


def _summary_lines(event: Event, indent: int) -> list[str]:
    facts = show_summary(event.summary) if event.summary else []
    return [f"{'':{indent}}{what}: {changed}" for what, changed in facts]
