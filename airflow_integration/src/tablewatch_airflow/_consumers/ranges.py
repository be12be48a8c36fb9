"""`version_range` and `pinned_version`.

An asset-triggered run has no logical date, so Airflow cannot name the last successful one. Each
task therefore notes the range that it was handed, and the next call asks how that run ended.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from typing import Any

import msgspec

from tablewatch import ChangeSet, CheckpointError, ConfigError, TablewatchError
from tablewatch_airflow._airflow.assets import assets_among, find_asset
from tablewatch_airflow._airflow.compat import Asset, get_current_context
from tablewatch_airflow._airflow.state import Variables, state_key
from tablewatch_airflow._consumers.handout import Handout, next_handout
from tablewatch_airflow._consumers.published import published_after
from tablewatch_airflow._consumers.runs import Runs, map_index

log = logging.getLogger(__name__)


def version_range(
    asset: Asset | str | os.PathLike[str] | None = None, context: Mapping[str, Any] | None = None
) -> ChangeSet:
    """The versions that were published since this task's last success. Call it in a task.

    The range is the whole table (`is_full`) the first time, and after a recreation or a gap. After
    a failure, its rows also undo whatever the failed runs may have applied. It stays the same for
    the rest of the task's try.

    :param asset: One of the task's inlets, or its name or table. Needed if there are several.
    :param context: By default, that of the running task.
    """
    context = context or get_current_context()
    inlet, ti = _inlet(asset, context["task"]), context["ti"]
    key = state_key("consumer", f"{ti.dag_id}.{ti.task_id}", ti.dag_id, map_index(ti), inlet.uri)
    handout = _load(key)
    if not handout or (handout.run_id, handout.try_number) != (ti.run_id, ti.try_number):
        handout = _hand_out(handout, context, inlet)
        # Airflow 2's web server also renders the templates of tasks that have ended.
        if getattr(ti, "state", None) != "success":
            Variables().set(key, msgspec.json.decode(msgspec.json.encode(handout)))
    return handout.change_set()


def pinned_version(
    asset: Asset | str | os.PathLike[str] | None = None, context: Mapping[str, Any] | None = None
) -> str | None:
    """The version for `VERSION AS OF`: the end of `version_range`. None if it has no commits."""
    return version_range(asset, context).to_version


def _inlet(wanted: Asset | str | os.PathLike[str] | None, task: Any) -> Asset:
    inlets = assets_among(task.inlets)
    if wanted is None:
        found = inlets[0] if len(inlets) == 1 else None
    elif isinstance(wanted, Asset):
        found = next((each for each in inlets if each.uri == wanted.uri), None)
    else:
        text = os.fspath(wanted)
        named = (each for each in inlets if text in (each.uri, getattr(each, "name", None)))
        found = next(named, None) or find_asset(text, inlets)
    if found is None:
        what = "exactly one asset" if wanted is None else getattr(wanted, "uri", wanted)
        raise ConfigError(
            f"the task {task.task_id} does not have {what} in its inlets",
            "Give the task inlets=[asset], and name the asset if there are several.",
        )
    return found


def _load(key: str) -> Handout | None:
    try:
        handout: Handout | None = msgspec.convert(Variables().get(key), Handout | None)
    except msgspec.ValidationError as error:
        raise CheckpointError(
            f"the Variable {key} is corrupt or from a newer release ({error})",
            "Upgrade tablewatch, or delete the Variable to read the whole table again.",
        ) from None
    return handout


def _hand_out(last: Handout | None, context: Mapping[str, Any], inlet: Asset) -> Handout:
    ti = context["ti"]
    news = published_after(last.end if last else None, context, inlet)
    if not (last or news):
        raise TablewatchError(
            "no version has been published yet",
            "Run this task once the table's producer or watcher has published an event.",
            inlet.uri,
        )
    runs = Runs(ti, context["task"])
    confirmed = last is not None and not last.unprovable and runs.applied(last.run_id)
    if overlapping := runs.another_is_running():
        log.warning(
            "Another run of %s is under way, so the next run will be handed this range again. "
            "Set max_active_runs=1.",
            ti.dag_id,
        )
    return next_handout(
        last,
        news,
        confirmed=confirmed,
        run_id=ti.run_id,
        try_number=ti.try_number,
        unprovable=overlapping or runs.downstream_ran_before(),
    )
