"""What the loaded plugins supply: `Plugins` for users, and behind it a typed `Registry`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from tablewatch._install import install_advice
from tablewatch._model.errors import ConfigError, PluginError
from tablewatch._model.history import Commit, Continuity, History, Kind, Position, compare_positions
from tablewatch._plugins.loading import Plugin, installed_plugins, load_plugin
from tablewatch._plugins.packages import package_for
from tablewatch._plugins.parts import Command, Format, Opener

if TYPE_CHECKING:
    from tablewatch._plugins.sink import Sink
    from tablewatch._plugins.store import CheckpointStore
    from tablewatch._plugins.wake import WakeSource
    from tablewatch.rows import ChangeReader

log = logging.getLogger("tablewatch")

_Part = TypeVar("_Part")
_KINDS: dict[str, Kind] = {kind.value: kind for kind in Kind}


class Plugins:
    """The installed plugins, and any that are given as modules or objects with hooks."""

    def __init__(self, *extra: object, installed: bool = True) -> None:
        found = list(installed_plugins() if installed else ())
        for each in extra:
            name = getattr(each, "__name__", type(each).__name__)
            found.append(load_plugin(name, partial(lambda given: given, each)))
        self._registry = Registry(found)

    def parts(self, hook: str) -> dict[str, Any]:
        """All that one hook supplies, by name. The hook is named without `tablewatch_`."""
        return dict(Parts(self._registry, hook))

    def part(self, hook: str, name: str) -> Any:
        return Parts(self._registry, hook)[name]


@cache
def default_plugins() -> Plugins:
    return Plugins()


def registry_of(plugins: Plugins | None = None) -> Registry:
    return (plugins or default_plugins())._registry


class Parts(dict[str, _Part]):
    """What one hook supplies, by name. Looking up another name says what to do about it."""

    def __init__(self, registry: Registry, hook: str) -> None:
        for plugin in registry.loaded:
            self.update(plugin.parts.get(hook, {}))
        self._registry, self._what = registry, hook.replace("_", " ")

    def __missing__(self, name: str) -> _Part:
        raise self._registry.missing(f"{self._what} for {name!r}", name, self)


class Registry:
    def __init__(self, plugins: Iterable[Plugin]) -> None:
        self.loaded: list[Plugin] = []
        for plugin in plugins:
            for other in self.loaded:
                if taken := plugin.claims() & other.claims():
                    error = f"the plugin {other.name} already supplies {min(taken)}"
                    plugin = Plugin(plugin.name, {}, error)
            if plugin.error:
                log.warning("The plugin %s was left out: %s", plugin.name, plugin.error)
            self.loaded.append(plugin)
        self.formats: Parts[Format] = Parts(self, "history_reader")
        self.change_readers: Parts[Opener[Any, ChangeReader]] = Parts(self, "change_reader")
        self.sinks: Parts[Opener[str, Sink]] = Parts(self, "sink")
        self.stores: Parts[Opener[str, CheckpointStore]] = Parts(self, "checkpoint_store")
        self.wake_sources: Parts[Opener[str, WakeSource]] = Parts(self, "wake_source")
        self.commands: Parts[Command] = Parts(self, "command")

    def missing(self, what: str, name: str, known: Iterable[str]) -> PluginError:
        broken = {plugin.name: plugin.error for plugin in self.loaded if plugin.error}
        if name in broken:
            advice = f"Repair the plugin {name}, which is broken: {broken[name]}."
        elif (package := package_for(name)) and all(each.name != name for each in self.loaded):
            advice = install_advice(package)
        else:
            advice = f"Use one of: {', '.join(sorted(known)) or 'none'}; see `tablewatch plugins`."
            return _UnknownNameError(f"there is no {what}", advice)
        return PluginError(f"there is no {what}", advice)

    def classifier(self, format: str) -> Callable[[Commit], Commit]:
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

    def detector(self, format: str) -> Callable[[Position, History], Continuity]:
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
        for plugin in sorted(self.loaded, key=lambda plugin: plugin.name):
            part = plugin.parts.get(hook, {}).get(format)
            if part and format in plugin.parts.get("history_reader", {}):
                own = part
            elif part:
                refiners.append(part)
        return refiners, own


class _UnknownNameError(PluginError, ConfigError):
    """Installing a known package would not supply the name, so the user must give another."""
