"""Where checkpoints are kept."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from tablewatch._plugins.registry import Plugins, registry_of
from tablewatch._plugins.store import CheckpointStore

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")


def open_store(
    state: str | os.PathLike[str] | None = None, *, plugins: Plugins | None = None
) -> CheckpointStore:
    """Open the store at a URL, a SQLite file at a path, or the one in the user's state folder."""
    text = os.fspath(state or _state_folder() / "state.db")
    return registry_of(plugins).stores[_scheme(text)].open(text)


def resolve_state(state: str, folder: str) -> str:
    """The state that means, from anywhere, what `state` means in `folder`."""
    if _scheme(state) not in ("sqlite", "file"):
        return state
    from tablewatch._stores.sqlite import file_of

    return file_of(state, folder)


def _scheme(state: str) -> str:
    return match.group(1).lower() if (match := _SCHEME.match(state)) else "sqlite"


def _state_folder() -> Path:
    folders = {"darwin": "~/Library/Application Support", "win32": "~/AppData/Local"}
    base = os.environ.get("XDG_STATE_HOME") or folders.get(sys.platform, "~/.local/state")
    return Path(base).expanduser() / "tablewatch"
