"""When a change was made, and the numbers by which the database's log orders it."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch_cdc._model.feeds import LOG_POSITION, OPENING, SOURCE_TIME, STREAMED
from tablewatch_cdc._model.types import INSTANT
from tablewatch_cdc._sources.content import InputFile
from tablewatch_cdc._sources.debezium.envelopes import Changes, misplaced

# The number of a binlog file takes the bits above these.
_OFFSET_BITS = 36


def log_columns(file: InputFile, changes: Changes) -> dict[str, pa.Array]:
    source, is_streamed = changes.source, pc.not_equal(changes.operations, "r")

    def present(values: pa.Array, field: str, limit: int = 2**63 - 1) -> pa.Array:
        fits = pc.fill_null(pc.and_(pc.greater(values, -limit), pc.less(values, limit)), False)
        if fits.false_count:
            raise misplaced(file, changes.lines[pc.index(fits, False).as_py()].as_py(), field)
        return values

    if source["file"].null_count == len(changes.lines):
        # Transactions interleave in PostgreSQL's log, and take effect in the order of their
        # commits. `sequence` starts with the end of the commit before the record's own, which is
        # beyond all that was committed earlier. It is null in a connector's first transaction.
        earlier = _number(source["sequence"], r'^\["?(?P<n>\d{1,18})\D')
        minor = source["lsn"]
        if minor.null_count:  # A read of an incremental snapshot has it only in `sequence`.
            minor = pc.coalesce(minor, _number(source["sequence"], r'\D(?P<n>\d{1,18})"?\]'))
        major = pc.max_element_wise(present(minor, "lsn"), earlier)
        is_opening = pc.and_(is_streamed, pc.and_(earlier.is_null(), source["sequence"].is_valid()))
    else:
        # binlog.1000000 follows binlog.999999. A read of an incremental snapshot may name no
        # file, and then comes before every change.
        names = pc.if_else(pc.equal(source["file"], ""), "0", source["file"])
        files = present(_number(names, r"(?P<n>\d{1,18})$"), "file", 1 << 63 - _OFFSET_BITS)
        offsets = present(source["pos"], "pos", 1 << _OFFSET_BITS)
        major = pc.add(pc.shift_left(files, _OFFSET_BITS), offsets)
        minor, is_opening = pc.fill_null(source["row"], 0), pa.repeat(False, len(major))
    time = source["ts_us"]
    if time.null_count:
        milliseconds = pc.if_else(time.is_null(), source["ts_ms"], 0)
        time = pc.coalesce(time, pc.multiply(present(milliseconds, "ts_ms", 2**53), 1000))
    position = dict(zip(LOG_POSITION, (major, minor), strict=True))
    return {SOURCE_TIME: time.cast(INSTANT), **position, OPENING: is_opening, STREAMED: is_streamed}


def _number(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.extract_regex(texts, pattern).flatten()[0].cast(pa.int64())
