"""Tables as sources: an append-only feed, or any table whose own history is mirrored.

The watch's state machine says what is new, with its checkpoint kept in the target's state.
"""

from __future__ import annotations

from msgspec.structs import replace

from tablewatch import Checkpoint, ConfigError, Observation, Policy, Table, advance
from tablewatch.plugin import Commit
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.schemas import Schemas
from tablewatch_cdc._model.state import SourcePosition, TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._model.values import microseconds
from tablewatch_cdc._sources.backlog import Backlog
from tablewatch_cdc._sources.base import Source, Take


class TableSource(Source):
    def __init__(self, table: Table, options: Options, mirrors: bool) -> None:
        self._table, self._options, self._mirrors = table, options, mirrors
        #: The last look: from which checkpoint, and what it found.
        self._look: tuple[Checkpoint, Observation] | None = None

    def is_idle(self) -> bool:
        assert self._look
        seen = advance(self._table, self._look[0], Policy(), observation=self._look[1]).checkpoint
        self._look = None
        return not self._is_new(seen)

    def is_applied(self, state: TargetState, summary: Summary) -> bool:
        position = self._position(state)
        if position is None or position.incomplete or self._options.resync:
            return False
        return not self._is_new(Checkpoint.from_dict(position.checkpoint))

    def deliver(self, state: TargetState | None, take: Take, summary: Summary) -> None:
        position = self._position(state)
        checkpoint = Checkpoint.blank(self._table.url)
        if position and position.checkpoint:
            checkpoint = Checkpoint.from_dict(position.checkpoint)
        backlog = Backlog(self._table, self._options, self._mirrors, position, take, summary)
        try:
            if self._options.from_version and not (state and state.sources):
                checkpoint = backlog.begin(self._first_commit(position))
            backlog.apply(checkpoint, self._observe(checkpoint))
        except RefusedError as error:
            # Whatever is fixed, the commit that was refused stays in the table's history.
            advice = error.advice.replace("run again", "run again with --resync")
            raise RefusedError(error.problem, advice, error.table) from None

    def _position(self, state: TargetState | None) -> SourcePosition | None:
        positions = state.sources if state else {}
        position = positions.get(self._table.url)
        if not self._mirrors or not state:
            return position
        if not positions:
            # The mirror's sequences follow those of its seed.
            return SourcePosition({}, (), Schemas(state).bound(state.high)) if state.high else None
        if position is None:
            if not self._options.resync:
                raise ConfigError(
                    f"the target mirrors another table, {min(positions)}",
                    "If that table has moved here, add --resync.",
                )
            return SourcePosition({}, (), max(each.clock or 0 for each in positions.values()))
        reshaped = position.shape not in (None, self._options.shape)
        return replace(position, incomplete=True) if reshaped else position

    def _first_commit(self, position: SourcePosition | None) -> Commit:
        """That of `--from`, unless a seed already has the history up to a later one."""
        commits, wanted = list(self._table.history().commits), self._options.from_version
        versions = [commit.version for commit in commits]
        if wanted not in versions:
            raise ConfigError(
                f"--from is {wanted}, which is not in the table's history",
                f"The oldest version that it lists is {versions[0]}."
                if versions
                else "It has no commit yet; leave --from out.",
                self._table.url,
            )
        first, *later = commits[versions.index(wanted) :]
        seeded = position and position.clock
        for commit in later if seeded else ():
            if not commit.timestamp or microseconds(commit.timestamp) > (seeded or 0):
                break
            first = first if commit.partial else commit
        return first

    def _is_new(self, checkpoint: Checkpoint) -> bool:
        observation = self._observe(checkpoint)
        return bool(advance(self._table, checkpoint, Policy(), observation=observation).events)

    def _observe(self, checkpoint: Checkpoint) -> Observation:
        if self._look is None or self._look[0] != checkpoint:
            # Every commit, to know whether there is only one. A long backlog is read for its end.
            observation = self._table.observe(checkpoint, Policy(every_commit=True))
            if observation.more:
                observation = replace(self._table.observe(checkpoint, Policy()), skipped=True)
            self._look = checkpoint, observation
        return self._look[1]
