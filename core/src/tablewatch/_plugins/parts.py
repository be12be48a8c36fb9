"""The objects that hooks supply.

Every plugin is imported at start-up, so the functions in these objects should import heavy
libraries only when they are called.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tablewatch._model.errors import TablewatchError
from tablewatch._model.history import Commit, Continuity, History, HistoryReader, Position, Verdict
from tablewatch._model.text import describe_error
from tablewatch._storage import Storage

if TYPE_CHECKING:
    import click

_Given = TypeVar("_Given")
_Opened = TypeVar("_Opened")


@dataclass(frozen=True)
class Format:
    """A table format: its name, how to know its tables, and its history reader."""

    name: str
    #: Is given the `Table`.
    open: Callable[[Any], HistoryReader]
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


def recognize(folder: Storage, formats: Iterable[Format]) -> tuple[str | None, dict[str, str]]:
    """The first format that knows a folder, and the error of each that failed before it."""
    faults: dict[str, str] = {}
    for format in formats:
        try:
            if format.recognizes and format.recognizes(folder):
                return format.name, faults
        except TablewatchError:
            raise
        except Exception as error:
            # One plugin's fault must not keep the others from their tables.
            faults[format.name] = describe_error(error)
    return None, faults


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
    """Opens an optional part. `name` is a format, or a URL scheme for those that take a URL."""

    name: str
    open: Callable[[_Given], _Opened]


@dataclass(frozen=True)
class Command:
    """A subcommand of `tablewatch`, loaded when it is run."""

    name: str
    load: Callable[[], click.Command]
