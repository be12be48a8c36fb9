"""What stands at a source's or target's address, before anything is read as a table."""

from __future__ import annotations

import os

from tablewatch import Table


def is_file(source: Table) -> bool:
    """An Iceberg metadata file is not one: it names a table."""
    if _in_catalog(source) or ".metadata.json" in source.location.rpartition("/")[2]:
        return False
    path = source.storage.local_path
    return os.path.isfile(path) if path else source.storage.stat("") is not None


def is_free(target: Table) -> bool:
    """Hidden files do not count: a run that died as it created the table may have left one."""
    if _in_catalog(target) or is_file(target):
        return False
    storage = target.storage
    files = (file for folder in ["", *storage.folders()] for file in storage.files(folder))
    return all(file.name.startswith(".") for file in files)


def _in_catalog(table: Table) -> bool:
    formats = table.plugins.parts("history_reader").values()
    return any(table.scheme in format.schemes for format in formats)
