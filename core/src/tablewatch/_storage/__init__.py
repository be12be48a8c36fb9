"""Access to a folder, on local disk or in an object store."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tablewatch._model.errors import ConfigError
from tablewatch._storage.address import STORAGE_SCHEMES, parse_address
from tablewatch._storage.base import FileInfo, Storage, WritableStorage
from tablewatch._storage.local import LocalStorage

__all__ = ["FileInfo", "Storage", "open_storage", "open_writable"]


def open_storage(location: str, options: Mapping[str, Any] | None = None) -> Storage:
    """Open a path or URL, with no request yet.

    `options` are obstore's settings for that store, and may hold a `credential_provider`.
    """
    return open_writable(location, options)


def open_writable(location: str, options: Mapping[str, Any] | None) -> WritableStorage:
    address = parse_address(location)
    if address.scheme == "file":
        return LocalStorage(address.location, options or {})
    if address.scheme not in STORAGE_SCHEMES:
        raise ConfigError(
            f"{address.scheme}:// is not a storage scheme",
            "Use a local path, s3://, gs:// or abfss://.",
        )
    from tablewatch._storage.cloud import CloudStorage

    return CloudStorage(address.location, options or {})
