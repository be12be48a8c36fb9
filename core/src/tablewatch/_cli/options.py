"""Flags that are made from the list of settings, and the state that they name."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from tablewatch._fleet.config import Config
from tablewatch._fleet.config.settings import TOP_KEYS
from tablewatch._model.errors import CheckpointError
from tablewatch._plugins.store import CheckpointStore
from tablewatch._stores import open_store
from tablewatch._stores.sqlite import SqliteStore

_Function = TypeVar("_Function", bound=Callable[..., Any])

config_option = click.option("--config", "config_path", metavar="FILE", help="A TOML config file.")


def setting_options(names: Iterable[str]) -> Callable[[_Function], _Function]:
    """They have no defaults, so that a flag which is not given leaves the config's value."""

    def decorate(function: _Function) -> _Function:
        for name in reversed(list(names)):
            _, _, default, metavar, help = TOP_KEYS[name]
            repeats = metavar.endswith("...")
            notes = (" Repeatable." if repeats else "") + (f" [{default}]" if default else "")
            function = click.option(
                f"--{name.replace('_', '-')}",
                is_flag=not metavar,
                multiple=repeats,
                metavar=metavar.removesuffix("...") or None,
                help=help + notes,
            )(function)
        return function

    return decorate


def open_existing_store(config: Config) -> CheckpointStore:
    """A misspelt path must not read as a state with nothing wrong in it."""
    store = open_store(config.settings["state"])
    if isinstance(store, SqliteStore) and not os.path.exists(store.path):
        raise CheckpointError(
            f"there is no state file {store.path}", "Give the watcher's own --state or --config."
        )
    return store
