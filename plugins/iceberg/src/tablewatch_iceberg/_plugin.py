"""The hooks that make Iceberg a format. Whatever is heavy is imported on first use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tablewatch import Table
from tablewatch.plugin import (
    CommitClassifier,
    Format,
    HistoryReader,
    Opener,
    RecreationDetector,
    hookimpl,
)
from tablewatch_iceberg._history.classifier import classify
from tablewatch_iceberg._history.detector import detect
from tablewatch_iceberg._metadata.names import normalize
from tablewatch_iceberg._sources.folder import recognizes

if TYPE_CHECKING:
    from tablewatch.rows import ChangeReader
    from tablewatch.targets import TargetWriter


@hookimpl
def tablewatch_history_reader() -> Format:
    return Format(
        "iceberg",
        open=_open_reader,
        recognizes=recognizes,
        schemes=("iceberg",),
        normalize=normalize,
        discover=_discover,
        parameters=("branch",),
    )


@hookimpl
def tablewatch_recreation_detector() -> RecreationDetector:
    return RecreationDetector("iceberg", detect)


@hookimpl
def tablewatch_commit_classifier() -> CommitClassifier:
    return CommitClassifier("iceberg", classify)


@hookimpl
def tablewatch_change_reader() -> Opener[Table, ChangeReader]:
    return Opener("iceberg", _open_changes)


@hookimpl
def tablewatch_target_writer() -> Opener[Table, TargetWriter]:
    return Opener("iceberg", _open_target)


def _open_reader(table: Table) -> HistoryReader:
    from tablewatch_iceberg._history.reader import MetadataReader

    return MetadataReader(table)


def _discover(pattern: str, options: Mapping[str, Any]) -> list[str]:
    from tablewatch_iceberg._sources.catalogs import discover

    return discover(pattern, options)


def _open_changes(table: Table) -> ChangeReader:
    from tablewatch_iceberg._changes import IcebergPlanner

    return IcebergPlanner(table)


def _open_target(table: Table) -> TargetWriter:
    from tablewatch_iceberg._target import IcebergTarget

    return IcebergTarget(table)
