"""Pieces of SQL that every engine spells alike. Wherever SQL is a bare `str`, it is a value."""

from __future__ import annotations

from typing import NewType

#: What can follow FROM: a name that an engine gave, or a query in brackets.
Relation = NewType("Relation", str)
#: Two relations and a condition. The sides are named `a` and `b`.
Join = NewType("Join", str)


def select(columns: str, source: Relation | Join, where: str = "", then: str = "") -> Relation:
    """`then` is any later clauses, such as GROUP BY."""
    # Spark takes `WHERE (x)` for an alias of the source, with a column called x.
    condition = where and f" WHERE true AND ({where})"
    return Relation(f"(SELECT {columns} FROM {source}{condition} {then})")


def union(*relations: Relation) -> Relation:
    """All rows of relations whose columns are in one order."""
    return Relation(f"({' UNION ALL '.join(f'SELECT * FROM {each}' for each in relations)})")


def join(left: Relation, kind: str, right: Relation, *conditions: str) -> Join:
    return Join(f"{left} AS a {kind} JOIN {right} AS b ON {' AND '.join(conditions)}")


def count_if(condition: str) -> str:
    return f"count(CASE WHEN {condition} THEN 1 END)"
