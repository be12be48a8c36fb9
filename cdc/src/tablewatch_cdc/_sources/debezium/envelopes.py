"""Debezium's records as Kafka Connect's JSON converter writes them, read one at a time."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

import msgspec
import pyarrow as pa
from msgspec import Raw

from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._sources.content import InputFile

#: The fields of `source` that name a record's table, and those that place it in the log.
TABLE = pa.struct(dict.fromkeys(["db", "schema", "table"], pa.string()))
PLACE = pa.struct(
    dict.fromkeys(["ts_ms", "ts_us", "lsn", "pos", "row"], pa.int64())
    | dict.fromkeys(["sequence", "file"], pa.string())
)
NULL = Raw(b"null")
OPERATIONS = frozenset("cudrt")
_RAW = "Give Debezium's records as they are, one JSON value a line, with no transformation."
# A schema change, the start or end of a transaction, and a heartbeat.
_OTHER_RECORDS = ({"ddl"}, {"status", "id", "event_count"})
_FIELDS = msgspec.json.Decoder(dict[str, Raw])


class Origin(msgspec.Struct, gc=False):
    """A record's `source`. Other connectors use some of these names for other types."""

    db: str | None = None
    schema: str | None = None
    table: str | None = None
    ts_ms: int | None = None
    ts_us: int | None = None
    lsn: int | str | None = None
    sequence: int | str | None = None
    file: str | None = None
    pos: int | str | None = None
    row: int | None = None


class Record(msgspec.Struct, gc=False):
    op: str | None = None
    before: Raw = NULL
    after: Raw = NULL
    source: Origin | None = None
    #: The wrapper has only these two.
    schema: Raw = NULL
    payload: Record | msgspec.UnsetType | None = msgspec.UNSET
    #: Not read, but set here.
    line: int = msgspec.field(default=0, name="__tw_line")


@dataclass(frozen=True)
class Changes:
    """Records of one schema as columns, with values as JSON has them."""

    lines: pa.Array
    operations: pa.Array
    source: dict[str, pa.Array]
    #: A delete's `before`, and any other record's `after`.
    row: dict[str, pa.Array]
    #: The columns of `before` that the key comes from.
    old_key: dict[str, pa.Array]


_RECORD = msgspec.json.Decoder(Record | None)


def changes(file: InputFile, lines: Iterable[tuple[int, bytes]]) -> list[Record]:
    """Those that change rows, each with its wrapper's schema. Tombstones say nothing more."""
    found, decode, unset = [], _RECORD.decode, msgspec.UNSET
    for line, text in lines:
        try:
            record = decode(text)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            if not text.strip():
                continue
            raise file.refusal(f"it is no Debezium record ({error})", _RAW, line) from None
        if record and record.payload is not unset:
            schema, record = record.schema, record.payload
            if record:
                record.schema = schema
        if record is None:
            continue
        if record.op in OPERATIONS and record.source:
            record.line = line
            found.append(record)
        elif record.op != "m" and not _is_other(text):
            column = "source" if record.op in OPERATIONS else "op"
            fault = f"is {record.op!r}" if column == "op" and record.op else "is missing"
            raise file.refusal(f"it {fault}, so this is no Debezium change", _RAW, line, column)
    return found


def fields(text: bytes) -> dict[str, Raw]:
    """All that a record has, within its wrapper."""
    found = _FIELDS.decode(text)
    return _FIELDS.decode(found["payload"]) if "payload" in found else found


def origins(file: InputFile, records: list[Record], schema: pa.StructType) -> dict[str, pa.Array]:
    """Some fields of each record's `source`."""
    found, sources = {}, [record.source for record in records]
    for field in schema:
        values = list(map(attrgetter(field.name), sources))
        try:
            found[field.name] = pa.array(values, field.type)
        except (pa.ArrowException, OverflowError):
            for record, value in zip(records, values, strict=True):
                try:
                    pa.scalar(value, field.type)
                except (pa.ArrowException, OverflowError):
                    raise misplaced(file, record.line, field.name) from None
            raise
    return found


def misplaced(file: InputFile, line: int, field: str) -> RefusedError:
    return file.refusal(
        "it is missing or does not say where the change is in the database's log",
        "The logs of PostgreSQL, MySQL and MariaDB are known. For another, name the order: "
        "--sequence-by source.ts_ms --tiebreak source.FIELD.",
        line,
        f"source.{field}",
    )


def _is_other(text: bytes) -> bool:
    names = set(fields(text))
    return "op" not in names and (names == {"ts_ms"} or any(map(names.issuperset, _OTHER_RECORDS)))
