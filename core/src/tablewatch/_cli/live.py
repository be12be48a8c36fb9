"""The live view of `tablewatch watch` on a terminal. Events and logs scroll above it."""

from __future__ import annotations

import heapq
import io
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tablewatch._cli.output import show_ago, show_table, show_version
from tablewatch._fleet.jobs import GroupJob, Job, PatternJob, TableJob
from tablewatch._fleet.service import Service
from tablewatch._fleet.status import age_of, commit_time
from tablewatch._model.event import Event, GroupEvent
from tablewatch._model.text import printable
from tablewatch._plugins.sink import Sink
from tablewatch._sinks.stdout import OutputClosedError

_SLOW_SECONDS = 5
# What the view needs besides its rows, with room for a few events, and besides a row's table.
_OTHER_LINES, _OTHER_COLUMNS = 9, 62
# In the order of their claim to a row, when the terminal cannot show every table.
_STYLES = {
    "failing": "bold red",
    "slow": "yellow",
    "waiting": "cyan",
    "ok": "green",
    "starting": "dim",
    "standby": "dim",
}
_RANKS = {state: rank for rank, state in enumerate(_STYLES)}


class _ConsoleSink(Sink):
    def __init__(self, console: Console, render: Callable[[Event | GroupEvent], str]) -> None:
        self._console = console
        self._render = render

    def __call__(self, event: Event | GroupEvent) -> None:
        try:
            self._console.print(Text(self._render(event)), soft_wrap=True)
        except (OSError, ValueError) as error:
            raise OutputClosedError(
                f"the terminal did not take the event ({error})",
                "It stays pending, and is sent first by the next run.",
            ) from None


class LiveView:
    def __init__(self, render: Callable[[Event | GroupEvent], str]) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        self._console = Console(file=sys.stdout, highlight=False)
        self.sink: Sink = _ConsoleSink(self._console, render)

    @contextmanager
    def showing(self, service: Service) -> Iterator[None]:
        # Each printed line draws the view again, so a burst of events reuses one frame.
        frame: tuple[float, RenderableType] = 0, ""

        def current() -> RenderableType:
            nonlocal frame
            if time.monotonic() - frame[0] > 0.4:
                frame = time.monotonic(), _view(service, *self._console.size)
            return frame[1]

        live = Live(
            console=self._console,
            get_renderable=current,
            refresh_per_second=2,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=sys.stderr.isatty(),
        )
        handlers = [h for h in logging.getLogger().handlers if type(h) is logging.StreamHandler]
        try:
            live.start()
            for handler in handlers:
                handler.setStream(sys.stderr)
            yield
        finally:
            with suppress(OSError):
                live.stop()
                for handler in handlers:
                    handler.setStream(sys.stderr)


def _view(service: Service, columns: int, lines: int) -> RenderableType:
    now, height = time.monotonic(), max(lines - _OTHER_LINES, 3)
    jobs = [job for job in service.jobs if job.failures or not isinstance(job, PatternJob)]
    states = {job: _state(job, now) for job in jobs}
    if len(jobs) > height:
        shown = set(heapq.nsmallest(height, jobs, key=lambda job: _claim(job, states[job])))
        jobs = [job for job in jobs if job in shown]

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("table", no_wrap=True)
    for column in ("format", "status", "version", "data", "polled", "events"):
        right = column not in ("format", "status")
        table.add_column(column, justify="right" if right else "left", no_wrap=True)
    width = max(columns - _OTHER_COLUMNS, 12)
    for job in sorted(jobs, key=_place):
        label, *others = map(printable, _cells(job, now))
        # It is the end of a long URL that tells tables apart.
        label = label if len(label) <= width else f"\N{HORIZONTAL ELLIPSIS}{label[1 - width :]}"
        cells = [Text(cell) for cell in (label, *others)]
        cells.insert(2, Text(states[job], style=_STYLES[states[job]]))
        table.add_row(*cells)

    tables = sum(isinstance(job, TableJob) for job in states)
    failing = sum(state == "failing" for state in states.values())
    events = service.events.copy().total()
    summary = f"tables: {tables}   failing: {failing}   events: {events}"
    if len(jobs) < len(states):
        summary += f"   rows not shown: {len(states) - len(jobs)}"
    return Group(Text(), table, Text(), Text(f"{summary}   Ctrl-C stops", style="dim"))


def _state(job: Job, now: float) -> str:
    if not job.is_mine():
        return "standby"
    if job.failures:
        return "failing"
    if now - (job.started or now) > _SLOW_SECONDS:
        return "slow"
    if job.last_good is None:
        return "starting"
    if isinstance(job, GroupJob):
        return "waiting" if job.checkpoint.first_change else "ok"
    return "waiting" if isinstance(job, TableJob) and job.checkpoint.held else "ok"


def _place(job: Job) -> tuple[str, bool, str]:
    """Tables by URL, then each group with its members."""
    group = job.group if isinstance(job, TableJob) else job if isinstance(job, GroupJob) else None
    return group.name if group else "", job is not group, job.url


def _claim(job: Job, state: str) -> tuple[int, float]:
    last = job.checkpoint.last if isinstance(job, TableJob) else None
    return _RANKS[state], -last.at.timestamp() if last and last.at else 0


def _cells(job: Job, now: float) -> list[str]:
    label, format, version, age, events = show_table(job.url), None, None, None, "-"
    if isinstance(job, GroupJob):
        events = str(job.checkpoint.sequence)
    elif isinstance(job, TableJob):
        checkpoint = job.checkpoint
        format, events = checkpoint.format, str(checkpoint.sequence)
        age = age_of(commit_time(checkpoint))
        version = checkpoint.last.version if checkpoint.last else None
        if job.group:
            label = f"  {label}"
        elif job.name != "default":
            label += f" ({job.name})"
    polled = None if job.last_good is None else now - job.last_good
    return [label, format or "-", show_version(version), show_ago(age), show_ago(polled), events]
