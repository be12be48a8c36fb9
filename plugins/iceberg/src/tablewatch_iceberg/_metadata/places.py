"""The paths inside a table's metadata, which writers spell in several ways."""

from __future__ import annotations

import posixpath
import re
from functools import lru_cache
from typing import NamedTuple

from tablewatch.plugin import split_url


class Place(NamedTuple):
    """A path as stored, in one spelling. Iceberg's paths are not URL-encoded."""

    #: The scheme and bucket, or "" for the default file system.
    store: str
    path: str

    @property
    def in_object_store(self) -> bool:
        return self.store.startswith(("s3:", "gs:", "abfss:"))

    def below(self, root: Place) -> str | None:
        """The path from `root` to here, or None if this lies elsewhere."""
        prefix = root.path.rstrip("/") + "/"
        if self.store == root.store and self.path.startswith(prefix):
            return self.path.removeprefix(prefix)
        return None


@lru_cache(maxsize=4096)
def place_of(path: str) -> Place:
    url = split_url(path)
    path = re.sub("/+", "/", url.path)
    # Hadoop's writers name one file with and without its file system, even in one table.
    if url.scheme not in ("", "file", "hdfs"):
        return Place(url.root, path)
    return Place("", posixpath.normpath(path))


def is_on_disk(path: str) -> bool:
    return split_url(path).scheme in ("", "file")
