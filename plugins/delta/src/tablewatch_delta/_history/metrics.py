"""What a commit's metrics prove. They are optional, and those of removed rows are often wrong."""

from __future__ import annotations

from typing import Any

# The names of the added files and their rows: in Spark's batches, in delta-rs, in Spark's streams.
_APPENDED = (
    ("numFiles", "numOutputRows"),
    ("num_added_files", "num_added_rows"),
    ("numAddedFiles", "numOutputRows"),
)


def appended(info: dict[str, Any]) -> tuple[int, int] | None:
    """The files and rows that a commit says it wrote. A zero may only be a default."""
    metrics = info.get("operationMetrics")
    if type(metrics) is dict:
        for files, rows in _APPENDED:
            if files in metrics:
                try:
                    counts = int(metrics[files]), int(metrics[rows])
                except (KeyError, TypeError, ValueError, OverflowError):
                    return None
                return counts if counts[0] > 0 < counts[1] else None
    return None
