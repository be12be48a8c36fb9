"""`tablewatch checkpoint show|rewind|reset`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from tablewatch._cli.options import config_option, open_existing_store, setting_options
from tablewatch._cli.output import json_option, log, print_json, print_table, show_table, wants_json
from tablewatch._fleet.config import load_config
from tablewatch._fleet.config.settings import watch_name
from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.errors import CheckpointError, ConfigError
from tablewatch._model.groups import GROUP_PREFIX, GroupCheckpoint
from tablewatch._model.records import decode_record
from tablewatch._tables.table import Table
from tablewatch._watching.watch import Watch

_name_option = click.option("--name", metavar="NAME", help="The watch's name, if it has one.")


@click.group()
def checkpoint() -> None:
    """Show, rewind or reset checkpoints."""


@checkpoint.command()
@click.argument("table", required=False)
@config_option
@setting_options(["state"])
@click.option("--name", metavar="NAME", help="Only the checkpoints of this name.")
@json_option
def show(
    table: str | None, config_path: str | None, state: str | None, name: str | None, as_json: bool
) -> None:
    """Show a table's checkpoints, or all; as JSON, one a line."""
    config = load_config(config_path, {"state": state})
    url = table if table is None or table.startswith(GROUP_PREFIX) else Table(table).url
    with open_existing_store(config) as store:
        records = store.records()
    keys = sorted(key for key in records if name in (None, key[0]) and url in (None, key[1]))
    if not keys and (url or name):
        raise _missing(url, name)
    found: list[Checkpoint | GroupCheckpoint] = []
    for key in keys:
        kind: Any = GroupCheckpoint if key[1].startswith(GROUP_PREFIX) else Checkpoint
        try:
            found.append(decode_record(records[key].data, kind, key[1]))
        except CheckpointError as error:
            log.error("%s", error)
    _print(found, as_json)
    sys.exit(0 if len(found) == len(keys) else 1)


@checkpoint.command()
@click.argument("table")
@click.option("--to", "version", required=True, metavar="V", help="The version to go back to.")
@config_option
@setting_options(["state", "format"])
@_name_option
@json_option
def rewind(table: str, version: str, config_path: str | None, as_json: bool, **flags: Any) -> None:
    """Publish what follows a version again, under new dedup ids."""
    with _watch(table, config_path, flags) as watch:
        watch.rewind(version)
        _print([watch.checkpoint()], as_json)


@checkpoint.command()
@click.argument("table")
@config_option
@setting_options(["state"])
@_name_option
@json_option
def reset(table: str, config_path: str | None, as_json: bool, **flags: Any) -> None:
    """Forget a table's position, so that the next poll enrolls it again."""
    with _watch(table, config_path, flags) as watch:
        watch.reset()
        _print([watch.checkpoint()], as_json)


@contextmanager
def _watch(table: str, config_path: str | None, flags: dict[str, Any]) -> Iterator[Watch]:
    if table.startswith(GROUP_PREFIX):
        raise ConfigError("a group has no position", f"Name a member, with --name {table}.")
    config = load_config(config_path, {**flags, "name": None})
    url = Table(table).url
    name = watch_name(flags["name"] or config.name_of(url))
    with open_existing_store(config) as store:
        # A misspelt table or name would otherwise get a checkpoint of its own.
        if store.load(name, url) is None:
            raise _missing(url, name)
        with Watch(config.open(table, name), state=store, name=name) as watch:
            yield watch


def _missing(url: str | None, name: str | None) -> CheckpointError:
    return CheckpointError(
        f"there is no checkpoint named {name!r}" if name else "there is no checkpoint",
        "`tablewatch checkpoint show` lists them; check --state and --name.",
        url,
    )


def _print(found: list[Checkpoint | GroupCheckpoint], as_json: bool) -> None:
    if wants_json(as_json):
        for each in found:
            print_json(each)
        return
    rows = list(map(_fields, found))
    if len(rows) == 1:
        print_table(["field", "value"], rows[0].items())
    else:
        columns = ["table", "name", "published", "pending"]
        print_table(columns, ([row.get(column) for column in columns] for row in rows))


def _fields(each: Checkpoint | GroupCheckpoint) -> dict[str, object]:
    fields: dict[str, object] = {"table": show_table(each.table), "name": each.name}
    if isinstance(each, Checkpoint):
        fields["table id"] = each.position and each.position.table_id
        fields["read to"] = each.position and each.position.version
        fields["published"] = each.last and each.last.version
        fields["held"] = each.held and each.held.version
        fields["epoch"] = each.epoch
    else:
        changed = [url for url, member in each.members.items() if member.waiting]
        fields["changed"] = ", ".join(map(show_table, changed)) or None
    return fields | {"sequence": each.sequence, "pending": len(each.pending), "sink": each.sink}
