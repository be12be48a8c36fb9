"""Fills the templates. Jinja escapes every value, and the browser may run and load nothing."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from tablewatch._fleet.web.server import Reply
from tablewatch._fleet.web.watch_status import is_error_current, newest_event
from tablewatch._model.text import printable, redact, spelled

_TEMPLATES = Path(__file__).with_name("templates")
_STYLE = (_TEMPLATES / "style.css").read_text(encoding="utf-8")
_STYLE_HASH = b64encode(sha256(_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    # Airflow shows the page in a frame of its own.
    "Content-Security-Policy": f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'self'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def render(status: int, template: str, **context: Any) -> Reply:
    text = _environment().get_template(f"{template}.html").render(context)
    return status, dict(_HEADERS), text.encode()


def compile_templates() -> None:
    """Spare the first request this."""
    for name in _environment().list_templates(["html"]):
        _environment().get_template(name)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=_as_text,
    )
    environment.globals.update(
        style=Markup(_STYLE),
        link=_link,
        newest_event=newest_event,
        is_error_current=is_error_current,
        notices=(),
    )
    environment.filters.update(
        ago=_ago, utc=_utc, parts=_parts, redact=redact, spelled=spelled, number="{:,}".format
    )
    return environment


def _as_text(value: object) -> object:
    """A mark that reverses text could make one table's name look like another's."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _link(asked: Mapping[str, str], **changes: object) -> str:
    fields = {name: value for name, value in {**asked, **changes}.items() if value}
    return f"?{urlencode(fields, safe=':/', errors='replace')}"


def _ago(time: datetime, now: datetime) -> str:
    seconds = max((now - time).total_seconds(), 0)
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit} ago"
    return f"{seconds // 1:.0f} s ago"


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _parts(url: str) -> tuple[str, str]:
    """Where a table is, and its own name."""
    location, mark, branch = url.partition("?")
    if location.startswith("file://"):
        location = unquote(location.removeprefix("file://"))
    folder, slash, name = location.rpartition("/")
    return folder + slash, name + mark + unquote(branch)
