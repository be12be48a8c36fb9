"""Tests new rows against what the target's owner has declared, before anything is committed."""

from __future__ import annotations

from collections.abc import Sequence

from tablewatch import TablewatchError
from tablewatch.plugin import describe_error
from tablewatch.targets import Rules
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.errors import ApplyError, RefusedError

# What DuckDB works out as Spark does, and from nothing but the row. By sqlglot's names.
_ALLOWED = {
    *("Column", "Identifier", "Dot", "Literal", "Boolean", "Null", "Paren", "Case", "If"),
    *("And", "Or", "Not", "EQ", "NEQ", "GT", "GTE", "LT", "LTE", "NullSafeEQ", "NullSafeNEQ"),
    *("Is", "In", "Between", "Like", "ILike", "RegexpLike", "Add", "Sub", "Mul", "Div", "Mod"),
    *("Neg", "Abs", "Ceil", "Floor", "Coalesce", "Nullif", "IsNan", "ArraySize", "ArrayContains"),
    *("Length", "Lower", "Upper", "Trim", "Substring", "Left", "Right", "Concat", "DPipe"),
    *("StartsWith", "EndsWith", "Contains", "Year", "Month", "Day", "Hour", "TsOrDsToDate"),
    *("Cast", "TryCast", "DataType", "DataTypeParam"),
}


def check_rows(engine: Engine, rules: Rules, rows: Relation, keys: Sequence[str]) -> None:
    sql = engine.dialect
    conditions = {name: _translated(name, text, sql.name) for name, text in rules.checks.items()}
    for path in rules.required:
        parent, value = (".".join(map(sql.quote, each)) for each in (path[:-1], path))
        unless = f" OR {parent} IS NULL" if parent else ""
        conditions[f"NOT NULL on {'.'.join(path)!r}"] = f"{value} IS NOT NULL{unless}"
    shown = ", ".join(f"CAST({sql.quote(k)} AS STRING) AS c{n}" for n, k in enumerate(keys))
    for name, condition in conditions.items():
        try:
            found = engine.rows(select(shown, rows, f"({condition}) IS NOT TRUE", "LIMIT 1"))
        except TablewatchError:
            raise
        except Exception as error:
            raise _untestable(name, describe_error(error)) from None
        for row in found:
            example = ", ".join(f"{k}={str(v)[:60]}" for k, v in zip(keys, row, strict=True))
            raise RefusedError(
                f"the row {example} would break {name}",
                "Fix the source, then run again. Or, if it is the owner's, take it off the target.",
            )


def _translated(name: str, text: str, dialect: str) -> str:
    import sqlglot
    from sqlglot import exp

    try:
        tree = sqlglot.parse_one(text, read="spark")
        for node in tree.walk() if dialect != "spark" else ():
            # Spark cuts a fraction off where DuckDB rounds it.
            rounds = isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.INTEGER_TYPES)
            if rounds or type(node).__name__ not in _ALLOWED:
                raise _untestable(name, f"it has {node.sql('spark')!r}")
        strictly = sqlglot.ErrorLevel.RAISE
        return str(tree.sql(dialect, identify=True, comments=False, unsupported_level=strictly))
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise _untestable(name, describe_error(error)) from None


def _untestable(name: str, cause: str) -> ApplyError:
    return ApplyError(
        f"rows cannot be tested against {name} ({cause})",
        "Take that rule off the target, or try --engine spark, whose SQL it is in.",
    )
