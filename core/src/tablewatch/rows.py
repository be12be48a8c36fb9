"""What a format implements to supply changed rows. docs/plugins.md is the guide.

A format says which rows left the table and which entered it, and may repeat a row on both sides.
Core cancels the repeats, pairs updates, checks the table's id and adds the `_change_type` column.
"""

from tablewatch._rows.condition import Condition
from tablewatch._rows.files import SplitFiles
from tablewatch._rows.parquet import ParquetScan
from tablewatch._rows.plan import Plan, Side, Split, SplitFile
from tablewatch._rows.planner import ChangePlanner
from tablewatch._rows.reader import RELOAD, ChangeReader, Difference, Step, json_values, split_feed
from tablewatch._rows.summary import Summary

__all__ = [
    "RELOAD",
    "ChangePlanner",
    "ChangeReader",
    "Condition",
    "Difference",
    "ParquetScan",
    "Plan",
    "Side",
    "Split",
    "SplitFile",
    "SplitFiles",
    "Step",
    "Summary",
    "json_values",
    "split_feed",
]
