"""What a worker does with its tasks.

Rows go through the shuffle as Arrow batches, one to a record, and are netted by the same code as in
one process. So the engine compares no values, and converts only the rows that are left.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tablewatch._changes.columns import finished, stamps
from tablewatch._changes.netting.comparable import comparable
from tablewatch._changes.netting.net import Labelled, label, net
from tablewatch._changes.netting.union import union
from tablewatch._changes.reading import Wanted, open_planner
from tablewatch._changes.spread.tasks import Part, pieces_of
from tablewatch._changes.view import View
from tablewatch._rows.planner import Batches, run_plans
from tablewatch._tables.table import Table
from tablewatch.rows import Condition, Plan, Side

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

#: Records with the same part and bucket must reach one worker, sorted by the first three columns.
SHUFFLED = pa.schema(
    {
        "part": pa.string(),
        "bucket": pa.int32(),
        "plan": pa.int32(),
        "side": pa.int32(),
        "rows": pa.binary(),
    }
)
_GATHERED_BYTES = 16 << 20

_Tag = TypeVar("_Tag", bound=Hashable)
#: Rows with the number of their plan, and their side.
_Rows = tuple[int, Side, pa.RecordBatch]


@dataclass(frozen=True)
class Job:
    """What all tasks of one read share. It is pickled, with the table's credentials."""

    open_table: Callable[[], Table]
    url: str
    wanted: Wanted
    #: The table's columns, and those of the result.
    columns: pa.Schema
    schema: pa.Schema

    def read(self, tasks: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        """The result of tasks whose rows are final."""
        view = self._view()
        for part, rows in groupby(self._rows(tasks, view), itemgetter(0)):
            yield from self._finish(part, (each for _, each in rows), view)

    def scatter(self, tasks: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        """The rows of tasks, as `SHUFFLED`. Those that could cancel or pair share a bucket."""
        import duckdb

        view = self._view()
        rows = (((part, plan, side), b) for part, (plan, side, b) in self._rows(tasks, view))
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as db:
            for (part, plan, side), batch in _gathered(rows):
                note = msgspec.json.encode(part).decode()
                compared = batch.select(view.key) if view.key else batch
                records = [
                    (note, bucket, plan, int(side), _encoded(share))
                    for bucket, share in _shares(batch, compared, part.buckets, db)
                ]
                yield pa.record_batch(list(map(list, zip(*records, strict=True))), schema=SHUFFLED)

    def gather(self, shuffled: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The result of the buckets that reached this worker."""
        view = self._view()
        records = (record for batch in shuffled for record in batch.to_pylist())
        for (note, _), bucket in groupby(records, itemgetter("part", "bucket")):
            rows = ((each["plan"], Side(each["side"]), _decoded(each["rows"])) for each in bucket)
            yield from self._finish(msgspec.json.decode(note, type=Part), rows, view)

    def _view(self) -> View:
        wanted = self.wanted
        where = None if wanted.where is None else Condition(wanted.where)
        return View(self.columns, wanted.columns, where, wanted.key)

    def _rows(self, tasks: Iterable[bytes], view: View) -> Iterator[tuple[Part, _Rows]]:
        pieces = [piece for task in tasks for piece in pieces_of(task)]
        plans = (Plan.from_json(piece.plan) for piece in pieces)
        with self.open_table() as table, table.named_errors(), closing(open_planner(table)) as each:
            runs = run_plans(each, plans, view.is_narrow)
            for piece, (_, batches) in zip(pieces, runs, strict=True):
                for side, batch in batches:
                    if len(batch) and len(batch := view.apply(batch)):
                        side = Side(-side) if piece.part.is_undone else side
                        yield piece.part, (piece.plan_number, side, batch)

    def _finish(self, part: Part, rows: Iterable[_Rows], view: View) -> Iterator[pa.RecordBatch]:
        def sides(rows: Iterable[_Rows]) -> Batches:
            return _gathered((side, batch) for _, side, batch in rows)

        labelled: Iterable[Labelled]
        if part.netting == "none":
            labelled = (label(side, batch) for _, side, batch in rows)
        elif part.netting == "net":
            labelled = net(sides(rows), view.schema, view.key)
        else:
            changes = (net(sides(own), view.schema, ()) for _, own in groupby(rows, itemgetter(0)))
            labelled = union(changes, view.schema, view.key)
        return finished(labelled, stamps(part.step) if self.wanted.per_commit else [], self.schema)


def _gathered(
    tagged: Iterable[tuple[_Tag, pa.RecordBatch]],
) -> Iterator[tuple[_Tag, pa.RecordBatch]]:
    """Join small batches that have the same tag."""
    waiting: dict[_Tag, list[pa.RecordBatch]] = defaultdict(list)
    size = 0
    for tag, batch in tagged:
        waiting[tag].append(batch)
        size += batch.nbytes
        if size >= _GATHERED_BYTES:
            yield from ((tag, pa.concat_batches(each)) for tag, each in waiting.items())
            waiting, size = defaultdict(list), 0
    yield from ((tag, pa.concat_batches(each)) for tag, each in waiting.items())


def _shares(
    batch: pa.RecordBatch, compared: pa.RecordBatch, buckets: int, db: DuckDBPyConnection
) -> Iterator[tuple[int, pa.RecordBatch]]:
    if buckets == 1:
        yield 0, batch
        return
    # Arrow has no hash function.
    values = {f"c{number}": comparable(each) for number, each in enumerate(compared.columns)}
    db.register("compared", pa.table(values))
    query = f"SELECT (hash({', '.join(values)}) % {buckets})::INTEGER FROM compared"
    numbers = pa.RecordBatchReader.from_stream(db.sql(query)).read_all().column(0).combine_chunks()
    order = pc.sort_indices(numbers)
    batch, runs, start = batch.take(order), pc.run_end_encode(numbers.take(order)), 0
    for end, bucket in zip(runs.run_ends.to_pylist(), runs.values.to_pylist(), strict=True):
        yield bucket, batch[start:end]
        start = end


def _encoded(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def _decoded(encoded: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(encoded).read_next_batch()
