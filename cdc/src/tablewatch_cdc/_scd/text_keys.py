"""Sort keys for sequences of text: other text, whose plain order is that of what it spells."""

from __future__ import annotations

from tablewatch_cdc._engines.dialect import Dialect
from tablewatch_cdc._scd.text_times import TextTime

#: Besides these, an order can be a time format, which has a % in it.
TEXT, TIME, NUMBER, POSITION, HEX = "text", "time", "number", "position", "hex"
DECIMAL = r"^ *([+-]?)(\d+)(?:\.(\d+))?(?:[eE]([+-]?\d{1,3}))? *$"
# Added to a time, so that one before 1970 is positive too.
_SHIFT = 4 * 10**18


def sort_key(sql: Dialect, text: str, order: str) -> str:
    """Null for text that does not spell what the order says."""
    if order == POSITION:
        return _runs_by_length(sql, text, "0-9")
    if order == HEX:
        return _runs_by_length(sql, f"upper({text})", "0-9A-F")
    if order == NUMBER:
        sign, whole, fraction, exponent = (
            f"regexp_extract({text}, {sql.text(DECIMAL)}, {group})" for group in (1, 2, 3, 4)
        )
        digits = sql.replace(f"{whole} || {fraction}", "^0+", "")
        # The place of the first digit, shifted to be positive, and then the digits.
        power = f"length({digits}) - length({fraction}) + coalesce(TRY_CAST({exponent} AS INT), 0)"
        size = f"CAST({power} + 50000 AS STRING) || {sql.replace(digits, '0+$', '')}"
        # The further below zero, the lower: so digits are mirrored, and a shorter run is higher.
        below = f"'-' || translate({size}, '0123456789', '9876543210') || '~'"
        key = f"CASE WHEN {digits} = '' THEN '0' WHEN {sign} = '-' THEN {below} ELSE {size} END"
        return f"CASE WHEN {sql.matches(text, DECIMAL)} THEN {key} END"
    time = TextTime(sql, text, None if order == TIME else order)
    return f"(lpad(CAST({time.microseconds} + {_SHIFT} AS STRING), 19, '0') || {time.nanoseconds})"


def _runs_by_length(sql: Dialect, text: str, digits: str) -> str:
    runs = f"regexp_extract_all({text}, '[{digits}]+|[^{digits}]+', 0)"
    run = "__tw_run"
    key = f"CASE WHEN {sql.matches(run, f'^[{digits}]')} THEN {_counted(sql, run)} ELSE {run} END"
    return sql.concatenate(sql.each(runs, run, key))


def _counted(sql: Dialect, digits: str) -> str:
    """A number after the count of its digits: 987 is 003987, and comes before 0041204."""
    significant = sql.replace(digits, "^0+", "")
    return f"lpad(CAST(length({significant}) AS STRING), 3, '0') || {significant}"
