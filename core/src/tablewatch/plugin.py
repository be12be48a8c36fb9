"""What a plugin is written with. docs/plugins.md is the guide."""

from tablewatch._fleet.discovery import find_tables, is_pattern
from tablewatch._install import install_advice
from tablewatch._model.durations import parse_duration
from tablewatch._model.history import (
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
from tablewatch._model.text import describe_error, hide_secrets, printable
from tablewatch._plugins.hooks import hookimpl
from tablewatch._plugins.parts import (
    Command,
    CommitClassifier,
    Format,
    Opener,
    RecreationDetector,
)
from tablewatch._plugins.registry import Plugins
from tablewatch._plugins.sink import Sink
from tablewatch._plugins.store import CheckpointStore, Heartbeat, Record
from tablewatch._plugins.wake import WakeSource
from tablewatch._storage import FileInfo, Storage, open_storage
from tablewatch._storage.address import split_url
from tablewatch._watching.sleeper import Sleeper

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
    "Sleeper",
    "Storage",
    "Verdict",
    "WakeSource",
    "compare_positions",
    "describe_error",
    "find_tables",
    "hide_secrets",
    "hookimpl",
    "install_advice",
    "is_pattern",
    "open_storage",
    "parse_duration",
    "printable",
    "split_url",
]
