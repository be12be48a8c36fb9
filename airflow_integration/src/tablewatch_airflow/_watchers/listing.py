"""The tables that match a pattern, kept in a Variable, since a DAG file is parsed so often."""

from __future__ import annotations

import logging
from concurrent.futures import Future, wait
from datetime import UTC, datetime, timedelta
from threading import Thread
from typing import Literal, NamedTuple

import msgspec

from tablewatch import Table, TablewatchError
from tablewatch.plugin import describe_error, find_tables
from tablewatch_airflow._airflow.compat import conf, get_parsing_context
from tablewatch_airflow._airflow.health import error_text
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
    url = Table(search.pattern).url
    key = state_key("tables", url, *search)
    last, now = load_record(key, Listing, "list the tables again"), datetime.now(UTC)
    # A worker parses the file too, and must find only assets that the scheduler knows.
    if last and (now - last.tried < refresh or get_parsing_context().dag_id):
        return last.tables
    try:
        listing = Listing(1, _list(search, patient=last is None), now)
    except Exception as error:
        # Airflow deletes the watcher, and the checkpoint, of an asset that no DAG names.
        if last is None:
            raise
        listing = Listing(1, last.tables, now, error_text(error, url))
        log.warning("Keeping the last list of %d tables. %s", len(last.tables), listing.error)
    try:
        save_record(key, listing, verify=False)
    except Exception as error:  # As when a test imports the DAG file, with no database.
        log.warning("The list of %s is not saved: %s", url, describe_error(error))
    return listing.tables


def _list(search: Search, patient: bool) -> list[str]:
    """Unless `patient`, it gives up before Airflow would give up on the whole DAG file."""
    table = open_table(search.pattern, search.conn_id)
    found: Future[list[str]] = Future()

    def find() -> None:
        try:
            found.set_result(
                find_tables(
                    search.pattern,
                    format=search.format,
                    storage_options=table.storage_options,
                    options=table.options,
                    exclude=search.exclude,
                )
            )
        except Exception as error:
            found.set_exception(error)

    # Not an executor, whose threads are waited for when the process ends.
    Thread(target=find, daemon=True).start()
    seconds = conf.getfloat("core", "dagbag_import_timeout", fallback=30) / 2
    if not wait([found], None if patient or seconds <= 0 else seconds).done:
        raise TablewatchError(
            f"listing the tables took over {seconds:g} s",
            "If that is usual, raise [core] dagbag_import_timeout.",
            table.url,
        )
    return found.result()
