"""Reaches the files that a log names, inside the table's folder or, for a clone, outside it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar
from urllib.parse import unquote

from tablewatch import ChangeSetError
from tablewatch.plugin import Storage, open_storage

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_ABSOLUTE = re.compile(r"(?:([A-Za-z][A-Za-z0-9+.-]*):(?://([^/]*))?)?(/.*)", re.DOTALL)
_AHEAD = 8


class Folder:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.is_remote = storage.local_path is None
        self._url = (storage.url if self.is_remote else unquote(storage.url)).rstrip("/")
        self._scheme, _, rest = self._url.partition("://")
        self._host = rest.partition("/")[0]
        self._roots: dict[str, Storage] = {}

    def resolve(self, uri: str) -> str:
        """The one spelling of a log's path: decoded, and relative if it is in the folder."""
        match = _ABSOLUTE.fullmatch(uri)
        if match is None:
            return unquote(uri)
        scheme, host, path = match.groups("")
        root = f"{scheme}://{host}" if scheme else f"{self._scheme}://{self._host}"
        return f"{self._canonical(root)}{unquote(path)}".removeprefix(f"{self._url}/")

    def locate(self, path: str) -> tuple[Storage, str]:
        """Where to read a resolved path."""
        match = _ABSOLUTE.fullmatch(path)
        if match is None or not match[1]:
            return self._storage, path
        scheme, host, key = match.groups("")
        # Otherwise a log in a bucket could have local files read out, or misdirect credentials.
        if (scheme, host.partition("@")[2]) != (self._scheme, self._host.partition("@")[2]):
            raise ChangeSetError(
                f"its log names a file in another store or account ({path})",
                "Read that table with its own engine, or make a deep clone of it.",
            )
        root = f"{scheme}://{host}/"
        if root not in self._roots:
            self._roots[root] = open_storage(root, self._storage.options)
        return self._roots[root], key.lstrip("/")

    def ahead(self, fetch: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """Like `map`; in an object store a few requests run ahead, to hide their latency."""
        if not self.is_remote:
            yield from map(fetch, items)
            return
        waiting: deque[Future[_Result]] = deque()
        with ThreadPoolExecutor(_AHEAD) as pool:
            for item in items:
                waiting.append(pool.submit(fetch, item))
                if len(waiting) == _AHEAD:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    @staticmethod
    def _canonical(root: str) -> str:
        """Hadoop's spellings of a scheme, as core gives them."""
        return re.sub("^abfs:", "abfss:", re.sub("^s3[an]:", "s3:", root))
