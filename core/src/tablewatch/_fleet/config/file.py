"""Reads a TOML config into checked values. Every error names its place."""

from __future__ import annotations

import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tablewatch._fleet.config.settings import (
    ALERTS,
    GROUP_KEYS,
    PROCESS,
    TOP_KEYS,
    WATCH_KEYS,
    Setting,
    nearest,
)
from tablewatch._model.errors import ConfigError
from tablewatch._model.text import hide_secrets
from tablewatch._sinks import resolve_sink
from tablewatch._stores import resolve_state

MOST_BYTES = 8 << 20
MOST_DEPTH = 16
MOST_CHARACTERS = 16_384

_SECTIONS = {"watch": WATCH_KEYS, "group": GROUP_KEYS}
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^{}]*))?\})?")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://|file:/", re.IGNORECASE)
# tomllib's time and memory grow with the square of a dotted key's length.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{MOST_DEPTH}}}", re.MULTILINE)
_TOO_DEEP = f"it is nested more than {MOST_DEPTH} levels deep", "Flatten it."


class ConfigFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self._folder = os.path.dirname(os.path.abspath(path))
        self._text = ""
        with self.place():
            document = self._parse()
        sections = {name: document.pop(name, []) for name in _SECTIONS}
        #: The top-level settings.
        self.top = self._checked(document, TOP_KEYS)
        self.watches = self._entries("watch", sections["watch"])
        self.groups = self._entries("group", sections["group"])

    @contextmanager
    def place(self, section: str = "", index: int = 0, key: str = "") -> Iterator[None]:
        """Put the file, line, entry and key in front of any `ConfigError`."""
        try:
            yield
        except ConfigError as error:
            line = self._line(section, index, key)
            entry = f"[[{section}]] {index + 1}" if section else ""
            parts = [self._path, f"line {line}" if line else "", entry, key[:60]]
            place = ", ".join(part for part in parts if part)
            raise ConfigError(f"{place}: {error.problem}", error.advice) from None

    def _parse(self) -> dict[str, Any]:
        try:
            with open(self._path, "rb") as file:
                content = file.read(MOST_BYTES + 1)
            if len(content) > MOST_BYTES:
                raise ConfigError(
                    f"it is larger than {MOST_BYTES >> 20} MB", "Name tables by pattern instead."
                )
            self._text = content.decode("utf-8-sig")
            if _DEEP_KEY.search(self._text):
                raise ConfigError(*_TOO_DEEP)
            return tomllib.loads(self._text)
        except ConfigError:
            raise
        except OSError as error:
            raise ConfigError(f"it cannot be read ({error.strerror})", "Check the path.") from None
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ConfigError(f"line {line} is not UTF-8", "Save the file as UTF-8.") from None
        except RecursionError:
            raise ConfigError(*_TOO_DEEP) from None
        except ValueError as error:
            problem = f"it is not TOML: {str(error)[:300]}"
            raise ConfigError(problem, self._syntax_advice(str(error))) from None

    def _syntax_advice(self, message: str) -> str:
        """Word processors and web pages bring characters that look right and are not."""
        if place := re.search(r"at line (\d+), column (\d+)\)$", message):
            found = self._text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
            if not found.isascii():
                return f"Retype the {unicodedata.name(found, 'character').lower()} there."
        return "Text goes in quotes, and a path with backslashes in single ones."

    def _entries(self, section: str, entries: object) -> list[dict[str, Any]]:
        with self.place(key=section):
            if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
                raise ConfigError("this is not a list of entries", f"Did you mean [[{section}]]?")
        return [
            self._checked(entry, _SECTIONS[section], section, index)
            for index, entry in enumerate(entries)
        ]

    def _checked(
        self, given: dict[str, Any], keys: Mapping[str, Setting], section: str = "", index: int = 0
    ) -> dict[str, Any]:
        values = {}
        for key, value in given.items():
            name = key.replace("-", "_")
            with self.place(section, index, key):
                if name not in keys:
                    raise _unknown(name, section)
                if name in values:
                    raise ConfigError("it is given twice", "Keep one spelling.")
                values[name] = self._located(name, keys[name].parse(_expanded(value)))
        return values

    def _located(self, name: str, value: Any) -> Any:
        """Make paths relative to the file, so that the working folder does not matter."""
        if name == "tables":
            return tuple(map(self._path_of, value))
        if name == "exclude":
            return tuple(self._path_of(each) if "/" in each else each for each in value)
        if name == "state":
            return resolve_state(value, self._folder)
        if name == "table":
            return self._path_of(value)
        return resolve_sink(value, self._folder) if name == "sink" else value

    def _path_of(self, value: str) -> str:
        if _URL.match(value):
            return value
        return os.path.join(self._folder, os.path.expanduser(value))

    def _line(self, section: str, index: int, key: str) -> int | None:
        """tomllib keeps no positions, so this finds the line of a file in the usual layout."""
        current, seen, header = ("", 0), dict.fromkeys(_SECTIONS, 0), None
        for number, line in enumerate(self._text.split("\n"), 1):
            line = line.partition("#")[0].strip()
            name = line.partition("=")[0].strip("[]\"' \t")
            if line.startswith("[[") and name in seen:
                current, seen[name] = (name, seen[name]), seen[name] + 1
                header = number if current == (section, index) else header
            elif key and name == key and (current == (section, index) or not section):
                return number
        return header


def _unknown(name: str, section: str) -> ConfigError:
    if section and name in PROCESS | ALERTS:
        advice = f"It holds for the whole process: move it above the first [[{section}]]."
    elif name in ("once", "json", "no_live"):
        advice = f"Give --{name.replace('_', '-')} on the command line."
    elif not section and name == "table":
        advice = "Put it under a line [[watch]]."
    else:
        known = _SECTIONS[section] if section else [*TOP_KEYS, *_SECTIONS]
        advice = f"Did you mean {nearest(name, known)}?"
    return ConfigError("there is no such key here", advice)


def _expanded(value: object, depth: int = 1) -> object:
    if depth > MOST_DEPTH:
        raise ConfigError(*_TOO_DEEP)
    if isinstance(value, list):
        return [_expanded(each, depth + 1) for each in value]
    if isinstance(value, dict):
        options = {name: _expanded(each, depth + 1) for name, each in value.items()}
        hide_secrets(options)
        return options
    if isinstance(value, int) and value.bit_length() > 64:
        raise ConfigError("the number is too large", "Put it in quotes if it is a version.")
    if isinstance(value, str) and len(value) > MOST_CHARACTERS:
        raise ConfigError(f"it is longer than {MOST_CHARACTERS:,} characters", "Shorten it.")
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(match: re.Match[str]) -> str:
    name, fallback = match.groups()
    if match[0] == "$${":
        return "${"
    if name is None:
        raise ConfigError("${ starts no variable", "Write ${NAME}, or $${ for the plain text.")
    value = os.environ.get(name)
    if fallback is not None:
        return value or fallback
    # An empty one would silently turn ${LAKE}/orders into /orders.
    if not value:
        raise ConfigError(
            f"the environment variable {name[:100]} is not set",
            "Set it, write ${NAME:-fallback}, or write $${ for the plain text.",
        )
    return value
