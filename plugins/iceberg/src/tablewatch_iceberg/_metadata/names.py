"""The names of metadata files, and of tables in a catalog."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from tablewatch import ConfigError

SUFFIXES = ("metadata.json", "metadata.json.gz")
# A bare UUID is a Hadoop commit that has yet to be renamed, even if it starts with eight digits.
_NUMBERED = re.compile(
    r"(?:v([0-9]{1,20})|(?![0-9]{8}-\w{4}-)([0-9]{1,20})-[^.]+)(?:\.gz)?\.metadata\.json(?:\.gz)?"
)
_SPECIAL = re.compile(r"[%./?#\s]")


class Number(NamedTuple):
    #: `v3.metadata.json` is committed by being there; `00003-<uuid>.metadata.json` by a catalog.
    by_catalog: bool
    value: int

    @property
    def following(self) -> Number:
        return Number(self.by_catalog, self.value + 1)


def file_number(name: str) -> Number | None:
    match = _NUMBERED.fullmatch(name)
    return Number(match[1] is None, int(match[1] or match[2])) if match else None


def split_name(location: str) -> tuple[str, tuple[str, ...]]:
    """The catalog's name and the table's identifier. A dot within a name is written %2E."""
    catalog, _, path = location.removeprefix("iceberg://").partition("/")
    identifier = tuple(map(unquote, re.split("[./]", path)))
    if len(identifier) < 2 or not all(identifier):
        raise ConfigError(
            "the URL lacks a namespace or a table", "Write iceberg://<catalog>/<namespace>.<table>."
        )
    return catalog, identifier


def join_name(catalog: str, identifier: tuple[str, ...]) -> str:
    def escape(match: re.Match[str]) -> str:
        return "%2E" if match[0] == "." else quote(match[0], safe="")

    return f"iceberg://{catalog}/{'.'.join(_SPECIAL.sub(escape, part) for part in identifier)}"


def normalize(location: str) -> str:
    return join_name(*split_name(location))
