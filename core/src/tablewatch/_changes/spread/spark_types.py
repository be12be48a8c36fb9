"""Turns Arrow's types into those of them that Spark has. No value is rounded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyarrow import types

from tablewatch._model.errors import ChangeSetError

_SIGNED = {8: pa.int16(), 16: pa.int32(), 32: pa.int64(), 64: pa.decimal128(20, 0)}


def spark_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([(field.name, _spark_type(field.type)) for field in schema])


def for_spark(batches: Iterable[pa.RecordBatch], url: str) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        schema, columns = spark_schema(batch.schema), []
        for column, field in zip(batch.columns, schema, strict=True):
            try:
                columns.append(_converted(column, field.type))
            except pa.ArrowException as error:
                raise ChangeSetError(
                    f"Spark cannot hold a value of the column {field.name} ({error})",
                    "Leave it out with `read_changes(columns=...)`, or convert it with "
                    "`map_changes`. A stream can do neither.",
                    url,
                ) from None
        yield pa.record_batch(columns, schema=schema)


def _spark_type(type: pa.DataType) -> pa.DataType:
    if type in (pa.uuid(), pa.large_string(), pa.string_view()) or types.is_time(type):
        return pa.string()
    if type in (pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(type):
        return pa.binary()
    if isinstance(type, pa.BaseExtensionType):
        return _spark_type(type.storage_type)
    if types.is_dictionary(type):
        return _spark_type(type.value_type)
    if types.is_struct(type):
        return pa.struct(spark_schema(type))
    if types.is_map(type):
        return pa.map_(_spark_type(type.key_type), _spark_type(type.item_type))
    if types.is_nested(type):
        return pa.list_(_spark_type(type.value_type))
    if types.is_decimal(type):
        fits = 0 <= type.scale <= type.precision <= 38
        return pa.decimal128(type.precision, type.scale) if fits else pa.string()
    if types.is_timestamp(type):
        return pa.timestamp("us", "UTC" if type.tz else None)
    if types.is_duration(type):
        return pa.duration("us")
    if types.is_unsigned_integer(type):
        return _SIGNED[type.bit_width]
    return {pa.float16(): pa.float32(), pa.date64(): pa.date32()}.get(type, type)


def _converted(array: pa.Array, to: pa.DataType) -> pa.Array:
    """Arrow's own cast would take a UUID's bytes for its text, at any depth."""
    type = array.type
    if type == pa.uuid():
        return pa.array([each and str(each) for each in array.to_pylist()], to)
    if isinstance(type, pa.BaseExtensionType):
        return _converted(array.storage, to)
    if type == to or not types.is_nested(type):
        return array.cast(to)
    if types.is_struct(type):
        children = map(_converted, array.flatten(), (field.type for field in to))
        return pa.StructArray.from_arrays(list(children), type=to, mask=array.is_null())
    # A copy, since the offsets of a slice cannot be given a mask.
    array = pa.concat_arrays(
        [array if types.is_map(type) else array.cast(pa.list_(type.value_type))]
    )
    if types.is_map(type):
        keys, items = _converted(array.keys, to.key_type), _converted(array.items, to.item_type)
        return pa.MapArray.from_arrays(array.offsets, keys, items, to, mask=array.is_null())
    values = _converted(array.values, to.value_type)
    return pa.ListArray.from_arrays(array.offsets, values, to, mask=array.is_null())
