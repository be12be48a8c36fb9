"""A condition on a row: parsed once, as DuckDB's SQL, and rendered for each engine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tablewatch._model.errors import ConfigError

if TYPE_CHECKING:
    from sqlglot import exp

# What means the same on every engine, and depends on nothing but the row. By sqlglot's names.
_ALLOWED = {
    *("Column", "Identifier", "Dot", "Literal", "Boolean", "Null", "Paren"),
    *("And", "Or", "Not", "EQ", "NEQ", "GT", "GTE", "LT", "LTE", "NullSafeEQ", "NullSafeNEQ"),
    *("Is", "In", "Between", "Like", "ILike", "Escape", "Case", "If"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "DPipe"),
    *("Cast", "TryCast", "DataType", "DataTypeParam"),
    *("Abs", "Coalesce", "Contains", "EndsWith", "Left", "Length", "Lower", "Nullif"),
    *("Replace", "Right", "StartsWith", "Substring", "Trim", "Upper"),
}
_LONGEST = 10_000
_ADVICE = "Write an expression over the row's columns, such as op = 'D'."


class Condition:
    """The SQL of `changes --where` and `apply --delete-when`. It sees one row, and nothing else."""

    def __init__(self, text: str) -> None:
        import sqlglot

        self.text = text
        if len(text) > _LONGEST:
            raise ConfigError(f"a condition is longer than {_LONGEST} characters", "Shorten it.")
        try:
            trees = sqlglot.parse(text, read="duckdb")
        except (sqlglot.errors.SqlglotError, RecursionError):
            raise ConfigError(f"the condition {text!r} cannot be parsed", _ADVICE) from None
        if len(trees) != 1 or trees[0] is None:
            raise ConfigError(f"the condition {text!r} is not one expression", _ADVICE)
        #: As sqlglot parsed it.
        self.tree = trees[0]
        for node in self.tree.walk():
            if type(node).__name__ not in _ALLOWED:
                raise ConfigError(f"a condition may not hold {node.sql('duckdb')!r}", _ADVICE)

    @property
    def columns(self) -> list[str]:
        from sqlglot import exp

        return [column.parts[0].name for column in self.tree.find_all(exp.Column)]

    def render(
        self, dialect: str, resolve: Callable[[str], str], is_blank: Callable[[list[str]], bool]
    ) -> str:
        """SQL that is true or false, never null.

        `resolve` gives a column's own spelling. `is_blank` says that a column or field has never
        had a value, so that it has no type to compare by.
        """
        from sqlglot import exp

        def quoted(node: exp.Expression) -> exp.Expression:
            if not isinstance(node, exp.Column):
                return node
            # There is no table to qualify a column with, so `a.b` is the field b of a.
            first, *fields = (part.name for part in node.parts)
            if is_blank([first, *fields]):
                return exp.null()
            column: exp.Expression = exp.column(resolve(first), quoted=True)
            for field in fields:
                column = exp.Dot(this=column, expression=exp.to_identifier(field, quoted=True))
            return column

        sql = self.tree.transform(quoted).sql(dialect, comments=False)
        return f"coalesce(CAST(({sql}) AS BOOLEAN), false)"
