"""The SQL of `--set` and `--where`: what it may hold, and the DuckDB in which it runs.

DuckDB's own parser and catalog judge it, so what is checked is what runs.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import duckdb

from tablewatch import ConfigError

_Node = dict[str, Any]

_LONGEST = 10_000
_ONE_RECORD = "Write one expression over a record's columns; text goes in single quotes."
_FORBIDDEN = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "* or COLUMNS",
    "PARAMETER": "a parameter",
    "POSITIONAL_REFERENCE": "a column's number",
}
# The catalog calls these consistent, though they tell of DuckDB or of its databases.
_INTROSPECTION = {"index_key", "json_serialize_plan", "version"}
# SQL's functions that need no brackets. They are parsed as columns.
_CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
CHANGING = "Use what the record holds, so that applying it again gives the same row."


@dataclass(frozen=True)
class Expression:
    #: How an error shows it, such as `--set total='a + b'`.
    shown: str
    #: A field `a.b` is a column of that name here.
    sql: str
    #: The columns and fields that it reads.
    inputs: tuple[str, ...]


def sandbox() -> duckdb.DuckDBPyConnection:
    """It reaches no file, network or extension, and takes no setting from the machine."""
    db = duckdb.connect(
        config={
            "threads": 1,
            "temp_directory": "",
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    db.execute(
        "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false;"
        " SET enable_external_access = false; SET lock_configuration = true"
    )
    return db


def parse(db: duckdb.DuckDBPyConnection, shown: str, text: str, *, split: bool) -> list[Expression]:
    """One expression, or if `split`, each of those that AND joins."""
    if len(text) > _LONGEST:
        raise ConfigError(f"{shown[:40]}... is longer than {_LONGEST} characters", "Shorten it.")
    try:
        tree, bare = _tree(db, text), _tree(db, "1")
        if tree["error"]:
            raise ConfigError(f"{shown} cannot be parsed ({tree['error_message']})", _ONE_RECORD)
        query, plain = tree["statements"][0]["node"], bare["statements"][0]["node"]
        chosen = query.get("select_list", [])
        is_alone = len(tree["statements"]) == len(chosen) == 1 and not chosen[0]["alias"]
        if not is_alone or query | {"select_list": []} != plain | {"select_list": []}:
            raise ConfigError(f"{shown} is not one expression", _ONE_RECORD)
        found = []
        for node in _conjuncts(chosen[0]) if split else chosen:
            inputs = {name.lower(): name for name in _inputs(node, shown, frozenset())}
            query["select_list"] = [node]
            ((sql,),) = db.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()
            found.append(Expression(shown, f"({sql.removeprefix('SELECT ')})", (*inputs.values(),)))
    except RecursionError:
        raise ConfigError(f"{shown[:40]}... is nested too deeply", "Simplify it.") from None
    return found


def is_clock(name: str) -> bool:
    return name.lower() in _CLOCKS


def _tree(db: duckdb.DuckDBPyConnection, text: str) -> Any:
    ((tree,),) = db.execute("SELECT json_serialize_sql(?)", [f"SELECT {text}"]).fetchall()
    return json.loads(tree)


def _conjuncts(node: _Node) -> list[_Node]:
    if node["type"] != "CONJUNCTION_AND":
        return [node]
    return [each for child in node["children"] for each in _conjuncts(child)]


def _inputs(node: Any, shown: str, bound: frozenset[str]) -> Iterator[str]:
    """Check a tree, and join the parts of each column's name. `bound` has lambdas' parameters."""
    if isinstance(node, list):
        for child in node:
            yield from _inputs(child, shown, bound)
    if not isinstance(node, dict):
        return
    kind = node.get("class", "")
    if kind in _FORBIDDEN:
        raise ConfigError(f"{shown} may not hold {_FORBIDDEN[kind]}", _ONE_RECORD)
    if kind == "COLUMN_REF":
        if node["column_names"][0].lower() not in bound:
            node["column_names"] = [".".join(node["column_names"])]
            yield node["column_names"][0]
    elif kind == "LAMBDA" and node["syntax_type"] == "LAMBDA_KEYWORD":
        parameters = (name.lower() for name in _inputs(node["lhs"], shown, frozenset()))
        yield from _inputs(node["expr"], shown, bound.union(parameters))
    else:
        if kind == "FUNCTION":
            *owner, name = node["qualified_name"]["path"]
            # With one argument, `age` counts from today.
            if name.lower() in _changing() or (name.lower() == "age" and not node["arguments"][1:]):
                raise ConfigError(f"{shown} may not call {name}, whose answer can change", CHANGING)
            # In `email.lower()`, what looks like a schema is the first argument.
            if owner and owner[0].lower() not in {"main", *bound}:
                yield owner[0]
        yield from _inputs(list(node.values()), shown, bound)


@cache
def _changing() -> frozenset[str]:
    """The functions whose answer does not follow from their arguments.

    One with a consistent overload has the others only for the time zone, which is fixed here.
    """
    with sandbox() as db:
        functions = db.execute(
            "SELECT function_name, bool_or(stability = 'CONSISTENT'), list(macro_definition)"
            " FROM duckdb_functions() WHERE function_type IN ('scalar', 'macro') GROUP BY ALL"
        ).fetchall()
    found = {name for name, is_consistent, _ in functions if is_consistent is False} - {"error"}
    found |= _INTROSPECTION
    uses = re.compile(rf"\b({'|'.join(map(re.escape, found | _CLOCKS))}|duckdb_\w+|pragma_\w+)\b")
    macros = {name for name, _, bodies in functions if uses.search(" ".join(filter(None, bodies)))}
    return frozenset(found | macros)
