"""Finds the rows that do not cancel: with Arrow in memory, or with DuckDB where they may not fit.

Both take batches of comparable columns, `side` (1 or -1) and `row`, which numbers the removed
rows and then the added ones. Both give, ordered by `row`, one row of each distinct value whose
sides do not balance, with `copies` (the excess) and `paired` (it is half of an update).
"""

from __future__ import annotations

import os
from collections.abc import Generator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

_DUCKDB_MEMORY = "400MB"
# Each thread needs its own share of that memory.
_DUCKDB_THREADS = 2
_LONG_BYTES = 128


def in_memory(rows: pa.Table, columns: Sequence[str], key: Sequence[str]) -> pa.RecordBatch:
    left = _by_joining(rows, columns, key)
    if left is None:
        left = _by_grouping(rows, columns, key)
    row, copies = left["row"], pc.abs(left["side"].cast(pa.int64()))
    paired = pa.repeat(False, len(left))
    if key:
        totals = [("side", "sum"), ("copies", "sum"), ("row", "min"), ("row", "max")]
        keys = (
            left.append_column("copies", copies).group_by(key, use_threads=False).aggregate(totals)
        )
        pairs = keys.filter(pc.and_(pc.equal(keys["side_sum"], 0), pc.equal(keys["copies_sum"], 2)))
        paired = pc.or_(pc.is_in(row, pairs["row_min"]), pc.is_in(row, pairs["row_max"]))
    found = pa.table({"row": row, "copies": copies, "paired": paired})
    return pa.record_batch([each.combine_chunks() for each in found.columns], found.column_names)


def _by_grouping(rows: pa.Table, columns: Sequence[str], key: Sequence[str]) -> pa.Table:
    """The key, `row` and `side` of what is left; `side` is summed over equal rows."""
    totals = [("side", "sum"), ("row", "min"), ("row", "max")]
    groups = rows.group_by(columns, use_threads=False).aggregate(totals)
    groups = groups.select([*key, "side_sum", "row_min", "row_max"])
    groups = groups.filter(pc.not_equal(groups["side_sum"], 0))
    row = pc.if_else(pc.less(groups["side_sum"], 0), groups["row_min"], groups["row_max"])
    left = groups.select(key).append_column("row", row).append_column("side", groups["side_sum"])
    return left.sort_by("row")


def _by_joining(rows: pa.Table, columns: Sequence[str], key: Sequence[str]) -> pa.Table | None:
    """The same, several times faster, if the key or first column tells the removed rows apart.

    An added row can then cancel only the one that shares that value, so no whole row is hashed.
    """
    count = pc.index(rows["side"], 1).as_py()
    old, new = rows[:count], rows[count:]
    ids = rows[key[0] if len(key) == 1 else columns[0]].combine_chunks()
    # Codes are given out in order, so a removed row's is its number unless a value repeats.
    codes = ids.dictionary_encode(null_encoding="encode").indices
    if codes[count - 1].as_py() != count - 1:
        return None
    same = pc.less(codes[count:], count)
    partners = pc.if_else(same, codes[count:], 0)
    # Numbers are the cheapest to compare, and may leave nothing to compare further.
    for name in sorted(columns, key=lambda name: not pa.types.is_integer(rows[name].type)):
        if same.true_count:
            before, after = old[name].take(partners), new[name]
            equal = pc.coalesce(pc.equal(before, after), pc.and_(before.is_null(), after.is_null()))
            same = pc.and_(same, equal).combine_chunks()
    rows = rows.select([*key, "row", "side"])
    if not same.true_count:
        return rows
    gone = pc.is_in(codes[:count], partners.filter(same))
    if gone.true_count != same.true_count:  # One removed row cannot cancel two added ones.
        return None
    return rows.filter(pc.invert(pa.concat_arrays([gone, same])))


def on_disk(
    rows: pa.RecordBatchReader, columns: Sequence[str], key: Sequence[str], folder: str
) -> Generator[pa.RecordBatch, None, None]:
    import duckdb

    paired = "false"
    if key:
        same_key = f"OVER (PARTITION BY {', '.join(key)})"
        paired = f"sum(excess) {same_key} = 0 AND sum(abs(excess)) {same_key} = 2"
    query = f"""
        SELECT chosen AS "row", abs(excess) AS copies, {paired} AS paired
        FROM (
            SELECT {"".join(f"{each}, " for each in key)} sum(side)::BIGINT AS excess,
                CASE WHEN sum(side) < 0 THEN min("row") ELSE max("row") END AS chosen
            FROM (SELECT {", ".join(map(_shortened, rows.schema))} FROM changed)
            GROUP BY {", ".join(columns)} HAVING sum(side) <> 0
        )
        ORDER BY chosen
    """
    config: dict[str, str | bool | int | float | list[str]] = {
        "memory_limit": _DUCKDB_MEMORY,
        "threads": _DUCKDB_THREADS,
        "temp_directory": os.path.join(folder, "duckdb"),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    with duckdb.connect(config=config) as db:
        db.execute("SET enable_progress_bar = false")
        db.register("changed", _Stream(rows))
        yield from pa.RecordBatchReader.from_stream(db.sql(query))


def _shortened(column: pa.Field) -> str:
    """DuckDB cannot spill groups of huge values, so a long one is compared by its SHA-256."""
    name = f'"{column.name}"'
    if column.type != pa.binary():
        return name
    # The padding gives a digest a length that no value standing for itself has.
    digest = f"rpad(sha256({name}), {_LONG_BYTES}, ' ')::BLOB"
    return f"CASE WHEN octet_length({name}) < {_LONG_BYTES} THEN {name} ELSE {digest} END AS {name}"


class _Stream:
    """DuckDB reads a pyarrow reader through a scanner that runs ahead without limit."""

    def __init__(self, rows: pa.RecordBatchReader) -> None:
        self._rows = rows

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._rows.__arrow_c_stream__(requested_schema)
