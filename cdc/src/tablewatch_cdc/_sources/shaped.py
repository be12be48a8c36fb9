"""Any source, with its records shaped before anything else sees them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import pyarrow as pa

from tablewatch_cdc._engines.base import FILE, ROW, Engine
from tablewatch_cdc._engines.sql import Relation, select
from tablewatch_cdc._model.errors import RefusedError
from tablewatch_cdc._model.feeds import OPERATION
from tablewatch_cdc._model.options import Options, lowered
from tablewatch_cdc._model.schemas import RESERVED, source_columns
from tablewatch_cdc._model.state import TargetState
from tablewatch_cdc._model.summary import Summary
from tablewatch_cdc._model.types import canonical, stored
from tablewatch_cdc._shape.shaping import RecordError, Shaper
from tablewatch_cdc._shape.shaping_plan import InputOptions, Plan
from tablewatch_cdc._sources.base import Delivery, Source, Take


def shaped(open: Callable[[Options], Source], options: Options) -> Source:
    """`open` gets options that also need whatever the shaping reads."""
    if (plan := Plan.of(options)) == Plan():
        return open(options)
    inputs = InputOptions.of(options, plan)
    return _ShapedSource(open(inputs), options, inputs)


class _ShapedSource(Source):
    def __init__(self, source: Source, options: Options, inputs: InputOptions) -> None:
        self._source, self._options, self._inputs = source, options, inputs

    def is_idle(self) -> bool:
        return self._source.is_idle()

    def is_applied(self, state: TargetState, summary: Summary) -> bool:
        return self._source.is_applied(state, summary)

    def deliver(self, state: TargetState | None, take: Take, summary: Summary) -> None:
        plan, known = self._inputs.plan, source_columns(state)

        def take_shaped(delivery: Delivery) -> None:
            nonlocal known
            own = lowered(delivery.schema.names)
            if plan.steps or plan.filters or any(name not in own for name in lowered(plan.paths)):
                shaper = Shaper(plan, self._options, delivery.schema, known)
                delivery = _ShapedDelivery(delivery, shaper, self._inputs)
                delivery.give(take)
            else:
                take(delivery)
            known = pa.schema({each.name: each for each in [*known, *delivery.schema]}.values())

        self._source.deliver(state, take_shaped, summary)


class _ShapedDelivery(Delivery):
    def __init__(self, delivery: Delivery, shaper: Shaper, inputs: InputOptions) -> None:
        self._delivery, self._shaper, self._inputs = delivery, shaper, inputs
        self.kind, self.schema, self.located = delivery.kind, shaper.schema, delivery.located
        self.name = delivery.name
        #: For "the key" and "the sequence", the place of the first record where it is null.
        self._nulls: dict[str, tuple[int, int]] = {}

    def give(self, take: Take) -> None:
        """The files alone do not show which of the shaped records a refusal is about."""
        try:
            take(self)
        except RefusedError as error:
            for subject, record in self._nulls.items():
                if error.problem.startswith(subject) and " is null in " in error.problem:
                    url, place = self.place(*record)
                    raise RefusedError(f"{place}: {error.problem}", error.advice, url) from None
            raise

    def load(self, engine: Engine) -> Relation:
        loaded, source = self._delivery.load(engine), self._delivery.schema
        self.kind = self._delivery.kind
        # Such as a commit's time, or a record's place.
        marks = [
            (each.name, canonical(each.type))
            for each in engine.fetch(select("*", loaded, "false")).schema
            if each.name.startswith(RESERVED) and each.name not in source.names
        ]
        read = [*filter(self._inputs.needs, source.names), *(name for name, _ in marks)]
        given = [(f.name, stored(f.type)) for f in self.schema if self._shaper.gives(f.name)]
        wanted = pa.schema([*given, *marks])
        query = select(", ".join(map(engine.dialect.quote, read)) or "1", loaded)
        try:
            records = engine.transform(query, partial(self._shaper.run, wanted), wanted)
        except RecordError as error:
            if error.record is None:
                raise RefusedError(error.problem, error.advice) from None
            url, place = self.place(*error.record)
            raise RefusedError(f"{place}, {error.problem}", error.advice, url) from None
        if self.located:
            self._note_nulls(engine, records, lowered(wanted.names))
        return records

    def _note_nulls(self, engine: Engine, records: Relation, columns: list[str]) -> None:
        def are_null(names: tuple[str, ...], joint: str) -> str:
            quote = engine.dialect.quote
            tests = [f"{quote(n)} IS NULL" if n.lower() in columns else "true" for n in names]
            return f"({joint.join(tests) or 'false'})"

        options = self._shaper.options
        faults = {"the sequence": are_null(options.sequence_by, " OR ")}
        # A truncate has no key.
        if OPERATION in columns:
            faults["the key"] = f"{are_null(options.keys, ' AND ')} AND {OPERATION} <> 't'"
        elif not options.truncate_when:
            faults["the key"] = are_null(options.keys, " AND ")
        for subject, fault in faults.items():
            first = select(f"{FILE}, {ROW}", records, fault, f"ORDER BY {FILE}, {ROW} LIMIT 1")
            for file, row in engine.rows(first):
                self._nulls[subject] = file, row

    def advance(self, state: TargetState, counts: Summary) -> TargetState:
        return self._delivery.advance(state, counts)

    def place(self, file: int, row: int) -> tuple[str, str]:
        return self._delivery.place(file, row)
