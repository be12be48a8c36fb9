"""The values of partition columns, from the name of a partition's folder."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import date
from typing import Any
from urllib.parse import unquote

from tablewatch_hudi._changes.columns import partition_fields

# Other key generators, such as those that format a time, lose part of the value.
_VERBATIM = re.compile(r"(.*\.)?(simple|complex)_?(avro)?(keygenerator)?", re.IGNORECASE)
_BLANK = "__HIVE_DEFAULT_PARTITION__"


def candidates(
    path: str, properties: dict[str, str], types: Mapping[str, Any]
) -> dict[str, list[Any]] | None:
    """For each partition column, the values that the folder's rows can have; None if unknown."""
    if not path:
        return {}

    def setting(name: str) -> bool:
        return properties.get(f"hoodie.datasource.write.{name}", "").lower() == "true"

    generator = properties.get("hoodie.table.keygenerator.class") or properties.get(
        "hoodie.table.keygenerator.type", ""
    )
    fields = partition_fields(properties)
    parts = [path] if len(fields) == 1 else path.split("/")
    if len(parts) != len(fields) or setting("slash.separated.date.partitioning"):
        return None
    # Before table version 5, the folder of blank values could be called "default".
    is_old = int(properties.get("hoodie.table.version", "0")) < 5
    values = {}
    for field, part in zip(fields, parts, strict=True):
        name, _, kind = field.partition(":")
        if not _VERBATIM.fullmatch(kind or generator):
            return None
        # Flink's tables, and old ones, do not record the style.
        if properties.get("hoodie.datasource.write.hive_style_partitioning") != "false":
            part = part.removeprefix(f"{name}=")
        part = unquote(part) if setting("partitionpath.urlencode") else part
        blank = [None, ""] if types.get(name) == "string" else [None]
        try:
            values[name] = blank if part == _BLANK else [_value(part, types.get(name))]
        except ValueError:
            return None
        values[name] += blank if is_old and part == "default" else []
    return values


def _value(text: str, type: Any) -> Any:
    if type == "string":
        return text
    if type in ("int", "long"):
        return int(text)
    if type == "boolean" and text in ("true", "false"):
        return text == "true"
    if type == "date" and "-" in text:
        return date.fromisoformat(text).isoformat()
    raise ValueError(text)
