"""The few pieces of SQL that engines spell differently, and expressions built from them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyarrow import types

from tablewatch_cdc._model.types import entry_type, is_moment, stored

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
    def matches(self, text: str, pattern: str) -> str:
        """Whether a regular expression is found anywhere in the text."""

    @abstractmethod
    def replace(self, text: str, pattern: str, replacement: str) -> str:
        """The text with every match of a regular expression replaced."""

    @abstractmethod
    def concatenate(self, texts: str) -> str:
        """A list's texts as one."""

    @abstractmethod
    def greatest(self, items: str) -> str:
        """A list's greatest item that is not null."""

    @abstractmethod
    def parse_microseconds(self, text: str) -> str:
        """The microseconds since 1970 of a time in plain ISO 8601, or null."""

    @abstractmethod
    def days(self, date: str) -> str:
        """The days since 1970, as a BIGINT."""

    @abstractmethod
    def moment(self, number: str, type: pa.DataType) -> str:
        """A date from its days since 1970, or a timestamp from its microseconds."""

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
        """A value as `Engine.rows` gives it."""
        if is_moment(type):
            return self.moment(str(value), type)
        if isinstance(value, bytes):
            return f"unhex('{value.hex()}')"
        text = format(value, "f") if isinstance(value, Decimal) else str(value)
        return f"CAST({self.text(text)} AS {self.type(type)})"

    def widened(self, old: pa.Schema, new: pa.Schema) -> dict[str, str]:
        """For each column of `new`, its value in a row of the narrower schema `old`."""
        return dict(self._fields("", old, new, 0))

    def named(self, values: Mapping[str, str]) -> str:
        """A list of columns to select, from their names and values."""
        return ", ".join(f"{value} AS {self.quote(name)}" for name, value in values.items())

    def comparable(self, value: str, type: pa.DataType, depth: int = 0) -> str:
        """A value that every engine can compare, and sorts alike.

        Maps have no order, and engines disagree on where a null sorts inside another value.
        """

        def flagged(inner: str, type: pa.DataType) -> str:
            parts = f"{inner} IS NOT NULL", self.comparable(inner, type, depth + 1)
            return self.struct(zip("ab", parts, strict=True))

        item = f"__tw_item{depth}"
        if types.is_map(type):
            entries = self.each(f"map_entries({value})", item, flagged(item, entry_type(type)))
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
        item = f"__tw_item{depth}"
        if types.is_map(new):
            entry = self.struct(
                self._fields(f"{item}.", entry_type(old), entry_type(new), depth + 1)
            )
            return f"map_from_entries({self.each(f'map_entries({value})', item, entry)})"
        if types.is_list(new):
            body = self._widened(item, old.value_type, new.value_type, depth + 1)
            return self.each(value, item, body)
        return f"CAST({value} AS {self.type(new)})"
