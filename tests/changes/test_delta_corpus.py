"""Every pair of versions of every Delta table in the corpus that has data files."""

import json
import os
from functools import cache
from itertools import combinations
from pathlib import Path

import pytest
from deltalake import DeltaTable

from tablewatch import ChangeSetError
from tests.support.change_sets import assert_commits_lead, assert_is_difference, read, scan
from tests.support.delta_summaries import assert_summary_covers

pytestmark = pytest.mark.corpus

#: The tables of which some ranges are refused, and why. All others must succeed.
REFUSED = {
    "replace_keeps_id": "VACUUM",
    "rs_create_or_replace": "replaced",
    "rs_lifecycle": "VACUUM",
    "write_without_data_change": "VACUUM",
}


def tables(format):
    folder = os.environ.get("TABLEWATCH_CORPUS")
    listed = json.loads(Path(folder, "expected.json").read_text()) if folder else []
    return [each for each in listed if each["format"] == format]


def stored_names(path, version):
    fields = DeltaTable(path, version=version).schema().fields
    return {
        each.metadata.get("delta.columnMapping.physicalName", each.name): each.name
        for each in fields
    }


@pytest.mark.parametrize(
    "table", [each for each in tables("delta") if each["has_data_files"]], ids=lambda t: t["name"]
)
def test_change_sets_are_the_difference_of_deltalakes_reads(corpus, table):
    path, refusals, checked = corpus / table["path"], [], 0

    @cache
    def whole(version):
        try:
            return scan(path, version), stored_names(path, version)
        except Exception:
            # Where deltalake cannot read a version, ranges are checked against our own full read.
            rows = read(path, None, version).drop_columns("_change_type")
            return rows, {name: name for name in rows.column_names}

    def old_rows(start, end):
        if start is None:
            return []
        (rows, old), (_, new) = whole(start), whole(end)
        renamed = {name: new.get(stored, name) for stored, name in old.items()}
        rows = rows.rename_columns([renamed[name] for name in rows.column_names])
        if table["name"] == "type_widening":
            rows = widened(rows, whole(end)[0].schema)
        return rows.to_pylist()

    versions = [int(commit["version"]) for commit in table["commits"]]
    for start, end in combinations([None, *versions], 2):
        try:
            changes = read(path, start, end)
            old, new = old_rows(start, end), whole(end)[0]
        except ChangeSetError as error:
            refusals.append(error.problem)
            continue
        checked += 1
        assert sorted(changes.column_names) == sorted([*new.column_names, "_change_type"])
        assert_is_difference(changes, old, new.to_pylist(), new.column_names)
        assert_summary_covers(path, start, end, changes, len(new) - len(old), may_be_unknown=True)
        if end == versions[-1] and table["name"] not in REFUSED:
            commits = read(path, start, end, per_commit=True)
            assert_commits_lead(commits, old, new.to_pylist(), new.column_names)

    assert checked
    assert bool(refusals) == (table["name"] in REFUSED), refusals
    assert all(REFUSED[table["name"]] in each for each in refusals)


def widened(rows, schema):
    """Arrow casts an integer only to a decimal that holds any integer of its type, and more."""
    for number, field in enumerate(schema):
        if field.name.endswith("_decimal"):
            rows = rows.set_column(number, field.name, rows[field.name].cast("string"))
    return rows.cast(schema)
