"""Counts what a batch does to the keys' current rows."""

from __future__ import annotations

from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import count_if, select
from tablewatch_cdc._model.schemas import END, START
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._target.rewrite import Replacement


def count_keys(engine: Engine, rules: ScdRules, replacement: Replacement, counts: Summary) -> None:
    """SCD1 does not read the values that it overwrites, so there every new row is an update."""
    is_open, same_start = "", "false"
    if rules.state.scd == 2:
        is_open, same_start = f"{END} IS NULL", f"(a.{START} IS NOT DISTINCT FROM b.{START})"
    stale, fresh = (select("*", rows, is_open) for rows in replacement)
    matches = f"count(*) AS __tw_both, {count_if(same_start)} AS __tw_same"
    pairs = select(matches, rules.join(stale, "INNER", fresh))
    figures = f"__tw_both, __tw_same, {select('count(*)', stale)}, {select('count(*)', fresh)}"
    ((both, unchanged, before, after),) = engine.rows(select(figures, pairs))
    # Only a row that keeps its start can be as it was, and in most batches none does.
    if unchanged:
        same = [f"({each})" for each in rules.same_values()]
        unchanged = engine.count(select("1", rules.join(stale, "SEMI", fresh, same_start, *same)))
    counts.inserted, counts.updated, counts.deleted = after - both, both - unchanged, before - both
