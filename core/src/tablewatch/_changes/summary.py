"""Asks a format what a range touched, for a change set or for an event."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from tablewatch._changes.span import Range, recreation, span_of
from tablewatch._model.errors import ChangeSetError, ConfigError, TablewatchError
from tablewatch._model.event import Event
from tablewatch._plugins.registry import registry_of
from tablewatch._rows.summary import Summary, as_json
from tablewatch._tables.table import Table

log = logging.getLogger("tablewatch")


def summarize(changes: Range, table: Table, by: Sequence[str]) -> dict[str, Any]:
    start, end = changes.from_version, changes.to_version
    registry = registry_of(table.plugins)
    with table.named_errors():
        opener = registry.change_readers.get(registry.formats[table.format].name)
        # After a recreation, and from a state that is not known, anything may have changed.
        if opener is None or changes.reload_reason or (changes.unconfirmed and start):
            return as_json(Summary(), by)
        with closing(opener.open(table)) as reader:
            summary = reader.summary(start, end, by)
            old, new = changes.table_id, summary.table_id
            if old and new and old != new:
                raise ChangeSetError(recreation(old, new), "Take all of it as changed.")
            return as_json(summary, by)


def with_summary(event: Event, table: Table, by: Sequence[str]) -> Event:
    """A summary that cannot be made is all unknown, and never holds the event back."""
    span, unknown = span_of([event], None), as_json(Summary(), by)
    try:
        try:
            summary = summarize(span, table, by)
        except ConfigError as error:  # A column that has gone need not take the rest with it.
            log.warning("The event for version %s has no bounds. %s", event.version, error)
            summary = summarize(span, table, ()) | {"bounds": unknown["bounds"]}
    except TablewatchError as error:
        log.warning("The event for version %s has no summary. %s", event.version, error)
        summary = unknown
    return replace(event, summary=summary)
