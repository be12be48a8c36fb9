"""`tablewatch plugins`."""

from __future__ import annotations

import click

from tablewatch._cli.output import json_option, print_json, print_table, wants_json
from tablewatch._plugins.loading import Plugin
from tablewatch._plugins.registry import registry_of


@click.command()
@json_option
def plugins(as_json: bool) -> None:
    """List the installed plugins and what each supplies."""
    loaded = registry_of().loaded
    if wants_json(as_json):
        print_json([_fields(plugin) for plugin in loaded])
        return
    rows = [(each.name, "broken", each.error) for each in loaded if each.error]
    for plugin in loaded:
        for index, (hook, parts) in enumerate(plugin.parts.items()):
            rows.append(("" if index else plugin.name, hook.replace("_", " "), ", ".join(parts)))
    print_table(["plugin", "supplies", "for"], rows)


def _fields(plugin: Plugin) -> dict[str, object]:
    supplies = {hook: list(parts) for hook, parts in plugin.parts.items()}
    return {"name": plugin.name, "supplies": supplies, "error": plugin.error}
