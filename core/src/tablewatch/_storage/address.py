"""Splits and respells URLs, and gives one canonical URL for all spellings of a table."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

from tablewatch._model.errors import ConfigError

STORAGE_SCHEMES = frozenset({"file", "s3", "gs", "abfss", "az"})
_ALIASES = {"s3a": "s3", "s3n": "s3", "gcs": "gs", "abfs": "abfss", "azure": "az"}
# Hadoop writes file:/data for file:///data.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(?://([^/]*)|(?=/))(.*)", re.DOTALL)


class SplitUrl(NamedTuple):
    #: In lower case, with Hadoop's aliases respelled: `s3a` is `s3`. Empty for a plain path.
    scheme: str
    host: str
    #: As it was written. After a host it is empty or starts with `/`.
    path: str

    @property
    def root(self) -> str:
        """The bucket's URL, which `open_storage` takes."""
        return f"{self.scheme}://{self.host}" if self.scheme else ""


def split_url(url: str) -> SplitUrl:
    """Split a file's URL or path. Nothing is decoded, and `?` and `#` are ordinary characters."""
    if match := _URL.fullmatch(url):
        scheme = match[1].lower()
        return SplitUrl(_ALIASES.get(scheme, scheme), match[2] or "", match[3])
    return SplitUrl("", "", url)


class Address(NamedTuple):
    scheme: str
    #: The URL without its query.
    location: str
    parameters: dict[str, str]


def parse_address(table: str | os.PathLike[str]) -> Address:
    text = os.fspath(table)
    if not text.strip() or "\0" in text:
        raise ConfigError(f"{text!r} is not a table", "Give a path or URL.")
    url, _, query = text.partition("?")
    scheme, host, path = split_url(url)
    if not scheme or (scheme != "file" and "://" not in url):
        path, marker, branch = text.partition("?branch=")
        return Address("file", _file_url(path), {"branch": branch} if marker else {})

    # Keeps a "+" in a branch's name, which a form would take for a space.
    parameters = dict(parse_qsl(query.replace("+", "%2B"), keep_blank_values=True))
    if scheme == "file":
        if host not in ("", "localhost"):
            raise ConfigError(
                f"a file URL cannot name the host {host!r}", "Write file:///path, or just the path."
            )
        return Address(scheme, _file_url(_path_of(path)), parameters)
    # The URL goes into events. In Azure's, what stands before "@" is the container.
    user, at, _ = host.rpartition("@")
    if (at and (scheme != "abfss" or ":" in user)) or (":" in host and "@" in path):
        raise ConfigError(
            f"the {scheme} URL of a table holds credentials",
            "Take them out, and pass them in the environment or in storage options.",
        )
    if re.search("[\ud800-\udfff]", text):
        raise ConfigError(f"the {scheme} URL of a table is not UTF-8", "Check the locale.")
    if not host:
        raise ConfigError(f"nothing stands between {scheme}:// and the path", "Check the URL.")
    return Address(scheme, f"{scheme}://{host}{re.sub('/+', '/', path).rstrip('/')}", parameters)


def with_branch(location: str, branch: str | None) -> str:
    """A branch is part of a table's identity; other parameters only say how to reach it."""
    if not branch or branch == "main":
        return location
    return f"{location}?branch={quote(branch, safe='')}"


def local_path(file_url: str) -> str:
    return _path_of(file_url.removeprefix("file://"))


def _path_of(url_path: str) -> str:
    path = unquote(url_path, errors="surrogateescape")
    return path.removeprefix("/") if os.name == "nt" else path


def _file_url(path: str) -> str:
    # Links are not resolved: one that is pointed at another table must read as a recreation.
    path = os.path.abspath(os.path.expanduser(path))
    # abspath keeps two leading slashes, as in "$ROOT/data" where ROOT is "/".
    return Path(path.removeprefix("/") if path.startswith("//") else path).as_uri()
