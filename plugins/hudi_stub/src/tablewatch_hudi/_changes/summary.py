"""What a range touched, from the timeline alone."""

from __future__ import annotations

from collections.abc import Collection
from itertools import product
from typing import Any

from tablewatch import ConfigError
from tablewatch.rows import Summary
from tablewatch_hudi._changes.columns import Columns, columns_at
from tablewatch_hudi._changes.groups import Groups, Key, changed_groups, keys_of
from tablewatch_hudi._changes.line import Line, UnknownChangeError, with_files
from tablewatch_hudi._changes.partitions import candidates
from tablewatch_hudi._changes.renames import Renames
from tablewatch_hudi._content import total


def summarize(line: Line, start: str | None, end: str | None, by: Collection[str]) -> Summary:
    line.count(end)
    try:
        low, high = line.span(start, end)
        writes = list(with_files(line.writes(low, high)))
    except UnknownChangeError:
        return Summary()
    old = Columns({}) if start is None else columns_at(line, low)
    new = columns_at(line, high)
    if start and old and new and new.ids and not old.ids:  # Ids begin with the first ALTER TABLE.
        old = old._replace(ids=Renames(line.storage).ids_at(start))
    types = new.types if new else {}
    names = {name: _find(name, types) for name in by if new}
    columns = _comparable(old, new) if old and new else None
    if start is None and line.timeline.horizon:
        return Summary(columns=columns)

    data = [write for write in writes if write.changes_rows]
    keys = {key for write in data for key in keys_of(write)}
    stats = [stat for write in data for stat in write.content.written]
    nets = [write.content.net_rows for write in data]
    net_rows, added = total(nets), len({stat.path for stat in stats})
    removed: int | None = sum(bool(stat.follows) for stat in stats)
    if start is None:
        groups = Groups(line)
        slices = {key: groups.slice(key, high) for key in groups.keys()}  # noqa: SIM118
        keys = {key for key, each in slices.items() if each.paths}
        added, removed = sum(len(each.paths) for each in slices.values()), 0
        net_rows = total(each.rows for each in slices.values())
    elif net_rows is None:  # Earlier writes may say how many rows and files the groups had.
        groups = Groups(line)
        net_rows = total(_net(groups, key, low, high) for key in changed_groups(writes))
        ended = [(key, write.place) for write in data for key in write.content.replaced]
        removed = total([removed, *(groups.known_files(*each) for each in ended)])

    found = [candidates(path, line.timeline.properties, types) for path in {p for p, _ in keys}]
    known = [each for each in found if each is not None]
    is_known = len(known) == len(found)
    bounds = {}
    for name, column in names.items():
        if is_known and all(column in each for each in known):
            values = [value for each in known for value in each[column] if value is not None]
            bounds[name] = min(values, default=None), max(values, default=None)
    partitions = (
        dict(zip(each, row, strict=True)) for each in known for row in product(*each.values())
    )
    return Summary(
        net_rows=net_rows,
        files_added=added,
        files_removed=removed,
        partitions=list(partitions) if is_known else None,
        bounds=bounds,
        columns=columns,
    )


def _net(groups: Groups, key: Key, low: int, high: int) -> int | None:
    before, after = groups.known_rows(key, low), groups.known_rows(key, high)
    return None if before is None or after is None else after - before


def _comparable(old: Columns, new: Columns) -> tuple[Any, Any]:
    """By id with schema on read, and otherwise by name."""
    by_id = all(name in each.ids for each in (old, new) for name in each.types)
    before, after = (
        {each.ids[name] if by_id else name: (name, type) for name, type in each.types.items()}
        for each in (old, new)
    )
    return before, after


def _find(name: str, columns: Collection[str]) -> str:
    found = [name] if name in columns else [c for c in columns if c.lower() == name.lower()]
    if len(found) != 1:
        raise ConfigError(
            f"there is no column {name!r}", f"Use one of: {', '.join(columns)[:1000]}."
        )
    return found[0]
