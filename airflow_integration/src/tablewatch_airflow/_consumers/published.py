"""The versions of a table that have been published on its asset.

Airflow leaves out of `triggering_asset_events` those that arrive while a consumer is busy, and
starts no run for them. So this reads the asset's stored events instead.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from itertools import islice
from typing import Any

from msgspec.structs import replace

from tablewatch import Change, Event
from tablewatch_airflow._airflow.assets import find_asset
from tablewatch_airflow._airflow.compat import Asset
from tablewatch_airflow._airflow.events import event_in, fields_in, newest_first
from tablewatch_airflow._consumers.handout import Published

# How many events before the consumer's position are compared with, to know a late redelivery.
_LOOK_BACK = 100


def published_after(
    known: Published | None, context: Mapping[str, Any], inlet: Asset
) -> list[Published]:
    """The news since `known`, oldest first, without duplicates. With None, the newest events."""
    news: list[Published] = []
    seen = set()
    for each in _stored(known, context, inlet):
        # An enrollment has lost the epoch, so it may share its id with another, earlier change.
        identity = (each.event.dedup_id, each.event.change == Change.ENROLLMENT)
        if identity in seen:
            continue
        seen.add(identity)
        if known and each.id <= known.id:
            continue
        last = news[-1] if news else known
        if not (last and _is_old_news(each.event, last.event)):
            news.append(each)
    return news


def _stored(known: Published | None, context: Mapping[str, Any], inlet: Asset) -> list[Published]:
    """The table's events from some way before `known`, in the order in which they were stored."""
    is_own = cache(lambda table: find_asset(table, [inlet]) is not None)

    def read(wanted: Callable[[str], bool]) -> list[Published]:
        found = (
            _published(record, event)
            for record in newest_first(context, inlet)
            if (event := event_in(record.extra)) and wanted(event.table)
        )
        newer = []
        for each in found:
            newer.append(each)
            if known is None or each.id <= known.id:
                break
        return sorted([*newer, *islice(found, _LOOK_BACK)], key=lambda each: each.id)

    # An asset's URI need not be its table's. But if it is, events of other tables are foreign.
    if known is None:
        return read(is_own) or read(bool)
    return read(is_own if is_own(known.event.table) else bool)


def _published(record: Any, event: Event) -> Published:
    fields = fields_in(record.extra)
    conn_id, options = fields.get("conn_id"), fields.get("table_options")
    return Published(
        record.id,
        replace(event, summary=None),  # It can be large, and this is kept in a Variable.
        conn_id if isinstance(conn_id, str) else None,
        options if isinstance(options, dict) else None,
    )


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
