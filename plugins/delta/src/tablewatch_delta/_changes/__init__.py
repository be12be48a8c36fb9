"""Plans the changed rows of a Delta table from its log, and shapes the rows of each split."""

from tablewatch_delta._changes.planner import DeltaPlanner

__all__ = ["DeltaPlanner"]
