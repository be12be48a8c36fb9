"""What a plugin is written with. docs/plugins.md is the guide."""

from tablewatch._durations import parse_duration
from tablewatch._history import (
    Commit,
    Continuity,
    Description,
    History,
    HistoryReader,
    Kind,
    LazyCommits,
    Position,
    Verdict,
    compare_positions,
)
from tablewatch._hooks import (
    Command,
    CommitClassifier,
    Format,
    Opener,
    RecreationDetector,
    hookimpl,
)
from tablewatch._plugins import Plugins
from tablewatch._sinks.base import Sink
from tablewatch._storage import FileInfo, Storage, open_storage
from tablewatch._stores.base import CheckpointStore, Heartbeat, Record
from tablewatch._text import describe_error, hide_secrets, printable

__all__ = [
    "CheckpointStore",
    "Command",
    "Commit",
    "CommitClassifier",
    "Continuity",
    "Description",
    "FileInfo",
    "Format",
    "Heartbeat",
    "History",
    "HistoryReader",
    "Kind",
    "LazyCommits",
    "Opener",
    "Plugins",
    "Position",
    "Record",
    "RecreationDetector",
    "Sink",
    "Storage",
    "Verdict",
    "compare_positions",
    "describe_error",
    "hide_secrets",
    "hookimpl",
    "open_storage",
    "parse_duration",
    "printable",
]
