"""What runs on Spark's executors.

A failure comes back as a row, since Spark would retry a failed task and keep only the text of its
error.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tablewatch import TablewatchError
from tablewatch.plugin import describe_error
from tablewatch_cdc._engines.base import Transform

#: The columns of a failure's row. The driver takes the one of the lowest rank.
FAILURE, RANK = "__tw_failure", "__tw_rank"


@dataclass(frozen=True)
class Failure:
    detail: object
    rank: int = 0


Work = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch | Failure]]


def run(work: Work, wanted: pa.Schema, given: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for result in work(given):
        if isinstance(result, Failure):
            row = {FAILURE: pickle.dumps(result.detail), RANK: result.rank}
            yield pa.RecordBatch.from_pylist([row], wanted)
        else:
            nulls = pa.nulls(len(result))
            yield pa.record_batch([*result.columns, nulls, nulls], wanted.names).cast(wanted)


def produce_all(
    pickled: Sequence[bytes], numbers: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch | Failure]:
    for number in (each for batch in numbers for each in batch.column(0).to_pylist()):
        try:
            yield from pickle.loads(pickled[number])()
        except Exception as error:
            yield Failure((number, describe_error(error)), number)
            return


def transform_all(
    function: Transform, names: Sequence[str] | None, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch | Failure]:
    try:
        yield from function(each.rename_columns(names) if names else each for each in batches)
    except TablewatchError as error:
        yield Failure(error)
