"""What the plugin declares. Every Airflow process loads this, and only one serves the page."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlsplit

import airflow

from tablewatch_airflow._airflow.compat import AIRFLOW_3, conf

_PREFIX = "/tablewatch"
# Before 3.1.1 the login is no cookie, so a browser does not send it along when it asks for a page.
_HAS_PAGE = AIRFLOW_3 and not airflow.__version__.startswith(("3.0.", "3.1.0"))


class StatusPageApp:
    """An ASGI app that imports FastAPI and the page at its first request."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from tablewatch_airflow._web.app import app

        await app(scope, receive, send)


def apps() -> list[dict[str, Any]]:
    app = {"name": "tablewatch", "app": StatusPageApp(), "url_prefix": _PREFIX}
    return [app] if _HAS_PAGE else []


def views() -> list[dict[str, Any]]:
    if not _HAS_PAGE:
        return []
    root = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
    view = {"name": "Tables", "url_route": "tablewatch", "destination": "nav", "category": "browse"}
    return [view | {"href": f"{root}{_PREFIX}/"}]
