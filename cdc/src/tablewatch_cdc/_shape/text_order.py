"""Finds out what a sequence of text spells, from one value of each form that it has had.

While all values have one form, their order as text is right: `0009` is before `0010`. Once forms
differ it may not be, as with `9` and `10`, or times in two zones. The column then gets the order
that fits all its samples, or is refused if more than one does.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import combinations

import pyarrow as pa
from msgspec.structs import replace

from tablewatch import ConfigError
from tablewatch_cdc._engines.base import Engine
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.schemas import SEQUENCE
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._scd.rules import ScdRules
from tablewatch_cdc._scd.text_keys import DECIMAL, HEX, NUMBER, POSITION, TEXT, TIME
from tablewatch_cdc._scd.text_times import DATED, ISO, MONTHS, compile_format
from tablewatch_cdc._target.pair import TablePair

#: As `--sequence-as`: times in ISO 8601, of which those without a zone are in UTC.
UTC = "utc"
#: Stands for "before everything" among times, and sorts so: empty, `0` or `0000-00-00`.
BLANK = "^[0 :./TZ-]*$"
_MOST_FORMS = 50
_LETTERS = ("[a-f]", "[A-F]", "[g-zG-Z]")
# The time of day that follows a date, and then its zone.
_ZONE = r"(?i:UTC|GMT)[+-][0-9:]+|[A-Z]+\b|[+-]\d\d?(?:(?::\d\d)+|00|15|30|45)?\b"
_CLOCK = rf"^ *[+-]?[0-9/-]+[Tt _]+([0-9:]+(?:[.,]\d+)?) *({_ZONE})?"
_DAY = r"(?:3[01]|[12]\d|0?[1-9])"
_NEEDS_FORMAT = re.compile(
    rf"(?i)^ *(?:[a-z]{{3,9}},? )?(?:{_DAY}([./ -]){_DAY}\1(?:19|20)\d\d|{_DAY}/{_DAY}/\d\d"
    rf"|(?=\d\d.\d\d){_DAY}([.-]){_DAY}\2\d\d|{_DAY}[/-](?:19|20)\d\d *$)(?:$|[ T,_])"
    rf"|(?:^|[\d ,/.-])(?:{MONTHS})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?[ ,./-]+\d"
    rf"|^\d\d?(?:{MONTHS})\d{{2,4}}\b|\d:\d\d(?:\.\d+)? *[ap]\.?m\b"
)
_HEXADECIMAL = re.compile(r"(?i)(?:0x)?[0-9a-f]+(?:[/:._-][0-9a-f]+)*")


def check_choice(choice: str | None) -> None:
    if choice and "%" in choice:
        compile_format(choice)
    elif choice not in (None, TEXT, NUMBER, POSITION, HEX, UTC):
        raise ConfigError(
            f"--sequence-as is {choice!r}",
            "Use text, number, position, hex, utc, or a time format such as %d/%m/%Y.",
        )


def settle_orders(
    engine: Engine, options: Options, state: TargetState, records: Relation, tables: TablePair
) -> TargetState:
    """The state with the samples of these records, and the order of each column of text."""
    rules = ScdRules(state, engine.dialect)
    parts = zip(state.sequence_by, rules.schemas.parts, rules.parts(SEQUENCE), strict=False)
    texts = {name: part for name, type, part in parts if pa.types.is_string(type)}
    samples, orders, choice = {}, {}, state.sequence_as
    for name, text in texts.items():
        found = _sample(engine, records, text)
        if name not in state.samples and tables.are_linked:
            # The first release kept no samples.
            logged = tables.auxiliary.scan(engine, tables.auxiliary.files, rules.schemas.auxiliary)
            found += _sample(engine, logged, text)
        known = state.samples.get(name, ())
        samples[name] = _worth_keeping(known, found)
        found = [*known, *found]
        # Beside another column of text, one of times is not what the user's choice is about.
        if choice in (None, UTC) or (len(texts) > 1 and any(map(_is_time, found))):
            orders[name] = _infer(name, found, assume_utc=choice == UTC)
        else:
            orders[name] = choice or TEXT
    first = state.sequence_by[0] if texts else ""
    if first in texts and (options.max_lateness is not None or state.horizon):
        if orders[first] == TEXT and all(map(_is_time, samples[first])):
            orders[first] = TIME
        if orders[first] != TIME and "%" not in orders[first]:
            raise ConfigError(
                f"the lateness limit does not fit {first!r}, which is text that is no time",
                "Leave --max-lateness out.",
            )
    orders = {name: order for name, order in orders.items() if order != TEXT}
    high = state.high if orders.get(first) == state.orders.get(first) else None
    state = replace(state, samples=samples | _tie_samples(state), orders=orders, high=high)
    for name, (column, type) in zip(state.tiebreak_by, rules.schemas.ties.items(), strict=True):
        if pa.types.is_string(type) and name not in texts:
            state = _with_tie_order(state, name, _sample(engine, records, column))
    return state


def _tie_samples(state: TargetState) -> dict[str, tuple[str, ...]]:
    return {name: found for name, found in state.samples.items() if name not in state.sequence_by}


def _with_tie_order(state: TargetState, name: str, found: list[str]) -> TargetState:
    known = state.samples.get(name, ())
    try:
        order = _infer(name, [*known, *found], assume_utc=False, role="tiebreak")
    except RefusedError as error:
        # A file's name need spell nothing. It gets the order in which a file manager lists it.
        if name != "_file":
            cure = f"Make numbers or times of it, as in --set '{name}=CAST({name} AS DOUBLE)'."
            raise RefusedError(error.problem, cure) from None
        order = POSITION
    orders = {
        each: kind for each, kind in (state.tiebreak_orders | {name: order}).items() if kind != TEXT
    }
    samples = state.samples | {name: _worth_keeping(known, found)}
    return replace(state, samples=samples, tiebreak_orders=orders)


def _sample(engine: Engine, records: Relation, text: str) -> list[str]:
    """The lowest and the highest value of each form. `_form` is the same in Python."""
    sql = engine.dialect
    zone = f"regexp_extract({text}, {sql.text(_CLOCK)}, 2)"
    letters = " || ".join(f"CAST({sql.matches(text, each)} AS STRING)" for each in _LETTERS)
    form = (
        f"CASE WHEN {sql.matches(text, DATED)} THEN {sql.replace(text, '[0-9]', '0')} || {zone}"
        f" ELSE {sql.replace(text, '[0-9A-Za-z]', 'x')} || {letters} END"
    )
    formed = select(f"{text} AS v, {form} AS form", records, f"{text} IS NOT NULL")
    then = f"GROUP BY form ORDER BY form LIMIT {_MOST_FORMS}"
    rows = engine.rows(select("min(v), max(v)", formed, then=then))
    return sorted({value for row in rows for value in row})


def _worth_keeping(known: Sequence[str], found: Iterable[str]) -> tuple[str, ...]:
    """The known samples, and one of each new form."""
    forms = {_form(value): value for value in reversed([*known, *found])}
    new = sorted(set(forms.values()) - set(known))
    return (*known, *new)[:_MOST_FORMS]


def _is_time(text: str) -> bool:
    return bool(re.match(DATED, text) and ISO.match(text))


def _infer(column: str, samples: Sequence[str], assume_utc: bool, role: str = "sequence") -> str:
    """The order of a column that has had these values."""

    def refused(what: str, values: Iterable[str], cure: str) -> RefusedError:
        shown = " and ".join(repr(value[:60]) for value in values)
        return RefusedError(f"the {role} {column!r} has {what}, such as {shown}", cure)

    filled = [value for value in samples if not re.match(BLANK, value)]
    if odd := [value for value in filled if _NEEDS_FORMAT.search(value)]:
        raise refused(
            "dates or times that do not sort as text",
            odd[:1],
            "Give their format, as in --sequence-as '%d/%m/%Y %H:%M', or write them in ISO 8601. "
            "If they are no dates, add --sequence-as text, or position.",
        )
    if times := list(filter(_is_time, filled)):
        if odd := [value for value in filled if value not in times]:
            raise refused(
                "both times and other text",
                [times[0], odd[0]],
                "Fix the source, then run again. If they are no times, add --sequence-as text.",
            )
        zoned = {bool(match["z"]): match.string for match in filter(None, map(ISO.match, times))}
        if len(zoned) > 1 and not assume_utc:
            raise refused(
                "times that differ in their zones, since only some have one",
                zoned.values(),
                "If those without one are in UTC, add --sequence-as utc. Otherwise give them a "
                "zone in the source, then run again.",
            )
        alike = len(set(map(_form, times))) == 1 and not times[0].lstrip().startswith("-")
        return TEXT if alike else TIME
    clocks = {(len(m[1]), m[2]): m.string for v in filled if (m := re.match(_CLOCK, v))}
    if len(clocks) > 1 and all(re.match(DATED, value) for value in clocks.values()):
        raise refused(
            "times with different zones or digits, and more text than a time",
            list(clocks.values())[:2],
            "Make it a plain time with an offset in the source, then run again. "
            "If it does sort as text, add --sequence-as text.",
        )

    masks = {_mask(value): value for value in filled}
    numbers = [match for value in filled if (match := re.match(DECIMAL, value))]
    powers = [match for match in numbers if match[4]]
    if len(numbers) == len(filled) and powers and not re.match(r"0\w", powers[0].string):
        if any(match[3] or not match[4].isdigit() for match in powers):
            return NUMBER
        unclear = [match.string for match in powers]  # 1e6 is hexadecimal too.
    elif len(numbers) == len(filled) and not powers:
        if len(masks) < 2 and not any(match[1] == "-" for match in numbers):
            return TEXT
        # An offset is never left out, and a file's number is not as large as seconds since 1970.
        if any(not m[3] or m[1] or len(m[2].lstrip("0")) >= 10 for m in numbers):
            return NUMBER
        fractions = {len(match[3]): match.string for match in numbers}
        if len(fractions) == 1:
            return NUMBER
        unclear = list(fractions.values())
    else:
        hexadecimal = all(map(_HEXADECIMAL.fullmatch, filled))
        cases = [any(re.search(each, value) for value in filled) for each in _LETTERS[:2]]
        if hexadecimal and any(cases) and re.search(r"\d", "".join(filled)):
            return HEX if len(masks) > 1 or all(cases) else TEXT
        pairs = [pair for pair in combinations(filled, 2) if _differ_in_digits(*pair)]
        fractional = r"^[\d .+-]*,[\d ,.]+$|\d\d:\d\d:\d\d[.,]\d|\d\.\d+[eE][+-]?\d+$"
        if len(masks) < 2 or not (odd := [each for each in filled if re.search(fractional, each)]):
            return POSITION if pairs else TEXT
        unclear = [odd[0], next(each for each in filled if _mask(each) != _mask(odd[0]))]
    raise refused(
        "numbers as text that can be read in two ways",
        unclear[:2],
        "If each run of digits counts up on its own, as in a log's file and offset, add "
        "--sequence-as position. For decimals with a point add --sequence-as number, and for text "
        "that sorts as it is, --sequence-as text. Take separators of thousands out in the source, "
        "and make a decimal comma a point.",
    )


def _form(text: str) -> object:
    if re.match(DATED, text):
        clock = re.match(_CLOCK, text)
        return re.sub("[0-9]", "0", text), clock and clock[2]
    return _mask(text), *(bool(re.search(each, text)) for each in _LETTERS)


def _mask(text: str) -> str:
    return re.sub("[0-9A-Za-z]", "x", text)


def _differ_in_digits(one: str, other: str) -> bool:
    """Whether they have numbers of different lengths in the same place.

    Digits within an identifier such as a ULID are no number: it has one length throughout.
    """
    if _mask(one) == _mask(other):
        return False
    if re.sub(r"\d+", "0", one) == re.sub(r"\d+", "0", other):
        return True
    ends = (re.findall(r"\d+(?![0-9A-Za-z])", text) for text in (one, other))
    return any(len(a) != len(b) for a, b in zip(*ends, strict=False))
