"""Loads plugins, each on its own, so that a broken one is named and stops no other."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import pluggy

from tablewatch._model.errors import PluginError
from tablewatch._model.text import describe_error
from tablewatch._plugins.hooks import Hooks
from tablewatch._plugins.packages import package_for
from tablewatch._plugins.parts import Command, CommitClassifier, Format, Opener, RecreationDetector

# Each hook, without its prefix, and what it supplies.
_SUPPLIES: dict[str, type] = {
    "history_reader": Format,
    "recreation_detector": RecreationDetector,
    "commit_classifier": CommitClassifier,
    "change_reader": Opener,
    "target_writer": Opener,
    "sink": Opener,
    "checkpoint_store": Opener,
    "wake_source": Opener,
    "command": Command,
}
# Several plugins may supply these for one format. Any other part has one supplier.
_REFINABLE = ("recreation_detector", "commit_classifier")


@dataclass(frozen=True)
class Plugin:
    name: str
    #: What it supplies, by hook and then by name. Empty if it is broken.
    parts: Mapping[str, Mapping[str, Any]]
    error: str | None = None

    def claims(self) -> set[str]:
        """What no other plugin may supply as well."""
        formats = self.parts.get("history_reader", {}).values()
        return {f"the scheme {scheme}" for format in formats for scheme in format.schemes} | {
            f"the {hook.replace('_', ' ')} {name}"
            for hook, parts in self.parts.items()
            if hook not in _REFINABLE
            for name in parts
        }


@cache
def installed_plugins() -> tuple[Plugin, ...]:
    from importlib.metadata import entry_points

    # Known packages go first, so that a clash leaves out the newcomer.
    found = sorted(
        entry_points(group="tablewatch"),
        key=lambda entry: (entry.name != "core", not package_for(entry.name), entry.name),
    )
    return tuple(load_plugin(entry.name, entry.load) for entry in found)


def load_plugin(name: str, load: Callable[[], object]) -> Plugin:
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
