"""Limits and manners for a REST catalog's requests, which pyiceberg sends with neither."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import requests
from pyiceberg.exceptions import OAuthError
from requests.auth import AuthBase
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from tablewatch import TableError
from tablewatch.plugin import hide_secrets
from tablewatch_iceberg._internals import check_reply

#: Seconds to connect, and seconds of silence. Their sum is the limit until a reply begins.
TIMEOUT = (10.0, 60.0)
_RETRIES = 3
#: A catalog that asks for more patience than this fails the poll instead.
_LONGEST_WAIT = 30
#: A mistaken header must not stop a watch for days.
_LONGEST_PAUSE = 3600

_Send = Callable[..., requests.Response]


class Pacer:
    """Sends one catalog's requests, and none before the time that its Retry-After has named."""

    def __init__(self) -> None:
        self._not_before = 0.0

    def request(self, send: _Send, *arguments: Any, **options: Any) -> requests.Response:
        give_up_at, retries = time.monotonic() + _LONGEST_WAIT, _RETRIES
        while True:
            wait = self._not_before - time.monotonic()
            if wait > 0 and self._not_before > give_up_at:
                raise TableError(
                    f"its catalog is busy, and asks for no requests for {math.ceil(wait)} s",
                    "Try again then.",
                )
            time.sleep(max(wait, 0))
            response = _in_time(send, *arguments, **options)
            pause = _retry_after(response)
            if pause is None:
                return response
            self._not_before = time.monotonic() + min(pause, _LONGEST_PAUSE)
            if not retries:
                return response
            # With this header, the REST specification allows even a commit to be sent again.
            retries -= 1
            response.close()


class ClientCredentials(AuthBase):
    """`auth.type: oauth2`. pyiceberg's own waits for a token without limit, holding a lock."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self._pacer = Pacer()
        self._lock = threading.Lock()
        self._token, self._good_until = "", -math.inf

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self.auth_header()
        return request

    def auth_header(self) -> str:
        with self._lock:
            if time.monotonic() >= self._good_until:
                self._fetch()
            return f"Bearer {self._token}"

    def forget(self) -> None:
        self._good_until = -math.inf

    def _fetch(self) -> None:
        settings = self._settings
        response = self._pacer.request(
            requests.post,
            settings["token_url"],
            data={"grant_type": "client_credentials", "scope": settings.get("scope") or None},
            auth=tuple(str(settings[name]).encode() for name in ("client_id", "client_secret")),
        )
        check_reply(response, {400: OAuthError, 401: OAuthError})
        reply = response.json()
        hide_secrets(reply)
        life = float(reply.get("expires_in") or settings.get("expires_in") or math.inf)
        self._token = reply["access_token"]
        self._good_until = time.monotonic() + life - float(settings.get("refresh_margin", 60))


def _in_time(send: _Send, *arguments: Any, **options: Any) -> requests.Response:
    """A socket's timeout bounds neither a trickle nor the sign-in within a request; this does."""
    result: Future[requests.Response] = Future()

    def run() -> None:
        try:
            result.set_result(send(*arguments, **options | {"timeout": TIMEOUT}))
        except Exception as error:
            result.set_exception(error)

    # A daemon, so that a request that never ends does not keep the process alive.
    thread = threading.Thread(target=run, name="tablewatch-catalog", daemon=True)
    thread.start()
    thread.join(sum(TIMEOUT))
    if not result.done():
        raise TimeoutError(f"it or its token server gave no reply in {sum(TIMEOUT):g} s")
    return result.result()


def _retry_after(response: requests.Response) -> float | None:
    if response.status_code in (429, 503) and (header := response.headers.get("Retry-After")):
        with suppress(InvalidHeader):
            return Retry().parse_retry_after(header)
    return None
