"""`Sleeper`: the pause of a loop that follows one table, which a commit cuts short."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from typing import Self

from tablewatch._model.errors import TablewatchError
from tablewatch._storage.address import STORAGE_SCHEMES
from tablewatch._tables.table import Table
from tablewatch._wake.listener import Listener, folder_url, may_be_commit

_LEAST_SECONDS = 0.1
_RECHECKS = (1.0, 5.0)


class Sleeper:
    """Use it as a context manager, and call `sleep` between looks.

    :param wake: As the `wake` setting. With None, every sleep takes its full time.
    :param source: A table, or a file, folder or glob in which any file counts.
    """

    def __init__(self, wake: str | None, source: Table | str | os.PathLike[str]) -> None:
        self._source = source
        self._table = table = source if isinstance(source, Table) else None
        plugins = table.plugins if table else None
        self._listener = Listener(wake, self._heard, plugins) if wake else None
        self._news = threading.Event()
        self._prefix = ""
        self._rechecks: list[float] = []

    def __enter__(self) -> Self:
        if self._listener:
            self._listener.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._listener:
            self._listener.stop()

    def sleep(self, seconds: float) -> None:
        """Return after that long, or soon after news that came since the last return."""
        if self._listener and not self._prefix:
            with suppress(TablewatchError):
                self._prefix = self._find_prefix()
                self._listener.folders = frozenset([self._prefix.rpartition("/")[0]])
        if self._rechecks:
            seconds = min(seconds, self._rechecks.pop(0))
        if self._news.wait(seconds):
            time.sleep(_LEAST_SECONDS)  # A burst then takes few looks.
            self._news.clear()
            # A catalog learns of a commit only after its file is written.
            if self._table and self._table.scheme not in STORAGE_SCHEMES:
                self._rechecks = list(_RECHECKS)

    def _find_prefix(self) -> str:
        """What the URLs of the source's files start with."""
        if isinstance(self._source, Table):
            table = self._source
            in_catalog = table.scheme not in STORAGE_SCHEMES
            location = table.history(0).head.location if in_catalog else table.location
            return f"{folder_url(location or table.location)}/"
        fixed, star, _ = os.fspath(self._source).partition("*")
        url = folder_url(fixed or ".")
        is_folder = os.path.isdir(fixed or ".") or fixed.endswith("/")
        return f"{url}/" if is_folder and (not star or fixed[-1:] in "/") else url

    def _heard(self, urls: list[str]) -> None:
        for url in urls:
            inside = url.startswith(self._prefix) or (url[-1:] == "/" and url in self._prefix)
            if self._prefix and inside and (self._table is None or may_be_commit(url)):
                self._news.set()
