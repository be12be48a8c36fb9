"""Fields of structs, by names such as `source.lsn`, in any letter case."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch_cdc._model.types import stored


def splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to read a name as a column and a field of it. The longest column comes first."""
    parts = name.lower().split(".")
    for count in range(len(parts), 0, -1):
        yield ".".join(parts[:count]), ".".join(parts[count:])


def field(values: pa.Array, name: str) -> pa.Array | None:
    """None if there is no such field. What has had no value yet has every field."""
    if not name or pa.types.is_null(values.type):
        return values
    children = {key.lower(): child for key, child in _children(values).items()}
    for head, rest in splits(name):
        if head in children:
            return field(children[head], rest)
    return None


def has_field(type: pa.DataType, name: str) -> bool:
    return pa.types.is_struct(type) and field(pa.nulls(0, type), name) is not None


def with_field(values: pa.Array, name: str, new: pa.Array | None) -> pa.Array:
    """A struct with one field added or replaced, or without it. Anything else stays as it is."""
    if not pa.types.is_struct(values.type):
        return values
    children = _children(values)
    spelled = {key.lower(): key for key in children}
    head, rest = next(((h, r) for h, r in splits(name) if h in spelled), (name, ""))
    key = spelled.get(head, head)
    if rest:
        children[key] = with_field(children[key], name[-len(rest) :], new)
    elif new is None:
        children.pop(key, None)
    else:
        children[key] = new
    return _struct(children, values)


def as_declared(values: pa.Array, type: pa.DataType) -> pa.Array:
    """An engine holds what has had no value yet as text, and SQL must not take it for that."""
    if pa.types.is_null(type):
        return pa.nulls(len(values))
    if stored(type) != type and pa.types.is_struct(type):
        children = _children(values)
        return _struct({f.name: as_declared(children[f.name], f.type) for f in type}, values)
    if stored(type) != type and pa.types.is_list(type):
        # Arrow takes no mask with offsets that are a slice.
        whole = pa.concat_arrays([values])
        items = as_declared(whole.values, type.value_type)
        return pa.ListArray.from_arrays(whole.offsets, items, mask=whole.is_null())
    return values


def _children(values: pa.Array) -> dict[str, pa.Array]:
    if not pa.types.is_struct(values.type):
        return {}
    return {each.name: child for each, child in zip(values.type, values.flatten(), strict=True)}


def _struct(children: dict[str, pa.Array], like: pa.Array) -> pa.Array:
    if not children:
        empty = pa.struct([])
        return pc.if_else(like.is_null(), pa.scalar(None, empty), pa.scalar({}, empty))
    return pa.StructArray.from_arrays([*children.values()], [*children], mask=like.is_null())
