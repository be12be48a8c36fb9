"""Finds the files that a log names, inside the table's folder or, for a clone, outside it."""

from __future__ import annotations

from urllib.parse import unquote

from tablewatch import ChangeSetError
from tablewatch.plugin import Storage, open_storage, split_url


class Folder:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._url = (unquote(storage.url) if storage.local_path else storage.url).rstrip("/")
        self._home = split_url(self._url)

    def resolve(self, uri: str) -> str:
        """The one spelling of a log's path: decoded, and relative if it is in the folder."""
        parts = split_url(uri)
        if not parts.path.startswith("/"):
            return unquote(uri)
        root = parts.root or self._home.root
        return f"{root}{unquote(parts.path)}".removeprefix(f"{self._url}/")

    def locate(self, path: str) -> tuple[Storage, str]:
        """Where to read a resolved path."""
        parts, home = split_url(path), self._home
        if not parts.scheme:
            return self._storage, path
        # Otherwise a log in a bucket could have local files read out, or misdirect credentials.
        # In Azure's URLs, the account follows the container and an "@".
        if (parts.scheme, parts.host.partition("@")[2]) != (
            home.scheme,
            home.host.partition("@")[2],
        ):
            raise ChangeSetError(
                f"its log names a file in another store or account ({path})",
                "Read that table with its own engine, or make a deep clone of it.",
            )
        return open_storage(f"{parts.root}/", self._storage.options), parts.path.lstrip("/")
