"""A run without options, on a target of the first release, whose state has only some of them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from contextlib import closing

from tablewatch import ConfigError
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import select
from tablewatch_cdc._model.schemas import DELETED
from tablewatch_cdc._target.pair import TablePair
from tablewatch_cdc._target.stored import StoredTable

log = logging.getLogger("tablewatch")


def check_unstored(
    target: StoredTable, given: Collection[str], start: Callable[[], Engine], url: str
) -> None:
    """Refuse to go on without a condition that the target seems to have had.

    Its deletes would be applied as upserts.
    """
    state = target.state
    assert state
    missing = []
    if state.sequence_by and "delete_when" not in given:
        has_marks = set(state.left_out) - set(state.sequence_by)
        if has_marks or _has_deletes(target, start):
            missing.append("--delete-when")
    if state.truncated and "truncate_when" not in given:
        missing.append("--truncate-when")
    if missing:
        raise ConfigError(
            f"the target is from a release that did not store {' or '.join(missing)}",
            "Give it as before, or as false if there was none. The next batch stores it.",
        )
    if "delete_when" not in given:
        log.warning("%s: its release did not store --delete-when; going on without one", url)


def _has_deletes(target: StoredTable, start: Callable[[], Engine]) -> bool:
    tables = TablePair(target)
    if not tables.are_linked:
        return False
    with closing(start()) as engine:
        return bool(engine.rows(select("1", tables.auxiliary.scan_all(engine), DELETED, "LIMIT 1")))
