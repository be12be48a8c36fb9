"""Every setting, once: flags, config keys and their checks are all made from this list."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, NamedTuple

from tablewatch._model.durations import parse_duration
from tablewatch._model.errors import ConfigError
from tablewatch._model.history import Kind

_UNIT_WORD = re.compile(r"(\d+(?:[.,]\d+)?)\s*([a-z]+)")
_LONGEST_DURATION = 100
_MOST_WORKERS = 1024


class Setting(NamedTuple):
    name: str
    #: Turns a flag's or key's value into the one that is used, or raises `ConfigError`.
    parse: Callable[[Any], Any]
    default: Any
    #: How `--help` shows the value: empty for a switch, and ending in "..." for a list.
    metavar: str
    help: str


def nearest(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    return get_close_matches(word.strip().lower()[:100], list(known), 1, 0)[0]


def text(value: object) -> str:
    if not isinstance(value, str):
        raise _wrong(value, "text", "Put it in quotes.")
    if not value.strip() or "\0" in value:
        raise _wrong(value, "usable text", "Give a value, or leave the setting out.")
    return value


def texts(value: object) -> tuple[str, ...]:
    if not isinstance(value, str | list | tuple):
        raise _wrong(value, "a list of text", 'Write it like ["a", "b"].')
    return tuple(map(text, [value] if isinstance(value, str) else value))


def watch_name(value: object) -> str:
    if not text(value).isprintable():
        raise _wrong(value, "a name", "Use printable text.")
    return text(value)


def switch(value: object) -> bool:
    if not isinstance(value, bool):
        meant = "false" if str(value).lower() in ("false", "no", "off", "0") else "true"
        raise _wrong(value, "true or false", f"Did you mean {meant}, without quotes?")
    return value


def count(value: object) -> int:
    # Digits in quotes are how a number comes from a flag or from ${NAME}.
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value.strip()):
        value = int(value)
    if type(value) is not int or value < 1:
        raise _wrong(value, "a whole number above zero", "Write it like 100.")
    return value


def duration(value: Any) -> timedelta:
    if isinstance(value, str) and len(value) > _LONGEST_DURATION:
        raise _wrong(value, "a duration", "Write it like 10s or 1h30m.")
    try:
        return parse_duration(value)
    except ConfigError as error:
        meant = _respelled(value) if isinstance(value, str) else None
        advice = f'Did you mean "{meant}"?' if meant else error.advice
        raise _wrong(value, "a duration", advice) from None


def period(value: object) -> timedelta:
    if not (found := duration(value)):
        raise _wrong(value, "a duration above zero", "Write it like 500ms or 10s.")
    return found


def choice(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        if not isinstance(value, str) or value not in choices:
            advice = f'Did you mean "{nearest(str(value), choices)}"?'
            raise _wrong(value, f"one of {', '.join(choices)}", advice)
        return value

    return parse


def _version(value: object) -> str:
    return str(value) if type(value) is int else text(value)


def _kinds(value: object) -> tuple[str, ...]:
    return tuple(map(choice(*Kind), texts(value)))


def _workers(value: object) -> int:
    if count(value) > _MOST_WORKERS:
        raise _wrong(value, f"a number up to {_MOST_WORKERS}", "Run more replicas instead.")
    return count(value)


def _lease(value: object) -> timedelta:
    if duration(value) < timedelta(seconds=1):
        raise _wrong(value, "long enough to be renewed in time", "Give 1s or more.")
    return duration(value)


def _address(value: object) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[?([\w.:-]*?)\]?:)?([0-9]{1,5})", str(value))
    if match is None or int(match[2]) > 65535:
        raise _wrong(value, "a port or address", 'Write it like 9464 or "0.0.0.0:9464".')
    return match[1] or "127.0.0.1", int(match[2])


def _urls(value: object) -> tuple[str, ...]:
    urls = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) and "://" in each for each in urls):
        # The value is not quoted, since it may be a secret.
        raise ConfigError("this is not a list of URLs", 'Write it like ["slack://A/B/C"].')
    return tuple(str(each).strip() for each in urls)


def _options(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        # The value is not quoted, since it may be a secret.
        raise ConfigError("this is not a table of options", 'Write it like { region = "x" }.')
    return value


def _storage_options(value: object) -> dict[str, str]:
    if any(isinstance(each, dict | list) for each in _options(value).values()):
        raise ConfigError("a storage option is a list or table", "Give each a single value.")
    return {
        name: str(each).lower() if isinstance(each, bool) else str(each)
        for name, each in _options(value).items()
    }


def _respelled(value: str) -> str | None:
    parts = _UNIT_WORD.findall(value.lower())
    meant = ""
    for number, word in parts:
        if word.startswith(("mo", "mic")) or re.search(r",\d{3}", number):
            return None
        meant += number.replace(",", ".") + ("ms" if word.startswith(("mil", "ms")) else word[0])
    try:
        parse_duration(meant)
    except ConfigError:
        return None
    return meant


def _wrong(value: object, expected: str, advice: str) -> ConfigError:
    if isinstance(value, dict | list):
        shown = "a table" if isinstance(value, dict) else "a list"
    else:
        shown = repr(value[:60]) if isinstance(value, str) else str(value).lower()
    return ConfigError(f"{shown} is not {expected}", advice)


def _named(*settings: Setting) -> dict[str, Setting]:
    return {setting.name: setting for setting in settings}


_MODE = choice("publish", "fail")

#: One value for the whole process.
PROCESS = _named(
    Setting("state", text, None, "PATH|URL", "Where checkpoints are kept."),
    Setting("lease", _lease, "15s", "TIME", "How soon a silent replica's tables are taken over."),
    Setting("max_backoff", period, "1m", "TIME", "The longest wait before a failure is retried."),
    Setting("workers", _workers, "16", "N", "Polls at once, for each store of tables and sink."),
    Setting("metrics", _address, None, "[HOST:]PORT", "Serve metrics, health and status here."),
    Setting("log_format", choice("text", "json"), "text", "text|json", "The form of logs."),
)
#: How a table is reached, and where its events go.
WATCH = _named(
    Setting("name", watch_name, "default", "NAME", "Each name has its own checkpoints."),
    Setting("interval", period, "10s", "TIME", "The time between polls."),
    Setting(
        "wake", text, None, "local|URL", "What tells of a commit, so that it is polled at once."
    ),
    Setting("sink", text, None, "URL", "Where events go; else to standard output."),
    Setting("adopt", switch, False, "", "Take over checkpoints that feed another sink."),
    Setting("format", text, None, "NAME", "The table format; else detected."),
)
#: For a table with wildcards.
DISCOVERY = _named(
    Setting("exclude", texts, None, "PATTERN...", "Leave out the discovered tables that match."),
    Setting("discover_interval", period, None, "TIME", "How often to look for new tables."),
)
#: The fields of `Policy`, which has their defaults.
POLICY = _named(
    Setting("baseline", _version, None, "V", "With no checkpoint, start after this version."),
    Setting("every_commit", switch, None, "", "One event for each data commit."),
    Setting("on_recreation", _MODE, None, "publish|fail", "What to do about a recreated table."),
    Setting("on_gap", _MODE, None, "publish|fail", "What to do about expired history."),
    Setting("scan_limit", count, None, "N", "Commits to look back through before it is a gap."),
    Setting("kinds", _kinds, None, "KIND...", "The kinds of commit that fire; else data."),
    Setting("ignored_operations", texts, None, "NAME...", "Fire on all operations but these."),
    Setting("ignored_writers", texts, None, "GLOB...", "Ignore commits by this engine or user."),
    Setting("ignored_user_metadata", texts, None, "GLOB...", "Ignore commits that carry this."),
    Setting("quiet_period", duration, None, "TIME", "Wait until a table has been quiet this long."),
    Setting("max_wait", duration, None, "TIME", "Stop waiting for quiet after this long."),
    Setting("min_gap", duration, None, "TIME", "The least time between a table's events."),
    Setting("summary", switch, None, "", "Say on each event what its change touched."),
    Setting("by", texts, None, "COL...", "Give this column's bounds in the summary."),
)
#: What `status` alerts on.
THRESHOLDS = _named(
    Setting("max_poll_age", period, None, "TIME", "Alert if the last good poll is older."),
    Setting("max_commit_age", period, None, "TIME", "Alert if the last data commit is older."),
    Setting("min_history_left", period, None, "TIME", "Alert if unread history expires sooner."),
)
#: Keys with no flag: they may hold secrets, which a command line would show to other users.
OPTIONS = _named(
    Setting("storage_options", _storage_options, None, "", "The object store's settings."),
    Setting("options", _options, None, "", "The format's own settings."),
)
#: For the whole process, and with no flag for the same reason.
ALERTS = _named(Setting("alerts", _urls, None, "", "Apprise URLs that are told of trouble."))

FLAGS = {**WATCH, **POLICY, **DISCOVERY, **PROCESS}
_PER_TABLE = {**WATCH, **POLICY, **DISCOVERY, **THRESHOLDS, **OPTIONS}
#: Settings that a group neither takes nor inherits.
NOT_FOR_GROUPS = ("baseline", "every_commit", *DISCOVERY)

TOP_KEYS = {**PROCESS, **ALERTS, **_PER_TABLE}
WATCH_KEYS = _named(Setting("table", text, None, "", "A table or a pattern.")) | _PER_TABLE
GROUP_KEYS = _named(
    Setting("tables", texts, None, "", "The members."),
    Setting("when", choice("any", "all"), "any", "", "Fire when any or all have changed."),
    *(setting for name, setting in _PER_TABLE.items() if name not in NOT_FOR_GROUPS),
)
