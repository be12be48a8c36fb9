"""The validity columns as a target's readers see them.

Everything above this layer knows them as `START` and `END`, and knows of no current flag.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa

from tablewatch.targets import DataFile
from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.choices import Choices
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.options import flag_of
from tablewatch_cdc._model.schemas import END, START, Schemas
from tablewatch_cdc._model.state import TargetState

_T = TypeVar("_T")


class ValidityNames:
    def __init__(self, choices: Choices) -> None:
        chosen = {START: choices.valid_from, END: choices.valid_to}
        self._outer = {inner: outer for inner, outer in chosen.items() if outer}
        self._inner = {outer: inner for inner, outer in self._outer.items()}
        self.flag = choices.current

    def outer(self, name: str) -> str:
        return self._outer.get(name, name)

    def inner(self, name: str) -> str:
        return self._inner.get(name, name)

    def renamed(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema([field.with_name(self.outer(field.name)) for field in schema])

    def schema(self, schema: pa.Schema) -> pa.Schema:
        """The table's columns, for those that the rules have."""
        schema = self.renamed(schema)
        return schema.append(pa.field(self.flag, pa.bool_())) if self.flag else schema

    def shown(self, sql: Dialect, rows: Relation, schema: pa.Schema, *more: str) -> Relation:
        """Rows of `schema` with the table's columns, and then some more."""
        if not (self._outer or self.flag):
            return rows
        columns = {self.outer(name): sql.quote(name) for name in schema.names}
        columns |= {self.flag: f"({END} IS NULL)"} if self.flag else {}
        return select(", ".join([sql.named(columns), *more]), rows)

    def read(self, sql: Dialect, rows: Relation, schema: pa.Schema, *more: str) -> Relation:
        """The other way round."""
        if not self._outer:
            return rows
        columns = {name: sql.quote(self.outer(name)) for name in schema.names}
        return select(", ".join([sql.named(columns), *more]), rows)

    def file(self, file: DataFile) -> DataFile:
        if not (self._outer or self.flag):
            return file
        return replace(
            file,
            highs=self._by_inner_path(file.highs),
            lows=self._by_inner_path(file.lows),
            nulls=self._by_inner_path(file.nulls),
            partition={self.inner(k): v for k, v in file.partition.items() if k != self.flag},
        )

    def _by_inner_path(self, values: Mapping[str, _T]) -> dict[str, _T]:
        found = dict(values)
        for outer, inner in self._inner.items():
            for path, value in values.items():
                if path == outer or path.startswith(f"{outer}."):
                    found[inner + path.removeprefix(outer)] = value
        return found


def refuse_clashes(state: TargetState) -> None:
    kept = {field.name.lower(): field.name for field in Schemas(state).kept}
    for option in ("valid_from", "valid_to", "current"):
        if name := kept.get((getattr(state.choices, option) or "").lower()):
            raise RefusedError(
                f"the source has a column {name!r}, which {flag_of(option)} names too",
                f"Rename it in the source, then run again. Or add --except {name}",
            )
