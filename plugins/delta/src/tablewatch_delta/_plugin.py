"""The hooks that make Delta a format. Whatever is heavy is imported on first use."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tablewatch import Table
from tablewatch.plugin import (
    Command,
    Commit,
    CommitClassifier,
    Format,
    HistoryReader,
    Opener,
    RecreationDetector,
    Verdict,
    hookimpl,
)
from tablewatch_delta._history.classifier import classify_actions
from tablewatch_delta._history.detector import detect
from tablewatch_delta._history.reader import LogReader
from tablewatch_delta._log import LOG

if TYPE_CHECKING:
    import click

    from tablewatch.rows import ChangeReader
    from tablewatch.targets import TargetWriter


@hookimpl
def tablewatch_history_reader() -> Format:
    return Format(
        "delta",
        open=_open_reader,
        recognizes=lambda storage: storage.has_folder(LOG),
        # A table with UniForm also has Iceberg metadata, which lags behind its log.
        priority=10,
        schemes=("databricks",),
        normalize=_normalize,
        discover=_discover,
        parameters=("warehouse", "http_path", "profile", "timeout"),
    )


@hookimpl
def tablewatch_recreation_detector() -> RecreationDetector:
    return RecreationDetector("delta", detect)


@hookimpl
def tablewatch_commit_classifier() -> CommitClassifier:
    return CommitClassifier("delta", _classify)


@hookimpl
def tablewatch_change_reader() -> Opener[Table, ChangeReader]:
    return Opener("delta", _open_changes)


@hookimpl
def tablewatch_target_writer() -> Opener[Table, TargetWriter]:
    return Opener("delta", _open_target)


@hookimpl
def tablewatch_command() -> Command:
    return Command("demo", _load_demo)


def _classify(commit: Commit) -> Verdict:
    if "data_files" in commit.details:
        return classify_actions(commit)
    # A row of DESCRIBE HISTORY has no actions.
    from tablewatch_delta._databricks import classify_history_row

    return classify_history_row(commit)


def _normalize(location: str) -> str:
    from tablewatch_delta._databricks import normalize

    return normalize(location)


def _discover(pattern: str, options: Mapping[str, Any]) -> Iterable[str]:
    from tablewatch_delta._databricks import discover

    return discover(pattern, options)


def _open_reader(table: Table) -> HistoryReader:
    if table.scheme == "databricks":
        from tablewatch_delta._databricks import open_reader

        return open_reader(table)
    return LogReader(table.storage, table.url)


def _open_changes(table: Table) -> ChangeReader:
    if table.scheme == "databricks":
        from tablewatch_delta._databricks import open_changes

        return open_changes(table)
    from tablewatch_delta._changes import DeltaPlanner

    return DeltaPlanner(table.storage)


def _open_target(table: Table) -> TargetWriter:
    from tablewatch_delta._target import DeltaTarget

    return DeltaTarget(table)


def _load_demo() -> click.Command:
    from tablewatch_delta._demo import demo

    return demo
