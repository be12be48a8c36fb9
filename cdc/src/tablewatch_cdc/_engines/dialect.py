"""The few pieces of SQL that engines spell differently, and expressions built from them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyarrow import types

from tablewatch_cdc._model.types import stored

_TYPES = {
    pa.bool_(): "BOOLEAN",
    pa.int8(): "TINYINT",
    pa.int16(): "SMALLINT",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
    pa.string(): "STRING",
    pa.binary(): "BINARY",
    pa.date32(): "DATE",
    pa.time64("us"): "TIME",
}


class Dialect(ABC):
    #: As sqlglot knows it.
    name: str

    @abstractmethod
    def quote(self, name: str) -> str: ...

    @abstractmethod
    def text(self, value: str) -> str: ...

    @abstractmethod
    def struct(self, fields: Iterable[tuple[str, str]]) -> str:
        """A struct from names and expressions."""

    @abstractmethod
    def each(self, items: str, variable: str, body: str) -> str:
        """A list with `body` in place of each item."""

    @abstractmethod
    def last_value(self, value: str, window: str) -> str:
        """The last value in the window that is not null."""

    @abstractmethod
    def own_type(self, type: pa.DataType) -> str:
        """A timestamp, struct, list or map type."""

    def type(self, type: pa.DataType) -> str:
        type = stored(type)
        if types.is_decimal(type):
            return f"DECIMAL({type.precision}, {type.scale})"
        return _TYPES.get(type) or self.own_type(type)

    def null(self, type: pa.DataType) -> str:
        return f"CAST(NULL AS {self.type(type)})"

    def literal(self, value: Any, type: pa.DataType) -> str:
        if isinstance(value, bytes):
            return f"unhex('{value.hex()}')"
        text = format(value, "f") if isinstance(value, Decimal) else str(value)
        return f"CAST({self.text(text)} AS {self.type(type)})"

    def select(self, relation: str, old: pa.Schema, new: pa.Schema, *more: str) -> str:
        """A query that gives rows of the schema `old` the wider schema `new`."""
        columns = [f"{sql} AS {self.quote(name)}" for name, sql in self._fields("", old, new, 0)]
        return f"SELECT {', '.join([*columns, *more])} FROM {relation}"

    def comparable(self, value: str, type: pa.DataType, depth: int = 0) -> str:
        """A value that every engine can compare, and sorts alike.

        Maps have no order, and engines disagree on where a null sorts inside another value.
        """

        def flagged(inner: str, type: pa.DataType) -> str:
            parts = f"{inner} IS NOT NULL", self.comparable(inner, type, depth + 1)
            return self.struct(zip("ab", parts, strict=True))

        item = f"__tw_item{depth}"
        if types.is_map(type):
            entry = pa.struct([("key", type.key_type), ("value", type.item_type)])
            entries = self.each(f"map_entries({value})", item, flagged(item, entry))
            return f"array_sort({entries})"
        if types.is_list(type):
            return self.each(value, item, flagged(item, type.value_type))
        if types.is_struct(type) and type.num_fields:
            fields = sorted(type, key=lambda field: field.name.lower())
            parts = [(f.name, flagged(f"({value}).{self.quote(f.name)}", f.type)) for f in fields]
            return f"CASE WHEN {value} IS NOT NULL THEN {self.struct(parts)} END"
        return value

    def _fields(self, prefix: str, old: Any, new: Any, depth: int) -> list[tuple[str, str]]:
        known = {field.name.lower(): field for field in old}
        found = []
        for field in new:
            source = known.get(field.name.lower(), field.with_type(pa.null()))
            value = prefix + self.quote(source.name)
            found.append((field.name, self._widened(value, source.type, field.type, depth)))
        return found

    def _widened(self, value: str, old: pa.DataType, new: pa.DataType, depth: int) -> str:
        if types.is_null(old):
            return self.null(new)
        if old == new:
            return value
        if types.is_struct(new):
            fields = self.struct(self._fields(f"({value}).", old, new, depth))
            return f"CASE WHEN {value} IS NOT NULL THEN {fields} END"
        if types.is_list(new):
            item = f"__tw_item{depth}"
            body = self._widened(item, old.value_type, new.value_type, depth + 1)
            return self.each(value, item, body)
        return f"CAST({value} AS {self.type(new)})"
