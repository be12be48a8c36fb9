"""One stream can hold the changes of several tables, and a target must not mix them by accident."""

from __future__ import annotations

from functools import lru_cache
from operator import attrgetter

import duckdb
import pyarrow as pa

from tablewatch_cdc._model.feeds import TABLE_MARK
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._shape.shaping_plan import InputOptions, Plan
from tablewatch_cdc._shape.shaping_sql import sandbox
from tablewatch_cdc._sources.content import InputFile
from tablewatch_cdc._sources.debezium.envelopes import TABLE, Record

_NAMES = tuple(f"source.{name}" for name in TABLE.names)


class Tables:
    def __init__(self, file: InputFile, options: Options, known: pa.Schema) -> None:
        self._file = file
        plan = options.plan if isinstance(options, InputOptions) else Plan()
        named = set(options.inputs) if isinstance(options, InputOptions) else set()
        self._may_mix = not named.isdisjoint(_NAMES)
        #: The parts of --where that need no row. Other tables' rows are then never read.
        self._filter = " AND ".join(
            each.sql
            for each in plan.filters
            if set(lowered(each.inputs)) == plan.reads(each.inputs) <= set(_NAMES)
        )
        self._earlier = [name for name in known.names if name.startswith(TABLE_MARK)]
        #: The marks of this file's tables.
        self.marks: list[str] = []

    def chosen(self, records: list[Record]) -> list[Record]:
        names = list(map(attrgetter(*_NAMES), records))
        firsts = dict(zip(reversed(names), reversed(records), strict=True))
        passing = {name for name in dict.fromkeys(names) if self.takes(name, firsts[name].line)}
        return [record for record, name in zip(records, names, strict=True) if name in passing]

    def takes(self, names: tuple[str | None, ...], line: int) -> bool:
        """Whether the records of a database, schema and table are wanted."""
        if (passes := _passes(self._filter, names)) and names[-1]:
            self._note(".".join(filter(None, names)), line)
        return passes

    def _note(self, table: str, line: int) -> None:
        mark, others = TABLE_MARK + table, self._earlier + self.marks
        if others and mark not in others and not self._may_mix:
            other = others[0].removeprefix(TABLE_MARK)
            choice = f"source.table = '{other.rpartition('.')[2]}'"
            raise self._file.refusal(
                f"it is a change of {table}, and other records are of {other}",
                f'Say which tables are meant, as in --where "{choice}", then run again.',
                line,
                "source.table",
            )
        # Two are enough to tell that the target mixes tables, of which there may be thousands.
        if mark not in others and len(others) < 2:
            self.marks.append(mark)


@lru_cache(maxsize=4096)
def _passes(sql: str, names: tuple[str | None, ...]) -> bool:
    if not sql:
        return True
    columns = [pa.array([name], pa.string()) for name in names]
    with sandbox() as db:
        db.register("origin", pa.table(columns, _NAMES))
        try:
            return bool(db.execute(f"SELECT 1 FROM origin WHERE {sql}").fetchall())
        except duckdb.Error:
            return True  # The shaping runs it again, and explains the failure.
