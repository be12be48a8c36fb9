"""The tables that match a pattern, kept in a Variable, since a DAG file is parsed so often."""

from __future__ import annotations

import logging
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

import msgspec

from tablewatch import Table, TablewatchError
from tablewatch.plugin import find_tables
from tablewatch_airflow._airflow.compat import get_parsing_context
from tablewatch_airflow._airflow.state import load_record, save_record, state_key
from tablewatch_airflow._connections.tables import open_table

log = logging.getLogger(__name__)


class Search(NamedTuple):
    pattern: str
    conn_id: str | None
    format: str | None
    exclude: tuple[str, ...]


class Listing(msgspec.Struct, frozen=True):
    schema: Literal[1]
    tables: list[str]
    #: When they were last listed, or that was last tried.
    tried: datetime
    #: Why that try failed.
    error: str | None = None


def tables_matching(search: Search, refresh: timedelta) -> list[str]:
    key = state_key("tables", Table(search.pattern).url, *search)
    last, now = load_record(key, Listing, "list the tables again"), datetime.now(UTC)
    # A worker parses the file too, and must find only assets that the scheduler knows.
    if last and (now - last.tried < refresh or get_parsing_context().dag_id):
        return last.tables
    try:
        with open_table(search.pattern, search.conn_id) as signed_in:
            found = find_tables(
                search.pattern,
                format=search.format,
                storage_options=signed_in.storage_options,
                options=signed_in.options,
                exclude=search.exclude,
            )
        listing = Listing(1, found, now)
    except TablewatchError as error:
        # Airflow deletes the watcher, and the checkpoint, of an asset that no DAG names.
        if last is None:
            raise
        log.warning("Keeping the last list of %d tables. %s", len(last.tables), error)
        listing = Listing(1, last.tables, now, str(error))
    save_record(key, listing, verify=False)
    return listing.tables
