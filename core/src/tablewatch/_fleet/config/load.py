"""What to watch, from flags and a config file.

An entry's own keys come first, then flags, then the file's top level, then defaults.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tablewatch._fleet.config.settings import NOT_FOR_GROUPS, POLICY, TOP_KEYS
from tablewatch._fleet.discovery import Pattern, is_pattern
from tablewatch._model.errors import ConfigError, TableError
from tablewatch._model.groups import member_name
from tablewatch._model.policy import Policy
from tablewatch._plugins.registry import registry_of
from tablewatch._storage.address import STORAGE_SCHEMES
from tablewatch._tables.table import Table

Settings = Mapping[str, Any]

_DEFAULTS = {
    name: None if setting.default is None else setting.parse(setting.default)
    for name, setting in TOP_KEYS.items()
}
_TIMERS = ("quiet_period", "max_wait", "min_gap")


@dataclass(frozen=True)
class Entry:
    """A table or a pattern, with its settings."""

    source: Table | Pattern
    settings: Settings
    policy: Policy

    @property
    def key(self) -> tuple[str, str]:
        return self.settings["name"], self.source.url


@dataclass(frozen=True)
class Group:
    members: list[Entry]
    settings: Settings
    #: The group's timers. Its members have none.
    policy: Policy


@dataclass
class Config:
    settings: Settings
    entries: dict[tuple[str, str], Entry] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    _patterns: list[tuple[Pattern, Entry]] = field(default_factory=list)
    # The status page asks for each table at every request.
    _matched: dict[tuple[str, str], Entry] = field(default_factory=dict)

    def add_watch(self, table: str | None, settings: Settings) -> None:
        if table is None:
            raise ConfigError("it names no table", 'Add a line like table = "./orders".')
        source = Pattern(table, settings) if is_pattern(table) else open_table(table, settings)
        entry = Entry(source, settings, _policy(settings))
        if self.entries.setdefault(entry.key, entry).settings != settings:
            raise ConfigError(
                f"{source.url} is already watched under the name {settings['name']!r}",
                "Give this entry its own name.",
            )
        if isinstance(source, Pattern):
            self._patterns.append((source, self.entries[entry.key]))

    def add_group(self, own: Settings) -> None:
        if "name" not in own or not own.get("tables"):
            raise ConfigError(
                "a group needs a name and tables", 'Add name = "sales" and tables = ["./orders"].'
            )
        if own["name"] in self.groups:
            raise ConfigError(f"there are two groups named {own['name']!r}", "Rename one.")
        if any(map(is_pattern, own["tables"])):
            raise ConfigError("a group's tables cannot be patterns", "Name each of them.")
        settings = _overridden({**self.settings, **dict.fromkeys(NOT_FOR_GROUPS)}, own)
        shared = {**settings, **dict.fromkeys(_TIMERS), "name": member_name(own["name"])}
        tables = {each.url: each for each in (open_table(url, shared) for url in own["tables"])}
        members = [Entry(table, shared, _policy(shared)) for table in tables.values()]
        self.groups[own["name"]] = Group(members, {"when": "any", **settings}, _policy(settings))

    def entry_for(self, name: str, url: str) -> Entry | None:
        """The entry that covers a table: its own, or else the first pattern that matches."""
        if entry := self.entries.get((name, url)):
            return entry
        if entry := self._matched.get((name, url)):
            return entry
        for pattern, entry in self._patterns:
            if entry.settings["name"] == name and pattern.matches(url):
                self._matched[name, url] = entry
                return entry
        members = (member for group in self.groups.values() for member in group.members)
        return next((member for member in members if member.key == (name, url)), None)

    def owners(self) -> list[Settings]:
        """The settings of each entry and group."""
        entries = [each.settings for each in self.entries.values()]
        return entries + [each.settings for each in self.groups.values()]

    def check_summaries(self) -> None:
        """Refuse now what would give empty summaries for ever, where a format is cheaply known."""
        members = [member for group in self.groups.values() for member in group.members]
        tried = set()
        for entry in (*self.entries.values(), *members):
            table = entry.source
            if not (entry.policy.summary and isinstance(table, Table)):
                continue
            if entry.settings["format"] or table.scheme not in STORAGE_SCHEMES - {"file"}:
                # A table that cannot be read is reported by its poll.
                with suppress(TableError):
                    opener = registry_of().change_readers.get(table.format)
                    if opener and opener not in tried:
                        from tablewatch._changes.change_set import check_libraries

                        tried.add(opener)
                        check_libraries(None)
                        with table.named_errors():
                            opener.open(table).close()

    def name_of(self, url: str) -> str:
        """The name that a table is watched under, if there is just one; else the default."""
        names = {name for name in {name for name, _ in self.entries} if self.entry_for(name, url)}
        return names.pop() if len(names) == 1 else str(self.settings["name"])

    def open(self, table: str, name: str | None = None, format: str | None = None) -> Table:
        """A table, with the options that its entry gives it, unless `format` overrides one."""
        url = Table(table).url
        entry = self.entry_for(name or self.name_of(url), url)
        settings = entry.settings if entry else self.settings
        if entry and isinstance(entry.source, Pattern):
            table = entry.source.spelled(url)
        elif entry and isinstance(entry.source, Table):
            return reopened(entry.source, format or settings["format"])
        return open_table(table, {**settings, "format": format or settings["format"]})


def load_config(path: str | None, flags: Settings, tables: Sequence[str] = ()) -> Config:
    """`flags` are as typed, with None for one that was not given."""
    given = {
        name: _flag(name, value) for name, value in flags.items() if value not in (None, False, ())
    }
    if path is None:
        config = Config(_overridden(_DEFAULTS, given))
    else:
        from tablewatch._fleet.config.file import ConfigFile

        file = ConfigFile(path)
        config = Config(_overridden(_overridden(_DEFAULTS, file.top), given))
        for index, own in enumerate(file.watches):
            with file.place("watch", index):
                config.add_watch(own.pop("table", None), _overridden(config.settings, own))
        for index, own in enumerate(file.groups):
            with file.place("group", index):
                config.add_group(own)
    for table in tables:
        config.add_watch(table, config.settings)
    return config


def open_table(table: str, settings: Settings) -> Table:
    return Table(
        table,
        format=settings["format"],
        storage_options=settings["storage_options"],
        options=settings["options"],
    )


def reopened(table: Table, format: str | None) -> Table:
    """The same table, for another thread or as another format."""
    options = {"options": table.options, "storage_options": table.storage_options}
    return Table(table.location, format=format, plugins=table.plugins, **options)


def _flag(name: str, value: object) -> object:
    try:
        return TOP_KEYS[name].parse(value)
    except ConfigError as error:
        raise ConfigError(f"--{name.replace('_', '-')}: {error.problem}", error.advice) from None


def _overridden(base: Settings, own: Settings) -> Settings:
    if not own:
        return base
    merged = dict(base)
    # These two say the same thing in different ways, so either one replaces both.
    if "kinds" in own or "ignored_operations" in own:
        merged.update(kinds=None, ignored_operations=None)
    for name, value in own.items():
        merged[name] = {**(base[name] or {}), **value} if isinstance(value, dict) else value
    return merged


def _policy(settings: Settings) -> Policy:
    return Policy(**{name: settings[name] for name in POLICY if settings[name] is not None})
