"""What a consumer should read: the newest published version, and the range that leads to it.

Airflow leaves out of `triggering_asset_events` those that arrive while a consumer is busy, and
starts no run for them. So this reads the asset's stored events instead.

An asset-triggered run has no logical date, so Airflow cannot name the last successful one either.
Each task therefore notes the range that it was handed. The next call asks how that run ended, and
starts from the range's end if it succeeded and from its start if not.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cache
from itertools import islice
from typing import Any, Literal

import msgspec

from tablewatch import Change, ChangeSet, CheckpointError, ConfigError, Event, TablewatchError
from tablewatch_airflow._assets import assets_among, find_asset
from tablewatch_airflow._compat import AIRFLOW_3, Asset, get_current_context
from tablewatch_airflow._state import Variables, state_key
from tablewatch_airflow._stored_events import event_in, newest_first

# How many events before the consumer's position are compared with, to know a late redelivery.
_LOOK_BACK = 100


class _Mark(msgspec.Struct, frozen=True):
    #: Airflow's id of the asset event.
    id: int
    event: Event


class _Handed(msgspec.Struct, frozen=True, kw_only=True):
    """The stored note of the range that a task was last handed."""

    schema: Literal[1]
    run_id: str
    try_number: int
    start: _Mark | None
    end: _Mark
    #: Something between the two calls for reading the whole table.
    reload: bool


def version_range(
    asset: Asset | str | os.PathLike[str] | None = None, context: Mapping[str, Any] | None = None
) -> ChangeSet:
    """The versions that were published since this task's last success. Call it in a task.

    The range is the whole table (`is_full`) the first time, and after a recreation or a gap. It
    stays the same for the rest of the task's try.

    :param asset: One of the task's inlets, or its name or table. Needed if there are several.
    :param context: By default, that of the running task.
    """
    context = context or get_current_context()
    inlet, ti = _inlet(asset, context["task"]), context["ti"]
    key = state_key("consumer", f"{ti.dag_id}.{ti.task_id}", ti.dag_id, _map_index(ti), inlet.uri)
    handed = _load(key)
    if not handed or (handed.run_id, handed.try_number) != (ti.run_id, ti.try_number):
        start = None
        if handed:
            start = handed.end if _succeeded(ti, handed.run_id) else handed.start
        end, reload = _advance(start, _marks(context, inlet, start))
        if end is None:
            raise TablewatchError(
                "no version has been published yet",
                "Run this task once the table's producer or watcher has published an event.",
                inlet.uri,
            )
        handed = _Handed(
            schema=1,
            run_id=ti.run_id,
            try_number=ti.try_number,
            start=start,
            end=end,
            reload=reload,
        )
        # Airflow 2's web server also renders the templates of tasks that have ended.
        if getattr(ti, "state", None) != "success":
            Variables().set(key, msgspec.to_builtins(handed))
    event = handed.end.event
    return ChangeSet(
        table=event.table,
        format=event.format,
        table_id=event.table_id,
        from_version=handed.start.event.version if handed.start and not handed.reload else None,
        to_version=event.version,
    )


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


def _load(key: str) -> _Handed | None:
    try:
        handed: _Handed | None = msgspec.convert(Variables().get(key), _Handed | None)
    except msgspec.ValidationError as error:
        raise CheckpointError(
            f"the Variable {key} is corrupt or from a newer release ({error})",
            "Upgrade tablewatch, or delete the Variable to read the whole table again.",
        ) from None
    return handed


def _map_index(ti: Any) -> int:
    return -1 if ti.map_index is None else int(ti.map_index)


def _succeeded(ti: Any, run_id: str) -> bool:
    """Both must have: a task may pass the range on, and a run may succeed despite a failed task."""
    if not AIRFLOW_3:
        from airflow.models.dagrun import DagRun

        return any(
            run.state == "success" and task is not None and task.state == "success"
            for run in DagRun.find(dag_id=ti.dag_id, run_id=run_id)
            for task in [run.get_task_instance(ti.task_id, map_index=_map_index(ti))]
        )
    which = {"dag_id": ti.dag_id, "run_ids": [run_id], "states": ["success"]}
    return bool(
        ti.get_dr_count(**which)
        and ti.get_ti_count(**which, task_ids=[ti.task_id], map_index=_map_index(ti))
    )


def _marks(context: Mapping[str, Any], inlet: Asset, start: _Mark | None) -> list[_Mark]:
    """The table's events from some way before `start`, in the order in which they were stored."""
    is_own = cache(lambda table: find_asset(table, [inlet]) is not None)

    def read(wanted: Callable[[str], bool]) -> list[_Mark]:
        found = (
            _Mark(record.id, event)
            for record in newest_first(context, inlet)
            if (event := event_in(record.extra)) and wanted(event.table)
        )
        marks = []
        for mark in found:
            marks.append(mark)
            if start is None or mark.id <= start.id:
                break
        return sorted([*marks, *islice(found, _LOOK_BACK)], key=lambda mark: mark.id)

    # An asset's URI need not be its table's. But if it is, events of other tables are foreign.
    if start is None:
        return read(is_own) or read(bool)
    return read(is_own if is_own(start.event.table) else bool)


def _advance(start: _Mark | None, marks: list[_Mark]) -> tuple[_Mark | None, bool]:
    """The newest event that is no duplicate, and whether the way there calls for a reload."""
    end, reload, seen = start, False, set()
    for mark in marks:
        # An enrollment has lost the epoch, so it may share its id with another, earlier change.
        identity = (mark.event.dedup_id, mark.event.change == Change.ENROLLMENT)
        if identity in seen:
            continue
        seen.add(identity)
        if start and mark.id <= start.id:
            continue
        if end and _is_old_news(mark.event, end.event):
            continue
        reload = reload or end is None or not _continues(mark.event, end.event)
        end = mark
    return end, reload


def _is_old_news(event: Event, known: Event) -> bool:
    if (event.table, event.table_id) != (known.table, known.table_id):
        return False
    if event.change not in (Change.NEW_VERSION, Change.ENROLLMENT):
        return False
    if (event.version, event.timestamp) == (known.version, known.timestamp):
        return True
    # With two producers on one asset, the slower may publish a version that is already passed.
    return (
        event.change == Change.NEW_VERSION
        and event.name != known.name
        and bool(event.timestamp and known.timestamp and event.timestamp < known.timestamp)
    )


def _continues(event: Event, known: Event) -> bool:
    return (
        event.change in (Change.NEW_VERSION, Change.ROLLBACK)
        and not event.history_gap
        and (event.table, event.table_id) == (known.table, known.table_id)
    )
