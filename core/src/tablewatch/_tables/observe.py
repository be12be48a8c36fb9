"""Looks at a table: reader, then detector, then classifiers, reading no more than is needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from tablewatch._model.checkpoint import Checkpoint
from tablewatch._model.history import Commit, Continuity, History, HistoryReader, Position
from tablewatch._model.machine import Observation
from tablewatch._model.policy import Policy

# A page's events are stored as pending in one record, which is rewritten as each is confirmed.
_PAGE = 100


@dataclass(frozen=True, slots=True)
class Observer:
    """The three parts of a format, put together for one table."""

    format: str
    reader: HistoryReader
    detect: Callable[[Position, History], Continuity]
    classify: Callable[[Commit], Commit]

    def observe(self, checkpoint: Checkpoint, policy: Policy) -> Observation:
        self.reader.scan_limit = policy.scan_limit
        since = checkpoint.position
        if since is not None and checkpoint.format != self.format:
            return self._at_head(self.reader.read(None), Continuity.RECREATED)
        baseline = policy.baseline if since is None else checkpoint.awaited
        if baseline is None:
            return self._since(since, policy)

        history = self.reader.read(since)
        # An awaited baseline is a version of the table that was, and says nothing of a new one.
        if since is not None and self.detect(since, history) is Continuity.RECREATED:
            return self._at_head(history, Continuity.RECREATED)
        start = self.reader.locate(baseline)
        if start is None:
            return Observation(format=self.format, head=history.head, awaited=baseline)
        return replace(self._since(start, policy), baseline=start)

    def _since(self, since: Position | None, policy: Policy) -> Observation:
        history = self.reader.read(since)
        if since is None:
            return self._at_head(history, Continuity.CONTINUOUS)
        continuity = self.detect(since, history)
        if continuity is not Continuity.CONTINUOUS:
            return self._at_head(history, continuity)
        if not history.commits:
            return Observation(format=self.format, head=history.head)
        if policy.every_commit:
            commits = self._oldest_page(history.commits)
            more = len(commits) < len(history.commits)
            return Observation(format=self.format, head=history.head, commits=commits, more=more)
        commits = self._look_back(history.commits, policy)
        skipped = policy.scan_limit == len(commits) < len(history.commits)
        return Observation(format=self.format, head=history.head, commits=commits, skipped=skipped)

    def _at_head(self, history: History, continuity: Continuity) -> Observation:
        newest = [self.classify(each) for each in history.commits[-1:]]
        commits = tuple(each for each in newest if each.version == history.head.version)
        return Observation(
            format=self.format, head=history.head, continuity=continuity, commits=commits
        )

    def _oldest_page(self, commits: Sequence[Commit]) -> tuple[Commit, ...]:
        page: list[Commit] = []
        for index in range(len(commits)):
            page.append(self.classify(commits[index]))
            if len(page) >= _PAGE and not page[-1].partial:
                break
        return tuple(page)

    def _look_back(self, commits: Sequence[Commit], policy: Policy) -> tuple[Commit, ...]:
        # Timed from commits, the maximum wait needs the oldest change as well as the newest.
        needs_oldest = policy.timers == "commits" and policy.max_wait is not None
        newest_first: list[Commit] = []
        for index in reversed(range(len(commits))[-policy.scan_limit :]):
            newest_first.append(self.classify(commits[index]))
            if not needs_oldest and policy.fires(newest_first[-1]):
                break
        return tuple(reversed(newest_first))
