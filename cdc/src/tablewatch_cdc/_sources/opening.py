"""Where the options say what kind of source there is, and are checked against it."""

from __future__ import annotations

from typing import Any

from tablewatch import ConfigError, Table
from tablewatch.targets import TargetWriter
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._shape.text_order import check_choice
from tablewatch_cdc._sources.base import Source
from tablewatch_cdc._target.address import file_at


def open_source(origin: Any, options: Options, writer: TargetWriter | None = None) -> Source:
    check_choice(options.sequence_as)
    file = isinstance(origin, Table) and file_at(origin)
    if isinstance(origin, Table) and not file:
        from tablewatch_cdc._sources.tables import TableSource

        if not options.sequence_by:
            options.refuse(
                ["truncate_when", "ignore_null_updates", "max_lateness", "sequence_as"],
                "it is for feeds, not mirrored tables",
                "Name the feed's sequence with --sequence-by.",
            )
        return TableSource(origin, options, mirrors=not options.sequence_by)
    if not options.sequence_by:
        raise ConfigError(
            "only a table has commits to order its changes by",
            "Name the column that orders the records with --sequence-by.",
        )
    options.refuse(
        ["resync"],
        "only a table can be compared with the target, and these records are a feed of changes",
        "Leave it out. To delete the keys that a full dump lacks, write it to a table, and "
        "mirror that.",
    )
    if file:
        from tablewatch_cdc._sources.files import FileSource

        return FileSource(origin, file, options)
    from tablewatch_cdc._sources.frames import FrameSource

    return FrameSource(origin, options)
