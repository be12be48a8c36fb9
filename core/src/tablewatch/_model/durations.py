"""Durations as people write them: `500ms`, `10s`, `1h30m`."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import timedelta

from tablewatch._model.errors import ConfigError

Duration = timedelta | float | str

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"(\d{1,12}(?:\.\d{1,12})?)\s{0,4}(ms|s|m|h|d)\s{0,4}")
# Keeps `now + duration` within what a datetime and a sleep can hold.
_LONGEST = timedelta(days=3650)


def parse_duration(value: Duration) -> timedelta:
    """A bare number counts as seconds."""
    with suppress(ValueError, OverflowError, TypeError):
        duration = value if isinstance(value, timedelta) else timedelta(seconds=_seconds(value))
        if timedelta(0) <= duration <= _LONGEST and not isinstance(value, bool):
            return duration
    raise ConfigError(
        f"{value!r:.60} is not a duration", "Write it like 500ms, 10s, 5m, 1h30m or 2d."
    )


def _seconds(value: float | str) -> float:
    if isinstance(value, str):
        text = value.strip().lower()
        if text and not _PART.sub("", text):
            return sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    return float(value)
