"""Keeps a source of wake-ups open, in a thread, whatever goes wrong with it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from tablewatch._model.errors import ConfigError, PluginError, TablewatchError
from tablewatch._model.text import describe_error
from tablewatch._plugins.registry import Plugins, registry_of
from tablewatch._storage.address import parse_address

log = logging.getLogger("tablewatch")

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
# Writers put these down before they commit, so a poll would find nothing yet.
_NO_COMMIT = (".parquet", ".orc", ".avro", ".puffin", ".crc", ".requested", ".inflight")


def may_be_commit(url: str) -> bool:
    return not url.endswith(_NO_COMMIT) and "/.hoodie/.temp/" not in url


def folder_url(location: str) -> str:
    """A location in the spelling that tables have, which is the one that news is matched in."""
    return parse_address(location).location


def folders_above(url: str) -> Iterator[str]:
    """Each folder that holds the file, the nearest first."""
    while (url := url.rpartition("/")[0]).count("/") >= 2:
        yield url


class Listener:
    """:param heard: Is called in the thread, with the URLs of each piece of news."""

    def __init__(
        self, wake: str, heard: Callable[[list[str]], object], plugins: Plugins | None = None
    ) -> None:
        #: The scheme. The rest of the setting may hold a secret.
        self.name = wake.strip().partition(":")[0].lower()[:40]
        try:
            opener = registry_of(plugins).wake_sources[self.name]
            self._open = partial(opener.open, wake.strip())
            # Here, so that a wrong setting or a missing library stops the start.
            self._first = self._open()
        except PluginError as error:
            raise ConfigError(error.problem, error.advice) from None
        self.shared = self._first.shared
        #: The URLs of the folders that matter. Any thread may replace it.
        self.folders: frozenset[str] = frozenset()
        #: Why the source does not work just now.
        self.trouble: str | None = None
        self._heard = heard
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """A source that waits for longer, as on a queue, is not waited for."""
        self._stop.set()
        self._thread.join(1)

    def _listen(self) -> None:
        source, pause = self._first, _FIRST_PAUSE
        while not self._stop.is_set():
            try:
                source = self._open() if pause > _FIRST_PAUSE else source
                while not self._stop.is_set():
                    urls = list(source.listen(self.folders))
                    if self.trouble:
                        log.info("Wake-ups from %s work again.", self.name)
                        urls += [f"{folder}/" for folder in self.folders]
                    self.trouble, pause = None, _FIRST_PAUSE
                    if urls:
                        self._heard(urls)
            except BaseException as error:  # A library's panic is no Exception.
                cause = error if isinstance(error, TablewatchError) else describe_error(error)
                if not self.trouble:
                    log.warning("No wake-ups from %s, so only polls: %s", self.name, cause)
                self.trouble = f"no wake-ups from {self.name}: {cause}"
            with suppress(Exception):
                source.close()
            self._stop.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
