"""Cancels the rows that were both removed and added, and pairs what is left by key.

Rows wait in a spool while only their numbers are worked out, and are then picked from it. So no
value passes through another engine's types, and each comes out exactly as it went in.
"""

from __future__ import annotations

import os
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch._changes.netting import survivors
from tablewatch._changes.netting.comparable import comparable
from tablewatch._changes.netting.spool import Spool, disk_errors
from tablewatch.rows import Side

# Grouping takes a few times as much again, and more for narrow rows.
IN_MEMORY_BYTES = 64 << 20
IN_MEMORY_ROWS = 1 << 20
_BATCH_ROWS = 1 << 16
_PLAIN = {Side.REMOVED: "delete", Side.ADDED: "insert"}
_PAIRED = {Side.REMOVED: "update_preimage", Side.ADDED: "update_postimage"}

#: Rows, and the change type of each.
Labelled = tuple[pa.RecordBatch, pa.Array]


def label(side: Side, batch: pa.RecordBatch) -> Labelled:
    return batch, pa.repeat(_PLAIN[side], len(batch))


def sides_of(labelled: Iterable[Labelled]) -> Iterator[tuple[Side, pa.RecordBatch]]:
    """Undo the labels of `net` without a key, which gives each batch one side."""
    for rows, types in labelled:
        if len(rows):
            yield Side.ADDED if types[0].as_py() == _PLAIN[Side.ADDED] else Side.REMOVED, rows


def net(
    batches: Iterable[tuple[Side, pa.RecordBatch]], schema: pa.Schema, key: Sequence[int]
) -> Iterator[Labelled]:
    """The multiset difference, removed rows first. `key` holds column numbers."""
    spools = {Side.REMOVED: Spool(schema), Side.ADDED: Spool(schema)}
    with ExitStack() as stack:
        folder = None
        for side, batch in batches:
            spools[side].append(batch)
            if folder is None and _too_large(spools.values()):
                with disk_errors():
                    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tablewatch-"))
                for each, spool in spools.items():
                    spool.move_to(os.path.join(folder, each.name))
                    stack.callback(spool.finish)
        for spool in spools.values():
            spool.finish()
        if not all(spool.rows for spool in spools.values()):
            yield from (label(side, batch) for side, spool in spools.items() for batch in spool)
            return

        # Numbered names suit SQL whatever the table's are, even if they differ only in case.
        columns = [f"c{number}" for number in range(len(schema))]
        key_columns = [columns[number] for number in key]
        numbered = _numbered(spools, columns)
        if folder is None:
            found = [survivors.in_memory(pa.Table.from_batches(numbered), columns, key_columns)]
            yield from _pick(spools, iter(found))
        else:
            shape = next(_numbered(spools, columns)).schema
            stream = pa.RecordBatchReader.from_batches(shape, numbered)
            with closing(survivors.on_disk(stream, columns, key_columns, folder)) as results:
                yield from _pick(spools, results)


def _too_large(spools: Iterable[Spool]) -> bool:
    size, rows = map(sum, zip(*((each.size, each.rows) for each in spools), strict=True))
    return bool(size > IN_MEMORY_BYTES or rows > IN_MEMORY_ROWS)


def _in_turn(spools: dict[Side, Spool]) -> Iterator[tuple[Side, pa.RecordBatch, int]]:
    """Each batch with the number of its first row."""
    first = 0
    for side, spool in spools.items():
        for batch in spool:
            yield side, batch, first
            first += len(batch)


def _numbered(spools: dict[Side, Spool], columns: list[str]) -> Iterator[pa.RecordBatch]:
    for side, batch, first in _in_turn(spools):
        sides = pa.repeat(pa.scalar(int(side), pa.int8()), len(batch))
        numbers = pc.cumulative_sum(pa.repeat(1, len(batch)), start=first - 1)
        arrays = [*map(comparable, batch.columns), sides, numbers]
        yield pa.record_batch(arrays, [*columns, "side", "row"])


def _pick(spools: dict[Side, Spool], found: Iterator[pa.RecordBatch]) -> Iterator[Labelled]:
    """Walk the spools and the survivors side by side; both are in the order of `row`."""
    waiting = next(found, None)
    for side, batch, first in _in_turn(spools):
        while waiting is not None:
            count = bisect_left(waiting["row"], first + len(batch), key=lambda row: row.as_py())
            if count:
                yield from _copies(side, batch, first, waiting.slice(0, count))
            if count < len(waiting):
                waiting = waiting.slice(count)
                break
            waiting = next(found, None)
        else:
            return


def _copies(
    side: Side, batch: pa.RecordBatch, first: int, chosen: pa.RecordBatch
) -> Iterator[Labelled]:
    rows = batch if len(chosen) == len(batch) else batch.take(pc.subtract(chosen["row"], first))
    if chosen["paired"].true_count:
        yield rows, pc.if_else(chosen["paired"], _PAIRED[side], _PLAIN[side])
    else:
        yield label(side, rows)
    extra = pc.subtract(chosen["copies"], 1)
    if repeated := pc.indices_nonzero(extra):
        # Run-end encoded, since one row can stand for millions.
        runs = pa.RunEndEncodedArray.from_arrays(pc.cumulative_sum(extra.take(repeated)), repeated)
        for start in range(0, len(runs), _BATCH_ROWS):
            yield label(side, rows.take(pc.run_end_decode(runs.slice(start, _BATCH_ROWS))))
