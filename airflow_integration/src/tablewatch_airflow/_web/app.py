"""The page's one route. Airflow puts no login before a plugin's app, so this asks for it."""

from __future__ import annotations

from urllib.parse import urlencode, urlsplit

from airflow.api_fastapi.core_api.security import requires_access_asset
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from tablewatch.web import status_page
from tablewatch_airflow._airflow.compat import conf
from tablewatch_airflow._web.watches import list_watches

app = FastAPI(openapi_url=None)


# Not async: it blocks, so FastAPI must run it in a thread.
@app.get("/", dependencies=[Depends(requires_access_asset("GET"))])
def page(request: Request) -> Response:
    status, headers, body = status_page(request.url.query, list_watches)
    return Response(body, status, headers)


@app.exception_handler(401)
def log_in(request: Request, error: Exception) -> Response:
    root = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
    back = f"{root}/tablewatch/?{request.url.query}".rstrip("?")
    return RedirectResponse(f"{root}/api/v2/auth/login?{urlencode({'next': back})}")
