"""The types of Kafka Connect's schemas, and Debezium's encodings of values in JSON."""

from __future__ import annotations

from binascii import a2b_base64
from collections.abc import Callable
from datetime import date, datetime
from decimal import Context, Decimal
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tablewatch_cdc._model.types import INSTANT, LOCAL_TIME
from tablewatch_cdc._model.values import DAY, microseconds

_PLAIN = {
    "int8": pa.int8(),
    "int16": pa.int16(),
    "int32": pa.int32(),
    "int64": pa.int64(),
    "float": pa.float32(),
    "float32": pa.float32(),
    "double": pa.float64(),
    "float64": pa.float64(),
    "boolean": pa.bool_(),
    "string": pa.string(),
    "bytes": pa.string(),
}
_FIRST, _LAST = microseconds(date.min), microseconds(datetime.max)  # noqa: DTZ901
_DIGITS = 38
# PostgreSQL's columns have up to 1,000 digits, and Decimal would round to 28.
_EXACT = Context(prec=2001, Emax=2000)
VARIABLE_SCALE = pa.struct([("scale", pa.int64()), ("value", pa.string())])


class Schema(msgspec.Struct):
    type: str
    name: str = ""
    field: str = ""
    parameters: dict[str, str] = {}
    fields: list[Schema] = []
    items: Schema | None = None
    keys: Schema | None = None
    values: Schema | None = None

    @property
    def meaning(self) -> str:
        """Connect's own `Date`, `Time` and `Timestamp` are encoded like Debezium's."""
        is_known = self.name.startswith(("io.debezium.", "org.apache.kafka.connect.data."))
        return self.name.rpartition(".")[2] if is_known else ""


def wire_type(schema: Schema) -> pa.DataType:
    """What JSON has for a type. Raises KeyError for one that Connect does not have."""
    if schema.type == "struct":
        return pa.struct([(each.field, wire_type(each)) for each in schema.fields])
    if schema.type == "array" and schema.items:
        return pa.list_(wire_type(schema.items))
    if schema.type == "map" and schema.keys and schema.values:
        return pa.map_(wire_type(schema.keys), wire_type(schema.values))
    return _PLAIN[schema.type]


def on_wire(value: Any, schema: Schema) -> Any:
    """A value that Python parsed, as `wire_type` has it. JSON has more than one form for some."""
    if isinstance(value, dict) and schema.type == "struct":
        return {each.field: on_wire(value.get(each.field), each) for each in schema.fields}
    if isinstance(value, list) and schema.items:
        return [on_wire(item, schema.items) for item in value]
    if isinstance(value, dict | list) and schema.values:
        return [(key, on_wire(item, schema.values)) for key, item in dict(value).items()]
    if isinstance(value, int | Decimal) and schema.meaning == "Decimal":
        # With the converter's decimal.format=NUMERIC. No base64 starts with a dot.
        unscaled = Decimal(value).scaleb(_scale(schema), _EXACT)
        if unscaled != unscaled.to_integral_value():
            raise ValueError(f"{value} has more digits than its scale")
        return f".{int(unscaled)}"
    if isinstance(value, str | int | Decimal) and schema.type.startswith(("float", "double")):
        return float(value)  # NaN and the infinities are text.
    if isinstance(value, Decimal):
        raise ValueError(f"{value} is no {schema.type}")
    return value


def decoded(values: pa.Array, schema: Schema, as_text: bool) -> pa.Array:
    """`as_text` asks for text in place of a decimal whose digits depend on the values."""
    if schema.meaning == "VariableScaleDecimal":
        return variable_decimals(values, as_text)
    if schema.meaning == "Decimal":
        return _decimals(values, schema)
    if decode := _TIMES.get(schema.meaning):
        return decode(values)
    if schema.type == "bytes":
        return pa.array(_each(partial(a2b_base64, strict_mode=True), values), pa.binary())
    inner = partial(decoded, as_text=as_text)
    if schema.fields:
        children = list(map(inner, values.flatten(), schema.fields))
        return pa.StructArray.from_arrays(children, values.type.names, mask=values.is_null())
    # Arrow takes no mask with offsets that are a slice.
    if schema.items:
        values = pa.concat_arrays([values])
        items = inner(values.values, schema.items)
        return pa.ListArray.from_arrays(values.offsets, items, mask=values.is_null())
    if schema.keys and schema.values:
        values = pa.concat_arrays([values])
        entries = inner(values.keys, schema.keys), inner(values.items, schema.values)
        return pa.MapArray.from_arrays(values.offsets, *entries, mask=values.is_null())
    return values


def variable_decimals(values: pa.Array, as_text: bool) -> pa.Array:
    """Each has a scale of its own. The column gets the digits that all of them need."""
    numbers = _each(lambda each: _number(_unscaled(each["value"]), each["scale"]), values)
    if as_text:
        return _texts(numbers)
    shapes = [each.as_tuple() for each in numbers if each is not None]
    if not shapes:
        return pa.nulls(len(values))
    scale = max(0, *(-each.exponent for each in shapes))
    whole = max(1, *(len(each.digits) + each.exponent for each in shapes))
    if whole + scale > _DIGITS:
        raise ValueError(f"its values need {whole + scale} digits, and a decimal has {_DIGITS}")
    return pa.array(numbers, pa.decimal128(whole + scale, scale))


def _each(convert: Callable[[Any], Any], values: pa.Array) -> list[Any]:
    return [None if each is None else convert(each) for each in values.to_pylist()]


def _scale(schema: Schema) -> int:
    return int(schema.parameters["scale"])


def _unscaled(text: str) -> int:
    if text.startswith("."):
        return int(text[1:])
    return int.from_bytes(a2b_base64(text, strict_mode=True), signed=True)


def _number(unscaled: int, scale: int) -> Decimal:
    # Decimal's own arithmetic would round to 28 digits.
    return Decimal(f"{unscaled}E{-scale}")


def _texts(numbers: list[Decimal | None]) -> pa.Array:
    return pa.array([None if each is None else f"{each:f}" for each in numbers], pa.string())


def _decimals(values: pa.Array, schema: Schema) -> pa.Array:
    scale = _scale(schema)
    numbers: Any
    precision = int(schema.parameters.get("connect.decimal.precision", _DIGITS))
    if not 0 <= scale <= precision <= _DIGITS:
        numbers = _each(lambda each: _number(_unscaled(each), scale), values)
        digits = max(precision - scale, 0) + max(scale, 0)
        if digits > _DIGITS:
            return _texts(numbers)
        return pa.array(numbers, pa.decimal128(digits, max(scale, 0)))
    coded = values.dictionary_encode()
    texts = coded.dictionary.to_pylist()
    try:
        raw = map(partial(a2b_base64, strict_mode=True), texts)
        numbers = pa.array(list(map(partial(int.from_bytes, signed=True), raw)), pa.int64())
    except (ValueError, OverflowError):
        numbers = pa.array(list(map(_unscaled, texts)), pa.decimal128(_DIGITS))
    whole = numbers.cast(pa.decimal128(_DIGITS)).cast(pa.decimal128(precision))
    return whole.view(pa.decimal128(precision, scale)).take(coded.indices)


def _dates(days: pa.Array) -> pa.Array:
    # The infinities come as numbers beyond PostgreSQL's first and last day.
    days = pc.if_else(pc.greater(days, 2_145_042_905), _LAST // DAY, days)
    days = pc.if_else(pc.less(days, -2_440_588), _FIRST // DAY, days)
    return days.cast(pa.int32()).cast(pa.date32())


def _in_microseconds(values: pa.Array, nanoseconds: int) -> pa.Array:
    """From units of so many nanoseconds, rounded down."""
    values = values.cast(pa.int64())
    if nanoseconds >= 1000:
        return pc.multiply_checked(values, nanoseconds // 1000)
    return pc.divide(pc.round_to_multiple(values, 1000, "down"), 1000)


def _timestamps(nanoseconds: int, values: pa.Array) -> pa.Array:
    # The infinities are numbers near the ends of 64 bits, in every unit.
    high, low = pc.greater(values, 9223372036 * 10**9), pc.less(values, -9223372036 * 10**9)
    finite = _in_microseconds(pc.if_else(pc.or_(high, low), 0, values), nanoseconds)
    return pc.if_else(high, _LAST, pc.if_else(low, _FIRST, finite)).cast(LOCAL_TIME)


def _times(nanoseconds: int, values: pa.Array) -> pa.Array:
    """As text: Delta and Spark have no such type, and a MySQL TIME can be negative or days long."""

    def text(number: int) -> str:
        seconds, fraction = divmod(abs(number), 1_000_000)
        clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return "-" * (number < 0) + clock + (f".{fraction:06}" if fraction else "")

    return pa.array(_each(text, _in_microseconds(values, nanoseconds)), pa.string())


def _iso(type: pa.DataType, texts: pa.Array) -> pa.Array:
    """A time without a zone also ends in Z."""
    try:
        return texts.cast(INSTANT).cast(type)
    except pa.ArrowInvalid:
        return pa.array(_each(_far_microseconds, texts), INSTANT).cast(type)


def _far_microseconds(text: str) -> int:
    """Arrow reads no infinity, no nanoseconds and only years of four digits."""
    if text in ("infinity", "-infinity"):
        return _LAST if text == "infinity" else _FIRST
    year, _, rest = text[1:].partition("-")
    # The calendar repeats every 400 years, which are 146,097 days.
    cycles, within = divmod(int(text[:1] + year), 400)
    near = datetime.fromisoformat(f"{2000 + within}-{rest.removesuffix('Z')}")
    return microseconds(near) + (cycles - 5) * 146_097 * DAY


_TIMES: dict[str, Callable[[pa.Array], pa.Array]] = {
    "Date": _dates,
    "Timestamp": partial(_timestamps, 1_000_000),
    "MicroTimestamp": partial(_timestamps, 1000),
    "NanoTimestamp": partial(_timestamps, 1),
    "Time": partial(_times, 1_000_000),
    "MicroTime": partial(_times, 1000),
    "NanoTime": partial(_times, 1),
    "ZonedTimestamp": partial(_iso, INSTANT),
    "IsoTimestamp": partial(_iso, LOCAL_TIME),
    "IsoDate": partial(_iso, pa.date32()),
}
