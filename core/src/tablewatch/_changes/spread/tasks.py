"""Shares the splits of plans out among tasks.

Rows can cancel or pair only within one part: a range, or one of its commits. A part whose rows are
all on one side needs no netting, so any task can read any of its splits. The others either meet
through a shuffle, or are kept together in one task.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal, NamedTuple

import msgspec

from tablewatch._changes.reading import Planned
from tablewatch.rows import Plan, Split, Step

# A task takes time to start, so beyond this many, small splits share one.
_TASKS, _TASK_BYTES = 200, 128 << 20
_OPENING_BYTES = 1 << 20
# Parquet of this size can mostly be netted in memory.
BUCKET_BYTES = 2 << 20
_BUCKETS, _UNKNOWN_BYTES = 1024, 128 << 20


class Part(msgspec.Struct, frozen=True):
    number: int
    step: Step | None
    netting: Literal["none", "net", "union"]
    is_undone: bool = False
    #: Into how many shares a shuffle cuts its rows.
    buckets: int = 1


class Piece(msgspec.Struct, frozen=True):
    """Some splits of one of a part's plans."""

    part: Part
    plan_number: int
    #: `Plan.to_json`.
    plan: str


class _Unit(NamedTuple):
    """Splits that go to one task."""

    part: Part
    plan_number: int
    plan: Plan
    splits: Sequence[Split]


def with_shuffle(parts: Iterable[Planned]) -> tuple[list[bytes], list[bytes]]:
    """The tasks whose rows are final, and those whose rows must be shuffled and netted."""
    final: list[_Unit] = []
    shuffled: list[_Unit] = []
    for number, (plans, step, is_union, is_undone) in enumerate(parts):
        size = sum(_size(split) for plan in plans for split in plan.splits)
        netting: Any = "union" if is_union else "none" if plans[0].one_sided else "net"
        part = Part(number, step, netting, is_undone, min(_BUCKETS, 1 + size // BUCKET_BYTES))
        (final if netting == "none" else shuffled).extend(
            _Unit(part, plan_number, plan, [split])
            for plan_number, plan in enumerate(plans)
            for split in plan.splits
        )
    return _packed(final), _packed(shuffled)


def without_shuffle(commits: Iterable[tuple[Step, Plan]], key: Collection[str]) -> list[bytes]:
    """Tasks whose rows are final, since each has all the splits that its own could cancel."""
    units = []
    for number, (step, plan) in enumerate(commits):
        for splits in _by_partition(plan, key):
            if replace(plan, splits=splits).one_sided:
                units += [_Unit(Part(number, step, "none"), 0, plan, [each]) for each in splits]
            else:
                units.append(_Unit(Part(number, step, "net"), 0, plan, splits))
    return _packed(units)


def pieces_of(task: bytes) -> list[Piece]:
    return msgspec.json.decode(task, type=list[Piece])


def _by_partition(plan: Plan, key: Collection[str]) -> Iterable[list[Split]]:
    """Rows that differ in a column cannot cancel, and cannot pair if that column is of the key."""
    columns = [
        name
        for name in key or plan.schema.names
        if all(name in (split.partition or ()) for split in plan.splits)
    ]
    groups = defaultdict(list)
    for split in plan.splits:
        groups[tuple((split.partition or {})[name] for name in columns)].append(split)
    return groups.values()


def _size(split: Split) -> int:
    return sum(file.size or 0 for file in split.files) or _UNKNOWN_BYTES


def _packed(units: Sequence[_Unit]) -> list[bytes]:
    costs = [sum(_size(split) + _OPENING_BYTES for split in unit.splits) for unit in units]
    limit = min(_TASK_BYTES, sum(costs) // _TASKS) if len(units) > _TASKS else 0
    tasks: list[list[_Unit]] = []
    held = 0
    for unit, cost in zip(units, costs, strict=True):
        if not tasks or held >= limit:
            tasks.append([])
            held = 0
        tasks[-1].append(unit)
        held += cost
    return [msgspec.json.encode(list(_pieces(task))) for task in tasks]


def _pieces(units: Iterable[_Unit]) -> Iterator[Piece]:
    for (part, plan_number), group in groupby(units, lambda unit: (unit.part, unit.plan_number)):
        same = list(group)
        splits = [split for unit in same for split in unit.splits]
        yield Piece(part, plan_number, replace(same[0].plan, splits=splits).to_json())
