"""Rows as multisets, to compare a change set with the difference of two reads."""

from collections import Counter
from datetime import UTC, datetime

_ADDED = ("insert", "update_postimage")


def multiset(rows, columns=None):
    """Count dicts by their values. A column that a row lacks is null."""
    return Counter(tuple(_frozen(row.get(name)) for name in columns or row) for row in rows)


def assert_is_difference(changes, old, new):
    """A change set holds exactly the rows by which two lists of dicts differ, net or per commit."""
    net = changes.read().read_all()
    columns = net.column_names[:-1]
    assert all(list(row) == columns for row in new[:1])
    before, after = multiset(old, columns), multiset(new, columns)
    assert _sides(net, columns) == (before - after, after - before)
    removed, added = _sides(changes.read(per_commit=True).read_all(), columns)
    assert before + added == after + removed


def _sides(table, columns):
    rows = table.to_pylist()
    return tuple(
        multiset((row for row in rows if (row["_change_type"] in _ADDED) == added), columns)
        for added in (False, True)
    )


def _frozen(value):
    if isinstance(value, dict):
        return tuple((name, _frozen(each)) for name, each in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC)
    # Tells NaN from nothing but itself, and 0.0 from -0.0.
    return repr(value) if isinstance(value, float) else value
