"""How the HTTP sinks try again within one delivery. Longer outages are the caller's to retry."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from http.client import responses

from tablewatch._model.errors import ConfigError
from tablewatch._sinks.urls import parse_timeout

OPTIONS = {"timeout": "10s", "attempts": "3"}

_FIRST_PAUSE = 0.5
# One wrong header must not silence a sink for days.
_LONGEST_RETRY_AFTER = 3600


class RequestError(Exception):
    """A request that was not accepted. It quotes nothing from the URL or from the reply."""

    def __init__(
        self,
        reason: str,
        advice: str = "Check that the receiver is up and can be reached.",
        *,
        passing: bool = True,
        retry_after: float = 0,
    ) -> None:
        self.reason = reason
        self.advice = advice
        self.passing = passing
        self.retry_after = retry_after


def check_status(status: int, retry_after: str | None) -> None:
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

    def __init__(self, options: dict[str, str]) -> None:
        self.timeout = parse_timeout(options["timeout"])
        attempts = options["attempts"]
        if not (attempts.isdecimal() and 1 <= int(attempts) <= 100):
            raise ConfigError(f"the sink cannot make {attempts!r} attempts", "Give 1 to 100.")
        self._attempts = int(attempts)
        self._not_before = 0.0
        self._failing = False

    def run(self, request: Callable[[], object]) -> None:
        """Call `request` until it returns, or raise its last `RequestError`."""
        deadline = time.monotonic() + self.timeout
        # In an outage, each of a thousand tables must not sit through the pauses again.
        attempts = 1 if self._failing else self._attempts
        for attempt in range(1, attempts + 1):
            self._wait_as_asked(deadline)
            try:
                request()
            except RequestError as error:
                now = time.monotonic()
                self._not_before = max(self._not_before, now + error.retry_after)
                pause = _FIRST_PAUSE * 2 ** (attempt - 1) * random.uniform(0.5, 1)
                if error.retry_after > 0:
                    error.reason += f", retry after {error.retry_after:.0f} s"
                late = max(now + pause, self._not_before) > deadline
                if attempt == attempts or late or not error.passing:
                    self._failing = error.passing
                    raise
                time.sleep(pause)
            else:
                self._failing = False
                return

    def _wait_as_asked(self, deadline: float) -> None:
        wait = self._not_before - time.monotonic()
        if self._not_before > deadline:
            raise RequestError(f"it asked to be left for {wait:.0f} s more", "Wait for it.")
        if wait > 0:
            time.sleep(wait)
