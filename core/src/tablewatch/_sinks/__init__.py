"""Where events go."""

from __future__ import annotations

from tablewatch._plugins import Plugins, default_plugins
from tablewatch._sinks.base import Sink


def open_sink(url: str, *, plugins: Plugins | None = None) -> Sink:
    """Open the sink at a URL, by its scheme."""
    scheme = url.partition(":")[0].lower()
    sink: Sink = (plugins or default_plugins()).part("sink", scheme).open(url)
    return sink
