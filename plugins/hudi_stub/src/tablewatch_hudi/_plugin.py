"""The hooks that make Hudi a format."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tablewatch import Table
from tablewatch.plugin import CommitClassifier, Format, Opener, RecreationDetector, hookimpl
from tablewatch_hudi._classifier import classify
from tablewatch_hudi._detector import detect
from tablewatch_hudi._reader import TimelineReader
from tablewatch_hudi._timeline import HOODIE

if TYPE_CHECKING:
    from tablewatch.rows import ChangeReader


@hookimpl
def tablewatch_history_reader() -> Format:
    return Format(
        "hudi",
        open=TimelineReader,
        recognizes=lambda storage: storage.has_folder(HOODIE),
        # Iceberg metadata beside a timeline is a translation, which lags behind it.
        priority=5,
    )


@hookimpl
def tablewatch_recreation_detector() -> RecreationDetector:
    return RecreationDetector("hudi", detect)


@hookimpl
def tablewatch_commit_classifier() -> CommitClassifier:
    return CommitClassifier("hudi", classify)


@hookimpl
def tablewatch_change_reader() -> Opener[Table, ChangeReader]:
    return Opener("hudi", _open_planner)


def _open_planner(table: Table) -> ChangeReader:
    from tablewatch_hudi._changes.planner import HudiPlanner

    return HudiPlanner(table)
