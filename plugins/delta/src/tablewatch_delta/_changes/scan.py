"""Reads the rows of a split. It needs no log, so it runs in a process that has planned nothing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec
import pyarrow as pa

from tablewatch.rows import ParquetScan, Plan, Side, Split, SplitFile, SplitFiles, split_feed
from tablewatch_delta._changes.layout import Layout
from tablewatch_delta._changes.matching import Match, match_columns
from tablewatch_delta._changes.projection import Projection
from tablewatch_delta._changes.splits import Details, Part
from tablewatch_delta._changes.vectors import deleted_rows
from tablewatch_delta._log import Vector
from tablewatch_delta._log.folder import Folder

if TYPE_CHECKING:
    from pyroaring import BitMap64

_CHANGE_TYPE = "_change_type"
_Batches = Iterator[tuple[Side, pa.RecordBatch]]


def read_split(plan: Plan, split: Split, files: SplitFiles, folder: Folder) -> _Batches:
    details = msgspec.convert(split.details, Details)
    believed = details.feed_rows is None or details.feed_rows == _count_rows(split, files, folder)
    for part in details.parts if believed else details.instead:
        yield from _read(plan, part, files, folder)
        files.release(part.file)


def _count_rows(split: Split, files: SplitFiles, folder: Folder) -> int:
    def count(file: SplitFile) -> int:
        # Not through `files`, which would hold all of them open.
        with closing(ParquetScan(*folder.locate(file.location), file.size)) as scan:
            return int(scan.footer.num_rows)

    first, *others = split.files
    storage, _ = folder.locate(first.location)
    return int(files.scan(first).footer.num_rows) + sum(storage.ahead(count, others))


def _read(plan: Plan, part: Part, files: SplitFiles, folder: Folder) -> _Batches:
    def deleted(vector: Vector | None) -> BitMap64:
        return deleted_rows(vector, folder, lambda path, *span: files.read(SplitFile(path), *span))

    layout, matches = _matched(plan.details[part.layout], plan.details[0])
    scan, wanted = files.scan(part.file), [matches[name] for name in plan.schema.names]
    project = Projection(wanted, layout, part.file.location, part.partition_values or {}, scan)
    if part.side is None:
        for _, batch in scan.batches({*project.columns, _CHANGE_TYPE}, dictionaries=[_CHANGE_TYPE]):
            yield from split_feed(project(batch, plan.schema), batch[_CHANGE_TYPE])
    elif part.compared or part.vector:
        now = deleted(part.vector)
        if part.compared:
            before = deleted(part.old_vector)
            positions = {Side.REMOVED: now - before, Side.ADDED: before - now}
        else:
            positions = {part.side: now.flip(0, scan.footer.num_rows)}
        for side, batch in scan.pick(positions, project.columns):
            yield side, project(batch, plan.schema)
    else:
        for _, batch in scan.batches(project.columns):
            yield part.side, project(batch, plan.schema)


@lru_cache(maxsize=16)
def _matched(source: str, target: str) -> tuple[Layout, dict[str, Match]]:
    layout = Layout.from_text(source)
    matches = match_columns(layout, Layout.from_text(target))
    return layout, {match.target.name: match for match in matches}
