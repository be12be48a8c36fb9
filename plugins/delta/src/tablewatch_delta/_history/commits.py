"""The commits of one listing, each read at most once."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from tablewatch import TableError
from tablewatch.plugin import Commit, Position, Storage
from tablewatch_delta._history.metrics import appended
from tablewatch_delta._history.summary import Summary, summarize
from tablewatch_delta._log import Listing
from tablewatch_delta._log.actions import READ_WHOLE_BELOW, commit_time, writers

_SHORTEST_RUN, _LONGEST_RUN = 16, 256


class CommitFiles:
    def __init__(
        self, storage: Storage, listing: Listing, earlier: CommitFiles | None = None
    ) -> None:
        """What an `earlier` listing read is kept, for the files that have not moved since."""
        self._storage = storage
        self.listing = listing
        self.summaries: dict[int, Summary] = {}
        # On disk a tag can miss a change within one tick of the clock, and reading again is cheap.
        if earlier and storage.local_path is None:
            old, new = earlier.listing.commits, listing.commits
            self.summaries = {
                at: it for at, it in earlier.summaries.items() if old[at] == new.get(at)
            }

    def summary(self, version: int, floor: int = 0) -> Summary:
        """`floor` is the oldest version that a walk backwards may come to."""
        found = self.summaries.get(version)
        if found is None and self._storage.local_path is None:
            self._read_ahead(version, floor)
            found = self.summaries.get(version)
        if found is None:
            found = summarize(self._storage, self.listing.commits[version])
            self.summaries[version] = found
        return found

    def commit(self, version: int, table_id: str | None, state: dict[str, Any]) -> Commit:
        """`state` is what a position says of the table, apart from its cache hints."""
        summary, file = self.summary(version), self.listing.commits[version]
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
            net_rows=_net_rows(summary),
        )

    def _read_ahead(self, version: int, floor: int) -> None:
        """Once a walk has a direction, fetch its next files side by side to hide the latency.

        The further it has come, the more are fetched, so that a short walk wastes few requests.
        """
        files, known = self.listing.commits, self.summaries
        for step in (1, -1):
            if version - step in known and version - 2 * step in known:
                count = min(max(4 * len(known), _SHORTEST_RUN), _LONGEST_RUN)
                run = range(version, max(version + step * count, floor - 1), step)
                wanted = [each for each in run if each in files and each not in known]
                found = self._storage.ahead(
                    self._try_to_read, wanted, lambda each: min(files[each].size, READ_WHOLE_BELOW)
                )
                known |= {each: it for each, it in zip(wanted, found, strict=True) if it}
                return

    def _try_to_read(self, version: int) -> Summary | None:
        # A failure counts only if the walk gets there, and is then met again.
        with suppress(TableError, FileNotFoundError):
            return summarize(self._storage, self.listing.commits[version])
        return None


def _net_rows(summary: Summary) -> int | None:
    """Decoding each file's statistics would slow every poll, so only an append's metrics count."""
    if summary.unknown_actions or summary.removed_files:
        return None
    if not summary.data_files:
        return 0
    counts = appended(summary.info)
    return counts[1] if counts and counts[0] == summary.data_files else None
