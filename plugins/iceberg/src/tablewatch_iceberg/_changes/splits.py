"""Turns changed files into splits: JSON, with their partition, row count and bounds."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec

from tablewatch import ChangeSetError
from tablewatch.rows import Side, Split, SplitFile
from tablewatch_iceberg._changes.bounds import readable_bounds
from tablewatch_iceberg._changes.diff import FileChange
from tablewatch_iceberg._changes.notes import DeleteFile, live_rows
from tablewatch_iceberg._changes.partitions import Partition, describe_partition
from tablewatch_iceberg._metadata.definition import Field
from tablewatch_iceberg._metadata.manifests import ContentFile
from tablewatch_iceberg._sources.files import TableFiles

#: Positions are kept in 32-bit bitmaps.
_MAX_ROWS = 2**32 - 1


class SplitMaker:
    def __init__(self, files: TableFiles, for_reading: bool) -> None:
        self._for_reading = for_reading
        self._files = files
        # Many data files share a partition, and may share thousands of delete files.
        self._partition = cache(self._describe_partition)
        self._delete = cache(self._describe_delete)

    def split(
        self, changes: Sequence[FileChange], bounded: Mapping[str, Field], *, rewrite: bool = False
    ) -> Split:
        """One data file; or with `rewrite`, all that a compaction did in one partition."""
        first = changes[0]
        partition = self._partition(first.file.spec_id, first.file.partition)
        data = [SplitFile(self._location(each.file), each.file.size) for each in changes]
        deletes = {
            self._delete(file)[0]: None
            for each in changes
            for file in (*(each.before or ()), *(each.after or ()))
        }
        rows, bounds = None, {}
        if not rewrite:
            if first.before is None or first.after is None:
                rows = live_rows(first.file.rows, first.before or first.after or ())
            bounds = _bounds(first, partition, bounded)
        return Split(
            (*data, *deletes),
            tuple(sorted({side for each in changes for side in _sides(each)})),
            rows,
            partition.readable,
            bounds,
            [self._read(each, file.location) for each, file in zip(changes, data, strict=True)],
            maintenance=rewrite,
        )

    def _read(self, change: FileChange, location: str) -> dict[str, Any]:
        """A `DataRead`, built as JSON so that the notes on its deletes are shared, not copied."""
        file = change.file
        partition = self._partition(file.spec_id, file.partition)
        return {
            "location": location,
            "size": file.size,
            "rows": file.rows,
            "path": file.path,
            "identities": partition.identities,
            "buckets": partition.buckets,
            "before": self._deletes(change.before),
            "after": self._deletes(change.after),
        }

    def _deletes(self, files: Collection[ContentFile] | None) -> list[Any] | None:
        return None if files is None else [self._delete(each)[1] for each in files]

    def _describe_delete(self, file: ContentFile) -> tuple[SplitFile, dict[str, Any]]:
        ids, blob = list(file.equality_ids), list(file.blob or ())
        notes = DeleteFile(self._location(file), file.size, file.rows, ids, blob, file.targeted)
        return notes.file, msgspec.to_builtins(notes)

    def _describe_partition(self, spec_id: int, values: tuple[Any, ...]) -> Partition:
        return describe_partition(self._files.definition.spec(spec_id), values)

    def _location(self, file: ContentFile) -> str:
        """Also refuses what is known to fail before the file is opened."""
        if not self._for_reading:
            return file.path
        if file.format != "PARQUET" and file.blob is None:
            raise ChangeSetError(
                f"it has {file.format} files, and tablewatch reads rows only from Parquet",
                "Set write.format.default to parquet, and rewrite the table's files.",
            )
        if file.rows > _MAX_ROWS:
            raise ChangeSetError(
                f"its file {file.path.rpartition('/')[2]} has more than {_MAX_ROWS:,} rows",
                "Compact the table into smaller files with its own engine.",
            )
        return self._files.location(file.path)


def _bounds(
    change: FileChange, partition: Partition, columns: Mapping[str, Field]
) -> dict[str, tuple[Any, Any]]:
    """The file's own are the tighter, unless its partition holds just one value."""
    bounds = readable_bounds(columns, change.bounds)
    for name, column in columns.items():
        id = str(column["id"])
        if id in partition.bounds and (name not in bounds or id in partition.identities):
            bounds[name] = partition.bounds[id]
    return bounds


def _sides(change: FileChange) -> Iterator[Side]:
    before, after = change.before, change.after
    if before is not None and (after is None or after - before):
        yield Side.REMOVED
    if after is not None and (before is None or before - after):
        yield Side.ADDED
