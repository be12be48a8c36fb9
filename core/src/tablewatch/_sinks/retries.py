"""One delivery of an HTTP sink: its attempts and its deadline. The caller retries an outage."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import partial
from http.client import responses
from typing import TypeVar

from tablewatch._model.errors import ConfigError
from tablewatch._sinks.urls import HttpAddress, parse_timeout

OPTIONS = {"timeout": "10s", "attempts": "3"}

_FIRST_PAUSE = 0.5
# One wrong header must not silence a sink for days.
_LONGEST_RETRY_AFTER = 3600
_READ_BYTES, _QUOTED_CHARACTERS = 8192, 300

_Result = TypeVar("_Result")


class RequestError(Exception):
    """A request that was not accepted. Its reason quotes nothing from the URL.

    :param read: Gives up to so many bytes of the reply's body, and closes the reply.
    """

    def __init__(
        self,
        reason: str,
        advice: str = "Check that the receiver is up and can be reached.",
        *,
        passing: bool = True,
        retry_after: float = 0,
        read: Callable[[int], bytes] | None = None,
    ) -> None:
        self.reason = reason
        self.advice = advice
        self.passing = passing
        self.retry_after = retry_after
        self.read = read


def check_status(status: int, retry_after: str | None, read: Callable[[int], bytes]) -> None:
    if 200 <= status < 300:
        return
    redirected = 300 <= status < 400
    raise RequestError(
        f"HTTP {status} {responses.get(status, '')}".strip(),
        "Redirects are not followed: give the final URL."
        if redirected
        else "Check the URL, the credentials and the receiver's log.",
        passing=status >= 500 or status in (408, 425, 429),
        retry_after=min(_seconds(retry_after or ""), _LONGEST_RETRY_AFTER),
        read=read,
    )


def _seconds(retry_after: str) -> float:
    """RFC 9110, 10.2.3: a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        if retry_after.strip()[:1].isdigit():
            return float(retry_after)
        date = parsedate_to_datetime(retry_after)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return 0


class Retries:
    """Shared by a sink's threads, so that what one learns of the receiver holds for all."""

    def __init__(self, options: dict[str, str], address: HttpAddress) -> None:
        self._address = address
        self.timeout = parse_timeout(options["timeout"])
        attempts = options["attempts"]
        if not (attempts.isdecimal() and 1 <= int(attempts) <= 100):
            raise ConfigError(f"the sink cannot make {attempts!r} attempts", "Give 1 to 100.")
        self._attempts = int(attempts)
        self._not_before = 0.0
        self._failing = False

    def run(self, *requests: Callable[[], object]) -> None:
        """Call each until it returns, all within the timeout, or raise the last `RequestError`."""
        deadline = time.monotonic() + self.timeout
        for request in requests:
            self._send(request, deadline)

    def _send(self, request: Callable[[], object], deadline: float) -> None:
        # In an outage, each of a thousand tables must not sit through the pauses again.
        attempts = 1 if self._failing else self._attempts
        for attempt in range(1, attempts + 1):
            self._wait_as_asked(deadline)
            try:
                _call_by(deadline, request)
            except RequestError as error:
                said = self._quote(error, deadline)
                now = time.monotonic()
                self._not_before = max(self._not_before, now + error.retry_after)
                pause = _FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.5, 1)
                if error.retry_after > 0:
                    error.reason += f", retry after {error.retry_after:.0f} s"
                late = max(now + pause, self._not_before) > deadline
                if attempt == attempts or late or not error.passing:
                    self._failing = error.passing
                    error.reason += f': "{said}"' if said else ""
                    raise
                time.sleep(pause)
            else:
                self._failing = False
                return

    def _wait_as_asked(self, deadline: float) -> None:
        left = self._not_before - time.monotonic()
        if self._not_before > deadline:
            raise RequestError(f"it asked to be left for {left:.0f} s more", "Wait for it.")
        if left > 0:
            time.sleep(left)

    def _quote(self, error: RequestError, deadline: float) -> str:
        """The start of the reply, on one line. A body that is slow or broken is left out."""
        body = b""
        if error.read:
            with suppress(Exception):
                soon = min(deadline, time.monotonic() + 1)
                body = _call_by(soon, partial(error.read, _READ_BYTES))
        text = self._address.redact(body.decode(errors="replace"))
        return " ".join(text.split())[:_QUOTED_CHARACTERS]


def _call_by(deadline: float, call: Callable[[], _Result]) -> _Result:
    """A socket's timeout bounds each read, but not a name lookup or a reply that trickles in."""
    outcome: Future[_Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    # An executor's threads would be waited for when the process ends.
    threading.Thread(target=work, daemon=True).start()
    if not wait([outcome], deadline - time.monotonic()).done:
        raise RequestError("timed out", "Check the receiver, or give it longer with #timeout=.")
    return outcome.result()
