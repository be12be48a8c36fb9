"""Turns full dumps, in any order, into changes.

Only what differs from the dump before is logged, and the state lists the times of all dumps. A key
without a change at one of those times was therefore seen unchanged then. So a dump that arrives
between two others makes changes at two times:

    dumps     Monday   Wednesday      logged
    city      Oaxaca   Oaxaca         @Monday Oaxaca

Now Tuesday's dump says Cancun. That gives `@Tuesday Cancun`, and also `@Wednesday Oaxaca`, which
until now went without saying.
"""

from __future__ import annotations

import hashlib

from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.schemas import DELETED, SEQUENCE
from tablewatch_cdc._model.types import INSTANT
from tablewatch_cdc._model.values import to_text
from tablewatch_cdc._scd.auxiliary import Auxiliary
from tablewatch_cdc._scd.merge import current_rows
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._target.pair import TablePair

_MAX_DELETES = 50


def difference(rules: ScdRules, old: Relation, new: Relation, at: int) -> Relation:
    """The changes at some time that turn one set of rows into another."""
    differing = rules.join(new, "ANTI", old, *rules.same_values())
    upserts = select(f"{rules.kept}, {rules.marks(rules.bound(at), 'false')}", differing)
    deletion = f"{rules.values_if('false')}, {rules.marks(rules.bound(at), 'true')}"
    return rules.union(upserts, select(deletion, rules.join(old, "ANTI", new)))


class Timeline:
    """The dumps that a target has."""

    def __init__(
        self, engine: Engine, rules: ScdRules, tables: TablePair, options: Options
    ) -> None:
        self._engine, self._rules, self._tables, self._options = engine, rules, tables, options
        high = rules.schemas.bound(rules.state.high)
        # A target that was started from another table knows all of its rows at that one's end.
        self._dumps = rules.state.dumps or ({} if high is None else {high: ""})

    def insert(self, rows: Relation, at: int, name: str) -> tuple[Relation, dict[int, str]]:
        """The changes that a file's rows make, and the state's `dumps` after them."""
        engine, rules, dumps = self._engine, self._rules, self._dumps
        following = min((time for time in dumps if time > at), default=None)
        if following is not None and rules.state.scd == 1:
            return select(rules.change, engine.empty(rules.schemas.change)), dumps
        logged = None if following is None else Auxiliary(engine, rules, self._tables).applied()
        before = self._rows_at(at, logged)
        changes = engine.keep(difference(rules, before, rows, at))
        file = hashlib.sha256(name.encode()).hexdigest()[:8] if name else ""
        if at in dumps and not engine.count(changes):
            return changes, dumps
        self._refuse_rival(at, file)
        self._refuse_mass_delete(at, before, changes)
        if logged and following is not None:
            between = f"{SEQUENCE} > {rules.bound(at)} AND {SEQUENCE} <= {rules.bound(following)}"
            silent = rules.matching(changes, "ANTI", select(rules.keys, logged, between))
            then = select("*", rules.join(before, "SEMI", silent))
            undoing = difference(rules, rules.upserts(silent), then, following)
            changes = engine.keep(rules.union(changes, undoing))
        return changes, (dumps if rules.state.scd == 2 else {}) | {at: file}

    def _rows_at(self, at: int, logged: Relation | None) -> Relation:
        """`logged` is needed only for a time before the last dump."""
        engine, rules = self._engine, self._rules
        if logged is None:
            return current_rows(engine, rules, self._tables.target)
        earlier = select("*", logged, f"{SEQUENCE} <= {rules.bound(at)}")
        return rules.upserts(engine.keep_by_key(rules.last_logged, earlier, rules.keys))

    def _refuse_rival(self, at: int, file: str) -> None:
        """Parts of one dump, taken for whole ones, would each delete the keys of the others."""
        known = self._dumps.get(at)
        if known and file and known != file and not self._options.resync:
            raise RefusedError(
                f"another file gave other rows for the dump of {to_text(at, INSTANT)}",
                "Each file must be the whole table, so join the parts of a dump into one file. "
                "To put a file in the other's place, run again with --resync.",
            )

    def _refuse_mass_delete(self, at: int, before: Relation, changes: Relation) -> None:
        engine, limit = self._engine, self._options.max_deletes
        limit = _MAX_DELETES if limit is None else limit
        if not (deletes := engine.count(select("1", changes, DELETED))):
            return
        if 100 * deletes > limit * (keys := engine.count(before)):
            raise RefusedError(
                f"the dump of {to_text(at, INSTANT)} would delete {deletes:,} of {keys:,} keys, "
                f"which is over {limit:g}%",
                "If it was cut short, fix it, then run again. If the keys are really gone, add "
                f"--max-deletes {-(-100 * deletes // keys)}.",
            )
