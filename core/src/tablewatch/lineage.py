"""The names that OpenLineage's Spark integration gives to tables, so that graphs join up."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from tablewatch._storage.address import STORAGE_SCHEMES, local_path, parse_address

__all__ = ["DatasetName", "dataset_name"]

# OpenLineage's conventions, kept as data: naming a table must not need its plugin.
_CATALOG_NAMESPACES = {"databricks": "unity-catalog"}
_METADATA_FILE = re.compile(r"/metadata/[^/]*\.metadata\.json(\.gz)?$")


class DatasetName(NamedTuple):
    namespace: str
    name: str


def dataset_name(table: str | os.PathLike[str]) -> DatasetName:
    """The OpenLineage dataset of a table's path or URL. A branch is not part of the name.

    Spark names a table by its folder, so for an event pass `event.location or event.table`.
    """
    scheme, location, _ = parse_address(table)
    if scheme in STORAGE_SCHEMES:
        location = _METADATA_FILE.sub("", location)
    if scheme == "file":
        return DatasetName("file", local_path(location))
    host, _, path = location.partition("://")[2].partition("/")
    if namespace := _CATALOG_NAMESPACES.get(scheme):
        return DatasetName(namespace, path.replace("/", "."))
    return DatasetName(f"{scheme}://{host}", path or "/")
