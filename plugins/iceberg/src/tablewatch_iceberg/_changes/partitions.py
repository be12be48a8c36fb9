"""What a file's partition says of its rows: readable values, bounds and buckets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import Any, NamedTuple

from tablewatch_iceberg._changes.bounds import UNREADABLE, spelled
from tablewatch_iceberg._changes.values import from_json, portable
from tablewatch_iceberg._metadata.definition import Spec

_EPOCH = date(1970, 1, 1)
#: How many of a type's units an hour has.
_PER_HOUR = {"timestamp": 3600 * 10**6, "timestamp_ns": 3600 * 10**9}


class Partition(NamedTuple):
    """In JSON types. All but `readable` go by the id of the source column, as text."""

    #: By the partition field's own name. None if a value cannot be spelled.
    readable: dict[str, Any] | None
    identities: dict[str, Any]
    bounds: dict[str, tuple[Any, Any]]
    #: The number of buckets, and this one's.
    buckets: dict[str, list[int | None]]


def describe_partition(spec: Spec, values: Sequence[Any]) -> Partition:
    identities = {str(id): portable(values[at]) for id, at in spec.identities.items()}
    readable: dict[str, Any] = {}
    bounds, buckets = {}, {}
    fields = list(_fields(spec, values))
    # An identity says the most, so it comes last and wins.
    for _, source, transform, width, type, value in sorted(fields, key=_is_identity):
        if transform == "bucket":
            buckets[source] = [width, value]
        with suppress(*UNREADABLE):
            low, high = _covered(transform, width, type, value)
            bounds[source] = spelled(type, low), spelled(type, high)
    try:
        for name, _, transform, _, type, value in fields:
            readable[name] = _readable(transform, type, value)
    except UNREADABLE:
        return Partition(None, identities, bounds, buckets)
    return Partition(readable, identities, bounds, buckets)


def in_bucket(field: Mapping[str, Any], value: Any, count: int, bucket: int | None) -> bool:
    """False if a value, spelled as in JSON rows, hashes to another bucket."""
    # Bytes are spelled otherwise in Iceberg's JSON, and Python has no nanoseconds.
    if field["type"].startswith(("binary", "fixed")) or field["type"].endswith("_ns"):
        return True
    with suppress(*UNREADABLE):
        return _bucket_of(field["type"], count, value) == bucket
    return True


@lru_cache(maxsize=4096)
def _bucket_of(type: str, count: int, value: Any) -> int | None:
    from pyiceberg.transforms import BucketTransform
    from pyiceberg.types import IcebergType

    typed = from_json({"name": "", "type": type}, [value])[0].as_py()
    return BucketTransform(count).transform(IcebergType.model_validate(type))(typed)


class _Value(NamedTuple):
    name: str
    source: str
    transform: str
    width: int
    type: Any
    value: Any


def _fields(spec: Spec, values: Sequence[Any]) -> Iterator[_Value]:
    for field, (source, type), value in zip(spec.fields, spec.sources, values, strict=True):
        transform, _, width = field["transform"].rstrip("]").partition("[")
        if len(field.get("source-ids") or ()) > 1:
            transform = "unknown"
        if transform != "void":
            number = int(width) if width.isdecimal() else 0
            yield _Value(field["name"], str(source), transform, number, type, value)


def _is_identity(field: _Value) -> bool:
    return field.transform == "identity"


def _readable(transform: str, type: Any, value: Any) -> Any:
    if value is None or transform == "bucket":
        return value
    if transform in ("identity", "truncate") and type:
        return spelled(type, value)
    if transform == "year":
        return f"{1970 + value:04d}"
    if transform == "month":
        return f"{1970 + value // 12:04d}-{value % 12 + 1:02d}"
    if transform == "day":
        return spelled("date", value)
    if transform == "hour":
        return f"{spelled('date', value // 24)}-{value % 24:02d}"
    raise ValueError(transform)


def _covered(transform: str, width: int, type: Any, value: Any) -> tuple[Any, Any]:
    """The least and greatest stored values that a transform takes to `value`."""
    if transform == "identity" and value != ("nan",):
        return value, value
    if transform == "truncate" and type == "string":
        return value, value if len(value) < width else value[:-1] + chr(ord(value[-1]) + 1)
    if transform == "truncate" and type in ("int", "long"):
        return value, value + width - 1
    if transform == "truncate" and str(type).startswith("decimal"):
        return value, (value[0] + width - 1,)
    # Iceberg 0.10 and older put the times before 1970 one partition too late.
    if transform in ("year", "month", "day", "hour") and value > 0:
        start, end = (_hours(transform, each) for each in (value, value + 1))
        if type == "date":
            return start // 24, end // 24 - 1
        units = _PER_HOUR[str(type).replace("tz", "")]
        return start * units, end * units - 1
    raise ValueError(transform)


def _hours(transform: str, count: int) -> int:
    """The hours from 1970 to the start of that year, month, day or hour."""
    if transform in ("day", "hour"):
        return count * (24 if transform == "day" else 1)
    years, months = divmod(count * (12 if transform == "year" else 1), 12)
    return 24 * (date(1970 + years, months + 1, 1) - _EPOCH).days
