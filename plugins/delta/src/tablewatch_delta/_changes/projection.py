"""Turns the batches of one Parquet file into rows with the result's columns."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tablewatch import ChangeSetError
from tablewatch.rows import ParquetScan
from tablewatch_delta._changes.layout import VARIANT, Column, Layout
from tablewatch_delta._changes.matching import Match

_OWN_ENGINE = "Read this table with the engine that wrote it."
_ESCAPED_BYTES = re.compile(r"(?:\\u00[0-9A-Fa-f]{2})+")
# Spark 2 counted days in the Julian calendar before these, and Spark 3 can be told to.
_GREGORIAN_DATES = date(1582, 10, 15)
_GREGORIAN_TIMES = datetime(1900, 1, 1, tzinfo=UTC)


class Projection:
    def __init__(
        self,
        matches: Sequence[Match],
        layout: Layout,
        path: str,
        partition_values: Mapping[str, str | None],
        scan: ParquetScan,
    ) -> None:
        self._matches = matches
        self._path = path
        self._by_id = layout.mapping == "id"
        footer = scan.footer.metadata or {}
        writer = footer.get(b"org.apache.spark.version", b"")
        self._julian_dates = (
            writer.startswith(b"2.") or b"org.apache.spark.legacyDateTime" in footer
        )
        self._julian_times = self._julian_dates or b"org.apache.spark.legacyINT96" in footer
        partition = {name.lower(): text for name, text in partition_values.items()}
        #: For each column of the result, its name in the file or its one value.
        self._origins: list[str | pa.Scalar] = []
        find, names = self._finder(scan.schema), scan.schema.names
        for match in matches:
            source, type = match.source, match.target.type
            if source and source.name.lower() in layout.partition_columns:
                self._origins.append(self._partition_value(partition, source).cast(type))
            else:
                number = find(source)
                self._origins.append(pa.scalar(None, type) if number is None else names[number])
        #: The columns to read from the file.
        self.columns = {origin for origin in self._origins if isinstance(origin, str)}

    def __call__(self, batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
        arrays = [
            self._convert(batch.column(origin), match)
            if isinstance(origin, str)
            else pa.repeat(origin, len(batch))
            if origin.is_valid
            else pa.nulls(len(batch), origin.type)
            for origin, match in zip(self._origins, self._matches, strict=True)
        ]
        return pa.RecordBatch.from_arrays(arrays, schema=schema)

    def _finder(self, stored: Iterable[pa.Field]) -> Callable[[Column | None], int | None]:
        fields = list(stored)
        ids = {
            int(id): number
            for number, field in enumerate(fields)
            if self._by_id and (id := (field.metadata or {}).get(b"PARQUET:field_id"))
        }
        exact = {field.name: number for number, field in enumerate(fields)}
        folded = {name.lower(): number for name, number in exact.items()}

        def find(column: Column | None) -> int | None:
            if column is None:
                return None
            if ids:
                return None if column.id is None else ids.get(column.id)
            number = exact.get(column.physical_name, folded.get(column.physical_name.lower()))
            if number is None and self._by_id:
                raise ChangeSetError(f"{self._path} has no field ids to map by", _OWN_ENGINE)
            return number

        return find

    def _convert(self, values: pa.Array, match: Match) -> pa.Array:
        type = match.target.type
        if isinstance(values.type, pa.BaseExtensionType):
            values = values.storage
        if types.is_null(values.type) or types.is_null(type):
            return pa.nulls(len(values), type)
        if not match.children:
            return self._convert_leaf(values, match.target)
        nulls = values.is_null() if values.null_count else None
        if types.is_struct(type):
            find, stored = self._finder(values.type), values.flatten()
            fields = [
                pa.nulls(len(values), child.target.type)
                if (number := find(child.source)) is None
                else self._convert(stored[number], child)
                for child in match.children
            ]
            return pa.StructArray.from_arrays(fields, fields=list(type), mask=nulls)
        if types.is_map(values.type):
            values = values.cast(
                pa.list_(pa.struct([values.type.key_field, values.type.item_field]))
            )
        lengths = pc.list_value_length(values).cast(pa.int32()).fill_null(0)
        offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
        stored = values.flatten().flatten() if types.is_map(type) else [values.flatten()]
        parts = [
            self._convert(part, child) for part, child in zip(stored, match.children, strict=True)
        ]
        build = pa.MapArray if types.is_map(type) else pa.ListArray
        return build.from_arrays(offsets, *parts, type=type, mask=nulls)

    def _convert_leaf(self, values: pa.Array, column: Column) -> pa.Array:
        type = column.type
        if type == VARIANT:
            parts = dict(zip((field.name for field in values.type), values.flatten(), strict=True))
            if "typed_value" in parts:
                raise ChangeSetError(f"its variant {column.name!r} is shredded", _OWN_ENGINE)
            fields = [parts[field.name].cast(field.type) for field in VARIANT]
            return pa.StructArray.from_arrays(fields, fields=list(VARIANT), mask=values.is_null())
        if types.is_timestamp(values.type) and values.type.unit == "ns":
            # Delta's times end at microseconds.
            values = values.cast(pa.timestamp("us", values.type.tz), safe=False)
        if types.is_integer(values.type) and types.is_decimal(type):
            values = values.cast(pa.decimal128(20, 0))
        if values.type != type:
            values = values.cast(type)
        if types.is_date(type) and self._julian_dates:
            self._refuse_before(_GREGORIAN_DATES, values, column)
        elif types.is_timestamp(type) and type.tz and self._julian_times:
            self._refuse_before(_GREGORIAN_TIMES, values, column)
        return values

    def _refuse_before(self, limit: date, values: pa.Array, column: Column) -> None:
        if pc.less(values, limit).true_count:
            raise ChangeSetError(
                f"its column {column.name!r} holds values before {limit:%Y-%m-%d} "
                "in Spark's legacy calendar",
                _OWN_ENGINE,
            )

    def _partition_value(self, partition: Mapping[str, str | None], column: Column) -> pa.Scalar:
        if column.physical_name.lower() not in partition:
            raise ChangeSetError(
                f"the log gives {self._path} no value for the partition column {column.name!r}",
                _OWN_ENGINE,
            )
        return partition_value(partition[column.physical_name.lower()], column.type)


def partition_value(text: str | None, type: pa.DataType) -> pa.Scalar:
    """PROTOCOL.md, "Partition Value Serialization": an empty text is null for every type."""
    if not text:
        return pa.scalar(None, type)
    if type == pa.binary() and _ESCAPED_BYTES.fullmatch(text):
        return pa.scalar(bytes.fromhex(text.replace("\\u00", "")))
    if types.is_timestamp(type):
        # A time without a zone is taken as UTC.
        return pa.scalar(datetime.fromisoformat(text), type)
    return pa.scalar(text).cast(type)
