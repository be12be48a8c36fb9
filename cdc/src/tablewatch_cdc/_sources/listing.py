"""The files that a landing folder or a glob stands for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tablewatch import ConfigError, Table, TableNotFoundError
from tablewatch.plugin import FileInfo, open_storage
from tablewatch_cdc._target.address import TABLE_LOGS, WILDCARD, is_glob, location_of

_HIDDEN = (".", "_", "~", "#")
# What copying tools, browsers, editors, Hadoop and Flink call a file that they are still writing.
_TEMPORARY = re.compile(
    r"(?i)(?:\.(?:te?mp|part|partial|filepart|crdownload|download|inprogress|pending|swp|crc"
    r"|lock|_copying_)|~|\$folder\$)$|\.(?:te?mp|inprogress)[._-]|^(?:thumbs\.db|desktop\.ini)$"
)
_ANY_DEPTH = "**"


class Listing:
    def __init__(self, address: Table, target: Table | None) -> None:
        """The target may lie within the folder."""
        self.url = location_of(address)
        parts, self._pattern = self.url.split("/"), [_ANY_DEPTH]
        self.storage = address.storage
        if is_glob(address):
            fixed = next(n for n in range(len(parts)) if self._varies(parts[: n + 1], address))
            if fixed < 3 and not address.storage.local_path:
                raise ConfigError("a bucket's name cannot hold a wildcard", "Name the bucket.")
            root, self._pattern = "/".join(parts[:fixed]) or "/", parts[fixed:]
            root = Path(root).as_uri() if address.storage.local_path else root
            self.storage = open_storage(root, address.storage_options)
        self.root = (self.storage.local_path or self.storage.url).rstrip("/")
        self._target = target and location_of(target)

    def files(self) -> list[FileInfo]:
        """Named by their paths from `root`, in no order. Some may be `is_passed_over`."""
        pattern, found = self._pattern, self.storage.walk(self._enters)
        # A disk that is not mounted must not look like a folder without news.
        if not found and self.storage.local_path and not self.storage.has_folder(""):
            raise TableNotFoundError("there is no such folder", "Check the path.", self.url)
        # An empty file has no records, and an object store marks a folder by one.
        found = [file for file in found if file.size]
        if pattern == [_ANY_DEPTH]:
            return found
        return [file for file in found if _matches(file.name.split("/"), pattern)]

    def _enters(self, folder: str) -> bool:
        *above, name = parts = folder.split("/")
        if f"{self.root}/{folder}" == self._target:
            return False
        if name in TABLE_LOGS and _matches([*above, ""], self._pattern):
            raise ConfigError(
                f"the folder holds a table, {'/'.join(above)}, whose files are not a feed",
                "Name that table itself, or the other files by a glob.",
                self.url,
            )
        return not is_passed_over(name) and _leads_to(parts, self._pattern)

    @staticmethod
    def _varies(parts: list[str], address: Table) -> bool:
        is_literal = address.storage.local_path and Path("/".join(parts)).exists()
        return bool(WILDCARD.search(parts[-1])) and not is_literal


def is_passed_over(path: str) -> bool:
    """Whether a file or folder is hidden or temporary. One like `_day=1` is a partition."""
    name = path.rpartition("/")[2]
    return (name.startswith(_HIDDEN) and not (name[0] == "_" and "=" in name)) or bool(
        _TEMPORARY.search(name)
    )


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """A pattern that matches a folder stands for all that is in it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == _ANY_DEPTH:
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _leads_to(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    for part, wanted in zip(parts, pattern, strict=False):
        if wanted == _ANY_DEPTH:
            return True
        if not fnmatchcase(part, wanted):
            return False
    return True
