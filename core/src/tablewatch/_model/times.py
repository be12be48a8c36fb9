"""Points in time as people write them."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, date, datetime

from tablewatch._model.errors import ConfigError


def parse_time(value: datetime | date | str) -> datetime:
    """ISO 8601. A time without a zone is UTC, and a date is its midnight."""
    with suppress(ValueError, OverflowError):
        time = value if isinstance(value, datetime) else datetime.fromisoformat(str(value).strip())
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    raise ConfigError(
        f"{value!r:.60} is not a time", "Write it like 2026-03-01 or 2026-03-01T07:00:00+01:00."
    )
