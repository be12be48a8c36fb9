"""What a plan and its splits carry in their `details`, so that any process can read them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import msgspec

from tablewatch.rows import SplitFile
from tablewatch_iceberg._metadata.definition import Field
from tablewatch_iceberg._metadata.manifests import ContentFile


class PlanNotes(msgspec.Struct):
    #: The fields that rows are given with, as the metadata has them.
    columns: list[Field]
    name_mapping: list[Any] | None
    #: For each field id that equality deletes use, the structs that lead to it, then the field.
    key_paths: dict[int, list[Field]]


class Stored(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    location: str
    size: int
    rows: int

    @property
    def file(self) -> SplitFile:
        return SplitFile(self.location, self.size)


class DeleteFile(Stored, frozen=True):
    equality_ids: list[int] = []
    #: Where a deletion vector lies in its Puffin file: offset and length.
    blob: list[int] = []
    #: Its positions are known to be for one data file.
    targeted: bool = False

    @property
    def key(self) -> tuple[str | int, ...]:
        """One Puffin file holds many vectors."""
        return self.location, *self.blob, *self.equality_ids


class DataRead(Stored, frozen=True):
    """A data file, with the deletes in force on it in each snapshot; None where it is absent."""

    #: As the metadata spells it, and so position deletes too.
    path: str
    #: Its identity partition values by their column's id, as `values.portable` gives them.
    identities: dict[int, Any]
    #: For a column's id, the number of buckets that it is hashed into, and this file's.
    buckets: dict[int, list[int | None]]
    before: list[DeleteFile] | None
    after: list[DeleteFile] | None


def live_rows(rows: int, deletes: Collection[DeleteFile | ContentFile] | None) -> int | None:
    """How many of a data file's rows a snapshot has, if the manifests' counts tell.

    They do under one vector, or one file of positions for this file alone. Other deletes may
    overlap, or match no row.
    """
    if deletes is None:
        return 0
    if len(deletes) > 1 or not all(each.targeted for each in deletes):
        return None
    return rows - sum(each.rows for each in deletes)
