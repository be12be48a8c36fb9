"""Patterns that find tables: `*` stands for part of a name, and `**` for any run of folders."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote, unquote, urlencode

from tablewatch._model.errors import ConfigError, PluginError, TableNotFoundError, TablewatchError
from tablewatch._plugins.parts import Format, recognize
from tablewatch._plugins.registry import registry_of
from tablewatch._storage import Storage, open_storage
from tablewatch._storage.address import STORAGE_SCHEMES, local_path, parse_address, with_branch

_DEEPEST = 10


def is_pattern(table: str) -> bool:
    """Whether it has a `*` that is not part of the name of a folder which exists."""
    if "*" not in table:
        return False
    scheme, location, _ = parse_address(table)
    if scheme != "file":
        return "*" in location
    before, star, after = local_path(location).rpartition("*")
    return bool(star) and not os.path.exists(before + star + after.partition("/")[0])


def find_tables(
    pattern: str,
    *,
    format: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    exclude: Iterable[str] = (),
) -> list[str]:
    """The sorted URLs of the tables that match. A folder that cannot be searched is an error."""
    if not is_pattern(pattern):
        raise ConfigError("this is no pattern", "Write a * for the part that varies.", pattern)
    settings = {"format": format, "storage_options": storage_options, "options": options}
    excluded = [exclude] if isinstance(exclude, str) else list(exclude)
    urls, errors = Pattern(pattern, {**settings, "exclude": excluded}).find(())
    if errors:
        raise errors[0]
    return sorted(urls)


class Pattern:
    def __init__(self, text: str, settings: Mapping[str, Any]) -> None:
        self._scheme, location, parameters = parse_address(text)
        self._settings = settings
        self._options = {**parameters, **(settings["options"] or {})}
        self._query = f"?{urlencode(parameters, quote_via=quote)}" if parameters else ""
        self._location = location.replace("%2A", "*") if self._scheme == "file" else location
        self.url = with_branch(self._location, self._options.get("branch"))
        self._parts = self._split(self._location)
        self._excluded = [
            self._split(parse_address(each).location) if "/" in each else ["**", self._fold(each)]
            for each in settings["exclude"] or ()
        ]
        #: The folders of the last search that were no table, but may come to be or to hold one.
        self.searched: tuple[str, ...] = ()
        if self._scheme not in STORAGE_SCHEMES:
            self._discover = self._catalog_lister()
        elif "*" in self._parts[2]:
            raise ConfigError("a bucket's name cannot hold a wildcard", "Name each bucket.")

    def matches(self, url: str) -> bool:
        """Whether a table's canonical URL is one that this pattern could find."""
        location = url.partition("?")[0]
        if url != with_branch(location, self._options.get("branch")):
            return False
        parts = self._split(location)
        return _matches(parts, self._parts) and not self._is_excluded(parts)

    def may_find(self, file: str) -> bool:
        """Whether a new file, or a folder whose URL ends in `/`, can belong to a match."""
        parts = self._split(file)[:-1]
        above = [parts[:count] for count in range(1, len(parts) + 1)]
        return not any(map(self._is_excluded, above)) and (
            any(_matches(each, self._parts) for each in above)
            or (file.endswith("/") and _leads_to(parts, self._parts))
        )

    def spelled(self, url: str) -> str:
        """A table's URL as `find` gives it, with the pattern's own parameters."""
        return url.partition("?")[0] + self._query

    def find(self, known: Container[str]) -> tuple[list[str], list[TablewatchError]]:
        """The tables that match, and why any folder could not be searched.

        Tables in `known`, which an earlier call gave, are only listed and not opened again.
        """
        if self._scheme in STORAGE_SCHEMES:
            return self._walk(known)
        found = (url.partition("?")[0] for url in self._discover(self._location, self._options))
        return [url + self._query for url in found if not self._is_excluded(self._split(url))], []

    def _catalog_lister(self) -> Callable[[str, Mapping[str, Any]], Iterable[str]]:
        formats = registry_of().formats.values()
        schemes = {scheme: format for format in formats for scheme in format.schemes}
        if self._scheme not in schemes:
            known = [*schemes, *STORAGE_SCHEMES]
            raise registry_of().missing(f"plugin for {self._scheme}://", self._scheme, known)
        if not (discover := schemes[self._scheme].discover):
            raise ConfigError(f"{self._scheme}:// takes no patterns", "Name each table.")
        return discover

    def _walk(self, known: Container[str]) -> tuple[list[str], list[TablewatchError]]:
        fixed = next(index for index, part in enumerate(self._parts) if "*" in part)
        root = "/".join(self._location.split("/")[:fixed])
        storage = open_storage(f"{root}/", self._settings["storage_options"])
        # A disk that is not mounted must not look like a folder without tables.
        if storage.local_path and not storage.has_folder(""):
            raise TableNotFoundError("there is no such folder", "Check the path.")
        wanted = (self._settings["format"] or "").lower()
        formats: list[Format] = sorted(
            registry_of().formats.values(),
            key=lambda format: (format.name != wanted, -format.priority),
        )
        found: list[str] = []
        searched: list[str] = []
        errors: list[TablewatchError] = []

        def visit(url: str) -> list[str]:
            parts = self._split(url)
            if self._is_excluded(parts):
                return []
            try:
                folder = open_storage(f"{url}/", self._settings["storage_options"])
                matches = _matches(parts, self._parts)
                deeper = len(parts) < fixed + _DEEPEST and _leads_to(parts, self._parts)
                # A table's own folders are never searched.
                if (matches or deeper) and url != root and (format := _format_of(folder, formats)):
                    if matches and wanted in ("", format):
                        found.append(url + self._query)
                    return []
                # A link may lead back up, and each table would then be found under many names.
                if "**" in self._parts and url != root and os.path.islink(folder.local_path or ""):
                    return []
                if matches or deeper:
                    searched.append(url)
                names = folder.folders() if deeper else []
            except TablewatchError as error:
                errors.append(error)
                return []
            return [f"{url}/{self._quoted(name)}" for name in names if not name.startswith(".")]

        level = [root]
        while level:
            found += [url + self._query for url in level if url + self._query in known]
            level = [url for url in level if url + self._query not in known]
            level = [url for urls in storage.ahead(visit, level) for url in urls]
        self.searched = tuple(sorted(searched))
        return sorted(found), errors

    def _is_excluded(self, parts: Sequence[str]) -> bool:
        return any(_matches(parts, each) for each in self._excluded)

    def _split(self, location: str) -> list[str]:
        if self._scheme == "file":
            location = unquote(location, errors="surrogateescape")
        return self._fold(location).split("/")

    def _fold(self, text: str) -> str:
        # A catalog may give a name in another letter case than the pattern has.
        return text if self._scheme in STORAGE_SCHEMES else text.lower()

    def _quoted(self, name: str) -> str:
        return quote(name, errors="surrogateescape") if self._scheme == "file" else name


def _format_of(folder: Storage, formats: list[Format]) -> str | None:
    found, faults = recognize(folder, formats)
    if faults and not found:
        name, cause = faults.popitem()
        raise PluginError(
            f"the format {name} failed on {folder.url}: {cause}",
            "Repair its plugin, or exclude the folder.",
        )
    return found


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if "**" not in pattern:
        return len(parts) == len(pattern) and all(map(_fits, parts, pattern))
    return len(pattern) in _reached(parts, pattern)


def _leads_to(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a folder below this one could match."""
    return any(at < len(pattern) for at in _reached(parts, pattern))


def _reached(parts: Sequence[str], pattern: Sequence[str]) -> set[int]:
    """Each number of the pattern's parts that `parts` can stand for."""

    def with_empty_runs(places: set[int]) -> set[int]:
        for at, each in enumerate(pattern):
            if each == "**" and at in places:
                places.add(at + 1)
        return places

    fixed = next((at for at, each in enumerate(pattern) if "*" in each), len(pattern))
    start = fixed if parts[:fixed] == pattern[:fixed] else 0
    places = with_empty_runs({start})
    for part in parts[start:]:
        ahead = [at for at in places if at < len(pattern) and _fits(part, pattern[at])]
        places = with_empty_runs({at + (pattern[at] != "**") for at in ahead})
    return places


def _fits(name: str, pattern: str) -> bool:
    if "*" not in pattern:
        return name == pattern
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))
