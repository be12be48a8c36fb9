"""The user's choices about what fires, and when."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import cast

from tablewatch._model.durations import Duration, parse_duration
from tablewatch._model.errors import ConfigError
from tablewatch._model.history import Commit, Kind

# A time further ahead than this comes from a wrong clock, and must not hold an event back.
_CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True, init=False)
class Policy:
    """What fires, and when. The defaults publish the newest data commit at once.

    :param baseline: With no checkpoint, act as if this version had been published.
    :param every_commit: One event for each commit that fires, instead of one for the newest.
    :param scan_limit: How many commits to look back through before publishing a gap.
    :param on_recreation: `publish` or `fail`.
    :param on_gap: `publish` or `fail`.
    :param kinds: The kinds of commit that fire; `data` by default.
    :param ignored_operations: Instead of `kinds`: every commit fires but those with these
        names, in any letter case.
    :param ignored_writers: Glob patterns. A commit whose engine, user or job matches is ignored.
    :param ignored_user_metadata: Glob patterns for the text that a writer attached to a commit.
    :param quiet_period: Wait until the table has not changed for this long.
    :param max_wait: Stop waiting for quiet once the oldest unpublished change is this old.
    :param min_gap: Never publish sooner than this after the last event.
    :param timers: `polls` times a change from when it was first seen. `commits` times it from
        its commit, for a caller that stores the checkpoint only along with an event.
    :param summary: Say on each event what its change touched.
    :param by: Columns whose bounds that summary gives. Naming any asks for the summary.
    """

    baseline: str | None
    every_commit: bool
    scan_limit: int
    on_recreation: str
    on_gap: str
    kinds: frozenset[Kind]
    ignored_operations: frozenset[str] | None
    ignored_writers: tuple[str, ...]
    ignored_user_metadata: tuple[str, ...]
    quiet_period: timedelta
    max_wait: timedelta | None
    min_gap: timedelta
    timers: str
    summary: bool
    by: tuple[str, ...]

    def __init__(
        self,
        *,
        baseline: str | int | None = None,
        every_commit: bool = False,
        scan_limit: int = 1000,
        on_recreation: str = "publish",
        on_gap: str = "publish",
        kinds: Iterable[str] | None = None,
        ignored_operations: Iterable[str] | None = None,
        ignored_writers: Iterable[str] = (),
        ignored_user_metadata: Iterable[str] = (),
        quiet_period: Duration = 0,
        max_wait: Duration | None = None,
        min_gap: Duration = 0,
        timers: str = "polls",
        summary: bool = False,
        by: Iterable[str] = (),
    ) -> None:
        if kinds is not None and ignored_operations is not None:
            raise ConfigError("both kinds and ignored_operations are given", "Keep one of them.")
        if not isinstance(scan_limit, int) or scan_limit < 1:
            raise ConfigError(f"the scan limit is {scan_limit!r}", "Give a number of 1 or more.")
        names = (Kind.DATA,) if kinds is None else _texts("kinds", kinds)
        if not names:
            raise ConfigError("kinds is empty, so nothing would fire", "Name at least one kind.")
        # The class is frozen, so fields are set past its __setattr__.
        vars(self).update(
            baseline=None if baseline is None else str(baseline),
            every_commit=every_commit,
            scan_limit=scan_limit,
            on_recreation=_choice("on_recreation", on_recreation, "publish", "fail"),
            on_gap=_choice("on_gap", on_gap, "publish", "fail"),
            kinds=frozenset(Kind(_choice("kind", name, *Kind)) for name in names),
            ignored_operations=None
            if ignored_operations is None
            else frozenset(map(str.casefold, _texts("ignored_operations", ignored_operations))),
            ignored_writers=_texts("ignored_writers", ignored_writers),
            ignored_user_metadata=_texts("ignored_user_metadata", ignored_user_metadata),
            quiet_period=parse_duration(quiet_period),
            max_wait=None if max_wait is None else parse_duration(max_wait),
            min_gap=parse_duration(min_gap),
            timers=_choice("timers", timers, "polls", "commits"),
            by=(columns := _texts("by", by)),
            summary=bool(summary or columns),
        )
        if every_commit and (self.quiet_period or self.min_gap):
            raise ConfigError(
                "every_commit cannot be combined with quiet_period or min_gap, which merge commits",
                "Keep one of them.",
            )

    def fires(self, commit: Commit) -> bool:
        """Whether a classified commit is worth an event."""
        if _matches(commit.writers, self.ignored_writers):
            return False
        if _matches(commit.user_metadata, self.ignored_user_metadata):
            return False
        if self.ignored_operations is None:
            return commit.kind in self.kinds
        return commit.operation is None or (
            commit.operation.casefold() not in self.ignored_operations
        )

    def is_due(
        self,
        now: datetime,
        *,
        first_change: datetime | None,
        last_change: datetime | None,
        last_event: datetime | None,
    ) -> bool:
        """Whether the timers let waiting changes go. An unknown time counts as long ago."""

        def passed(period: timedelta, start: datetime | None) -> bool:
            return not period or start is None or not -_CLOCK_SKEW <= now - start < period

        overdue = self.max_wait is not None and passed(self.max_wait, first_change)
        quiet = passed(self.quiet_period, last_change)
        return (quiet or overdue) and passed(self.min_gap, last_event)


def _texts(setting: str, values: Iterable[str]) -> tuple[str, ...]:
    # A lone string would otherwise be taken letter by letter.
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    texts = tuple(values) if is_many else (values,)
    if wrong := [each for each in texts if not isinstance(each, str)]:
        raise ConfigError(f"{setting} holds {wrong[0]!r}", "Give text, or a list of texts.")
    return cast("tuple[str, ...]", texts)


def _choice(setting: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ConfigError(f"{setting} is {value!r}", f"Use one of: {', '.join(choices)}.")
    return value


def _matches(texts: tuple[str, ...], patterns: tuple[str, ...]) -> bool:
    return any(text == each or fnmatchcase(text, each) for each in patterns for text in texts)
