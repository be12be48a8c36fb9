"""Says whether a commit's change feed can be believed.

An UPDATE by delta-rs (seen in 1.7) leaves out of the feed every old row that equals any new one,
and the reverse. Where rows repeat, that drops real changes. So such a feed counts only if it
holds both images of every updated row.
"""

from __future__ import annotations

import pyarrow as pa
import pyarrow.parquet as pq

from tablewatch_delta._changes.effects import Effect
from tablewatch_delta._log import File
from tablewatch_delta._log.folder import Folder

# A Parquet file ends with its footer, the footer's length in four bytes, and "PAR1".
_TRAILER = 8


def has_exact_feed(effect: Effect, folder: Folder) -> bool:
    if not (effect.feed and effect.is_by_delta_rs("UPDATE")):
        return bool(effect.feed)
    try:
        updated = int(effect.info["operationMetrics"]["num_updated_rows"])
        return 0 < 2 * updated == sum(_row_count(file, folder) for file in effect.feed)
    except (KeyError, TypeError, ValueError, OSError):
        return False


def _row_count(file: File, folder: Folder) -> int:
    storage, key = folder.locate(folder.resolve(file.path))
    end = max((file.size or 0) - _TRAILER, 0)
    length = int.from_bytes(storage.read(key, end, 4), "little")
    footer = storage.read(key, max(end - length, 0))
    return int(pq.read_metadata(pa.BufferReader(footer)).num_rows)
