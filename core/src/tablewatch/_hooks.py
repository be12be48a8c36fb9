"""The hooks of the `tablewatch` entry-point group, and the objects that they supply.

A hook returns one object or a list of them. Every plugin is imported at start-up, so the
functions in those objects should import heavy libraries only when they are called.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pluggy

if TYPE_CHECKING:
    import click

    from tablewatch._history import Commit, Continuity, History, HistoryReader, Position, Verdict
    from tablewatch._sinks.base import Sink
    from tablewatch._storage import Storage
    from tablewatch._stores.base import CheckpointStore
    from tablewatch._table import Table
    from tablewatch.rows import ChangeReader
    from tablewatch.targets import TargetWriter

hookspec = pluggy.HookspecMarker("tablewatch")
hookimpl = pluggy.HookimplMarker("tablewatch")

_Given = TypeVar("_Given")
_Opened = TypeVar("_Opened")


@dataclass(frozen=True)
class Format:
    """A table format: its name, how to know its tables, and its history reader."""

    name: str
    open: Callable[[Table], HistoryReader]
    #: Whether a folder holds a table of this format.
    recognizes: Callable[[Storage], bool] | None = None
    #: Decides between formats that recognize the same folder; the highest wins.
    priority: int = 0
    #: URL schemes that name this format's tables in a catalog.
    schemes: tuple[str, ...] = ()
    #: Gives the one spelling of such a URL (its query removed), with no I/O.
    normalize: Callable[[str], str] | None = None
    #: Lists the tables that match such a URL with wildcards, given the table options.
    discover: Callable[[str, Mapping[str, Any]], Iterable[str]] | None = None
    #: The query parameters that a table's URL may have. They arrive in `Table.options`.
    parameters: tuple[str, ...] = ()


@dataclass(frozen=True)
class RecreationDetector:
    """Says how a history relates to a stored position, or None to leave that to others."""

    format: str
    detect: Callable[[Position, History], Continuity | None]


@dataclass(frozen=True)
class CommitClassifier:
    """Says what kind a commit is, or None to leave that to others."""

    format: str
    classify: Callable[[Commit], Verdict | None]


@dataclass(frozen=True)
class Opener(Generic[_Given, _Opened]):
    """Opens an optional part. `name` is a format, or a URL scheme for sinks and stores."""

    name: str
    open: Callable[[_Given], _Opened]


@dataclass(frozen=True)
class Command:
    """A subcommand of `tablewatch`, loaded when it is run."""

    name: str
    load: Callable[[], click.Command]


class Hooks:
    @hookspec
    def tablewatch_history_reader(self) -> Format | list[Format]:
        """Add a format. Its name and schemes must be its own."""
        raise NotImplementedError

    @hookspec
    def tablewatch_recreation_detector(self) -> RecreationDetector | list[RecreationDetector]:
        """Tell recreation, rollback and expiry apart for a format, yours or another's."""
        raise NotImplementedError

    @hookspec
    def tablewatch_commit_classifier(self) -> CommitClassifier | list[CommitClassifier]:
        """Judge the commits of a format, yours or another's."""
        raise NotImplementedError

    @hookspec
    def tablewatch_change_reader(
        self,
    ) -> Opener[Table, ChangeReader] | list[Opener[Table, ChangeReader]]:
        """Read the changed rows of a format."""
        raise NotImplementedError

    @hookspec
    def tablewatch_target_writer(
        self,
    ) -> Opener[Table, TargetWriter] | list[Opener[Table, TargetWriter]]:
        """Write SCD tables in a format."""
        raise NotImplementedError

    @hookspec
    def tablewatch_sink(self) -> Opener[str, Sink] | list[Opener[str, Sink]]:
        """Deliver events to URLs of a scheme."""
        raise NotImplementedError

    @hookspec
    def tablewatch_checkpoint_store(
        self,
    ) -> Opener[str, CheckpointStore] | list[Opener[str, CheckpointStore]]:
        """Keep checkpoints at URLs of a scheme."""
        raise NotImplementedError

    @hookspec
    def tablewatch_command(self) -> Command | list[Command]:
        """Add subcommands to the command line."""
        raise NotImplementedError
