"""The commits of one listing, each read at most once."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from tablewatch import TableError
from tablewatch.plugin import Commit, Position, Storage
from tablewatch_delta._history.summary import Summary, summarize
from tablewatch_delta._log import Listing
from tablewatch_delta._log.actions import commit_time, writers

_READ_AHEAD = 16


class CommitFiles:
    def __init__(self, storage: Storage, listing: Listing) -> None:
        self._storage = storage
        self._listing = listing
        self._summaries: dict[int, Summary] = {}

    def summary(self, version: int) -> Summary:
        found = self._summaries.get(version)
        if found is None and self._storage.local_path is None:
            self._read_ahead(version)
            found = self._summaries.get(version)
        if found is None:
            found = summarize(self._storage, self._listing.commits[version])
            self._summaries[version] = found
        return found

    def commit(self, version: int, table_id: str | None, state: dict[str, Any]) -> Commit:
        """`state` is what a position says of the table, apart from its cache hints."""
        summary, file = self.summary(version), self._listing.commits[version]
        info = summary.info
        operation, note = info.get("operation"), info.get("userMetadata")
        return Commit(
            Position(table_id, str(version), summary.fingerprint, {**state, "tag": file.tag}),
            operation=operation if isinstance(operation, str) else None,
            timestamp=commit_time(info, file),
            details={
                "commit_info": info,
                "data_files": summary.data_files,
                "rearranged_files": summary.rearranged_files,
                "change_files": summary.change_files,
                "metadata_changed": bool(summary.metadata or summary.protocol or summary.domains),
                "unknown_actions": summary.unknown_actions,
            },
            writers=writers(info),
            user_metadata=(note,) if isinstance(note, str) else (),
        )

    def _read_ahead(self, version: int) -> None:
        """Once a walk has a direction, fetch its next files side by side to hide the latency."""
        for step in (1, -1):
            if version - step in self._summaries and version - 2 * step in self._summaries:
                from concurrent.futures import ThreadPoolExecutor

                ahead = range(version, version + step * _READ_AHEAD, step)
                wanted = (set(ahead) & self._listing.commits.keys()) - self._summaries.keys()
                with ThreadPoolExecutor(_READ_AHEAD // 2) as pool:
                    pool.map(self._try_to_read, wanted)
                return

    def _try_to_read(self, version: int) -> None:
        # A failure counts only if the walk gets there, and is then met again.
        with suppress(TableError, FileNotFoundError):
            self._summaries[version] = summarize(self._storage, self._listing.commits[version])
