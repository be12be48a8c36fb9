"""Reads times from text, in SQL.

The engines' own casts differ in what they take, and drop nanoseconds. So a regular expression
finds the fields, and arithmetic puts them together. The patterns mean the same in Python, in
DuckDB (RE2) and in Spark (Java).
"""

from __future__ import annotations

import re

from tablewatch import ConfigError
from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._model.values import DAY

MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_UTC = "(?:Z|UTC|GMT)"
# Without a colon only the usual minutes count, since -0007 after a time is rather a counter.
_OFFSET = (
    r"(?P<sign>[+-])(?P<hours>1[0-8]|0?\d)"
    r"(?:(?P<minutes>00|15|30|45)|:(?P<any_minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?)?"
)
# By the letters of strptime.
_FIELDS = {
    "Y": r"(?P<Y>-?\d{5}-|-?\d{4})",
    "y": r"(?P<y>\d\d)",
    "m": r"(?P<m>1[0-2]|0?[1-9])",
    "b": f"(?P<b>{MONTHS})[a-z]*",
    "d": r"(?P<d>3[01]|[12]\d|0?[1-9])",
    "a": "[a-z]+",
    "H": r"(?P<H>2[0-4]|[01]?\d)",
    "I": r"(?P<I>1[0-2]|0?\d)",
    "p": "(?P<p>[ap])m",
    "M": r"(?P<M>[0-5]\d)",
    "S": r"(?P<S>[0-5]\d|60)",
    "f": r"(?P<f>\d{1,9})0*",
    "z": rf"(?P<z>{_UTC}?{_OFFSET}|{_UTC})",
    "%": "%",
}
_FIELDS |= {"B": _FIELDS["b"], "A": _FIELDS["a"]}
#: Starts with a date, the year first. Without separators that takes a T to tell from a number.
DATED = r"^ *(?:[+-]?\d{4,5}[-/]\d\d?[-/]\d\d?(?:[^0-9]|$)|\d{8}T)"
#: ISO 8601 or near it. Some writers add the zone's name after its offset.
ISO = re.compile(
    r"(?i)^ *\+?{Y}[-/]?{m}[-/]?{d}(?:[T _]+{H}(?::?{M}(?::?{S}(?:[.,]{f})?)?)?"
    r"(?: *{z}(?: [a-z]+|\[[^\]]+\])?)?)? *$".format(**_FIELDS)
)
_USUAL = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:[03]0)?$"


class TextTime:
    """The time in a column of text: in ISO 8601, or else in the `format` of strptime."""

    def __init__(self, sql: Dialect, text: str, format: str | None = None) -> None:
        self._sql, self._text = sql, text
        self._patterns = [ISO, *([compile_format(format)] if format else [])]

    @property
    def microseconds(self) -> str:
        """Since 1970, taking a time without a zone as UTC. Null if the text is no time."""
        sql, text = self._sql, self._text
        # Only a short cut: for the usual spelling, the cast is many times quicker.
        usual = f"CASE WHEN {sql.matches(text, _USUAL)} THEN {sql.parse_microseconds(text)} END"
        iso, *others = map(self._microseconds, self._patterns)
        dated = f"CASE WHEN {sql.matches(text, DATED)} THEN {iso} END"
        return f"coalesce({', '.join([*others, usual, dated])})"

    @property
    def nanoseconds(self) -> str:
        """The three digits that follow the microseconds."""
        digits = f"substring(rpad({self._any('f')}, 9, '0'), 7, 3)"
        has_some = self._sql.matches(self._text, r"[.,:]\d{7}")
        return f"CASE WHEN {has_some} THEN {digits} ELSE '000' END"

    @property
    def has_zone(self) -> str:
        return f"({self._any('z')} <> '')"

    def _any(self, name: str) -> str:
        found = [f"nullif({self._field(each, name)}, '')" for each in self._patterns]
        return f"coalesce({', '.join(found)}, '')"

    def _field(self, pattern: re.Pattern[str], name: str) -> str:
        if name not in pattern.groupindex:
            return "''"
        # Java spells a group's name in another way, and DuckDB counts no more than nine groups.
        alone = re.sub(r"\?P<\w+>", "?:", pattern.pattern.replace(f"?P<{name}>", ""))
        return f"regexp_extract({self._text}, {self._sql.text(alone)}, 1)"

    def _microseconds(self, pattern: re.Pattern[str]) -> str:
        def text(name: str) -> str:
            return self._field(pattern, name)

        def number(digits: str) -> str:
            return f"coalesce(TRY_CAST({digits} AS BIGINT), 0)"

        has = pattern.groupindex
        year, month, hour = text("Y"), text("m"), number(text("H"))
        if "y" in has:
            year = f"CASE WHEN {text('y')} < '69' THEN '20' ELSE '19' END || {text('y')}"
        if "b" in has:
            month = f"CAST(CAST((instr('{MONTHS}', lower({text('b')})) + 3) / 4 AS INT) AS STRING)"
        if "I" in has:
            hour = f"({number(text('I'))} % 12 + CAST(lower({text('p')}) = 'p' AS INT) * 12)"
        # A year of five digits is found with the dash after it.
        year = self._sql.replace(year, "-$", "")
        day = (
            f"TRY_CAST({year} || '-' || {month} || '-' || {text('d') if 'd' in has else 1} AS DATE)"
        )
        east = f"CASE WHEN {text('sign')} = '-' THEN -1 ELSE 1 END"
        minutes = number(f"{text('minutes')} || {text('any_minutes')}")
        offset = f"({number(text('hours'))} * 60 + {minutes}) * 60 + {number(text('seconds'))}"
        clock = f"({hour} * 60 + {number(text('M'))}) * 60 + {number(text('S'))}"
        seconds = f"{clock} - {east} * ({offset})"
        fraction = number(f"rpad({text('f')}, 6, '0')")
        return f"({self._sql.days(day)} * {DAY} + ({seconds}) * 1000000 + {fraction})"


def compile_format(format: str) -> re.Pattern[str]:
    parts = re.findall("%.?|[^%]", format, re.DOTALL)
    try:
        body = "".join(_FIELDS[part[1:]] if part[0] == "%" else re.escape(part) for part in parts)
        pattern = re.compile(f"(?i)^ *{body} *$")
    except (KeyError, re.error):
        pattern = re.compile("")
    has = pattern.groupindex.keys()
    if not (has & {"Y", "y"} and has & {"m", "b"}) or ("I" in has) != ("p" in has):
        raise ConfigError(
            f"the time format {format!r} cannot be used",
            "Give a year and a month, %I only with %p, and each field once. The fields are "
            f"{' '.join(f'%{letter}' for letter in _FIELDS)}.",
        )
    return pattern
