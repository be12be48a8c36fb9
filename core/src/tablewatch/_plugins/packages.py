"""Which package supplies what, so that an error can say what to install. Only advice uses this."""

from __future__ import annotations

from tablewatch._storage import Storage

COMMAND_PACKAGES = {"apply": "tablewatch-cdc", "demo": "tablewatch-delta"}
_BY_NAME = COMMAND_PACKAGES | {
    "databricks": "tablewatch-delta[databricks]",
    "delta": "tablewatch-delta",
    "hudi": "tablewatch-hudi",
    "iceberg": "tablewatch-iceberg",
}
_FORMAT_BY_FOLDER = {"_delta_log": "delta", ".hoodie": "hudi"}


def package_for(name: str) -> str | None:
    """The package behind a format, scheme or command."""
    return _BY_NAME.get(name)


def likely_format(storage: Storage) -> str | None:
    for folder, name in _FORMAT_BY_FOLDER.items():
        if storage.has_folder(folder):
            return name
    names = [storage.url, *(file.name for file in storage.files("metadata"))]
    return "iceberg" if any(".metadata.json" in name for name in names) else None
