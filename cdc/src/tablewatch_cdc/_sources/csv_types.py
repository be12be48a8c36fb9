"""The type of a CSV column: text, unless the target has another for it or it is a sequence."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tablewatch_cdc._model.types import INSTANT, LOCAL_TIME, is_moment, is_number
from tablewatch_cdc._sources.content import first_misfit

_DECIMAL = r"^[+-]?0*(?P<whole>\d*)(?:\.(?P<fraction>\d*))?$"
_NUMBER = r"^[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$"
_LONG_INTEGER = r"^[+-]?\d{16,}$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
_TRUTHS = {"t": "1", "y": "1", "yes": "1", "f": "0", "n": "0", "no": "0"}

#: Refuses a record, given its number from 1, the fault and its cure.
Refuse = Callable[[int, str, str], NoReturn]


class Column:
    """Takes a column's values a batch at a time, and keeps the type that all of them fit."""

    def __init__(self, known: pa.DataType, is_sequence: bool, refuse: Refuse) -> None:
        self._known, self._refuse = known, refuse
        self._is_sequence, self._is_new = is_sequence, types.is_null(known)
        self._type = pa.null()
        #: By what is true of them, the first values of a new sequence, each after its record.
        self._examples: dict[str, tuple[int, str]] = {}
        self._fractions: set[int] = set()

    @property
    def type(self) -> pa.DataType:
        """Once all values are in."""
        found = self._examples
        if "number" in found and "other" in found:
            (_, number), (row, other) = found["number"], found["other"]
            self._refuse(
                row,
                f"has {other[:60]!r}, though {number[:60]!r} is a number",
                "If they are no numbers, add --sequence-as text, hex or position. Otherwise "
                "write each in plain digits",
            )
        if "thousands" in found and "fraction" not in found:
            row, value = found["thousands"]
            self._refuse(
                row,
                f"has {value!r}, whose point may separate thousands",
                "If it is a decimal point, add --sequence-as number. Otherwise take it out",
            )
        # 42.987 and 42.1204 may be a log's file and offset. As text, they are asked about.
        if len(self._fractions) > 1 and max(self._fractions) > 2 and "whole" not in found:
            is_epoch = len(found["number"][1].partition(".")[0]) >= 10
            return self._type if is_epoch else pa.string()
        return self._type

    def add(self, text: pa.Array, before: int) -> None:
        """`before` records came before these."""
        if self._is_sequence and self._is_new:
            self._note(_trimmed(text), before)
        elif self._is_new or not is_spelled(self._known):
            self._type = pa.string() if text.null_count < len(text) else self._type
            return
        if types.is_string(self._type) or (values := _trimmed(text)).null_count == len(values):
            return
        if types.is_integer(self._known) and (row := _first(values, _THOUSANDS)) >= 0:
            fault = f"has {values[row].as_py()!r}, whose point may separate thousands"
            self._refuse(before + row + 1, fault, "Write whole numbers in plain digits")
        type = self._known if types.is_null(self._type) else self._type
        if not types.is_null(type) and _fits(values, type):
            self._type = type
        elif wider := next((t for t in self._wider(type, values) if _fits(values, t)), None):
            self._type = wider
        elif self._is_new or is_moment(type):
            # The pipeline reads times in more forms, and orders text by what it spells.
            self._type = pa.string()
        else:
            widest = [type, *self._wider(type, values)][-1]
            row = first_misfit(values, partial(_cast, type=widest))
            fault = f"has {values[row].as_py()[:60]!r}, which is no {type} as the target has it"
            self._refuse(before + row + 1, fault, "Fix the file, or convert it with --set")

    def _wider(self, type: pa.DataType, values: pa.Array) -> list[pa.DataType]:
        times = [INSTANT, LOCAL_TIME] if types.is_null(type) else [LOCAL_TIME] * types.is_date(type)
        if not (types.is_null(type) or types.is_integer(type) or types.is_decimal(type)):
            return times
        whole, scale = (pc.max(each).as_py() or 0 for each in _digits(values))
        if types.is_decimal(type):
            scale = max(scale, type.scale) if self._is_sequence else type.scale
            whole = max(whole, type.precision - type.scale)
        elif self._is_sequence:
            whole = max(whole, 19)
        else:
            return [pa.int64()]
        decimals = [pa.decimal128(whole + scale, scale)] if whole + scale <= 38 else []
        return [pa.int64()] * (not types.is_decimal(type)) + times + decimals

    def _note(self, values: pa.Array, before: int) -> None:
        if "whole" in self._examples and pc.all(pc.ascii_is_decimal(values)).as_py():
            return
        is_numeric, has_point = (
            pc.match_substring_regex(values, _NUMBER),
            pc.match_substring(values, "."),
        )
        marks = {"number": is_numeric, "other": pc.invert(is_numeric)}
        marks["whole"] = pc.and_not(is_numeric, has_point)
        if pc.any(is_fractional := pc.and_(is_numeric, has_point)).as_py():
            marks["thousands"] = pc.match_substring_regex(values, _THOUSANDS)
            marks["fraction"] = pc.and_not(is_fractional, marks["thousands"])
            lengths = _digits(values.filter(is_fractional))[1]
            self._fractions.update(pc.unique(lengths).drop_null().to_pylist())
        for name, marked in marks.items():
            if name not in self._examples and (row := pc.index(marked, True).as_py()) >= 0:
                self._examples[name] = before + row + 1, values[row].as_py()


def converted(text: pa.Array, type: pa.DataType) -> pa.Array:
    if types.is_null(type):
        return pa.nulls(len(text))
    return text if types.is_string(type) else _cast(_trimmed(text), type)


def is_spelled(type: pa.DataType) -> bool:
    """Whether it is other than text, and yet has a usual spelling in text."""
    return bool(is_number(type) or types.is_temporal(type) or types.is_boolean(type))


def _first(values: pa.Array, pattern: str) -> int:
    return int(pc.index(pc.match_substring_regex(values, pattern), True).as_py())


def _trimmed(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), pa.scalar(None, pa.string()), text)


def _cast(values: pa.Array, type: pa.DataType) -> pa.Array:
    if types.is_boolean(type):
        index = pc.index_in(pc.utf8_lower(values), pa.array(_TRUTHS))
        values = pc.coalesce(pa.array(_TRUTHS.values()).take(index), values)
    elif types.is_time(type):
        return pc.binary_join_element_wise("1970-01-01 ", values, "").cast(LOCAL_TIME).cast(type)
    elif types.is_integer(type) and not pc.all(pc.ascii_is_decimal(values)).as_py():
        # As a decimal, 7.0 and +7 are 7, and 0x7 is nothing.
        values = values.cast(pa.decimal128(38, 0))
    elif types.is_floating(type):
        for text in values.filter(pc.match_substring_regex(values, _LONG_INTEGER)).to_pylist():
            if float(text) != Decimal(text):
                raise pa.ArrowInvalid(f"{text} would be rounded")
    elif types.is_decimal(type):
        # Arrow does not check a text's digits against the precision.
        values = values.cast(pa.decimal256(76, type.scale))
    return values.cast(type)


def _fits(values: pa.Array, type: pa.DataType) -> bool:
    try:
        _cast(values, type)
    except pa.ArrowException:
        return False
    return True


def _digits(values: pa.Array) -> tuple[pa.Array, pa.Array]:
    """How many digits each number has before its point, and after it."""
    whole, fraction = map(pc.binary_length, pc.extract_regex(values, _DECIMAL).flatten())
    return whole, fraction
