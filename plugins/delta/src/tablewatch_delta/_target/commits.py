"""The actions that an edit comes to."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from urllib.parse import quote

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from tablewatch import ConfigError
from tablewatch.targets import Edit, NewFile
from tablewatch_delta._log import Action, File, Metadata, Protocol, Snapshot, Vector
from tablewatch_delta._target.rules import ENABLE_VECTORS, VECTORS, raised, setting
from tablewatch_delta._target.schema import columns_of, evolve, walk
from tablewatch_delta._target.state import MOVED, NAME
from tablewatch_delta._target.stats import indexed_columns, loosened, write_stats


def definition(base: Snapshot | None, edit: Edit, now: int) -> tuple[Protocol, Metadata]:
    """The table's protocol and metadata after the edit. Mostly they are those before it."""
    metadata = base.metadata if base else _new_metadata(edit, now)
    before, settings = columns_of(metadata), dict(metadata.configuration or {})
    if (columns := evolve(before, edit.schema)) != before:
        schema = msgspec.json.encode({"type": "struct", "fields": columns}).decode()
        metadata = replace(metadata, schema_string=schema)
    needed = {"timestampNtz" for _, field in walk(columns) if field["type"] == "timestamp_ntz"}
    if edit.merge_on_read or edit.deletes:
        if (enabled := setting(metadata, ENABLE_VECTORS)) == "false":
            raise ConfigError(
                f"the target has {ENABLE_VECTORS}=false",
                "Set it to true, or leave --merge-on-read out.",
            )
        needed.add(VECTORS)
        settings |= {} if enabled else {ENABLE_VECTORS: "true"}
    settings[NAME] = MOVED if base else edit.state
    return raised(base.protocol if base else None, needed), replace(
        metadata, configuration=settings
    )


class FileActions:
    """Spells the files of one commit."""

    def __init__(self, root: str, metadata: Metadata, now: int, changes_data: bool) -> None:
        self._root, self._now, self._changes_data = root, now, changes_data
        self._partition_by = metadata.partition_columns or ()
        self._indexed = indexed_columns(columns_of(metadata), metadata)

    def add(self, new: NewFile) -> Action:
        file = self._file(new, self._changes_data)
        file.modification_time, file.stats = self._now, write_stats(new, self._indexed)
        return Action(add=file)

    def change(self, new: NewFile) -> Action:
        return Action(cdc=self._file(new, False))

    def remove(self, file: File) -> Action:
        gone = File(file.path, file.partition_values or {}, file.deletion_vector, size=file.size)
        gone.data_change, gone.tags = self._changes_data, file.tags
        gone.deletion_timestamp, gone.extended_file_metadata = self._now, True
        return Action(remove=gone)

    def delete_rows(self, file: File, vector: Vector) -> Sequence[Action]:
        again = replace(file, deletion_vector=vector, data_change=True, stats=loosened(file.stats))
        again.partition_values = file.partition_values or {}
        return self.remove(file), Action(add=again)

    def _file(self, new: NewFile, data_change: bool) -> File:
        path = quote(new.location.removeprefix(f"{self._root}/"), safe="/=")
        values = {name: _partition_text(new.partition[name]) for name in self._partition_by}
        return File(path, values, data_change=data_change, size=new.size)


def _new_metadata(edit: Edit, now: int) -> Metadata:
    return Metadata(
        str(uuid.uuid4()),
        partition_columns=list(edit.partition_by),
        # Files are skipped by any key and by their last columns, and the default is the first 32.
        configuration={"delta.dataSkippingNumIndexedCols": "-1"},
        format={"provider": "parquet", "options": {}},
        created_time=now,
    )


def _partition_text(scalar: pa.Scalar) -> str | None:
    """PROTOCOL.md, "Partition Value Serialization"."""
    value = scalar.as_py()
    if isinstance(value, datetime):
        text = value.replace(tzinfo=None).isoformat(" ", "microseconds")
        return f"{text.replace(' ', 'T')}Z" if value.tzinfo else text
    if isinstance(value, bool):
        return str(value).lower()
    return (
        format(value, "f") if isinstance(value, Decimal) else None if value is None else str(value)
    )
