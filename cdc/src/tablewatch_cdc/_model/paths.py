"""Names such as `a.b`: a column of that name if the source has one, and otherwise a field."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tablewatch.rows import Condition

if TYPE_CHECKING:
    import pyarrow as pa


def is_within(path: str, names: Iterable[str]) -> bool:
    """Whether it is one of some columns or fields, or a field of one."""
    return f"{path}.".lower().startswith(tuple(f"{name}.".lower() for name in names))


def leads_to(path: str, names: Iterable[str]) -> bool:
    """Whether it is one of some columns or fields, or has one as a field."""
    return any(is_within(name, [path]) for name in names)


def paths(condition: Condition) -> list[str]:
    """The columns and fields that it reads."""
    from sqlglot import exp

    columns = condition.tree.find_all(exp.Column)
    return [".".join(part.name for part in column.parts) for column in columns]


def among(condition: Condition, columns: pa.Schema) -> Condition:
    """The condition with quotes around each `a.b` that is one of the source's own columns."""
    from sqlglot import exp

    from tablewatch_cdc._model.schemas import IMPLIED

    own = {each.name.lower() for each in columns if IMPLIED not in (each.metadata or {})}

    def quoted(node: exp.Expression) -> exp.Expression:
        parts = node.parts if isinstance(node, exp.Column) else []
        name = ".".join(part.name for part in parts)
        return exp.column(name, quoted=True) if parts[1:] and name.lower() in own else node

    tree = condition.tree.transform(quoted)
    return condition if tree == condition.tree else Condition(tree.sql("duckdb"))
