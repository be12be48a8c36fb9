"""A table's columns at a version, from the Avro schema that its writes record."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from tablewatch_hudi._changes.line import Line

#: Hudi adds these to every file.
META = (
    "_hoodie_commit_time",
    "_hoodie_commit_seqno",
    "_hoodie_record_key",
    "_hoodie_partition_path",
    "_hoodie_file_name",
)
_NOT_THE_TABLES = (*META, "_hoodie_operation")
_DROPS_PARTITIONS = "hoodie.datasource.write.drop.partition.columns"


class Columns(NamedTuple):
    #: Each column's type by its name, as `_plain` spells it.
    types: dict[str, Any]
    #: With schema on read, the id of each column and nested field, by its dotted name.
    ids: dict[str, int] = {}  # noqa: RUF012


def columns_at(line: Line, count: int) -> Columns | None:
    """The columns after `count` writes, or None if the timeline has no schema."""
    properties = line.timeline.properties
    created = _types(properties.get("hoodie.table.create.schema"))
    found = None
    for instant in reversed(line.instants[:count]):
        content = line.read(instant)
        extra = content.extra_metadata or {}
        # A service may record the schema from before it started, so it is only a last resort.
        if not (found and content.service) and (types := _types(extra.get("schema"))):
            found = Columns(
                types, field_ids(msgspec.json.decode(extra.get("latest_schema") or "{}"))
            )
            if not content.service:
                break
    if not (found := found or (Columns(created) if created else None)):
        return None
    for name in dropped_columns(properties):
        found.types.setdefault(name, created.get(name, "string"))
    return found


def partition_fields(properties: dict[str, str]) -> list[str]:
    """Their names, each with a custom key generator's `:TYPE` if it has one."""
    fields = properties.get("hoodie.table.partition.fields", "").split(",")
    return [each.strip() for each in fields if each.strip()]


def dropped_columns(properties: dict[str, str]) -> list[str]:
    """The columns whose values are only in the names of folders."""
    dropped = properties.get(_DROPS_PARTITIONS, "").lower() == "true"
    return [each.partition(":")[0] for each in partition_fields(properties) if dropped]


def field_ids(schema: Any) -> dict[str, int]:
    """From one of the schemas that schema on read keeps."""

    def walk(type: Any, prefix: str) -> Iterator[tuple[str, int]]:
        if isinstance(type, dict):
            for field in type.get("fields", ()):
                yield prefix + field["name"], field["id"]
                yield from walk(field["type"], f"{prefix}{field['name']}.")
            yield from walk(type.get("element") or type.get("value"), prefix)

    return dict(walk(schema, ""))


def _types(text: str | None) -> dict[str, Any]:
    schema = msgspec.json.decode(text or "null")
    if not isinstance(schema, dict) or "fields" not in schema:
        return {}
    fields = _plain(schema, {})[1]
    return {name: type for name, type in fields.items() if name not in _NOT_THE_TABLES}


def _plain(type: Any, named: dict[str, Any]) -> Any:
    """A type without what does not bear on its values: names, docs, defaults and nullability.

    It is a name such as "long" or "date", or a list that starts with "decimal", "fixed", "array",
    "map", "record" or "union".
    """
    if isinstance(type, list):
        members = [_plain(each, named) for each in type if each != "null"]
        return ["union", members] if members[1:] else members[0] if members else "null"
    if isinstance(type, str):
        return named.get(type) or named.get(type.rpartition(".")[2], type)
    kind, logical = type["type"], type.get("logicalType", "")
    plain: Any
    if logical == "decimal":
        plain = [logical, type["precision"], type.get("scale", 0)]
    elif logical.startswith(("date", "time", "local-time")) and kind in ("int", "long"):
        plain = logical
    elif kind == "record":
        plain = [kind, {each["name"]: _plain(each["type"], named) for each in type["fields"]}]
    elif kind in ("array", "map"):
        plain = [kind, _plain(type["items" if kind == "array" else "values"], named)]
    elif kind == "fixed":
        plain = [kind, type["size"]]
    else:
        plain = "string" if kind == "enum" else _plain(kind, named)
    if name := type.get("name"):
        named[name.rpartition(".")[2]] = named[f"{type.get('namespace', '')}.{name}"] = plain
    return plain
