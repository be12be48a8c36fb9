"""Leaves out the splits in which no row can meet a condition.

The condition is rewritten to ask "may a row of this split meet it?", and DuckDB answers that for
a table with a row for each split. Whatever is not known or not understood answers yes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import duckdb
import pyarrow as pa
from pyarrow import types
from sqlglot import exp

from tablewatch._rows.summary import find_column
from tablewatch.rows import ChangePlanner, Condition, Plan, Split, json_values

_DIALECT = "duckdb"
# With the column on the left: what its least and greatest values must allow.
_COMPARISONS: dict[type, str] = {
    exp.EQ: "{low} <= {value} AND {high} >= {value}",
    exp.GT: "{high} > {value}",
    exp.GTE: "{high} >= {value}",
    exp.LT: "{low} < {value}",
    exp.LTE: "{low} <= {value}",
}
_MIRRORED: dict[type, type] = {exp.GT: exp.LT, exp.GTE: exp.LTE, exp.LT: exp.GT, exp.LTE: exp.GTE}


def prune(
    db: duckdb.DuckDBPyConnection,
    where: Condition,
    columns: pa.Schema,
    planner: ChangePlanner,
    plan: Plan,
) -> Sequence[Split]:
    """`columns` are those that the condition names."""
    rewriter, splits = _Rewriter(columns), plan.splits
    facts = {"any": pa.nulls(len(splits))}
    for number, field in enumerate(columns):
        facts |= {f"{name}{number}": each for name, each in _facts(field, splits).items()}
    db.register("splits", pa.table(facts))
    # A test may fail on a value that no row would have brought to it.
    with suppress(duckdb.Error):
        answers = db.sql(f"SELECT {rewriter.may(where.tree)} FROM splits").fetchall()
        splits = [split for split, (may,) in zip(splits, answers, strict=True) if may]
    for field, constants in rewriter.required_values(where.tree):
        with suppress(duckdb.Error, OSError, pa.ArrowException):
            query = db.sql(f"SELECT unnest([{', '.join(constants)}])")
            found = pa.RecordBatchReader.from_stream(query).read_all().column(0).drop_null()
            values = json_values(found.cast(field.type).combine_chunks())
            splits = [
                s for s in splits if any(planner.may_hold(plan, s, field.name, v) for v in values)
            ]
    return splits


def _facts(field: pa.Field, splits: Sequence[Split]) -> dict[str, pa.Array]:
    """For each split: the column's bounds, whether those are known, and if it is one value."""
    bounds = [split.bounds.get(field.name) for split in splits]
    try:
        low, high = (_typed([pair and pair[end] for pair in bounds], field.type) for end in (0, 1))
    except (TypeError, pa.ArrowException):
        low = high = pa.nulls(len(splits))
        bounds = [None] * len(splits)
    partitions = [split.partition or {} for split in splits]
    exact = [
        pair is not None and field.name in own and tuple(pair) == (own[field.name],) * 2
        for pair, own in zip(bounds, partitions, strict=True)
    ]
    if types.is_floating(field.type):
        # Statistics leave NaN out, and DuckDB takes it for the greatest value.
        high = pa.repeat(float("nan"), len(splits))
    known = [
        pair is not None
        and (
            None not in pair
            or (tuple(pair) == (None, None) and (one or not types.is_floating(field.type)))
        )
        for pair, one in zip(bounds, exact, strict=True)
    ]
    return {"low": low, "high": high, "bounded": pa.array(known), "exact": pa.array(exact)}


def _typed(values: list[Any], type: pa.DataType) -> pa.Array:
    """From JSON's spelling. That of bytes and of nested values cannot simply be cast."""
    if types.is_nested(type) or isinstance(type, pa.BaseExtensionType) or "binary" in str(type):
        raise TypeError(type)
    return pa.array([None if each is None else str(each) for each in values], pa.string()).cast(
        type
    )


class _Rewriter:
    def __init__(self, columns: pa.Schema) -> None:
        self._columns = columns

    def may(self, node: Any, negated: bool = False) -> str:
        """SQL that is true for each split in which the node, or its negation, can be true."""
        if isinstance(node, exp.Paren | exp.Not):
            return self.may(node.this, negated != isinstance(node, exp.Not))
        if isinstance(node, exp.And | exp.Or):
            word = " AND " if isinstance(node, exp.And) != negated else " OR "
            return f"({word.join(self.may(each, negated) for each in node.flatten())})"
        named = list(node.find_all(exp.Column))
        if any(len(each.parts) > 1 for each in named):
            return "true"
        exact = " AND ".join(["true", *(f"exact{self._number(each)}" for each in named)])
        itself = f"{'NOT ' * negated}CAST(({self._over(node, 'low')}) AS BOOLEAN)"
        by_bounds = "true" if negated else self._by_bounds(node)
        return f"coalesce(CASE WHEN {exact} THEN {itself} ELSE {by_bounds} END, false)"

    def required_values(self, node: Any) -> Iterator[tuple[pa.Field, list[str]]]:
        """The columns that must equal one of some constants, with those."""
        node = node.unnest()
        if isinstance(node, exp.And):
            for each in node.flatten():
                yield from self.required_values(each)
            return
        tests = self._tests(node)
        if isinstance(node, exp.EQ | exp.In) and tests and isinstance(tests[0][1], exp.Column):
            field = self._columns.field(self._number(tests[0][1]))
            yield field, [value.sql(_DIALECT) for _, _, value in tests]

    def _by_bounds(self, node: Any) -> str:
        if not (tests := self._tests(node)):
            return "true"
        operand = tests[0][1]
        ends = {end: self._over(operand, end) for end in ("low", "high")}
        each = (
            f"({_COMPARISONS[kind].format(**ends, value=f'({value.sql(_DIALECT)})')})"
            for kind, _, value in tests
        )
        joined = (" OR " if isinstance(node, exp.In) else " AND ").join(each)
        return f"NOT bounded{self._number(operand.find(exp.Column))} OR ({joined})"

    def _tests(self, node: Any) -> list[tuple[type, Any, Any]]:
        """The node as comparisons of a column with constants, or none if it is not just that."""
        tests: list[tuple[type, Any, Any]] = []
        if isinstance(node, exp.In):
            tests = [(exp.EQ, node.this, each) for each in node.expressions]
        elif isinstance(node, exp.Between) and not node.args.get("symmetric"):
            tests = [
                (exp.GTE, node.this, node.args["low"]),
                (exp.LTE, node.this, node.args["high"]),
            ]
        elif (kind := type(node)) in _COMPARISONS:
            tests = [(kind, node.left, node.right)]
            if not node.left.find(exp.Column):
                tests = [(_MIRRORED.get(kind, kind), node.right, node.left)]
        return tests if all(self._keeps_order(*test[1:]) for test in tests) else []

    def _keeps_order(self, operand: Any, value: Any) -> bool:
        """Whether comparing with this constant orders the operand as the column's bounds do."""
        to_date = isinstance(operand, exp.Cast) and operand.is_type("date")
        column = operand.this if to_date else operand
        if not isinstance(column, exp.Column) or len(column.parts) > 1 or value.find(exp.Column):
            return False
        type = self._columns.field(self._number(column)).type
        if "string" in str(type):
            # Against a number or a date, it is the text that would be converted.
            return bool(value.is_string) and not to_date
        return bool(types.is_temporal(type)) or not to_date

    def _over(self, node: Any, end: str) -> str:
        def replaced(each: Any) -> Any:
            is_column = isinstance(each, exp.Column)
            return exp.column(f"{end}{self._number(each)}") if is_column else each

        return str(node.transform(replaced).sql(_DIALECT, comments=False))

    def _number(self, column: Any) -> int:
        return int(self._columns.names.index(find_column(self._columns, column.parts[0].name).name))
