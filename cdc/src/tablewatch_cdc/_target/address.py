"""What stands at a source's or target's address, before anything is read as a table."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from tablewatch import ConfigError, Table, TableNotFoundError
from tablewatch.plugin import FileInfo
from tablewatch_cdc._model.errors import ApplyError

_DEFAULT_FORMAT = "delta"
TABLE_LOGS = ("_delta_log", ".hoodie")
WILDCARD = re.compile(r"[*?]|\[.+\]")


def file_at(address: Table) -> FileInfo | None:
    """None for a folder, and for an Iceberg metadata file, which names a table."""
    if _in_catalog(address) or ".metadata.json" in address.location.rpartition("/")[2]:
        return None
    path = address.storage.local_path
    return None if path and not os.path.isfile(path) else address.storage.stat("")


def location_of(address: Table) -> str:
    """Its path if it is on disk, and otherwise its URL."""
    return (address.scheme == "file" and address.storage.local_path) or address.location


def is_glob(address: Table) -> bool:
    """Whether it has a wildcard, other than in the name of a folder that exists."""
    if _in_catalog(address) or not WILDCARD.search(location_of(address)):
        return False
    return not address.storage.has_folder("")


def names_files(address: Table) -> bool:
    """Whether it is a file, a glob, or a folder that is no table."""
    return bool(file_at(address)) or is_landing(address)


def is_landing(address: Table) -> bool:
    """Whether it is a glob, or a folder that is no table. No folder of data is listed."""
    if is_glob(address):
        return True
    if _in_catalog(address) or ".metadata.json" in address.location.rpartition("/")[2]:
        return False
    storage, formats = address.storage, address.plugins.parts("history_reader").values()
    if any(each.recognizes and each.recognizes(storage) for each in formats):
        return False
    # A table whose plugin is missing must not be taken for its data files.
    if any(map(storage.has_folder, TABLE_LOGS)) or not storage.has_folder(""):
        return False
    if any(not each.recognizes and not each.schemes for each in formats):
        with suppress(TableNotFoundError):
            return not address.format
    return True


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
