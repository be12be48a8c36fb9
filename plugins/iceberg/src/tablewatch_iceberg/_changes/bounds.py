"""A manifest's bounds, spelled as `tablewatch changes` prints values."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from tablewatch import ChangeSetError
from tablewatch.rows import json_values
from tablewatch_iceberg._changes.values import arrow_type, partition_value, portable
from tablewatch_iceberg._metadata.definition import Field
from tablewatch_iceberg._metadata.manifests import ALL_NULL, Bounds

# A value that cannot be spelled is unknown, which is never wrong, and must not stop a read.
UNREADABLE = (ChangeSetError, pa.ArrowException, ArithmeticError, KeyError, TypeError, ValueError)


def readable_bounds(
    columns: Mapping[str, Field], bounds: Mapping[int, Bounds]
) -> dict[str, tuple[Any, Any]]:
    """The specification has writers round a shortened upper bound up, so all hold as they are."""
    found: dict[str, tuple[Any, Any]] = {}
    for name, field in columns.items():
        stored = bounds.get(field["id"])
        if stored is ALL_NULL:
            found[name] = None, None
        # NaN lies outside a float's bounds.
        elif stored and not (stored.may_hold_nan and field["type"] in ("float", "double")):
            with suppress(*UNREADABLE, struct.error):
                found[name] = _bound(field, stored.lower), _bound(field, stored.upper)
    return found


def spelled(type: Any, value: Any) -> Any:
    """A value as manifests store it, such as a date's number of days."""
    return json_values(partition_value({"name": "", "type": type}, portable(value)))[0]


def _bound(field: Field, stored: bytes) -> Any:
    """The specification's binary single value, perhaps of a type from before a promotion."""
    type, value = arrow_type(field), int.from_bytes(stored, "little", signed=True)
    if pa.types.is_string(type):
        return stored.decode()
    if pa.types.is_boolean(type):
        return bool(value)
    if pa.types.is_decimal(type):
        return spelled(field["type"], (int.from_bytes(stored, signed=True),))
    if pa.types.is_floating(type):
        (number,) = struct.unpack("<f" if len(stored) == 4 else "<d", stored)
        if not math.isnan(number):
            return json_values(pa.array([number]))[0]
    elif pa.types.is_timestamp(type) and len(stored) == 4:
        return json_values(pa.array([value], pa.date32()).cast(type))[0]
    elif pa.types.is_integer(type) or pa.types.is_temporal(type):
        return spelled(field["type"], value)
    # Bytes do not order as their spelling does, and writers differ on the order of UUIDs.
    raise ValueError(type)
