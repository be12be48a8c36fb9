"""Turns changed files into splits: JSON, with their partition, row count and bounds."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec

from tablewatch import ChangeSetError
from tablewatch.rows import Side, Split, SplitFile
from tablewatch_iceberg._changes.diff import FileChange
from tablewatch_iceberg._changes.notes import DeleteFile
from tablewatch_iceberg._changes.readable import readable_bounds, readable_partition
from tablewatch_iceberg._changes.values import portable
from tablewatch_iceberg._metadata.definition import Field
from tablewatch_iceberg._metadata.manifests import ContentFile
from tablewatch_iceberg._sources.files import TableFiles

#: Positions are kept in 32-bit bitmaps.
_MAX_ROWS = 2**32 - 1


class SplitMaker:
    def __init__(self, files: TableFiles) -> None:
        self._files = files
        # Many data files share a partition, and may share thousands of delete files.
        self._partition = cache(self._describe_partition)
        self._delete = cache(self._describe_delete)

    def split(
        self, changes: Sequence[FileChange], bounded: Mapping[str, Field], *, rewrite: bool = False
    ) -> Split:
        """One data file; or with `rewrite`, all that a compaction did in one partition."""
        first = changes[0]
        partition = self._partition(first.file.spec_id, first.file.partition)[0]
        data = [SplitFile(self._location(each.file), each.file.size) for each in changes]
        deletes = {
            self._delete(file)[0]: None
            for each in changes
            for file in (*(each.before or ()), *(each.after or ()))
        }
        return Split(
            (*data, *deletes),
            tuple(sorted({side for each in changes for side in _sides(each)})),
            None if rewrite else live_rows(first),
            partition,
            {} if rewrite else readable_bounds(bounded, first.bounds),
            [self._read(each, file.location) for each, file in zip(changes, data, strict=True)],
            maintenance=rewrite,
        )

    def _read(self, change: FileChange, location: str) -> dict[str, Any]:
        """A `DataRead`, built as JSON so that the notes on its deletes are shared, not copied."""
        file = change.file
        return {
            "location": location,
            "size": file.size,
            "rows": file.rows,
            "path": file.path,
            "identities": self._partition(file.spec_id, file.partition)[1],
            "before": self._deletes(change.before),
            "after": self._deletes(change.after),
        }

    def _deletes(self, files: Collection[ContentFile] | None) -> list[Any] | None:
        return None if files is None else [self._delete(each)[1] for each in files]

    def _describe_delete(self, file: ContentFile) -> tuple[SplitFile, dict[str, Any]]:
        ids, blob, targeted = list(file.equality_ids), list(file.blob or ()), bool(file.target)
        notes = DeleteFile(self._location(file), file.size, file.rows, ids, blob, targeted)
        return notes.file, msgspec.to_builtins(notes)

    def _describe_partition(
        self, spec_id: int, values: tuple[Any, ...]
    ) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        spec = self._files.definition.spec(spec_id)
        identities = {str(id): portable(values[at]) for id, at in spec.identities.items()}
        return readable_partition(spec, values), identities

    def _location(self, file: ContentFile) -> str:
        """Also refuses what is known to fail before the file is opened."""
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


def live_rows(change: FileChange) -> int | None:
    """How many rows a file that came or went holds, where its deletes' counts are exact."""
    if change.before is not None and change.after is not None:
        return None
    deletes = change.before or change.after or ()
    # Other deletes may overlap, or match no row.
    if len(deletes) > 1 or not all(each.blob for each in deletes):
        return None
    return change.file.rows - sum(each.rows for each in deletes)


def _sides(change: FileChange) -> Iterator[Side]:
    before, after = change.before, change.after
    if before is not None and (after is None or after - before):
        yield Side.REMOVED
    if after is not None and (before is None or before - after):
        yield Side.ADDED
