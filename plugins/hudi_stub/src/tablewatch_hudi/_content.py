"""What a completed instant's file holds: JSON up to table version 6, Avro from 8."""

from __future__ import annotations

import io
from codecs import BOM_UTF8
from typing import Any

import msgspec

from tablewatch import TableError
from tablewatch.plugin import Storage, describe_error
from tablewatch_hudi._timeline import Instant

#: About 300,000 files in one commit.
MAX_BYTES = 256 << 20
# Hudi's largest schema has a few dozen.
_MAX_AVRO_TYPES = 500


class Content(msgspec.Struct, rename="camel"):
    operation_type: str | None = None
    compacted: bool | None = None
    partition_to_write_stats: dict[str, list[_Unread] | None] | None = None
    partition_to_replace_file_ids: dict[str, list[str] | None] | None = None
    extra_metadata: dict[str, str | None] | None = None
    #: The times that a rollback undid, and those that a restore did.
    commits_rollback: list[str] | None = None
    instants_to_rollback: list[str] | None = None

    @property
    def undone(self) -> list[str]:
        return self.commits_rollback or self.instants_to_rollback or []


class _Unread(msgspec.Struct, gc=False):
    pass


def read_content(storage: Storage, instant: Instant) -> Content:
    name = instant.file.name
    if instant.file.size > MAX_BYTES:
        raise TableError(
            f"the instant {name} is over the limit of {MAX_BYTES >> 20} MiB",
            "Write fewer files in one commit.",
        )
    try:
        content = storage.read(instant.path).removeprefix(BOM_UTF8)
    except FileNotFoundError:
        raise TableError(f"the instant {name} went while it was read", "Poll again.") from None
    try:
        if content.startswith(b"Obj\x01"):
            return msgspec.convert(_avro_record(content), Content)
        # Hudi itself accepts an empty file.
        return msgspec.json.decode(content or b"{}", type=Content)
    except Exception as error:  # fastavro raises whatever the damage leads to.
        raise TableError(
            f"the instant {name} is damaged: {describe_error(error)}",
            "If it is being written, poll again; otherwise restore it.",
        ) from None


def _avro_record(content: bytes) -> Any:
    import fastavro

    reader = fastavro.reader(io.BytesIO(content))
    # Uncompressed, and with no type that is empty or holds itself, a file's size bounds its cost.
    if reader.codec != "null":
        raise ValueError("it is compressed, which Hudi's are not")
    _check_schema(reader.writer_schema, (), [])
    return next(reader)


def _check_schema(schema: Any, within: tuple[str, ...], seen: list[Any]) -> None:
    seen.append(schema)
    if len(seen) > _MAX_AVRO_TYPES:
        raise ValueError(f"its schema has over {_MAX_AVRO_TYPES} types")
    if isinstance(schema, list):
        inner = [each for each in schema if each != "null"]
    elif not isinstance(schema, dict):
        if schema == "null" or schema in within:
            raise ValueError("its schema has a type that is empty or holds itself")
        inner = []
    elif "fields" in schema:
        within += (schema["name"],)
        inner = [field["type"] for field in schema["fields"]] or ["null"]
    else:
        inner = [schema[key] for key in ("type", "items", "values") if key in schema]
        inner += ["null"] if schema.get("size", 1) < 1 else []
    for each in inner:
        _check_schema(each, within, seen)
