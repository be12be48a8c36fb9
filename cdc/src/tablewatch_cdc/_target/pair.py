"""The target and its auxiliary table, read so that they are in step."""

from __future__ import annotations

from tablewatch.targets import CommitConflictError
from tablewatch_cdc._model.errors import ApplyError
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._target.stored import StoredTable


class TablePair:
    def __init__(self, target: StoredTable) -> None:
        self.target = target
        # A batch is committed to it first. So if it is read last, it is never behind.
        self.auxiliary = StoredTable(target.writer.auxiliary(), is_auxiliary=True)
        state, logged = target.state, self.auxiliary.state
        # A target that was dropped from a catalog may have left its auxiliary table behind.
        self.are_linked = bool(state and logged and logged.id == state.id)
        ahead = (logged.batch if logged and self.are_linked else 0) - (state.batch if state else 0)
        #: The state after a batch that the auxiliary table has and the target lacks.
        self.unfinished: TargetState | None = logged if ahead == 1 else None
        if state and ahead < 0:
            raise ApplyError(
                "the target's auxiliary table is missing, or older than the target",
                "Restore it, or set the target back as far.",
            )
        if ahead > 1:
            if StoredTable(target.writer, is_auxiliary=False).version != target.version:
                raise CommitConflictError
            raise ApplyError(
                f"the target was set back by {ahead} batches, and its auxiliary table was not",
                "Bring the target forward again, or set the auxiliary table back as far.",
            )
