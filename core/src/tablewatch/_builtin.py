"""Core's own sinks, stores and commands, supplied through the hooks like anyone else's."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from tablewatch._plugins.hooks import hookimpl
from tablewatch._plugins.parts import Command, Opener

_SINKS = {
    "stdout": "stdout:open_sink",
    "file": "file:open_sink",
    "command": "command:open_sink",
    "http": "webhook:open_sink",
    "https": "webhook:open_sink",
    "kafka": "kafka:open_sink",
    "openlineage": "openlineage:open_sink",
}
_STORES = {
    "sqlite": "sqlite:SqliteStore",
    "file": "sqlite:SqliteStore",
    "postgres": "postgres:PostgresStore",
    "postgresql": "postgres:PostgresStore",
}
_WAKE_SOURCES = {"local": "local:LocalSource", "sqs": "sqs:SqsSource"}
_COMMANDS = ["changes", "checkpoint", "doctor", "history", "plugins", "status", "ui", "watch"]


@hookimpl
def tablewatch_sink() -> list[Opener[str, Any]]:
    return [Opener(scheme, _opener(f"_sinks.{target}")) for scheme, target in _SINKS.items()]


@hookimpl
def tablewatch_checkpoint_store() -> list[Opener[str, Any]]:
    return [Opener(scheme, _opener(f"_stores.{target}")) for scheme, target in _STORES.items()]


@hookimpl
def tablewatch_wake_source() -> list[Opener[str, Any]]:
    return [Opener(name, _opener(f"_wake.{target}")) for name, target in _WAKE_SOURCES.items()]


@hookimpl
def tablewatch_command() -> list[Command]:
    return [Command(name, _loader(f"_cli.{name}:{name}")) for name in _COMMANDS]


def _loader(target: str) -> Callable[[], Any]:
    module, _, name = target.partition(":")
    return lambda: getattr(import_module(f"tablewatch.{module}"), name)


def _opener(target: str) -> Callable[[str], Any]:
    return lambda url: _loader(target)()(url)
