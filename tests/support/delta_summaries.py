"""Checks a Delta table's summary against the rows that really changed."""

from decimal import Decimal

from pyarrow import types

from tablewatch import ChangeSet
from tablewatch.rows import json_values


def assert_summary_covers(path, start, end, changes, net_rows, may_be_unknown=False):
    columns = changes.drop_columns("_change_type").combine_chunks()
    summary = ChangeSet.between(path, start, end).summary(columns.column_names)
    values = {name: json_values(columns[name].combine_chunks()) for name in columns.column_names}
    if not (may_be_unknown and summary["net_rows"] is None):
        assert summary["net_rows"] == net_rows
    for row in range(len(changes)):
        assert any(
            all(values[name][row] == value for name, value in partition.items())
            for partition in summary["partitions"]
        )
    assert may_be_unknown or summary["bounds"]["id"]
    for name, bounds in summary["bounds"].items():
        order = Decimal if types.is_decimal(columns[name].type) else lambda value: value
        for value in (each for each in values[name] if bounds and each is not None):
            assert order(bounds["min"]) <= order(value) <= order(bounds["max"]), name
