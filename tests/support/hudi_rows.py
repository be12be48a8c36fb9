"""Checks a Hudi table's changes and summaries against its rows at each version."""

from itertools import combinations_with_replacement

from tablewatch import ChangeSet
from tablewatch.rows import json_values
from tests.support.multisets import assert_is_difference


def each_range(path, states):
    """`states` gives the rows at each version, oldest first."""
    for start, end in combinations_with_replacement([None, *states], 2):
        if end is not None:
            yield ChangeSet.between(path, start, end), states.get(start, []), states[end]


def check_range(changes, old, new):
    assert_is_difference(changes, old, new)
    rows = changes.read().read_all()
    names = rows.column_names[:-1]
    summary = changes.summary(by=names)
    assert summary["net_rows"] in (None, len(new) - len(old))
    spelled = {name: json_values(rows[name].combine_chunks()) for name in names}
    for name, bounds in summary["bounds"].items():
        values = (each for each in spelled[name] if each is not None)
        assert bounds is None or all(bounds["min"] <= each <= bounds["max"] for each in values)
    for number in range(len(rows)) if summary["partitions"] is not None else ():
        assert any(
            all(spelled[name][number] == value for name, value in partition.items())
            for partition in summary["partitions"]
        )
    return summary
