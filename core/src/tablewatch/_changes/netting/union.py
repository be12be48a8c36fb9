"""One change that is right from any of several starting states.

It deletes every row that one of the states has and the end lacks, and inserts every row of the
end that one of them lacks: on each side, the union of their net changes.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, count

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch._changes.netting.comparable import comparable
from tablewatch._changes.netting.net import Labelled, label, net, sides_of
from tablewatch._changes.netting.spool import Spool, disk_errors
from tablewatch.rows import Side


def union(
    changes: Iterable[Iterable[Labelled]], schema: pa.Schema, key: Sequence[int]
) -> Iterator[Labelled]:
    """Join changes that were netted without a key. Removed rows come first."""
    with ExitStack() as stack:
        with disk_errors():
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tablewatch-"))
        names = count()

        def spooled(batches: Iterable[tuple[Side, pa.RecordBatch]]) -> dict[Side, Spool]:
            spools = {side: Spool(schema) for side in Side}
            for spool in spools.values():
                spool.move_to(os.path.join(folder, str(next(names))))
                stack.callback(spool.finish)
            for side, batch in batches:
                spools[side].append(batch)
            for spool in spools.values():
                spool.finish()
            return spools

        def joined(
            old: dict[Side, Spool], new: dict[Side, Spool]
        ) -> Iterator[tuple[Side, pa.RecordBatch]]:
            for side in Side:
                both = chain(
                    ((Side.REMOVED, b) for b in old[side]), ((Side.ADDED, b) for b in new[side])
                )
                only_new = (b for each, b in sides_of(net(both, schema, ())) if each is Side.ADDED)
                yield from ((side, batch) for batch in chain(old[side], only_new))

        total = spooled(())
        for change in changes:
            total = spooled(joined(total, spooled(sides_of(change))))
        if key and all(spool.rows for spool in total.values()):
            yield from _paired(total[Side.REMOVED], total[Side.ADDED], key)
        else:
            yield from (label(side, batch) for side, spool in total.items() for batch in spool)


def _paired(removed: Spool, added: Spool, key: Sequence[int]) -> Iterator[Labelled]:
    """A key that gets one row is updated, and each row that it may have had is a preimage.

    Were those deletes, a consumer that merges by key could apply one after the insert.
    """
    old, new = (
        pa.chunked_array([comparable(batch.select(key).to_struct_array()) for batch in spool])
        for spool in (removed, added)
    )
    counts = pc.value_counts(new)
    single = counts.field("values").filter(pc.equal(counts.field("counts"), 1))
    updated = single.filter(pc.is_in(single, old.combine_chunks()))
    for spool, keys, names in [
        (removed, old, ("update_preimage", "delete")),
        (added, new, ("update_postimage", "insert")),
    ]:
        is_update, first = pc.is_in(keys, updated).combine_chunks(), 0
        for batch in spool:
            yield batch, pc.if_else(is_update.slice(first, len(batch)), *names)
            first += len(batch)
