"""Loads plugins, each on its own, so that a broken one is named and stops no other."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import pluggy
from msgspec.structs import replace

from tablewatch._errors import ConfigError, PluginError
from tablewatch._history import Commit, Continuity, History, Kind, Position, compare_positions
from tablewatch._hooks import Command, CommitClassifier, Format, Hooks, Opener, RecreationDetector
from tablewatch._packages import package_for
from tablewatch._text import describe_error

log = logging.getLogger("tablewatch")

# Each hook, without its prefix, and what it supplies.
_SUPPLIES: dict[str, type] = {
    "history_reader": Format,
    "recreation_detector": RecreationDetector,
    "commit_classifier": CommitClassifier,
    "change_reader": Opener,
    "target_writer": Opener,
    "sink": Opener,
    "checkpoint_store": Opener,
    "command": Command,
}
# Several plugins may supply these for one format. Any other part has one supplier.
_REFINABLE = ("recreation_detector", "commit_classifier")
_KINDS: dict[str, Kind] = {kind.value: kind for kind in Kind}


@dataclass(frozen=True)
class Plugin:
    name: str
    #: What it supplies, by hook and then by name. Empty if it is broken.
    parts: Mapping[str, Mapping[str, Any]]
    error: str | None = None


class _UnknownNameError(PluginError, ConfigError):
    """No known package supplies the name, so it is most likely misspelt."""


class Plugins:
    """The installed plugins, and any that are given as modules or objects with hooks."""

    def __init__(self, *extra: object, installed: bool = True) -> None:
        self._loaded: list[Plugin] = []
        for plugin in _installed() if installed else ():
            self._add(plugin)
        for each in extra:
            name = getattr(each, "__name__", type(each).__name__)
            self._add(_load(name, partial(lambda given: given, each)))
        for plugin in self._loaded:
            if plugin.error:
                log.warning("The plugin %s was left out: %s", plugin.name, plugin.error)

    def parts(self, hook: str) -> dict[str, Any]:
        """All that one hook supplies, by name. The hook is named without `tablewatch_`."""
        return {
            name: part for each in self._loaded for name, part in each.parts.get(hook, {}).items()
        }

    def part(self, hook: str, name: str) -> Any:
        parts = self.parts(hook)
        if name not in parts:
            raise self._missing(f"{hook.replace('_', ' ')} for {name!r}", name, parts)
        return parts[name]

    def _missing(self, what: str, name: str, known: Iterable[str]) -> PluginError:
        broken = {plugin.name: plugin.error for plugin in self._loaded if plugin.error}
        if name in broken:
            advice = f"Repair or reinstall the plugin {name}, which is broken: {broken[name]}."
        elif package := package_for(name):
            advice = f"Install the package {package}."
        else:
            advice = f"Use one of: {', '.join(sorted(known)) or 'none'}; see `tablewatch plugins`."
            return _UnknownNameError(f"there is no {what}", advice)
        return PluginError(f"there is no {what}", advice)

    def _classifier(self, format: str) -> Callable[[Commit], Commit]:
        """Refiners come before the format's own classifier, and among them `data` wins."""
        refiners, own = self._ranked("commit_classifier", format)

        def classify(commit: Commit) -> Commit:
            verdict = None
            for refiner in refiners:
                answer = refiner.classify(commit)
                if answer and (verdict is None or verdict.kind != Kind.DATA == answer.kind):
                    verdict = answer
            if verdict is None and own:
                verdict = own.classify(commit)
            if verdict is None:
                return commit
            return replace(commit, kind=_KINDS[verdict.kind], reason=verdict.reason)

        return classify

    def _detector(self, format: str) -> Callable[[Position, History], Continuity]:
        """Refiners come before the format's own detector, and among them a break wins."""
        refiners, own = self._ranked("recreation_detector", format)

        def detect(since: Position, history: History) -> Continuity:
            verdict = None
            for refiner in refiners:
                if verdict in (None, Continuity.CONTINUOUS):
                    verdict = refiner.detect(since, history) or verdict
            if verdict is None and own:
                verdict = own.detect(since, history)
            return Continuity(verdict or compare_positions(since, history))

        return detect

    def _ranked(self, hook: str, format: str) -> tuple[list[Any], Any]:
        refiners, own = [], None
        for plugin in sorted(self._loaded, key=lambda plugin: plugin.name):
            part = plugin.parts.get(hook, {}).get(format)
            if part and format in plugin.parts.get("history_reader", {}):
                own = part
            elif part:
                refiners.append(part)
        return refiners, own

    def _add(self, plugin: Plugin) -> None:
        for other in self._loaded:
            if taken := _claims(plugin) & _claims(other):
                error = f"the plugin {other.name} already supplies {min(taken)}"
                plugin = Plugin(plugin.name, {}, error)
        self._loaded.append(plugin)


@cache
def default_plugins() -> Plugins:
    return Plugins()


@cache
def _installed() -> tuple[Plugin, ...]:
    from importlib.metadata import entry_points

    # Known packages go first, so that a clash leaves out the newcomer.
    found = sorted(
        entry_points(group="tablewatch"),
        key=lambda entry: (entry.name != "core", not package_for(entry.name), entry.name),
    )
    return tuple(_load(entry.name, entry.load) for entry in found)


def _load(name: str, load: Callable[[], object]) -> Plugin:
    try:
        manager = pluggy.PluginManager("tablewatch")
        manager.add_hookspecs(Hooks)
        manager.register(load(), name)
        _check_spelling(manager)
        parts = {hook: found for hook in _SUPPLIES if (found := _call(manager, hook))}
        if not parts:
            raise PluginError("it supplies nothing", "Mark its hooks with @hookimpl.")
    except (Exception, SystemExit) as error:
        return Plugin(name, {}, describe_error(error))
    return Plugin(name, parts)


def _check_spelling(manager: pluggy.PluginManager) -> None:
    try:
        manager.check_pending()
    except pluggy.PluginValidationError:
        known = [f"tablewatch_{hook}" for hook in _SUPPLIES]
        unknown = min(name for name in vars(manager.hook) if name not in known)
        nearest = difflib.get_close_matches(unknown, known, 1, 0)[0]
        raise PluginError(f"there is no hook {unknown}", f"Did you mean {nearest}?") from None


def _call(manager: pluggy.PluginManager, hook: str) -> dict[str, Any]:
    parts = {}
    for result in getattr(manager.hook, f"tablewatch_{hook}")():
        for part in result if isinstance(result, list | tuple) else [result]:
            if not isinstance(part, _SUPPLIES[hook]):
                raise PluginError(
                    f"tablewatch_{hook} returned a {type(part).__name__}",
                    f"Return a {_SUPPLIES[hook].__name__}.",
                )
            name = getattr(part, "format" if hook in _REFINABLE else "name")
            if name in parts:
                raise PluginError(f"tablewatch_{hook} returned {name!r} twice", "Merge the two.")
            parts[name] = part
    return parts


def _claims(plugin: Plugin) -> set[str]:
    formats = plugin.parts.get("history_reader", {}).values()
    return {f"the scheme {scheme}" for format in formats for scheme in format.schemes} | {
        f"the {hook.replace('_', ' ')} {name}"
        for hook, parts in plugin.parts.items()
        if hook not in _REFINABLE
        for name in parts
    }
