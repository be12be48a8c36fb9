"""What a plan's splits say of a change, with the counts and columns that only Iceberg knows."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

import msgspec

from tablewatch.rows import Plan, Summary
from tablewatch_iceberg._changes.notes import DataRead, live_rows
from tablewatch_iceberg._changes.values import arrow_type
from tablewatch_iceberg._metadata.definition import Field, column_marks


def summary_of(plan: Plan, by: Collection[str], old_columns: Sequence[Field] | None) -> Summary:
    """`old_columns` is None if the metadata does not say which the range began with."""
    splits = [each for each in plan.splits if not each.maintenance and each.details[0]["rows"]]
    reads = msgspec.convert([each.details[0] for each in splits], list[DataRead], str_keys=True)
    before = [live_rows(read.rows, read.before) for read in reads]
    after = [live_rows(read.rows, read.after) for read in reads]
    exact = None not in before and None not in after
    new_columns = plan.details["columns"]
    return replace(
        Summary.of(replace(plan, splits=splits), by),
        net_rows=sum(filter(None, after)) - sum(filter(None, before)) if exact else None,
        files_added=sum(read.before is None for read in reads),
        files_removed=sum(read.after is None for read in reads),
        columns=None if old_columns is None else (_by_id(old_columns), _by_id(new_columns)),
    )


def _by_id(columns: Sequence[Field]) -> dict[Hashable, tuple[str, object]]:
    # The marks after a column's own show a nested field that was dropped and added again.
    return {
        each["id"]: (each["name"], (arrow_type(each), column_marks([each])[1:])) for each in columns
    }
