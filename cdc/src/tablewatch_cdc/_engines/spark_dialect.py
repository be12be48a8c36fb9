"""Spark's spellings."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa
from pyarrow import types

from tablewatch_cdc._engines.dialect import Dialect


class SparkDialect(Dialect):
    name = "spark"

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def text(self, value: str) -> str:
        return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"

    def struct(self, fields: Iterable[tuple[str, str]]) -> str:
        return f"named_struct({', '.join(f'{self.text(name)}, {value}' for name, value in fields)})"

    def each(self, items: str, variable: str, body: str) -> str:
        return f"transform({items}, {variable} -> {body})"

    def last_value(self, value: str, window: str) -> str:
        return f"last_value({value}) IGNORE NULLS OVER ({window})"

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_like({text}, {self.text(pattern)})"

    def replace(self, text: str, pattern: str, replacement: str) -> str:
        return f"regexp_replace({text}, {self.text(pattern)}, {self.text(replacement)})"

    def concatenate(self, texts: str) -> str:
        return f"array_join({texts}, '')"

    def greatest(self, items: str) -> str:
        return f"array_max({items})"

    def parse_microseconds(self, text: str) -> str:
        return f"unix_micros(TRY_CAST({text} AS TIMESTAMP_LTZ))"

    def days(self, date: str) -> str:
        return f"CAST(unix_date({date}) AS BIGINT)"

    def moment(self, number: str, type: pa.DataType) -> str:
        if types.is_date(type):
            return f"date_from_unix_date(CAST({number} AS INT))"
        return f"CAST(timestamp_micros({number}) AS {self.type(type)})"

    def own_type(self, type: pa.DataType) -> str:
        if types.is_timestamp(type):
            return "TIMESTAMP_LTZ" if type.tz else "TIMESTAMP_NTZ"
        if types.is_map(type):
            return f"MAP<{self.type(type.key_type)}, {self.type(type.item_type)}>"
        if types.is_list(type):
            return f"ARRAY<{self.type(type.value_type)}>"
        return f"STRUCT<{', '.join(f'{self.quote(f.name)}: {self.type(f.type)}' for f in type)}>"
