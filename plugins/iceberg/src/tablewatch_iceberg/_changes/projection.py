"""Turns the columns of one file into the table's, by field id (the spec's Column Projection)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch import ChangeSetError
from tablewatch.rows import RELOAD
from tablewatch_iceberg._changes.values import (
    VARIANT,
    arrow_field,
    arrow_type,
    default_value,
    partition_value,
)
from tablewatch_iceberg._metadata.definition import Field, children

_Convert = Callable[[pa.Array], pa.Array]
#: Gives one column from a struct of the file's.
_Pick = Callable[[pa.StructArray], pa.Array]
_ID_KEYS = (b"PARQUET:field_id", b"iceberg.id")


class _Stored(NamedTuple):
    field: pa.Field
    #: The name mapping of its own fields.
    mapping: Sequence[Any]
    has_own_id: bool


class Projection:
    """Reads `columns` from a file with the schema `stored`.

    :param identities: The file's identity partition values, by the id of their column.
    """

    def __init__(
        self,
        columns: Sequence[Field],
        stored: pa.Schema,
        identities: Mapping[int, Any],
        name_mapping: Sequence[Any] | None,
    ) -> None:
        self._identities = identities
        self._schema = pa.schema(map(arrow_field, columns))
        found = _identify(stored, name_mapping or ())
        if name_mapping is None and not found:
            raise ChangeSetError(
                "one of its files has no field ids, and the table has no name mapping",
                "Set the table property schema.name-mapping.default.",
            )
        #: The ids of the columns that the file holds.
        self.found = {column["id"] for column in columns} & found.keys()
        #: The file's columns that have to be read.
        self.names = [found[id].field.name for id in sorted(self.found)]
        self._picks = [self._pick(column, found) for column in columns]

    def apply(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        rows = batch.to_struct_array()
        return pa.RecordBatch.from_arrays([pick(rows) for pick in self._picks], schema=self._schema)

    def _pick(self, field: Field, found: Mapping[int, _Stored]) -> _Pick:
        stored = found.get(field["id"])
        if field["id"] in self._identities and not (stored and stored.has_own_id):
            value = partition_value(field, self._identities[field["id"]])
        elif stored is None or field["type"] == "unknown":
            value = default_value(field)
        else:
            convert = self._converter(field, stored.field.type, stored.mapping)
            # Unlike `field`, `struct_field` makes the children of a null struct null.
            return lambda rows: convert(
                pc.struct_field(rows, [rows.type.get_field_index(stored.field.name)])
            )
        return lambda rows: value.take(pa.repeat(pa.scalar(0, pa.int8()), len(rows)))

    def _converter(self, field: Field, stored: pa.DataType, mapping: Sequence[Any]) -> _Convert:
        target = arrow_type(field)
        # A file may carry its writer's Arrow types, which say nothing about the values.
        if isinstance(stored, pa.BaseExtensionType):
            inner = self._converter(field, stored.storage_type, mapping)
            return lambda array: inner(array.storage)
        if pa.types.is_dictionary(stored):
            inner = self._converter(field, stored.value_type, mapping)
            return lambda array: inner(array.dictionary_decode())
        if pa.types.is_null(stored):
            return lambda array: pa.nulls(len(array), target)
        if field["type"] == "variant":
            return _variant(field, stored)
        if _family(stored) != _family(target) and (_family(stored), _family(target)) != _PROMOTION:
            raise _retyped(field, stored)
        if pa.types.is_struct(target):
            return self._struct(field, stored, mapping)
        if pa.types.is_nested(target):
            return self._collection(field, stored, mapping)
        return lambda array: _cast(field, array, target)

    def _struct(self, field: Field, stored: pa.StructType, mapping: Sequence[Any]) -> _Convert:
        found, fields = _identify(stored, mapping), list(arrow_type(field))
        picks = [self._pick(child, found) for child in children(field["type"])]
        return lambda array: pa.StructArray.from_arrays(
            [pick(array) for pick in picks], fields=fields, mask=array.is_null()
        )

    def _collection(self, field: Field, stored: pa.DataType, mapping: Sequence[Any]) -> _Convert:
        target = arrow_type(field)
        is_map = pa.types.is_map(target)
        parts = [stored.key_field, stored.item_field] if is_map else [stored.value_field]
        converters = [
            self._converter(child, part.type, _mapped(mapping, child["name"]).get("fields") or ())
            for child, part in zip(children(field["type"]), parts, strict=True)
        ]

        def convert(array: pa.Array) -> pa.Array:
            if not is_map:
                array = array.cast(pa.list_(parts[0]))
            # Offsets with a mask must not be a slice, so they are made to start from zero.
            first, last = array.offsets[0], array.offsets[-1]
            items = array.values[first.as_py() : last.as_py()]
            arrays = items.flatten() if is_map else [items]
            return (pa.MapArray if is_map else pa.ListArray).from_arrays(
                pc.subtract(array.offsets, first),
                *(each(values) for each, values in zip(converters, arrays, strict=True)),
                type=target,
                mask=array.is_null(),
            )

        return convert


def _identify(fields: Iterable[pa.Field], mapping: Sequence[Any]) -> dict[int, _Stored]:
    found: dict[int, _Stored] = {}
    for field in fields:
        mapped = _mapped(mapping, field.name)
        ids = [int(value) for key, value in (field.metadata or {}).items() if key in _ID_KEYS]
        if ids and ids[0] >= 0:
            found[ids[0]] = _Stored(field, mapped.get("fields") or (), has_own_id=True)
        elif mapped.get("field-id") is not None:
            stored = _Stored(field, mapped.get("fields") or (), has_own_id=False)
            found.setdefault(mapped["field-id"], stored)
    return found


def _mapped(mapping: Sequence[Any], name: str) -> Mapping[str, Any]:
    return next((each for each in mapping if name in each["names"]), {})


_types = pa.types
_FAMILIES = {
    "bytes": (
        _types.is_string,
        _types.is_large_string,
        _types.is_string_view,
        _types.is_binary,
        _types.is_large_binary,
        _types.is_binary_view,
        _types.is_fixed_size_binary,
        lambda type: type == pa.uuid(),
    ),
    "date": (_types.is_date,),
    "decimal": (_types.is_decimal,),
    "float": (_types.is_floating,),
    "integer": (_types.is_integer,),
    "list": (_types.is_list, _types.is_large_list, _types.is_fixed_size_list),
    "map": (_types.is_map,),
    "struct": (_types.is_struct,),
    "time": (_types.is_time,),
    "timestamp": (_types.is_timestamp,),
}
#: The only promotion that leaves its family.
_PROMOTION = ("date", "timestamp")


def _family(type: pa.DataType) -> str:
    names = (name for name, tests in _FAMILIES.items() if any(test(type) for test in tests))
    return next(names, str(type))


def _cast(field: Field, array: pa.Array, target: pa.DataType) -> pa.Array:
    if array.type == target:
        return array
    try:
        cast = array.cast(target)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise _retyped(field, array.type) from None
    # A rollback can narrow a type, and Arrow rounds floats even in a safe cast.
    narrowed = pa.types.is_floating(target) and target.bit_width < array.type.bit_width
    if narrowed and pc.any(pc.and_not(pc.not_equal(cast, array), pc.is_nan(array))).as_py():
        raise _retyped(field, array.type)
    return cast


def _variant(field: Field, stored: pa.DataType) -> _Convert:
    if not pa.types.is_struct(stored):
        raise _retyped(field, stored)
    if sorted(stored.names) != VARIANT.names:
        raise ChangeSetError(
            f"column {field['name']} holds shredded variants, which tablewatch cannot read",
            "Read the rows with the table's own engine.",
        )
    return lambda array: pa.StructArray.from_arrays(
        [array.field(name).cast(pa.binary()) for name in VARIANT.names],
        fields=list(VARIANT),
        mask=array.is_null(),
    )


def _retyped(field: Field, stored: pa.DataType) -> ChangeSetError:
    return ChangeSetError(
        f"column {field['name']} has the type {arrow_type(field)}, which cannot hold "
        f"the {stored} values that some changed rows have",
        RELOAD,
    )
