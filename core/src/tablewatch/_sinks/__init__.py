"""Where events go."""

from __future__ import annotations

import os
import re
from importlib import import_module

from tablewatch._model.errors import ConfigError, PluginError
from tablewatch._plugins.registry import Plugins, registry_of
from tablewatch._plugins.sink import Sink

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):|(stdout)$")


def open_sink(url: str, *, plugins: Plugins | None = None) -> Sink:
    """Open the sink at a URL, by its scheme. Nothing is sent until the first event."""
    url = url.strip()
    try:
        opener = registry_of(plugins).sinks[_scheme(url)]
    except PluginError as error:
        raise ConfigError(error.problem, error.advice) from None
    return opener.open(url)


def resolve_sink(url: str, folder: str | os.PathLike[str]) -> str:
    """The URL that means, from anywhere, what `url` means in `folder`."""
    url = url.strip()
    if (scheme := _scheme(url)) in ("file", "command"):
        url = import_module(f"{__name__}.{scheme}").resolve(url, os.path.abspath(folder))
    return url


def _scheme(url: str) -> str:
    if match := _SCHEME.match(url):
        return (match[1] or match[2]).lower()
    # The text is not quoted: it may be a webhook's secret address without its https://.
    raise ConfigError(
        "the sink's URL has no scheme",
        "Write it like file:events.jsonl, https://host/hook or command:./notify.sh.",
    )
