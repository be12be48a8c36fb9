"""The partitions that an event touched, as Airflow's partition keys."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from tablewatch import ChangeSet, ConfigError, Event, Table, TableError

log = logging.getLogger(__name__)

#: Published whenever the other keys may be incomplete.
UNKNOWN = "__unknown__"
_NULL = "__null__"
_LONGEST_KEY = 250


def partition_keys(event: Event, table: Table, fields: Sequence[str]) -> list[str]:
    touched = event.summary["partitions"] if event.summary else None
    if touched is not None and all(each.keys() >= set(fields) for each in touched):
        keys = {_key(each, fields) for each in touched}
    else:
        present = _all_partitions(event, table)
        if present and not any(each.keys() >= set(fields) for each in present):
            raise ConfigError(
                f"the table is not partitioned by {' and '.join(fields)}",
                f"Choose partition_by from: {', '.join(present[-1]) or 'nothing'}.",
                table.url,
            )
        keys = {UNKNOWN, *(_key(each, fields) for each in present)}
    if UNKNOWN in keys:
        log.warning(
            "%s: not every partition that version %s touched is known, so the keys include %s",
            *(table.url, event.version, UNKNOWN),
        )
    return sorted(keys)


def _all_partitions(event: Event, table: Table) -> list[dict[str, Any]]:
    """Those that hold rows now, if that is known. One that was emptied is not among them."""
    with suppress(TableError):
        whole = ChangeSet.from_event(event).full()
        summary = whole.summary(storage_options=table.storage_options, options=table.options)
        return list(summary["partitions"] or ())
    return []


def _key(partition: Mapping[str, Any], fields: Sequence[str]) -> str:
    if not partition.keys() >= set(fields):
        return UNKNOWN  # A file from before Iceberg's partitioning was changed.
    # The separator is that of Airflow's ProductMapper.
    key = "|".join(_text(partition[name]) for name in fields)
    return key if key.strip() and len(key) <= _LONGEST_KEY else UNKNOWN


def _text(value: object) -> str:
    if value is None:
        return _NULL
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
