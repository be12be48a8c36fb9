"""Where the options say what kind of source there is, and are checked against it."""

from __future__ import annotations

import io
import os
import stat
from functools import partial
from typing import Any

from tablewatch import ConfigError, Table, TableNotFoundError
from tablewatch.targets import TargetWriter
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._shape.text_order import check_choice
from tablewatch_cdc._sources.base import Source
from tablewatch_cdc._sources.csv_layout import CSV_OPTIONS, check_delimiter
from tablewatch_cdc._sources.shaped import shaped
from tablewatch_cdc._target.address import file_at, is_glob, is_landing

_NO_ORDER = "only a table has commits to order its changes by"
_ORDER = (
    "Name the column that orders the records with --sequence-by. If each file is a whole table, "
    "give its time with --snapshot-at."
)


def rereadable(origin: Any) -> Any:
    """A stream as a copy, from which a source can be opened again. Anything else as it is."""
    if hasattr(type(origin), "sparkSession") or (isinstance(origin, Table) and not _pipe(origin)):
        return origin
    from tablewatch_cdc._sources.streams import Spool

    if isinstance(origin, Table):
        with open(_pipe(origin), "rb") as pipe:
            return Spool(pipe)
    is_stream = hasattr(type(origin), "__arrow_c_stream__") or hasattr(type(origin), "read")
    if isinstance(origin, io.TextIOBase) or not (is_stream or isinstance(origin, Spool)):
        raise ConfigError(
            f"a {type(origin).__name__} is not a source",
            "Give a path or URL, a file that is open in binary mode, or an Arrow stream.",
        )
    return origin if isinstance(origin, Spool) else Spool(origin)


def open_source(
    origin: Any, options: Options, writer: TargetWriter | None = None, target: Table | None = None
) -> Source:
    """A folder keeps its record of files with the target, and does not take the target's own."""
    check_choice(options.sequence_as)
    check_delimiter(options.delimiter)
    return shaped(partial(_plain_source, rereadable(origin), writer, target), options)


def _plain_source(
    origin: Any, writer: TargetWriter | None, target: Table | None, options: Options
) -> Source:
    if not isinstance(origin, Table):
        _check_feed(options)
        if hasattr(type(origin), "sparkSession"):
            from tablewatch_cdc._sources.frames import FrameSource

            _refuse_file_options(options, "a DataFrame")
            return FrameSource(origin, options)
        from tablewatch_cdc._sources.streams import StreamSource

        if origin.is_arrow:
            _refuse_file_options(options, "an Arrow stream")
        return StreamSource(origin, options)
    if file := file_at(origin):
        from tablewatch_cdc._sources.files import FileSource

        _check_feed(options)
        return FileSource(origin, file, options)
    if is_landing(origin):
        from tablewatch_cdc._sources.folders import FolderSource

        if not (options.sequence_by or options.snapshot_at or is_glob(origin)):
            # No ConfigError, since --follow may be waiting for the table to be made.
            raise TableNotFoundError(f"this is not a table, and {_NO_ORDER}", _ORDER, origin.url)
        _check_feed(options)
        return FolderSource(origin, options, writer, target)
    return _table_source(origin, options)


def _table_source(table: Table, options: Options) -> Source:
    from tablewatch_cdc._sources.tables import TableSource

    if options.feed or options.snapshot_at or options.delimiter or options.csv_columns:
        _ = table.format  # A path that is mistyped is the likelier fault.
    _refuse_file_options(options, "a table")
    options.refuse(["snapshot_at"], "a table has its own history", "Leave it out to mirror it.")
    if not options.sequence_by:
        options.refuse(
            ["truncate_when", "ignore_null_updates", "max_lateness", "sequence_as"],
            "it is for feeds, not mirrored tables",
            "Name the feed's sequence with --sequence-by.",
        )
    return TableSource(table, options, mirrors=not options.sequence_by)


def _check_feed(options: Options) -> None:
    options.refuse(["from_version"], "only a table has versions", "Leave it out.")
    if options.snapshot_at:
        return
    if not options.sequence_by:
        raise ConfigError(_NO_ORDER, _ORDER)
    options.refuse(
        ["resync"],
        "only a table can be compared with the target, and these records are a feed of changes",
        "Leave it out. To delete the keys that a full dump lacks, use --snapshot-at.",
    )


def _refuse_file_options(options: Options, what: str) -> None:
    options.refuse([*CSV_OPTIONS, "feed"], f"it is for files, and this is {what}", "Leave it out.")


def _pipe(address: Table) -> str:
    """The path of such as /dev/stdin, or a shell's <(command). Else empty."""
    path = address.storage.local_path if address.scheme == "file" else None
    return path if path and os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode) else ""
