"""Checks change sets against the multiset difference, worked out in plain Python."""

from collections import Counter

import pyarrow as pa
from deltalake import DeltaTable

from tablewatch import ChangeSet

SIGNS = {"insert": 1, "update_postimage": 1, "delete": -1, "update_preimage": -1}


def frozen(value):
    if isinstance(value, dict):
        return tuple((name, frozen(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    return "NaN" if value != value else value


def bag(rows, columns):
    return Counter(tuple(frozen(row.get(name)) for name in columns) for row in rows)


def read(table, start, end=None, **options):
    return ChangeSet.between(table, start, end).read(**options).read_all()


def tuples(table, start, end=None, **options):
    rows = read(table, start, end, **options).to_pylist()
    return sorted((tuple(row.values()) for row in rows), key=repr)


def scan(table, version):
    """deltalake's own read of a version."""
    return pa.table(DeltaTable(table, version=version).scan())


def assert_is_difference(changes, old_rows, new_rows, columns):
    old, new = bag(old_rows, columns), bag(new_rows, columns)
    rows = changes.to_pylist()
    assert bag((row for row in rows if SIGNS[row["_change_type"]] < 0), columns) == old - new
    assert bag((row for row in rows if SIGNS[row["_change_type"]] > 0), columns) == new - old


def assert_commits_lead(changes, old_rows, new_rows, columns):
    """Applied in order, the rows lead from old to new, and never delete what is not there."""
    state = bag(old_rows, columns)
    for row in changes.to_pylist():
        (value,) = bag([row], columns)
        state[value] += SIGNS[row["_change_type"]]
        assert state[value] >= 0
    assert +state == bag(new_rows, columns)


def assert_updates_are_paired(changes, key):
    types = {}
    for row in changes.to_pylist():
        types.setdefault(frozen(row[key]), []).append(row["_change_type"])
    for found in types.values():
        if [SIGNS[each] for each in found] == [-1, 1]:
            assert found == ["update_preimage", "update_postimage"]
        else:
            assert set(found) <= {"insert", "delete"}
