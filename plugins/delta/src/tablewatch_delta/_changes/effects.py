"""What each commit of a range did to the table's files.

A commit's actions alone do not say that: a writer may add a file that is already live, or remove
one without giving its partition. So they are applied to the files that were live before.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote, unquote

from tablewatch import ChangeSetError
from tablewatch.rows import RELOAD
from tablewatch_delta._changes.layout import Layout
from tablewatch_delta._log import Action, File, Log
from tablewatch_delta._log.actions import commit_time, writers


@dataclass(frozen=True)
class Effect:
    before: Layout
    after: Layout
    removed: list[File]
    added: list[File]
    #: False if the files only rearrange rows.
    changes_data: bool
    feed: list[File]
    #: Its `commitInfo`.
    info: dict[str, Any]
    timestamp: datetime

    def is_by_delta_rs(self, operation: str) -> bool:
        by_it = any(name.startswith("delta-rs") for name in writers(self.info))
        return by_it and self.info.get("operation") == operation


def read_effects(log: Log, start: int, end: int) -> dict[int, Effect]:
    """The commits after `start`, up to `end`."""
    listing = log.between(start, end)
    versions = range(start + 1, end + 1)
    if not all(version in listing.commits for version in versions):
        raise ChangeSetError(f"commits after version {start} have expired from the log", RELOAD)
    commits = list(log.commits(listing, versions))
    removes = {each.remove.path for actions in commits for each in actions if each.remove}
    adds = {each.add.path for actions in commits for each in actions if each.add}
    snapshot = log.snapshot(listing, start, _spellings(removes | adds))
    if any(log.folder.resolve(path) not in snapshot.files for path in removes - adds):
        # The checkpoint may spell that path in yet another way.
        snapshot = log.snapshot(listing, start)

    effects, layout = {}, Layout(snapshot.metadata, snapshot.protocol)
    for version, actions in zip(versions, commits, strict=True):
        before, info = layout, commit_info(actions)
        removed, added = snapshot.apply(actions)
        if any(action.meta_data or action.protocol for action in actions):
            layout = Layout(snapshot.metadata, snapshot.protocol)
        files = (file for action in actions for file in (action.add, action.remove) if file)
        effects[version] = Effect(
            before,
            layout,
            removed,
            added,
            changes_data=any(file.data_change is not False for file in files),
            feed=[action.cdc for action in actions if action.cdc],
            info=info,
            timestamp=commit_time(info, listing.commits[version]),
        )
    return effects


def commit_info(actions: list[Action]) -> dict[str, Any]:
    return next((each.commit_info for each in actions if isinstance(each.commit_info, dict)), {})


def _spellings(paths: set[str]) -> set[str]:
    plain = set(map(unquote, paths))
    return paths | plain | {quote(path, safe="/=") for path in plain}
