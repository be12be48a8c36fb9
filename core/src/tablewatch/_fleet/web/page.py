"""From a request's query to a page.

Every page has the same path and carries its own style, so it can be mounted anywhere.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qsl, unquote

from tablewatch._fleet.web.chart import draw
from tablewatch._fleet.web.html import render
from tablewatch._fleet.web.server import Reply
from tablewatch._fleet.web.watch_status import WatchStatus
from tablewatch._model.errors import TableError, TablewatchError
from tablewatch._model.history import History
from tablewatch._model.text import describe_error
from tablewatch._tables.table import Table

_ROWS = 100
_COMMITS = 200
_READ_SECONDS = 10
_REFRESH_SECONDS = 30
#: Events are not arriving, gravest first. Any other problem is a warning.
_GRAVE = ("corrupt", "failing", "dead", "superseded", "late", "stopped")
_RANKS = {name: rank for rank, name in enumerate((*_GRAVE, "expiring", "stale"))}
# A table that hangs keeps its thread, so reloading its page must not add threads without end.
_readers = threading.BoundedSemaphore(32)


def status_page(query: str, watches: Callable[[str | None], Iterable[WatchStatus]]) -> Reply:
    """Answer a GET with its status, headers and body. This blocks, and checks no login.

    :param query: What follows the `?` of the URL.
    :param watches: Gives every watch. It is told the table whose page is asked for, or None for
        the list; that is the request's own text, to be compared and never opened.
    """
    return page_with_notices(query, watches, ())


def page_with_notices(
    query: str, watches: Callable[[str | None], Iterable[WatchStatus]], notices: Iterable[str]
) -> Reply:
    """`notices` concern no single watch. They are read after `watches` has been called."""
    asked = dict(parse_qsl(query))
    table = asked.get("table")
    context: dict[str, Any] = {"asked": asked, "grave": _GRAVE, "seconds": _REFRESH_SECONDS}
    try:
        every = list(watches(table))
    except TablewatchError as error:
        context |= {"title": "The state cannot be read", "text": str(error)}
        status, template = 503, "message"
    else:
        context["notices"] = list(notices)
        if table is None:
            status, template, more = 200, "list", _list(every, asked)
        elif own := sorted((each for each in every if each.table == table), key=_gravity):
            status, template, more = 200, "table", _table(own, every)
        else:
            more = {"title": "No such table", "text": "Only tables that are watched have a page."}
            status, template = 404, "message"
        context |= more
    status, headers, body = render(status, template, **context, now=datetime.now(UTC))
    if "refresh" in asked:
        headers["Refresh"] = str(_REFRESH_SECONDS)
    return status, headers, body


def _gravity(watch: WatchStatus) -> tuple[int, str, str]:
    ranks = (_RANKS.get(problem, len(_RANKS)) for problem in watch.problems)
    return min(ranks, default=len(_RANKS) + 1), watch.table, watch.name


def _list(every: list[WatchStatus], asked: Mapping[str, str]) -> dict[str, Any]:
    words = asked.get("q", "").casefold().split()
    found = [each for each in every if _holds(each, words)] if words else every
    counts = Counter(label for each in found for label in each.problems or ["ok"])
    labels = sorted(counts, key=lambda each: (each == "ok", _RANKS.get(each, len(_RANKS)), each))
    matching = len(found)
    if only := asked.get("only"):
        found = [each for each in found if only in (each.problems or ["ok"])]
    pages = max(-(-len(found) // _ROWS), 1)
    wanted = asked.get("page", "")[:9]
    page = min(max(int(wanted), 1), pages) if wanted.isdecimal() else 1
    return {
        "total": len(every),
        "troubled": sum(1 for each in every if each.problems),
        "matching": matching,
        "counts": {label: counts[label] for label in labels},
        "rows": sorted(found, key=_gravity)[(page - 1) * _ROWS : page * _ROWS],
        "page": page,
        "pages": pages,
    }


def _holds(watch: WatchStatus, words: Sequence[str]) -> bool:
    parts = watch.table, unquote(watch.table), watch.name, watch.error or "", *watch.problems
    text = " ".join(parts).casefold()
    return all(word in text for word in words)


def _table(own: list[WatchStatus], every: list[WatchStatus]) -> dict[str, Any]:
    url = own[0].table
    format = history = failure = None
    # A watch that works has the credentials that do.
    if opener := next((each.open_table for each in reversed(own) if each.open_table), None):
        try:
            format, history = _read_in_time(opener)
        except TablewatchError as error:
            failure = f"{error.problem.rstrip('.')}. {error.advice}"
    return {
        "url": url,
        "watches": own,
        # A group stands where a table would, and its members are watched under that name.
        "members": sorted((e for e in every if e.name == url != e.table), key=_gravity),
        "format": format,
        "history": history,
        "limit": _COMMITS,
        "failure": failure,
        "chart": draw(history, own, datetime.now(UTC)) if history and history.commits else None,
    }


def _read_in_time(open_table: Callable[[], Table]) -> tuple[str, History]:
    result: Future[tuple[str, History]] = Future()

    def read() -> None:
        try:
            with open_table() as table:
                found = table.format, table.history(_COMMITS)
            result.set_result(found)
        except TablewatchError as error:
            result.set_exception(error)
        except Exception as error:
            result.set_exception(TableError(describe_error(error)))
        finally:
            _readers.release()

    if not _readers.acquire(blocking=False):
        raise TableError("too many tables are being read for this page", "Try again later.")
    threading.Thread(target=read, daemon=True).start()
    try:
        return result.result(_READ_SECONDS)
    except TimeoutError:
        raise TableError(f"it gave no answer in {_READ_SECONDS} s", "Try again.") from None
