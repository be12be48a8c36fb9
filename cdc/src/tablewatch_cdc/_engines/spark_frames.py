"""The types that a user's DataFrame can have and a target cannot."""

from __future__ import annotations

import pyarrow as pa
from pyspark.errors import PySparkTypeError
from pyspark.sql import DataFrame, functions
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import (
    ArrayType,
    AtomicType,
    DataType,
    MapType,
    StringType,
    StructField,
    StructType,
)


def arrow_type(type: DataType) -> pa.DataType:
    """A type that Arrow lacks becomes one that is refused, unless its column is left out."""
    if isinstance(type, StructType):
        return pa.struct([(field.name, arrow_type(field.dataType)) for field in type])
    if isinstance(type, ArrayType):
        return pa.list_(arrow_type(type.elementType))
    if isinstance(type, MapType):
        return pa.map_(arrow_type(type.keyType), arrow_type(type.valueType))
    lacking = pa.opaque(pa.dense_union([]), type.simpleString(), "Spark")
    try:
        found = to_arrow_type(type)
    except PySparkTypeError:
        return lacking
    # A variant or a geometry travels as a struct, but cannot be cast to one.
    return lacking if isinstance(type, AtomicType) and pa.types.is_struct(found) else found


def without_collations(frame: DataFrame) -> DataFrame:
    """Under a collation, texts that differ could count as one key, or as no change."""
    wanted = [_plain(field.dataType) for field in frame.schema]
    if wanted == [field.dataType for field in frame.schema]:
        return frame
    # By number, since names may repeat or have dots.
    names = [f"c{number}" for number in range(len(wanted))]
    columns = (functions.col(name).cast(type) for name, type in zip(names, wanted, strict=True))
    return frame.toDF(*names).select(*columns).toDF(*frame.columns)


def _plain(type: DataType) -> DataType:
    if isinstance(type, StructType):
        return StructType(
            [StructField(f.name, _plain(f.dataType), f.nullable, f.metadata) for f in type]
        )
    if isinstance(type, ArrayType):
        return ArrayType(_plain(type.elementType), type.containsNull)
    if isinstance(type, MapType):
        return MapType(_plain(type.keyType), _plain(type.valueType), type.valueContainsNull)
    return StringType() if isinstance(type, StringType) else type
