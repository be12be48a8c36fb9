"""Takes a table's new commits to the target, losing as little of their history as can be.

Usually all of them are one batch. They are split in two cases.

- A column goes. A range is read with the columns of its last version, so it must end before that
  commit. For a mirror, the commit also changes every row, and is read as a whole version.
- A range cannot be read: a file was vacuumed, say. It is halved until one commit is left. That
  one is passed over, and the position is *incomplete* until some whole version has been read.
  The commits after it are still applied one by one.

A commit whose records are refused is found in the same way, so that those before it are applied.
Only `--resync` passes over it.
"""

from __future__ import annotations

import logging
from contextlib import closing, suppress
from datetime import datetime
from itertools import pairwise, takewhile
from operator import not_
from typing import NamedTuple

from msgspec.structs import replace

from tablewatch import (
    Change,
    ChangeSet,
    ChangeSetError,
    Checkpoint,
    Event,
    Observation,
    Policy,
    Table,
    advance,
)
from tablewatch.plugin import Commit, Continuity
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.state import SourcePosition
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._sources.base import Take
from tablewatch_cdc._sources.table_rows import FeedRows, MirrorRows, column_marks

log = logging.getLogger("tablewatch")


class _Stop(NamedTuple):
    """A version at which a batch can end."""

    version: str | None
    time: datetime | None
    #: A column of the stop before it has gone, or may have.
    loses_column: bool = False


class Backlog:
    _observation: Observation
    #: The checkpoint once all is applied, and the versions for which it stands.
    _end: tuple[Checkpoint, set[str | None]]

    def __init__(
        self,
        table: Table,
        options: Options,
        mirrors: bool,
        position: SourcePosition | None,
        take: Take,
        summary: Summary,
    ) -> None:
        self._table, self._options, self._mirrors = table, options, mirrors
        self._take, self._summary = take, summary
        self._position = position or SourcePosition({}, (), None)
        #: The version up to which commits are applied or passed over. None if there is none.
        self._start: str | None = None
        #: The version that was last read whole, or that failed to be.
        self._tried_whole: str | None = None

    def begin(self, first: Commit) -> Checkpoint:
        """Take the table as it was at a commit. `apply` goes on from the result."""
        table = self._table
        self._observation = seen = Observation(
            format=table.format, head=first.position, commits=(first,)
        )
        after = advance(table, Checkpoint.blank(table.url), Policy(), observation=seen).checkpoint
        self._end = after, {first.version}
        self._try_whole(_Stop(first.version, first.timestamp))
        return after

    def apply(self, checkpoint: Checkpoint, observation: Observation) -> None:
        events, after, _ = advance(self._table, checkpoint, Policy(), observation=observation)
        self._observation, head = observation, observation.head.version
        self._end = after, {head, *(event.version for event in events)}
        if events and events[0].previous_version is not None:
            self._replay(self._stops(checkpoint, events[0]))
        elif events:
            self._lose_track()
        is_compared = self._tried_whole == head and not self._position.incomplete
        if self._position.incomplete or (self._options.resync and not is_compared):
            times = {commit.version: commit.timestamp for commit in observation.commits}
            self._deliver(_Stop(head, times.get(head)), whole=True)

    def _stops(self, checkpoint: Checkpoint, event: Event) -> list[_Stop]:
        last = _Stop(event.version, _parse_time(event.timestamp))
        # An SCD1 mirror keeps nothing of the versions in between.
        skips = self._mirrors and self._options.scd == 1
        continuity, commits = self._observation.continuity, self._observation.commits
        if continuity is Continuity.CONTINUOUS:
            self._start = event.previous_version
            is_single = not self._observation.skipped and sum(map(Policy().fires, commits)) < 2
            if skips or is_single:
                return [last]
            with suppress(ChangeSetError):
                return self._steps(last)
        else:
            cause = "its history has a gap" if event.history_gap else f"it reports {event.change}"
            self._lose_track(cause, is_gap=event.change != Change.ROLLBACK)
            if skips or continuity is Continuity.RECREATED:
                return []
        # The rows of some commits are out of reach, so go by those that the history still lists.
        with self._table.named_errors():
            listed = list(self._table.reader.read(checkpoint.position).commits)
        versions = [commit.version for commit in listed]
        listed = listed[: versions.index(last.version)] if last.version in versions else []
        if continuity is not Continuity.CONTINUOUS:
            # These are all that the table has, and some may be applied already.
            since = _parse_time(checkpoint.last.timestamp if checkpoint.last else None)
            listed = [
                each for each in listed if since and each.timestamp and each.timestamp > since
            ]
        stops = [_Stop(each.version, each.timestamp) for each in listed if not each.partial]
        return [stop._replace(loses_column=True) for stop in [*stops, last]]

    def _steps(self, last: _Stop) -> list[_Stop]:
        table = self._table
        opener = table.plugins.part("change_reader", table.format)
        with table.named_errors(), closing(opener.open(table)) as reader:
            steps = reader.steps(self._start, last.version)
            stops = [_Stop(s.version, s.timestamp) for s in steps if s.version != last.version]
            versions = [stop.version for stop in [*stops, last]]
            marks = [{*column_marks(reader.difference(v, v, v).schema)} for v in versions]
        losses = [not old <= new for old, new in pairwise([{*self._position.columns}, *marks])]
        return [_Stop(*s[:2], lost) for s, lost in zip([*stops, last], losses, strict=True)]

    def _replay(self, stops: list[_Stop]) -> None:
        index, span = 0, len(stops)
        while index < len(stops):
            stop, length = stops[index], 1
            if not stop.loses_column:
                following = (each.loses_column for each in stops[index + 1 : index + span])
                length += len([*takewhile(not_, following)])
            if self._position.incomplete and self._try_whole(stop):
                length = 1
            elif error := self._try(stops[index + length - 1], whole=False):
                if length > 1:
                    span = length // 2
                    continue
                self._pass_over(error)
                self._try_whole(stop)
            else:
                span *= 2
            index += length
            self._start = stops[index - 1].version

    def _try_whole(self, stop: _Stop) -> bool:
        if self._tried_whole == stop.version:
            return False
        self._tried_whole = stop.version
        if error := self._try(stop, whole=True):
            self._pass_over(error)
        return not error

    def _try(self, stop: _Stop, whole: bool) -> ChangeSetError | RefusedError | None:
        if not whole and self._start is None:
            return ChangeSetError("the version before a commit is unknown")
        try:
            self._deliver(stop, whole)
        except (ChangeSetError, RefusedError) as error:
            return error
        return None

    def _pass_over(self, error: ChangeSetError | RefusedError) -> None:
        if isinstance(error, RefusedError) and not self._options.resync:
            raise error
        self._lose_track(error.problem, is_gap=True)

    def _deliver(self, stop: _Stop, whole: bool) -> None:
        table, observation = self._table, self._observation
        changes = ChangeSet(
            table=table.url,
            format=observation.format,
            table_id=observation.head.table_id,
            from_version=None if whole else self._start,
            to_version=stop.version,
        )
        position = replace(
            self._position,
            checkpoint=self._checkpoint(stop).to_dict(),
            incomplete=self._position.incomplete and not whole,
        )
        rows = (MirrorRows if self._mirrors else FeedRows)(table, self._options, changes, position)
        if isinstance(rows, MirrorRows):
            if whole:
                rows.as_dump(stop.time)
            elif not {*self._position.columns} <= {*rows.position.columns}:
                log.warning("%s: reading the whole table, since a column is gone", table.url)
                return self._deliver(stop, whole=True)
        self._take(rows)
        self._position = rows.position
        return None

    def _checkpoint(self, stop: _Stop) -> Checkpoint:
        """Where a watch would stand that had just seen this version."""
        table, (checkpoint, versions) = self._table, self._end
        if stop.version in versions:
            # The next range starts at this version, which may be a compaction that fired nothing.
            if checkpoint.last and checkpoint.last.version == stop.version:
                return checkpoint
            position = self._observation.head
        else:
            position = table.locate(stop.version or "") or self._observation.head
        commits = (Commit(position, timestamp=stop.time),)
        seen = Observation(format=self._observation.format, head=position, commits=commits)
        return advance(table, Checkpoint.blank(table.url), Policy(), observation=seen).checkpoint

    def _lose_track(self, cause: str | None = None, is_gap: bool = False) -> None:
        if cause and not self._position.incomplete:
            log.warning("%s: reading the whole table, since %s", self._table.url, cause)
        self._position = replace(self._position, incomplete=True)
        self._summary.history_gap |= is_gap


def _parse_time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
