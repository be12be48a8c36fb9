"""Reads the events that Airflow has stored for an asset, on any release."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import Any

from tablewatch import ConfigError, Event, Table
from tablewatch_airflow._airflow.compat import AIRFLOW_3, Asset

_FIRST_PAGE = 16
_RETRY_SECONDS = (1, 2, 4)


def newest_first(context: Mapping[str, Any], asset: Asset) -> Iterator[Any]:
    """Airflow's records of an inlet's events. Only as many are fetched as the release allows."""
    seen: set[int] = set()
    limit = _FIRST_PAGE
    while True:
        records, complete = _newest(context["inlet_events"], asset, limit)
        for record in records:
            if record.id not in seen:
                seen.add(record.id)
                yield record
        if complete:
            return
        # The accessor has no offset, so each page takes in the one before.
        limit *= 8


def fields_in(extra: object) -> Mapping[str, Any]:
    """What an operator or a watcher published, whose extras differ in shape."""
    if isinstance(extra, Mapping) and extra.get("from_trigger"):
        extra = extra.get("payload")
    return extra if isinstance(extra, Mapping) else {}


def access_fields(table: str, conn_id: str | None) -> dict[str, Any]:
    """What a consumer needs beside the event to read the table as its publisher did."""
    # An event's URL leaves out the parameters that only choose a route to Databricks.
    options = {k: v for k, v in Table(table).options.items() if k in ("warehouse", "http_path")}
    fields = {"conn_id": conn_id, "table_options": options}
    return {name: value for name, value in fields.items() if value}


def event_in(extra: object) -> Event | None:
    """The event in an operator's or a watcher's extra. None for anyone else's."""
    extra = fields_in(extra)
    # IcebergTableSnapshotTrigger keeps `table` for the name that its consumers know.
    fields = {**extra, "table": extra.get("table_url", extra.get("table"))}
    try:
        return Event.from_dict(fields)
    except ConfigError:
        return None


def _newest(inlet_events: Any, asset: Asset, limit: int) -> tuple[list[Any], bool]:
    if not AIRFLOW_3:
        records = inlet_events[asset][-limit:]
        return records[::-1], len(records) < limit

    from airflow.sdk.exceptions import AirflowRuntimeError

    for seconds in _RETRY_SECONDS:
        try:
            return _ask_server(inlet_events, asset, limit)
        except AirflowRuntimeError:
            # The API cannot describe an event while a run that it caused is yet to start.
            time.sleep(seconds)
    return _ask_server(inlet_events, asset, limit)


def _ask_server(inlet_events: Any, asset: Asset, limit: int) -> tuple[list[Any], bool]:
    events = inlet_events[asset]
    if not hasattr(events, "limit"):
        return events[::-1], True
    records = list(events.ascending(False).limit(limit))
    return records, len(records) < limit
