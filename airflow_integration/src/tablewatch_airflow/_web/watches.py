"""Airflow's watches as the page takes them, read from the metadata database."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.util import find_spec
from typing import Any

import msgspec
from airflow.models.asset import AssetEvent, AssetModel
from airflow.models.trigger import Trigger
from airflow.models.variable import Variable
from airflow.utils.session import create_session
from sqlalchemy import select
from sqlalchemy.orm import Session

from tablewatch import Checkpoint, Event, Table, TablewatchError
from tablewatch.web import WatchStatus
from tablewatch_airflow._airflow.assets import table_asset
from tablewatch_airflow._airflow.health import PREFIX, WatchHealth, parse_health
from tablewatch_airflow._connections.tables import open_table

_CHECKPOINTS = "tablewatch.watcher."
_TRIGGER = "tablewatch_airflow.TableChangeTrigger"
_EVENTS_SEARCHED = 100
_FAILING = {
    "watcher": "Its last poll failed. The triggerer tries again by itself, from where it stands.",
    "producer": "Its task's last run failed. The next run goes on from where it stands.",
}
_LATE = (
    "It has stopped polling. Check that the triggerer runs and that its DAG is not paused. "
    "If the table is no longer watched, delete the Variable {key}."
)
_UNWATCHED = "Its watcher has not polled yet. Check that a triggerer runs, and has capacity."
_CORRUPT = (
    "This Variable is corrupt or from a newer release. Upgrade tablewatch-airflow on the API "
    "server, or delete the Variable to have it written anew."
)


class _Outbox(msgspec.Struct):
    """As much of a checkpoint as the list needs."""

    name: str
    table: str
    pending: list[msgspec.Raw]


def list_watches(table: str | None) -> list[WatchStatus]:
    now, watches = datetime.now(UTC), []
    with create_session(scoped=False) as session:
        checkpoints = _checkpoints(session)
        for key, text in _variables(session, PREFIX):
            record = parse_health(text)
            if record is None:
                watches.append(
                    WatchStatus(name="default", table=key, problems={"corrupt": _CORRUPT})
                )
                continue
            for name, health in record.watches.items():
                watch = _status(record.table, name, health, key, now)
                watch.pending, stored = checkpoints.get((name, record.table), (0, None))
                if record.table == table:
                    _add_details(session, watch, health, stored)
                watches.append(watch)
        return [*watches, *_not_started(session, {each.table for each in watches})]


def _status(table: str, name: str, health: WatchHealth, key: str, now: datetime) -> WatchStatus:
    problems = {"failing": _FAILING.get(health.route, "")} if health.error else {}
    if health.is_silent(now):
        problems["late"] = _LATE.format(key=key)
    error = health.error or health.last_error
    return WatchStatus(
        name=name,
        table=table,
        problems=problems,
        version=health.version,
        last_poll=health.last_poll,
        last_commit=health.last_commit,
        error=error and error.removeprefix(f"{table}: "),
        error_time=health.last_error_at,
    )


def _add_details(
    session: Session, watch: WatchStatus, health: WatchHealth, stored: str | None
) -> None:
    watch.open_table = partial(open_table, watch.table, health.conn_id, format=health.format)
    polls = f"a watcher, every {health.interval:g} s" if health.interval else "a producer task"
    notes = {"Polled by": polls, "Connection": health.conn_id}
    watch.notes = {label: text for label, text in notes.items() if text}
    # The health record has the event without its summary, and a producer's checkpoint is in it.
    event = _published(session, watch) or health.last_event or {}
    with suppress(TablewatchError):
        watch.last_event = Event.from_dict(event)
    with suppress(TablewatchError):
        fields = msgspec.json.decode(stored) if stored else event.get("checkpoint", {})
        watch.checkpoint = Checkpoint.from_dict(fields)


def _published(session: Session, watch: WatchStatus) -> dict[str, Any] | None:
    """The watch's newest event on the table's own asset."""
    extras = session.scalars(
        select(AssetEvent.extra)
        .join(AssetModel, AssetModel.id == AssetEvent.asset_id)
        .where(AssetModel.uri == table_asset(watch.table).uri)
        .order_by(AssetEvent.timestamp.desc(), AssetEvent.id.desc())
        .limit(_EVENTS_SEARCHED)
    )
    wanted = watch.name, watch.table
    for extra in extras:
        event = extra.get("payload", extra)
        if isinstance(event, dict) and (event.get("name"), event.get("table")) == wanted:
            return event
    return None


def _variables(session: Session, prefix: str) -> list[tuple[str, str]]:
    found = session.scalars(select(Variable).where(Variable.key.startswith(prefix)))
    return [(each.key, each.val or "") for each in found]


def _checkpoints(session: Session) -> dict[tuple[str, str], tuple[int, str]]:
    """The watchers' checkpoints by name and table: how many events are pending, and the JSON."""
    texts = [text for _, text in _variables(session, _CHECKPOINTS)]
    if find_spec("airflow.models.asset_state_store"):  # Airflow 3.3 and later.
        from airflow.models.asset_state_store import AssetStateStoreModel as State

        texts += session.scalars(select(State.value).where(State.key.startswith(_CHECKPOINTS)))
    found = {}
    for text in texts:
        with suppress(msgspec.DecodeError):  # Its watcher reports a corrupt one.
            outbox = msgspec.json.decode(text, type=_Outbox)
            found[outbox.name, outbox.table] = len(outbox.pending), text
    return found


def _not_started(session: Session, known: Container[str]) -> Iterator[WatchStatus]:
    """Watchers that a DAG declares, of tables that have no health record."""
    watched = AssetModel.triggers.any(Trigger.classpath == _TRIGGER)
    assets = session.execute(select(AssetModel.id, AssetModel.uri).where(watched)).all()
    # An asset's URI is nearly always its table's, which spares decrypting every trigger.
    unknown = [id for id, uri in assets if uri not in known]
    on_unknown = Trigger.assets.any(AssetModel.id.in_(unknown))
    for trigger in session.scalars(
        select(Trigger).where(Trigger.classpath == _TRIGGER, on_unknown)
    ):
        arguments = trigger.kwargs
        with suppress(TablewatchError):  # The API server may lack the table's plugin.
            if (url := Table(arguments["table"]).url) not in known:
                name, conn_id = arguments["checkpoint_key"] or "default", arguments["conn_id"]
                yield WatchStatus(
                    name=name,
                    table=url,
                    problems={"unwatched": _UNWATCHED},
                    open_table=partial(open_table, url, conn_id, format=arguments["format"]),
                )
