"""Traces a batch's failure back to a file and a line.

The rules see records without their places, which would cost every run time and memory. So the
files are read again, once a batch has failed, for the first record that the refusal is about.
"""

from __future__ import annotations

import re
from ast import literal_eval
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tablewatch import ConfigError, TablewatchError
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.feeds import UNCHANGED
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._sources.content import Content

_TEXT = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_SUBJECT = re.compile(rf"the (?:key|sequence|tiebreak|column) ({_TEXT}(?:, {_TEXT})*) (.*)")
_EXAMPLE = re.compile(rf"such as (?:(?:{_TEXT} and )?({_TEXT})|.*?sequence=([^;]*)|(-?\d+$))")

#: Marks the values of a column that are at fault.
_Test = Callable[[pa.Array], pa.Array]


def traced(error: Exception, contents: Sequence[Content], options: Options) -> Exception:
    """The error with its place, as far as that can be found."""
    if not isinstance(error, TablewatchError):
        # An engine that scans the files itself may not say which one is damaged.
        for content in contents:
            with content.file.named_errors():
                sum(map(len, content.batches()))
    if isinstance(error, ConfigError) and error.problem.startswith("the source has no column"):
        error.table = contents[0].file.url
    if not isinstance(error, RefusedError) or error.table:
        return error
    columns, test = _suspects(error.problem)
    # Which records --where dropped, or what --set made of them, is not known here.
    if test and not options.where and not any(map(options.replaces, columns)):
        for content in contents:
            if row := _first_row(content, columns, test):
                problem = f"{content.place(row)}: {error.problem}"
                return RefusedError(problem, error.advice, content.file.url)
    if len(contents) == 1:
        return RefusedError(error.problem, error.advice, contents[0].file.url)
    names = ", ".join(content.file.name for content in contents[:3])
    among = f"among {len(contents):,} new files ({names}{', ...' * (len(contents) > 3)})"
    return RefusedError(f"{among}, {error.problem}", error.advice)


def _suspects(problem: str) -> tuple[list[str], _Test | None]:
    """The columns that a refusal names, and what it says of their values."""
    if not (subject := _SUBJECT.match(problem)):
        return [], None
    columns, fault = list(literal_eval(f"[{subject[1]}]")), subject[2]
    if fault.startswith("is null"):
        return columns, pc.is_null
    if fault.startswith("is omitted"):
        return [UNCHANGED], lambda lists: pa.array(
            [columns[0] in (names or ()) for names in lists.to_pylist()], pa.bool_()
        )
    if fault.startswith("is NaN"):
        return columns, lambda values: pc.invert(pc.less(pc.abs(values), 2.0**53))
    if example := _EXAMPLE.search(fault):
        text = literal_eval(example[1]) if example[1] else example[2] or example[3]
        return columns, lambda values: pc.equal(
            pc.utf8_slice_codeunits(values.cast(pa.string()), 0, 60), text
        )
    return columns, pc.is_valid if fault.startswith("was ") else None


def _first_row(content: Content, columns: list[str], test: _Test) -> int | None:
    """The number of the first record whose values in all of the columns are at fault."""
    before = 0
    for batch in content.batches():
        own = dict(zip(map(str.lower, batch.schema.names), batch.columns, strict=True))
        marked = pa.repeat(True, len(batch))
        for name in columns:
            values = own.get(name.lower(), _field(own, name.lower(), len(batch)))
            try:
                marked = pc.and_(marked, test(values))
            except pa.ArrowException:
                return None
        if (index := pc.index(marked, True).as_py()) >= 0:
            return int(before + index + 1)
        before += len(batch)
    return None


def _field(columns: dict[str, pa.Array], path: str, count: int) -> pa.Array:
    """The values of `a.b`. They are null if the file has no such field."""
    first, *names = path.split(".")
    values = columns.get(first, pa.nulls(count))
    for name in names:
        fields = values.type if pa.types.is_struct(values.type) else ()
        found = [index for index, field in enumerate(fields) if field.name.lower() == name]
        values = pc.struct_field(values, found[:1]) if found else pa.nulls(count)
    return values
