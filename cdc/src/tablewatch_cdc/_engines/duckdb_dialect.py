"""DuckDB's spellings."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa
from pyarrow import types

from tablewatch_cdc._engines.dialect import Dialect


class DuckDBDialect(Dialect):
    name = "duckdb"

    def quote(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def text(self, value: str) -> str:
        return "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"

    def struct(self, fields: Iterable[tuple[str, str]]) -> str:
        return "{" + ", ".join(f"{self.text(name)}: {value}" for name, value in fields) + "}"

    def each(self, items: str, variable: str, body: str) -> str:
        return f"list_transform({items}, lambda {variable}: {body})"

    def last_value(self, value: str, window: str) -> str:
        return f"last_value({value} IGNORE NULLS) OVER ({window})"

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, {self.text(pattern)})"

    def replace(self, text: str, pattern: str, replacement: str) -> str:
        return f"regexp_replace({text}, {self.text(pattern)}, {self.text(replacement)}, 'g')"

    def concatenate(self, texts: str) -> str:
        return f"array_to_string({texts}, '')"

    def greatest(self, items: str) -> str:
        return f"list_max({items})"

    def parse_microseconds(self, text: str) -> str:
        return f"epoch_us(TRY_CAST({text} AS TIMESTAMPTZ))"

    def days(self, date: str) -> str:
        return f"({date} - DATE '1970-01-01')"

    def moment(self, number: str, type: pa.DataType) -> str:
        # The two ends of the range, which DuckDB makes only by these names.
        end = 2 ** (type.bit_width - 1) - 1
        if name := {str(end): "infinity", str(-end): "-infinity"}.get(number):
            return f"CAST('{name}' AS {self.type(type)})"
        if types.is_date(type):
            return f"(DATE '1970-01-01' + CAST({number} AS INTEGER))"
        return f"make_timestamp{'tz' if type.tz else ''}(CAST({number} AS BIGINT))"

    def own_type(self, type: pa.DataType) -> str:
        if types.is_timestamp(type):
            return "TIMESTAMPTZ" if type.tz else "TIMESTAMP"
        if types.is_map(type):
            return f"MAP({self.type(type.key_type)}, {self.type(type.item_type)})"
        if types.is_list(type):
            return f"{self.type(type.value_type)}[]"
        return f"STRUCT({', '.join(f'{self.quote(f.name)} {self.type(f.type)}' for f in type)})"
