"""`version_range`, `version_ranges` and `pinned_version`.

An asset-triggered run has no logical date, so Airflow cannot name the last successful one. Each
task therefore notes the range that it was handed, and the next call asks how that run ended.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from tablewatch import ChangeSet, ConfigError, TablewatchError
from tablewatch_airflow._airflow.assets import assets_among, named_asset, scheduling_assets
from tablewatch_airflow._airflow.compat import Asset, get_current_context
from tablewatch_airflow._airflow.state import save_record, state_key
from tablewatch_airflow._consumers.change_set import ConsumerChangeSet, Source, load_handout
from tablewatch_airflow._consumers.handout import Attempt, Handout, Published, Rewind, next_handout
from tablewatch_airflow._consumers.pins import pin
from tablewatch_airflow._consumers.published import published_after
from tablewatch_airflow._consumers.run_conf import requested_rewind
from tablewatch_airflow._consumers.runs import Runs, cleared_and_due, has_ended, map_index

# The logger that writes to a task's own log, at its level, on every release.
log = logging.getLogger("airflow.task")


def version_range(
    asset: Asset | str | os.PathLike[str] | None = None,
    context: Mapping[str, Any] | None = None,
    *,
    conn_id: str | None = None,
    on_gap: str = "reload",
) -> ChangeSet:
    """The versions that were published since this task's last success. Call it in a task.

    The range is the whole table (`is_full`) the first time, and after a recreation or a gap. After
    a failure, its rows also undo whatever the failed runs may have applied. All tasks of a run get
    the same end.

    :param asset: One of the task's inlets, or its name or table. Needed if there are several.
    :param context: By default, that of the running task.
    :param conn_id: What rows are read with: by default the producer's or watcher's connection, and
        with "" the environment.
    :param on_gap: If the range cannot be read, as after a VACUUM: `reload` the table, or `fail`.
    """
    task = _Task(context or get_current_context(), conn_id, on_gap)
    inlet = _inlet(asset, task.inlets, task.ti.task_id)
    if changes := task.range_of(inlet):
        return changes
    # Beside other assets, one without events is no reason for the run to fail.
    if len(task.inlets) > 1 or len(scheduling_assets(task.dag)) > 1:
        log.info("%s has no version yet", inlet.uri)
        nothing: dict[str, Any] = dict.fromkeys(["table_id", "from_version", "to_version"])
        return ConsumerChangeSet(
            table=inlet.uri, format="", **nothing, source=Source(unpublished=True)
        )
    raise TablewatchError(
        "no version has been published yet",
        "Run this task once the table's producer or watcher has published an event.",
        inlet.uri,
    )


def version_ranges(
    context: Mapping[str, Any] | None = None, *, conn_id: str | None = None, on_gap: str = "reload"
) -> dict[str, ChangeSet]:
    """`version_range` for each of the task's inlets that has changed, by the asset's name."""
    task = _Task(context or get_current_context(), conn_id, on_gap)
    return {
        getattr(inlet, "name", None) or inlet.uri: changes
        for inlet in task.inlets
        if (changes := task.range_of(inlet)) and changes.has_changes()
    }


def pinned_version(
    asset: Asset | str | os.PathLike[str] | None = None, context: Mapping[str, Any] | None = None
) -> str | None:
    """The version for `VERSION AS OF`: the end of `version_range`. None if it has no commits."""
    return version_range(asset, context).to_version


class _Task:
    """The running task, as it asks for ranges."""

    def __init__(self, context: Mapping[str, Any], conn_id: str | None, on_gap: str) -> None:
        if on_gap not in ("reload", "fail"):
            raise ConfigError(f"on_gap is {on_gap!r}", "Give reload or fail.")
        self._context, self._conn_id, self._on_gap = context, conn_id, on_gap
        self.ti, self.inlets = context["ti"], assets_among(context["task"].inlets)
        self.dag = getattr(context["task"], "dag", None)
        self._runs = Runs(self.ti, self.dag)
        try_id = getattr(self.ti, "id", None)
        self._attempt = Attempt(
            self.ti.run_id, self.ti.try_number, try_id and str(try_id), datetime.now(UTC)
        )

    def range_of(self, inlet: Asset) -> ConsumerChangeSet | None:
        """None if the asset has no event."""
        ti = self.ti
        label = f"{ti.dag_id}.{ti.task_id}"
        key = state_key("consumer", label, ti.dag_id, map_index(ti), inlet.uri)
        handout = load_handout(key)
        if not (handout and handout.belongs_to(self._attempt)):
            rewind = requested_rewind(self._context["dag_run"].conf, inlet, self._runs.inlets)
            if not (handout := self._hand_out(handout, inlet, rewind)):
                return None
            if not has_ended(ti):
                if rewind and rewind.chosen:
                    # Once it is saved, a mistyped version is every later run's start too.
                    self._change_set(handout, key).check_start()
                save_record(key, handout)
            log.info("%s: %s", handout.end.event.table, _described(handout))
        return self._change_set(handout, key)

    def _change_set(self, handout: Handout, key: str) -> ConsumerChangeSet:
        source = Source(
            conn_id=handout.end.conn_id if self._conn_id is None else self._conn_id,
            options=handout.end.options,
            variable=key,
            reload_on_gap=self._on_gap == "reload",
        )
        return ConsumerChangeSet.of(handout, source)

    def _hand_out(
        self, last: Handout | None, inlet: Asset, rewind: Rewind | None
    ) -> Handout | None:
        run, runs = self._context["dag_run"], self._runs
        news = published_after(last.end if last else None, self._context, inlet)
        news = self._pinned(last, news, inlet)
        if not (last or news):
            return None
        return next_handout(
            last,
            news,
            self._attempt,
            confirmed=last is not None and not last.unprovable and runs.applied(last.run_id),
            unprovable=runs.another_is_running or runs.downstream_ran_before,
            rewind=rewind or (last.rewind_for(run.run_id, cleared_and_due(run)) if last else None),
        )

    def _pinned(self, last: Handout | None, news: list[Published], inlet: Asset) -> list[Published]:
        known = [last.end, *news] if last else news
        if not known or has_ended(self.ti):
            return news
        # A task never goes back. And a try that is here for the second time is in a run that was
        # made again under its old id and start, as `dag.test()` does for a logical date.
        again = last and (last.run_id, last.try_number) == self._attempt[:2]
        lowest = known[-1 if again else 0].id
        cut = pin(self._context["dag_run"], inlet.uri, known[-1].id, lowest)
        # A first call sees only the newest events, and the run's may be further back than those.
        return [each for each in news if each.id <= cut] or ([] if last else news)


def _inlet(
    wanted: Asset | str | os.PathLike[str] | None, inlets: list[Asset], task_id: str
) -> Asset:
    if wanted is None:
        found = inlets[0] if len(inlets) == 1 else None
    else:
        found = named_asset(wanted.uri if isinstance(wanted, Asset) else os.fspath(wanted), inlets)
    if found is None:
        what = "exactly one asset" if wanted is None else getattr(wanted, "uri", wanted)
        raise ConfigError(
            f"the task {task_id} does not have {what} in its inlets",
            "Give the task inlets=[asset], and name the asset if there are several.",
        )
    return found


def _described(handout: Handout) -> str:
    start, end = handout.from_version, handout.end.event.version
    if start is None:
        return f"the range is the whole table at version {end}"
    also = f", and over the unconfirmed {', '.join(handout.unconfirmed)}"
    return f"the range is from version {start} to {end}{also if handout.unconfirmed else ''}"
