"""The hook that adds `tablewatch apply`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tablewatch.plugin import Command, hookimpl

if TYPE_CHECKING:
    import click


@hookimpl
def tablewatch_command() -> Command:
    return Command("apply", _load_apply)


def _load_apply() -> click.Command:
    from tablewatch_cdc._cli import apply_command

    return apply_command
