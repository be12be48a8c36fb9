"""A version's columns: their types, and the names and ids that its files know them by."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import pyarrow as pa

from tablewatch import ChangeSetError
from tablewatch_delta._log import Metadata, Protocol

_NEWEST_READER = 3
_MODE = "delta.columnMapping.mode"
_PREFIX_LENGTH = 32
# Each also with the suffix "-preview". A shredded variant is refused when a file holds one, and
# a catalog-managed table is read only as far as its log has been published.
_FEATURES = {
    "catalogManaged",
    "catalogOwned",
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantType",
}
VARIANT = pa.struct([("metadata", pa.binary()), ("value", pa.binary())])
_TYPES = {
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "date": pa.date32(),
    "double": pa.float64(),
    "float": pa.float32(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "short": pa.int16(),
    "string": pa.string(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "variant": VARIANT,
    "void": pa.null(),
}
_DECIMAL = re.compile(r"decimal\(\s*(\d+)\s*,\s*(\d+)\s*\)")
_OTHER_ENGINE = "Read it with an engine that supports that, or upgrade tablewatch-delta."


@dataclass(frozen=True)
class Column:
    """A column, a field of a struct, or the element, key or value of a list or map."""

    name: str
    #: Always nullable, since older rows may lack what is now required.
    type: pa.DataType
    physical_name: str
    #: None without column mapping.
    id: int | None = None
    children: tuple[Column, ...] = ()


class Layout:
    """Parsed on first use, so that what only some version in between had refuses nothing."""

    def __init__(self, metadata: Metadata, protocol: Protocol) -> None:
        settings = metadata.configuration or {}
        self._metadata = metadata
        self._protocol = protocol
        self.table_id = metadata.id
        self.partition_columns = {name.lower() for name in metadata.partition_columns or ()}
        # PROTOCOL.md, "Column Mapping": the property counts only if the protocol supports it.
        features = protocol.reader_features or ()
        mapped = protocol.min_reader_version == 2 or "columnMapping" in features
        mode = settings.get(_MODE) if mapped else None
        self.mapping = str(mode or "none").lower()
        last = 0 if self.mapping == "none" else settings.get("delta.columnMapping.maxColumnId")
        #: The highest id that a column has had. If the table does not say, any may have been used.
        self.last_column_id = math.inf if last in (None, "") else int(last)
        length = str(settings.get("delta.dataSkippingStringPrefixLength"))
        #: Statistics hold shorter texts whole. Not every writer heeds a longer setting.
        self.prefix_length = min(
            int(length) if length.isdecimal() else _PREFIX_LENGTH, _PREFIX_LENGTH
        )

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        self._check_protocol()
        schema = msgspec.json.decode(self._metadata.schema_string or "{}")
        return tuple(map(self._field, schema.get("fields", ())))

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.type) for column in self.columns])

    @cached_property
    def marks(self) -> list[str]:
        return list(_marks(self.columns, ""))

    @cached_property
    def text(self) -> str:
        """JSON with what reading a file needs. The table's properties may hold secrets."""
        old = self._metadata
        metadata = Metadata(old.id, old.schema_string, old.partition_columns, {_MODE: self.mapping})
        return msgspec.json.encode((metadata, self._protocol)).decode()

    @classmethod
    def from_text(cls, text: str) -> Layout:
        return cls(*msgspec.json.decode(text, type=tuple[Metadata, Protocol]))

    def _check_protocol(self) -> None:
        version, features = self._protocol.min_reader_version, self._protocol.reader_features
        unknown = [
            each for each in features or () if each.removesuffix("-preview") not in _FEATURES
        ]
        if version > _NEWEST_READER:
            raise ChangeSetError(f"it needs Delta reader version {version}", _OTHER_ENGINE)
        if unknown:
            raise ChangeSetError(f"it needs the reader feature {min(unknown)}", _OTHER_ENGINE)
        if self.mapping not in ("none", "name", "id"):
            raise ChangeSetError(f"it maps columns by {self.mapping!r}", _OTHER_ENGINE)

    def _field(self, field: dict[str, Any]) -> Column:
        name = field["name"]
        notes = {} if self.mapping == "none" else field.get("metadata") or {}
        type, children = self._type(field["type"], name)
        physical_name = notes.get("delta.columnMapping.physicalName", name)
        return Column(name, type, physical_name, notes.get("delta.columnMapping.id"), children)

    def _type(self, type: Any, name: str) -> tuple[pa.DataType, tuple[Column, ...]]:
        def part(role: str) -> Column:
            arrow, children = self._type(type[f"{role}Type"], name)
            return Column(role, arrow, role, None, children)

        kind = type if isinstance(type, str) else type["type"]
        if kind == "struct":
            fields = tuple(map(self._field, type["fields"]))
            return pa.struct([(field.name, field.type) for field in fields]), fields
        if kind == "array":
            element = part("element")
            return pa.list_(element.type), (element,)
        if kind == "map":
            key, value = part("key"), part("value")
            return pa.map_(key.type, value.type), (key, value)
        if kind == "udt":
            return self._type(type["sqlType"], name)
        if match := _DECIMAL.fullmatch(kind):
            return pa.decimal128(int(match[1]), int(match[2])), ()
        if kind not in _TYPES:
            raise ChangeSetError(f"its column {name!r} has the type {kind}", _OTHER_ENGINE)
        return _TYPES[kind], ()


def _marks(columns: Iterable[Column], path: str) -> Iterator[str]:
    """A text for each column and field, which goes when it is dropped, renamed or replaced."""
    for column in columns:
        yield f"{path}{column.name}={column.physical_name}"
        yield from _marks(column.children, f"{path}{column.name}.")
