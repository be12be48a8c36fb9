"""The part of a table's metadata that says how its rows are stored."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec

from tablewatch import ChangeSetError
from tablewatch_iceberg._metadata.document import DamagedError, Document

#: A field as the metadata has it: id, name, type and perhaps initial-default.
Field = dict[str, Any]

_CHECK = "Check the table with its own engine."


class SnapshotFiles(msgspec.Struct, rename="kebab", gc=False):
    snapshot_id: int
    schema_id: int | None = None
    manifest_list: str | None = None
    #: The first format version may list them here instead.
    manifests: list[str] | None = None
    key_id: str | None = None


class _Schema(msgspec.Struct, rename="kebab"):
    fields: list[dict[str, Any]]
    schema_id: int = 0


class _Spec(msgspec.Struct, rename="kebab"):
    fields: list[dict[str, Any]]
    spec_id: int = 0


class _Metadata(msgspec.Struct, rename="kebab"):
    location: str
    schemas: list[_Schema] | None = None
    current_schema_id: int | None = None
    partition_specs: list[_Spec] | None = None
    properties: dict[str, Any] | None = None
    snapshots: list[SnapshotFiles] | None = None
    # The first format version may have only these.
    schema: _Schema | None = None
    partition_spec: list[dict[str, Any]] | None = None


def children(type: Any) -> list[Field]:
    """The fields of a nested type; none for a primitive."""
    if isinstance(type, str):
        return []
    if type["type"] == "struct":
        return list(type["fields"])
    names = ["element"] if type["type"] == "list" else ["key", "value"]
    return [{"id": type[f"{name}-id"], "name": name, "type": type[name]} for name in names]


def column_marks(columns: Sequence[Field]) -> list[str]:
    """A mark for each field, and one for those whose default gives older rows a value."""

    def walk(fields: Sequence[Field]) -> Iterator[Field]:
        for field in fields:
            yield field
            yield from walk(children(field["type"]))

    found = list(walk(columns))
    defaulted = sorted(field["id"] for field in found if field.get("initial-default") is not None)
    return [*(f"{field['name']}={field['id']}" for field in found), f"defaults={defaulted}"]


class Spec:
    """A partition spec."""

    def __init__(self, fields: Sequence[Field], definition: TableDefinition) -> None:
        self.fields = fields
        #: Equality deletes in such a spec apply to the whole table.
        self.is_unpartitioned = all(field["transform"] == "void" for field in fields)
        #: Which partition value a column equals, by the column's id.
        self.identities: dict[int, int] = {}
        #: The id of each field's source column, and its type if any schema has it.
        self.sources: list[tuple[int, Any]] = []
        for index, field in enumerate(fields):
            source = field.get("source-id") or field["source-ids"][0]
            if field["transform"] == "identity":
                self.identities[source] = index
            self.sources.append((source, definition.type_of(source)))

    def stored_names(self, stored: Sequence[Field]) -> list[str | None]:
        """The name of each partition field in a manifest whose partitions have these fields."""
        by_id = {field.get("field-id"): field["name"] for field in stored}
        names = [by_id.get(field.get("field-id", -1)) for field in self.fields]
        if None in names and len(stored) == len(names):
            # The first format version left partition field ids to each writer.
            return [field["name"] for field in stored]
        if None in names and not self.is_unpartitioned:
            raise ChangeSetError("a manifest does not match its partition spec", _CHECK)
        return names

    def comparable(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """Partition values that are equal exactly when Iceberg takes them to be.

        A decimal, whose width grows with its precision, becomes its unscaled value. NaN, the
        infinities and the two zeros become their text. Both kinds are wrapped in a tuple, which
        keeps them from being compared with a manifest's bounds.
        """
        comparable = []
        for index, value in enumerate(values):
            if isinstance(value, bytes) and str(self.sources[index][1]).startswith("decimal"):
                value = (int.from_bytes(value, signed=True),)
            elif isinstance(value, float) and (not math.isfinite(value) or value == 0):
                value = (repr(value),)
            comparable.append(value)
        return tuple(comparable)


class TableDefinition:
    def __init__(self, document: Document) -> None:
        try:
            self._metadata = metadata = msgspec.json.decode(document.content, type=_Metadata)
        except msgspec.DecodeError as error:
            raise DamagedError(document.location, error) from None
        self.location = metadata.location
        self.snapshots = {each.snapshot_id: each for each in metadata.snapshots or ()}
        schemas = metadata.schemas or filter(None, [metadata.schema])
        self._schemas = {schema.schema_id: schema.fields for schema in schemas}
        fallback = metadata.schema.schema_id if metadata.schema else 0
        current = metadata.current_schema_id
        self._current_id = fallback if current is None else current
        self._specs: dict[int, Spec] = {}

    def columns(self, schema_id: int | None = None) -> list[Field]:
        """A schema's columns; by default, the current one's."""
        schema_id = self._current_id if schema_id is None else schema_id
        if schema_id not in self._schemas:
            raise ChangeSetError(f"its metadata lacks schema {schema_id}", _CHECK)
        return list(self._schemas[schema_id])

    def knows_columns(self, snapshot_id: int) -> bool:
        """Old writers did not note a snapshot's schema."""
        return self.snapshots[snapshot_id].schema_id in self._schemas or len(self._schemas) == 1

    def spec(self, spec_id: int) -> Spec:
        if spec_id not in self._specs:
            stored = self._metadata.partition_specs or [_Spec(self._metadata.partition_spec or [])]
            found = [spec.fields for spec in stored if spec.spec_id == spec_id]
            if not found:
                raise ChangeSetError(f"its metadata lacks partition spec {spec_id}", _CHECK)
            self._specs[spec_id] = Spec(found[0], self)
        return self._specs[spec_id]

    def type_of(self, field_id: int) -> Any:
        return self._paths[field_id][-1]["type"] if field_id in self._paths else None

    def path_to(self, field_id: int) -> list[Field]:
        """The structs that lead to a field, then the field, in the newest schema that has it."""
        if field_id not in self._paths:
            raise ChangeSetError(
                f"its equality deletes use field {field_id}, which is in none of its schemas",
                "Compact the table with its own engine.",
            )
        return self._paths[field_id]

    @cached_property
    def name_mapping(self) -> list[Any] | None:
        """Gives ids to the columns of files that were imported without any."""
        text = (self._metadata.properties or {}).get("schema.name-mapping.default")
        return msgspec.json.decode(text, type=list[Any]) if text else None

    @cached_property
    def _paths(self) -> dict[int, list[Field]]:
        schemas = map(self.columns, [*sorted(self._schemas), self._current_id])
        return {path[-1]["id"]: path for fields in schemas for path in _walk(fields, [])}


def _walk(fields: Sequence[Field], parents: list[Field]) -> Iterator[list[Field]]:
    for field in fields:
        yield [*parents, field]
        if isinstance(field["type"], Mapping) and field["type"]["type"] == "struct":
            yield from _walk(field["type"]["fields"], [*parents, field])
