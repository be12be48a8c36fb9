"""What Airflow knows of the runs of a consumer's DAG."""

from __future__ import annotations

import logging
from datetime import datetime
from functools import cached_property
from typing import Any

from tablewatch_airflow._airflow.assets import assets_among
from tablewatch_airflow._airflow.compat import AIRFLOW_3, Asset

log = logging.getLogger(__name__)

#: An attribute of a task that returns its range to a dataflow, and so does not apply it itself.
PASSES_RANGE_ON = "_passes_range_on"
# Any other state is a failure, or work that was still to do when the run was marked a success.
_HARMLESS = ["success", "skipped", "removed"]


class Runs:
    """Asks about the DAG of a running task.

    Only counts are asked for: they are all that every release of Airflow 3 offers a task.
    """

    def __init__(self, ti: Any, dag: Any) -> None:
        self._ti, self._dag = ti, dag
        self._applied: dict[str, bool] = {}

    @cached_property
    def inlets(self) -> list[Asset]:
        return [asset for task in self._dag.tasks for asset in assets_among(task.inlets)]

    def applied(self, run_id: str) -> bool:
        """Whether a run that was handed a range has ended well. One that is deleted has not."""
        if run_id not in self._applied:
            self._applied[run_id] = self._ended_well(run_id)
        return self._applied[run_id]

    @cached_property
    def _task(self) -> Any:
        return self._dag.get_task(self._ti.task_id)

    @cached_property
    def _downstream(self) -> set[str]:
        return set(self._task.get_flat_relative_ids(upstream=False))

    def _ended_well(self, run_id: str) -> bool:
        own = {"map_index": index} if (index := map_index(self._ti)) >= 0 else {}
        return bool(
            self._count_runs(run_ids=[run_id], states=["success"])
            and self._count_tasks(run_id, task_ids=[self._ti.task_id], states=["success"], **own)
            and not self._failed_downstream(run_id)
            and not self._left_unread(run_id)
        )

    @cached_property
    def another_is_running(self) -> bool:
        """If so, it may apply an older range after this run has applied a newer one."""
        running = self._count_runs(states=["running"])
        if running > self._count_runs(states=["running"], run_ids=[self._ti.run_id]):
            log.warning(
                "Another run of %s is under way, so the next run will be handed this range again. "
                "Set max_active_runs=1.",
                self._ti.dag_id,
            )
            return True
        return False

    @cached_property
    def downstream_ran_before(self) -> bool:
        """Whether this task was cleared alone, so that tasks after it succeeded on an older try."""
        return bool(
            self._ti.try_number > 1
            and self._downstream
            and self._count_tasks(self._ti.run_id, task_ids=[*self._downstream], states=["success"])
        )

    def _failed_downstream(self, run_id: str) -> bool:
        # The fix for a failed task may rename it. So a failure counts unless today's DAG shows
        # that the task is not downstream.
        failures = self._count_failures(run_id)
        elsewhere = sorted(set(self._dag.task_ids) - self._downstream)
        return failures > 0 and failures > self._count_failures(run_id, task_ids=elsewhere)

    def _left_unread(self, run_id: str) -> bool:
        """Whether the task only passes its range on, and every task next in line was skipped."""
        following = sorted(self._task.downstream_task_ids)
        return hasattr(self._task, PASSES_RANGE_ON) and not self._count_tasks(
            run_id, task_ids=following, states=["success"]
        )

    def _count_failures(self, run_id: str, **which: Any) -> int:
        harmless = self._count_tasks(run_id, states=_HARMLESS, **which)
        return self._count_tasks(run_id, **which) - harmless

    def _count_runs(self, **which: Any) -> int:
        if AIRFLOW_3:
            return int(self._ti.get_dr_count(self._ti.dag_id, **which))
        from airflow.models.dagrun import DagRun

        return _count_rows(DagRun, self._ti.dag_id, **which)

    def _count_tasks(self, run_id: str, **which: Any) -> int:
        if AIRFLOW_3:
            return int(self._ti.get_ti_count(self._ti.dag_id, run_ids=[run_id], **which))
        from airflow.models.taskinstance import TaskInstance

        return _count_rows(TaskInstance, self._ti.dag_id, run_ids=[run_id], **which)


def cleared_and_due(dag_run: Any) -> datetime | None:
    """When a run that has been cleared was first due."""
    if not dag_run.clear_number:
        return None
    due: datetime = dag_run.run_after if AIRFLOW_3 else dag_run.execution_date
    return due


def has_ended(ti: Any) -> bool:
    """Airflow 2's web server also renders the templates of such tasks. Nothing is noted then."""
    return getattr(ti, "state", None) in ("success", "failed", "skipped", "upstream_failed")


def map_index(ti: Any) -> int:
    return -1 if ti.map_index is None else int(ti.map_index)


def _count_rows(model: Any, dag_id: str, map_index: int | None = None, **lists: list[str]) -> int:
    """Airflow 3's counts on Airflow 2, whose tasks reach the database themselves."""
    from airflow.utils.session import create_session

    with create_session() as session:
        query = session.query(model.dag_id).filter(model.dag_id == dag_id)
        if map_index is not None:
            query = query.filter(model.map_index == map_index)
        for plural, values in lists.items():
            query = query.filter(getattr(model, plural.removesuffix("s")).in_(values))
        return int(query.count())
