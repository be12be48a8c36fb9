"""Carries unchanged values over to a row's new key.

A database's log shows an update of the key as a delete and an insert at one position. The insert,
the *heir*, may leave columns as they were, and then means those of the deleted key, the *donor*.
The other rules take each key on its own, so the heir is logged with the donor's values. It keeps
its `UNSET`, and is logged again whenever a late change alters what the donor had.
"""

from __future__ import annotations

from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation, join, select, union
from tablewatch_cdc._model.schemas import BATCH, DELETED, TIEBREAK, UNSET
from tablewatch_cdc._scd.auxiliary import Auxiliary
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._target.pair import TablePair


def with_inherited_values(
    engine: Engine, rules: ScdRules, tables: TablePair, changes: Relation
) -> Relation:
    """The changes with their heirs filled in, and the applied heirs whose values they alter."""
    auxiliary, touched = Auxiliary(engine, rules, tables), rules.touched(changes)
    ((low,),) = engine.rows(select(f"min({rules.first(rules.order)})", changes))
    if low is None:
        return changes
    near = rules.union(changes, *filter(None, [auxiliary.recent(touched, low)]))
    if (horizon := rules.schemas.bound(rules.state.horizon)) is not None:
        near = select("*", near, f"{rules.first(rules.order)} >= {rules.bound(horizon)}")
    places = f"{rules.keys}, {rules.place}"
    heirs = select(places, near, f"{UNSET} IS NOT NULL")
    donors = select(places, near, DELETED)
    is_other = " OR ".join(
        f"(a.{name} IS DISTINCT FROM b.{name})" for name in map(rules.sql.quote, rules.schemas.keys)
    )
    is_link = f"{rules.same_place} AND ({is_other})"
    heirs = engine.keep(select("*", join(heirs, "SEMI", donors, is_link)))
    if not engine.count(heirs):
        return changes
    donors = engine.keep(select("*", join(donors, "SEMI", heirs, is_link)))

    # A replayed heir gives way to the logged one, which has its values already.
    both = union(select(f"{rules.change}, -1 AS {BATCH}", changes), auxiliary.applied())
    story = engine.keep(rules.settled(rules.join(both, "SEMI", union(heirs, donors))))
    # One round for each link of a chain, in which an heir is the next donor.
    while engine.count(altered := engine.keep(_altered(rules, story, heirs, donors, is_link))):
        story = engine.keep(_overlaid(rules, story, altered))
    is_new = f"{TIEBREAK} = {rules.state.batch}"
    replayed = rules.matching(
        select("*", story, f"NOT {is_new}"), "SEMI", changes, rules.same_place
    )
    filled = rules.union(select("*", story, is_new), select("*", replayed, f"{TIEBREAK} > 0"))
    return engine.keep(_overlaid(rules, changes, filled))


def _altered(
    rules: ScdRules, story: Relation, heirs: Relation, donors: Relation, is_link: str
) -> Relation:
    """The heirs that do not have their donors' values, with those."""
    sql = rules.sql
    names = {name: sql.quote(name) for name in rules.state.unchanged}
    window = f"OVER (PARTITION BY {rules.keys} ORDER BY {rules.forwards})"
    before = sql.named({name: f"lag({column}) {window}" for name, column in names.items()})
    gifts = select(f"{rules.keys}, {rules.place}, {before}", rules.filled(story))
    gifts = select("*", rules.join(gifts, "SEMI", donors, rules.same_place))
    columns = {name: f"a.{sql.quote(name)}" for name in rules.schemas.change.names}
    columns[TIEBREAK], differs = f"CAST({rules.state.batch} AS BIGINT)", []
    for name, column in names.items():
        columns[name] = f"CASE WHEN {rules.leaves(name, 'a.')} THEN b.{column} ELSE a.{column} END"
        type = rules.schemas.source.field(name).type
        old, new = (sql.comparable(f"{side}.{column}", type) for side in "ab")
        differs.append(f"({rules.leaves(name, 'a.')} AND ({old}) IS DISTINCT FROM ({new}))")
    own = rules.matching(story, "SEMI", heirs, rules.same_place)
    # Should a log ever have two deletes at one position, the heir follows the same one each round.
    rank = f"row_number() OVER (PARTITION BY {rules.place} ORDER BY {rules.keys}) AS __tw_rank"
    gifts = select("*", select(f"*, {rank}", gifts), "__tw_rank = 1")
    return select(sql.named(columns), join(own, "INNER", gifts, is_link), " OR ".join(differs))


def _overlaid(rules: ScdRules, changes: Relation, newer: Relation) -> Relation:
    return rules.union(rules.matching(changes, "ANTI", newer, rules.same_place), newer)
