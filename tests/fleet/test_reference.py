"""docs/reference.md lists the commands, flags and keys that there are, and no others."""

import re

import click

from tablewatch._cli import cli
from tablewatch._fleet.config import settings
from tests.support.docs import ROOT

PAGE = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
KEYS = dict(
    re.findall(r"^\| `(\w+)` \|[^|]*\|([^|]*)\|.*\|$", PAGE.partition("### Entries")[2], re.M)
)


def commands(group, path=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def test_every_command_is_listed_with_its_flags():
    sections = re.findall(r"^### `tablewatch ([a-z ]*[a-z])[^\n]*\n(.*?)(?=^#)", PAGE, re.M | re.S)
    listed = {name: set(re.findall(r"^\| `(--[\w-]+)", text, re.M)) for name, text in sections}
    listed["watch"] |= {f"--{name.replace('_', '-')}" for name in settings.FLAGS}
    assert {name: flags | {"--json"} for name, flags in listed.items()} == {
        name: {each.opts[0] for each in command.params if isinstance(each, click.Option)}
        for name, command in commands(cli)
    }


def test_every_key_is_listed_with_its_default():
    known = settings.TOP_KEYS | settings.WATCH_KEYS | settings.GROUP_KEYS
    assert KEYS.keys() == known.keys()
    for name, setting in known.items():
        if setting.default:
            assert KEYS[name].strip() == f"`{setting.default}`"
