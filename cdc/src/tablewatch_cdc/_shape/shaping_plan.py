"""What `--set`, `--where` and the names of fields ask of a source, before any of it is read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, fields

from tablewatch_cdc._model.options import Options
from tablewatch_cdc._model.paths import is_within, leads_to, paths
from tablewatch_cdc._shape.shaping_fields import splits
from tablewatch_cdc._shape.shaping_sql import Expression, parse, sandbox


@dataclass(frozen=True)
class Plan:
    #: Each `--set`, in order. It sees the results of those before it.
    steps: tuple[tuple[str, Expression], ...] = ()
    #: The parts of `--where` that AND joins. They see the results of all steps.
    filters: tuple[Expression, ...] = ()
    #: The names with a dot that other options have.
    paths: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Options) -> Plan:
        names = [
            *(*options.keys, *options.sequence_by, *options.tiebreak, *options.partition_by),
            *(*(options.columns or ()), *options.except_columns),
            *(*(options.track or ()), *options.track_except),
        ]
        dotted = tuple({name.lower(): name for name in names if "." in name}.values())
        if not options.assignments and options.where is None:
            return cls(paths=dotted)
        with sandbox() as db:
            steps = [
                (name, *parse(db, f"--set {f'{name}={sql}'!r}", sql, split=False))
                for name, sql in options.assignments
            ]
            where = options.where
            filters = [] if where is None else parse(db, f"--where {where!r}", where, split=True)
        return cls(tuple(steps), tuple(filters), dotted)  # type: ignore[arg-type]

    def step_of(self, name: str, before: int | None = None) -> int | None:
        """The step that gives exactly this name."""
        given = [each.lower() for each, _ in self.steps[:before]]
        return given.index(name.lower()) if name.lower() in given else None

    def reads(self, names: Iterable[str], before: int | None = None) -> set[str]:
        """The source's columns and fields from which some names have their values, lowered."""
        found = set()
        for name in names:
            steps = (self.step_of(head, before) for head, _ in splits(name))
            if (step := next((each for each in steps if each is not None), None)) is None:
                found.add(name.lower())
            else:
                found |= self.reads(self.steps[step][1].inputs, step)
        return found

    def inputs(self, options: Options) -> set[str]:
        """What must be read for the names that are used. One that is left out costs nothing."""
        given = [*(name for name, _ in self.steps), *self.paths]
        tested = [name for each in self.filters for name in each.inputs]
        return self.reads([*(name for name in given if is_used(name, options)), *tested])


@dataclass(frozen=True, kw_only=True)
class InputOptions(Options):
    """The options as a source sees them, when its records are shaped before they are used."""

    plan: Plan = field(default=Plan(), repr=False)
    #: From `Plan.inputs`.
    inputs: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Options, plan: Plan) -> InputOptions:
        own = {each.name: getattr(options, each.name) for each in fields(options)}
        return cls(**own, plan=plan, inputs=tuple(sorted(plan.inputs(options))))

    def needs(self, column: str) -> bool:
        if leads_to(column, self.inputs):
            return True
        return self.plan.step_of(column) is None and super().needs(column)

    def needs_field(self, column: str, path: str) -> bool:
        if leads_to(path, self.inputs) or is_within(path, self.inputs):
            return True
        if self.plan.step_of(column) is not None or not super().needs(column):
            return False
        tested = [name for each in self.conditions for name in paths(each)]
        is_tested = leads_to(path, tested) or is_within(path, tested)
        return is_tested or not is_within(path, self.except_columns)


def is_used(name: str, options: Options) -> bool:
    """Whether a derived column or a field is wanted for itself, or as a part of its struct."""
    if name.lower() in (each.lower() for each in options.except_columns):
        return Options.needs(options, name)
    return any(Options.needs(options, head) for head, _ in splits(name))
