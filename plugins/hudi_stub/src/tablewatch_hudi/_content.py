"""What a completed instant's file holds: JSON up to table version 6, Avro from 8."""

from __future__ import annotations

import io
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import msgspec

from tablewatch import TableError
from tablewatch.plugin import Storage, describe_error
from tablewatch_hudi._timeline import Instant, Timeline

#: About 300,000 files in one commit.
MAX_BYTES = 256 << 20
# Hudi's largest schema has a few dozen.
_MAX_AVRO_TYPES = 500
_SERVICES = {"COMPACT": "compaction", "LOG_COMPACT": "log compaction", "CLUSTER": "clustering"}


class Stat(msgspec.Struct, rename="camel", gc=False):
    """What an instant wrote to one file."""

    path: str | None = None
    #: For a base file, the time of the one that it follows, or "null".
    prev_commit: str | None = None
    num_writes: int | None = None
    num_inserts: int | None = None
    num_deletes: int | None = None

    @property
    def is_log(self) -> bool:
        return (self.path or "").rpartition("/")[2].startswith(".")

    @property
    def follows(self) -> str | None:
        return None if self.is_log or self.prev_commit == "null" else self.prev_commit


class _Doomed(msgspec.Struct, rename="camel", gc=False):
    file_path: str | None = None


class Content(msgspec.Struct, rename="camel"):
    operation_type: str | None = None
    compacted: bool | None = None
    partition_to_write_stats: dict[str, list[Stat] | None] | None = None
    partition_to_replace_file_ids: dict[str, list[str] | None] | None = None
    extra_metadata: dict[str, str | None] | None = None
    #: The times that a rollback undid, and those that a restore did.
    commits_rollback: list[str] | None = None
    instants_to_rollback: list[str] | None = None
    #: In a clean's plan, by partition.
    file_paths_to_be_deleted_per_partition: dict[str, list[_Doomed]] | None = None
    #: Not in the file: another write completed while this one ran.
    overlapped: bool = False

    @property
    def undone(self) -> list[str]:
        return self.commits_rollback or self.instants_to_rollback or []

    @property
    def service(self) -> str | None:
        """The name of the service, if this is one that rewrites files and changes no row."""
        return "compaction" if self.compacted else _SERVICES.get(self.operation_type or "")

    @property
    def written(self) -> list[Stat]:
        return [
            stat for each in (self.partition_to_write_stats or {}).values() for stat in each or ()
        ]

    @property
    def replaced(self) -> list[tuple[str, str]]:
        """The partition and id of each file group that it ended."""
        lists = self.partition_to_replace_file_ids or {}
        return [(partition, id) for partition, ids in lists.items() for id in ids or ()]

    @property
    def net_rows(self) -> int | None:
        """Rows after less rows before, where the counts prove it."""
        if self.service:
            return 0
        return None if self.replaced else total(map(self.net_rows_of, self.written))

    def net_rows_of(self, stat: Stat) -> int | None:
        if self.service:
            return 0
        if not stat.is_log and not stat.follows:
            return stat.num_writes
        if stat.num_inserts is None or stat.num_deletes is None:
            return None
        # A delete is counted even if it finds no row, and an update in a log may bring a deleted
        # row back. Neither is so if it is "prepped": made from the rows that a query just found.
        prepped = (self.operation_type or "").endswith("_PREPPED")
        if stat.is_log:
            is_sure = prepped and not (stat.num_inserts or self.overlapped)
        else:
            is_sure = prepped or not stat.num_deletes
        return stat.num_inserts - stat.num_deletes if is_sure else None

    def file_counts(self, action: str) -> tuple[int | None, int | None]:
        """How many files it wrote and how many groups it replaced; None where it does not say."""
        replaced = self.partition_to_replace_file_ids
        if action != "replacecommit":  # No other action has the list.
            replaced = replaced or {}
        return _count(self.partition_to_write_stats), _count(replaced)


def total(counts: Iterable[int | None]) -> int | None:
    """Unknown if any of them is."""
    counts = list(counts)
    return None if None in counts else sum(filter(None, counts))


def _count(files: Mapping[str, Sized | None] | None) -> int | None:
    """None unless every partition has its list."""
    if files is None or None in files.values():
        return None
    return sum(len(each or ()) for each in files.values())


def read_content(storage: Storage, timeline: Timeline, instant: Instant) -> Content:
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
            found = msgspec.convert(_avro_record(content), Content)
        else:  # Hudi itself accepts an empty file.
            found = msgspec.json.decode(content or b"{}", type=Content)
    except Exception as error:  # fastavro raises whatever the damage leads to.
        raise TableError(
            f"the instant {name} is damaged: {describe_error(error)}",
            "If it is being written, poll again; otherwise restore it.",
        ) from None
    found.compacted = found.compacted or timeline.requested.get(instant.time) == "compaction"
    found.overlapped = any(
        instant.time < each.completed < instant.completed and not each.is_service
        for each in timeline.completed
    )
    return found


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
