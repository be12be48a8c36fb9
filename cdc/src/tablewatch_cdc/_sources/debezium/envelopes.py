"""Debezium's records as Kafka Connect's JSON converter writes them, and their place in the log."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from tablewatch_cdc._model.feeds import LOG_POSITION, SOURCE_TIME
from tablewatch_cdc._model.schemas import STREAMED
from tablewatch_cdc._model.types import INSTANT
from tablewatch_cdc._sources.content import InputFile

NULL = Raw(b"null")
_CHANGES = frozenset("cudrt")
_RAW = "Give Debezium's records as they are, one JSON value a line, with no transformation."
# A schema change, the start or end of a transaction, and a heartbeat.
_OTHER_RECORDS = ({"ddl"}, {"status", "id", "event_count"})
_FIELDS = msgspec.json.Decoder(dict[str, Raw])


class Origin(msgspec.Struct, gc=False):
    """A record's `source`. Other connectors use some of these names for other types."""

    name: str | None = None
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


_RECORD = msgspec.json.Decoder(Record | None)


def changes(file: InputFile, first: int, lines: list[bytes]) -> list[Record]:
    """Those that change rows, each with its wrapper's schema. Tombstones say nothing more."""
    found, decode = [], _RECORD.decode
    for line, text in enumerate(lines, first):
        try:
            record = decode(text)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            if not text.strip():
                continue
            raise file.refusal(f"it is no Debezium record ({error})", _RAW, line) from None
        if record and record.payload is not msgspec.UNSET:
            schema, record = record.schema, record.payload
            if record:
                record.schema = schema
        if record is None:
            continue
        if record.op in _CHANGES and record.source:
            record.line = line
            found.append(record)
        elif record.op != "m" and not _is_other(text):
            column = "source" if record.op in _CHANGES else "op"
            fault = f"is {record.op!r}" if column == "op" and record.op else "is missing"
            raise file.refusal(f"it {fault}, so this is no Debezium change", _RAW, line, column)
    return found


def fields(text: bytes) -> dict[str, Raw]:
    """All that a record has, within its wrapper."""
    found = _FIELDS.decode(text)
    return _FIELDS.decode(found["payload"]) if "payload" in found else found


def log_columns(file: InputFile, records: list[Record]) -> dict[str, pa.Array]:
    """When each change was made, and the numbers by which the database's log orders it."""
    sources: list[Any] = [record.source for record in records]

    def column(name: str, convert: Callable[[list[Any]], pa.Array]) -> pa.Array:
        try:
            if not (values := convert(sources)).null_count:
                return values
        except (pa.ArrowException, OverflowError, TypeError):
            pass
        for record in records:
            try:
                convert([record.source])[0].as_py().bit_length()
            except (pa.ArrowException, OverflowError, TypeError, AttributeError):
                break
        raise file.refusal(
            "it is missing or no number, so the change cannot be placed in the database's log",
            "The logs of PostgreSQL, MySQL and MariaDB are known. For another, name the order: "
            "--sequence-by source.ts_ms --tiebreak source.FIELD.",
            record.line,
            f"source.{name}",
        )

    if sources[0].file is None:
        major, minor = column("lsn", _commit_order), column("lsn", _lsn)
    else:
        major = column("pos", _binlog_position)
        minor = column("row", lambda some: _integers([each.row or 0 for each in some]))
    return {
        SOURCE_TIME: column("ts_ms", _microseconds).cast(INSTANT),
        **dict(zip(LOG_POSITION, (major, minor), strict=True)),
        STREAMED: pa.array([record.op != "r" for record in records]),
    }


def _is_other(text: bytes) -> bool:
    names = set(fields(text))
    return "op" not in names and (names == {"ts_ms"} or any(map(names.issuperset, _OTHER_RECORDS)))


def _integers(values: list[Any]) -> pa.Array:
    return pa.array(values, pa.int64())


def _microseconds(sources: list[Any]) -> pa.Array:
    return _integers([each.ts_us or each.ts_ms * 1000 for each in sources])


def _lsn(sources: list[Any]) -> pa.Array:
    """A read of an incremental snapshot has it only in `sequence`."""
    own = _integers([each.lsn for each in sources])
    return pc.coalesce(own, _of_sequence(sources, r'(?P<n>\d+)"?\]')) if own.null_count else own


def _commit_order(sources: list[Any]) -> pa.Array:
    """Transactions interleave in the log, and take effect in the order of their commits.

    `sequence` starts with the end of the commit before the record's own, which is beyond all that
    was committed earlier. It is null in a connector's first transaction.
    """
    lsn = _lsn(sources)
    earlier = pc.fill_null(_of_sequence(sources, r'^\["?(?P<n>\d+)'), 0)
    return pc.max_element_wise(lsn, earlier, skip_nulls=False)


def _of_sequence(sources: list[Any], pattern: str) -> pa.Array:
    texts = pa.array([each.sequence for each in sources], pa.string())
    return pc.extract_regex(texts, pattern).flatten()[0].cast(pa.int64())


def _binlog_position(sources: list[Any]) -> pa.Array:
    """Files count by their number, since `binlog.1000000` follows `binlog.999999`.

    A read of an incremental snapshot may name no file, and then comes before every change.
    """
    names = pa.array([each.file if each.file != "" else "0" for each in sources], pa.string())
    numbers = pc.extract_regex(names, r"(?P<n>\d+)$").flatten()[0].cast(pa.int64())
    offsets = _integers([each.pos for each in sources])
    return pc.add_checked(pc.multiply_checked(numbers, 1 << 36), offsets)
