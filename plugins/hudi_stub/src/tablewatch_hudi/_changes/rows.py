"""Reads a split: a base file alone as plain Parquet, and one with logs through a merge."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import pyarrow as pa

from tablewatch.rows import Plan, Side, Split, SplitFiles
from tablewatch_hudi._changes.arrow import scan_as
from tablewatch_hudi._changes.merge import merge
from tablewatch_hudi._changes.notes import SliceNotes, TableNotes


def read_split(
    plan: Plan, split: Split, files: SplitFiles
) -> Iterator[tuple[Side, pa.RecordBatch]]:
    table, partition = msgspec.convert(plan.details, TableNotes), split.partition or {}
    for slice in msgspec.convert(split.details, list[SliceNotes]):
        if slice.logs or slice.base is None:
            batches = merge(table, slice, split, files)
        else:
            batches = scan_as(files.scan(split.files[slice.base]), plan.schema, slice.old_names)
        for batch in batches:
            arrays = [
                pa.repeat(pa.scalar(partition[field.name]).cast(field.type), len(batch))
                if field.name in table.dropped
                else batch[field.name].cast(field.type)
                for field in plan.schema
            ]
            yield Side(slice.side), pa.record_batch(arrays, schema=plan.schema)
