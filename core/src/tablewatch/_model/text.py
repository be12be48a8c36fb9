"""Makes text safe to show: no secrets, and nothing that a terminal would obey."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

import msgspec

_SECRET_NAME = re.compile(
    r"secret|token|password|passwd|credential|signature|(?:^|[-_.])(?:key|sas|sig)$|access[-_.]?key",
    re.IGNORECASE,
)
# Such settings say where a secret is or how it is used; hiding them would hide the cause.
_NOT_SECRET_NAME = re.compile(
    r"(?:file|path|uri|url|endpoint|type|enabled|id|application_credentials)$", re.IGNORECASE
)
# In git+https://host:8443/repository@commit, what follows the colon is no password.
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*):(?!\d+/[^\s@]*@[0-9a-f]{40}#)[^\s@]+@")
_ASSIGNED_SECRET = re.compile(
    r"((?:sig|signature|token|secret|password|credential|api_?key)=)[^&\s\"']+", re.IGNORECASE
)
_BEARER = re.compile(r"(Bearer )[\w.~+/=-]{8,}")
# C0 and C1 controls, line separators, the marks that reorder text, and lone surrogates.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A shorter value would also match ordinary words of a message.
_SHORTEST_SECRET = 8

# Process-wide, because a library may quote a secret in any error, far from where it was given.
_secrets: set[str] = set()


def hide_secrets(settings: Mapping[str, object]) -> None:
    """Keep the values of settings with names like `token` out of every later message."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            hide_secrets(value)
        elif (
            isinstance(value, str)
            and len(value) >= _SHORTEST_SECRET
            and _SECRET_NAME.search(name)
            and not _NOT_SECRET_NAME.search(name)
        ):
            _secrets.add(value)


def redact(text: str) -> str:
    """Replace known secrets, and what looks like one in a URL or header, with `***`."""
    hide_secrets(os.environ)
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    text = _URL_PASSWORD.sub(r"\1:***@", text)
    return _BEARER.sub(r"\1***", _ASSIGNED_SECRET.sub(r"\1***", text))


def printable(text: str) -> str:
    """Spell control characters as `\\uXXXX`, which also keeps a line of JSON valid."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match.group()):04x}", text)


def spelled(value: object) -> str:
    """A summary's value for people: text without quotes, and anything else as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def describe_error(error: BaseException) -> str:
    """One short, safe line for an exception from another library."""
    first_line = redact(str(error)).strip().partition("\n")[0][:400]
    return printable(f"{type(error).__name__}: {first_line}".rstrip(": "))
