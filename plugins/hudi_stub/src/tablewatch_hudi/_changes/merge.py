"""Merges a base file with its logs, which is all that the `hudi` package is used for.

It is given a temporary folder that holds just the slice. So it needs no credentials, it meets no
block of a write that is not in the version, and it finds the base file with the version's columns.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tablewatch import ChangeSetError
from tablewatch.plugin import describe_error
from tablewatch.rows import RELOAD, Split, SplitFiles
from tablewatch_hudi._changes.arrow import arrow_schema, scan_as
from tablewatch_hudi._changes.columns import META
from tablewatch_hudi._changes.log_blocks import blocks
from tablewatch_hudi._changes.notes import SliceNotes, TableNotes

_SETTINGS = {
    "hoodie.internal.skip.config.validation": "true",
    # With this on, the package falls back to an older merge, which can lose deletes.
    "hoodie.datasource.write.drop.partition.columns": "false",
    # Spark does so, and it tells apart two rows that have one key.
    "hoodie.merge.use.record.positions": "true",
}


def merge(
    table: TableNotes, slice: SliceNotes, split: Split, files: SplitFiles
) -> Iterator[pa.RecordBatch]:
    with tempfile.TemporaryDirectory(prefix="tablewatch-hudi-") as name:
        folder = Path(name)
        (folder / ".hoodie").mkdir()
        (folder / ".hoodie/hoodie.properties").touch()
        logs = _copy_logs(table, slice, split, files, folder)
        base = _copy_base(table, slice, split, files, folder)
        try:
            from hudi import HudiFileGroupReader

            spill = {"hoodie.memory.spillable.map.path": name}
            reader = HudiFileGroupReader(folder.as_uri(), table.properties | _SETTINGS | spill)
            yield from reader.read_file_slice_from_paths_stream(base, logs)
        except (GeneratorExit, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in Rust is no `Exception`.
            raise ChangeSetError(
                f"its log file {split.files[slice.logs[0]].location}, or a later one, "
                f"cannot be merged ({describe_error(error)})",
                "Have Hudi compact the table, and then reload all of it.",
            ) from None


def _copy_logs(
    table: TableNotes, slice: SliceNotes, split: Split, files: SplitFiles, folder: Path
) -> list[str]:
    names, missing = [], set(slice.times)
    for file in (split.files[number] for number in slice.logs):
        kept = [
            block
            for block in blocks(files.read(file))
            if block.is_command
            or block.time in slice.times
            or (block.time < table.horizon and block.time not in table.active)
        ]
        missing.difference_update(block.time for block in kept)
        if kept:
            names.append(file.location.rpartition("/")[2])
            with (folder / names[-1]).open("wb") as copy:
                copy.writelines(block.content for block in kept)
    if missing:
        raise ChangeSetError(
            f"its log file {file.location}, or an earlier one, is damaged: "
            f"it lacks what the instant {min(missing)} wrote",
            f"Restore it. If it was compacted since: {RELOAD}",
        )
    return names


def _copy_base(
    table: TableNotes, slice: SliceNotes, split: Split, files: SplitFiles, folder: Path
) -> str:
    """A group that has only logs gets an empty base file, since that is what gives the columns."""
    schema = arrow_schema(dict.fromkeys(META, "string") | table.types)
    base = None if slice.base is None else split.files[slice.base]
    name = base.location.rpartition("/")[2] if base else f"empty_0-0-0_{0:017}.parquet"
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(folder / name, schema, **plain) as writer:
        for batch in scan_as(files.scan(base), schema, slice.old_names) if base else ():
            writer.write_batch(batch)
    return name
