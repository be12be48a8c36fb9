"""What the URLs of the built-in sinks have in common."""

from __future__ import annotations

import base64
import hashlib
import re
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from tablewatch._model.durations import parse_duration
from tablewatch._model.errors import ConfigError
from tablewatch._model.text import hide_secrets, redact

_DEFAULT_PORTS = {"http": 80, "https": 443}
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")


def parse_pairs(text: str) -> dict[str, str]:
    """Read `a=1&b=2`. A "+" stays one, since secrets and paths hold them."""
    return dict(parse_qsl(text.replace("+", "%2B"), keep_blank_values=True))


def parse_options(sink: str, fragment: str, **defaults: str) -> dict[str, str]:
    """Options follow a "#", because the query belongs to the receiver."""
    given = parse_pairs(fragment)
    if given.keys() - defaults.keys():
        # It is not quoted: it may be the rest of a password that holds a "#".
        raise ConfigError(
            f"what follows the # in the {sink} sink's URL is not one of its options",
            f"It takes: {', '.join(defaults)}. Write a # that is part of the address as %23.",
        )
    return defaults | given


def parse_timeout(text: str) -> float:
    if seconds := parse_duration(text).total_seconds():
        return seconds
    raise ConfigError("the sink's timeout is zero", "Write it like timeout=30s.")


def digest(*parts: str) -> str:
    """Tells sinks apart by parts of their address that may hold a secret."""
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:12]


class HttpAddress:
    """An HTTP URL, split into what may be shown and what may not."""

    def __init__(self, sink: str, url: str) -> None:
        try:
            parts = urlsplit(url)
            #: The scheme, host and port, in their one spelling.
            self.origin = _origin(parts)
            # Spaces and accents are escaped as a browser would; existing escapes stay.
            path = quote(parts.path or "/", safe="/%:@!$&'()*+,;=")
            query = quote(parts.query, safe="/%:@!$&'()*+,;=?[]")
        except ValueError:
            raise ConfigError(
                f"the {sink} sink's URL is not a valid HTTP URL",
                "Write it like https://host:8443/path, and percent-encode a password.",
            ) from None
        target = f"{path}?{query}" if query else path
        #: Without the user and password.
        self.url = self.origin + target
        self.login = (
            f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
            if "@" in parts.netloc
            else None
        )
        self.identity = f"{self.origin}/#{digest(_ESCAPE.sub(_plain_escape, target))}"
        hide_secrets({"password": unquote(parts.password or "")})
        #: What a reply must not be quoted with. A sink adds its own credentials.
        self.secrets = {unquote(parts.password or ""), *_maybe_secret(path, query)}
        if self.login:
            self.secrets.add(base64.b64encode(self.login.encode()).decode())

    def redact(self, reply: str) -> str:
        """Servers echo requests in their errors, as in "Cannot POST /hooks/<token>"."""
        for secret in sorted(filter(None, self.secrets), key=len, reverse=True):
            reply = reply.replace(secret, "***")
        return redact(reply)


def _maybe_secret(path: str, query: str) -> set[str]:
    """The path, the query's values, and each part of the path that is no short plain word."""
    values = [pair.partition("=")[2] or pair for pair in query.split("&")]
    parts = [part for part in path.split("/") if len(part) >= 8 or not part.isalpha()]
    found = {each for each in (path, query, *values, *parts) if len(each) >= 4}
    return found | set(map(unquote, found))


def _origin(parts: SplitResult) -> str:
    host = (parts.hostname or "").encode("idna").decode()
    if parts.scheme not in _DEFAULT_PORTS or not re.fullmatch(r"[\w.:%-]+", host):
        raise ValueError
    port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"


def _plain_escape(match: re.Match[str]) -> str:
    """RFC 3986, 6.2.2: `%7e`, `%7E` and `~` are one character."""
    return quote(bytes.fromhex(match[0][1:]), safe="")
