"""What stands at a source's or target's address, before anything is read as a table."""

from __future__ import annotations

import os
from contextlib import suppress

from tablewatch import ConfigError, Table, TableNotFoundError
from tablewatch.plugin import FileInfo
from tablewatch_cdc._model.errors import ApplyError

_DEFAULT_FORMAT = "delta"


def file_at(address: Table) -> FileInfo | None:
    """None for a folder, and for an Iceberg metadata file, which names a table."""
    if _in_catalog(address) or ".metadata.json" in address.location.rpartition("/")[2]:
        return None
    path = address.storage.local_path
    return None if path and not os.path.isfile(path) else address.storage.stat("")


def target_format(target: Table, given: str | None) -> str:
    given = given and given.lower()
    if given:
        # A plugin may write a format that nothing here can watch, or recognise.
        format = target.plugins.parts("history_reader").get(given)
        is_folder = format and format.recognizes and not _in_catalog(target)
        if not format or (is_folder and format.recognizes(target.storage)):
            return given
    try:
        found = target.format
    except TableNotFoundError:
        if _is_free(target):
            return given or _DEFAULT_FORMAT
        # Another run may have just created it.
        with suppress(TableNotFoundError):
            return target.format and target_format(target, given)
        raise ApplyError(
            "the target exists and is not a table", "Name a new or empty folder."
        ) from None
    if given and given != found:
        raise ConfigError(f"the target is a {found} table", "Leave --target-format out.")
    return found


def _is_free(target: Table) -> bool:
    """Hidden files do not count: a run that died as it created the table may have left one."""
    if _in_catalog(target) or file_at(target):
        return False
    storage = target.storage
    files = (file for folder in ["", *storage.folders()] for file in storage.files(folder))
    return all(file.name.startswith(".") for file in files)


def _in_catalog(table: Table) -> bool:
    formats = table.plugins.parts("history_reader").values()
    return any(table.scheme in format.schemes for format in formats)
