"""An event for each new data version of a lakehouse table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.errors import (
    ChangeSetError,
    CheckpointError,
    ConfigError,
    HistoryGapError,
    PluginError,
    SinkError,
    TableError,
    TableNotFoundError,
    TableRecreatedError,
    TablewatchError,
)
from tablewatch._model.event import Change, Event, GroupEvent
from tablewatch._model.history import Kind
from tablewatch._model.machine import Observation, decide
from tablewatch._model.policy import Policy
from tablewatch._sinks import open_sink
from tablewatch._stores import open_store
from tablewatch._tables.table import Table
from tablewatch._watching.step import advance
from tablewatch._watching.watch import Watch

if TYPE_CHECKING:
    from tablewatch._changes import ChangeSet

__all__ = [
    "Change",
    "ChangeSet",
    "ChangeSetError",
    "Checkpoint",
    "CheckpointError",
    "ConfigError",
    "Event",
    "GroupEvent",
    "HistoryGapError",
    "Kind",
    "Observation",
    "PluginError",
    "Policy",
    "SinkError",
    "Table",
    "TableError",
    "TableNotFoundError",
    "TableRecreatedError",
    "TablewatchError",
    "Watch",
    "advance",
    "decide",
    "open_sink",
    "open_store",
]


def __getattr__(name: str) -> Any:
    # Watching never needs it, and `watch --once` is mostly start-up time.
    if name == "ChangeSet":
        from tablewatch._changes import ChangeSet

        return ChangeSet
    raise AttributeError(f"module 'tablewatch' has no attribute {name!r}")
