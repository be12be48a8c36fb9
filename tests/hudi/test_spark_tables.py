"""Tables that Hudi wrote through Spark, against what Spark read from them after each statement."""

import tarfile
from itertools import pairwise
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tablewatch import ChangeSet, Table
from tests.support.hudi_rows import check_range
from tests.support.multisets import multiset


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hudi")
    with tarfile.open(Path(__file__).parent / "spark_tables/tables.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def states_of(path):
    folders = sorted(path.with_suffix(".rows").iterdir())
    return {each.name: pq.read_table(each).to_pylist() for each in folders}


@pytest.mark.parametrize("name", ["mor_no_partition_column", "mor_repeated_key"])
def test_changes_and_summaries_match_sparks_rows(tables, name):
    states = {None: [], **states_of(path := tables / name)}
    _, first, *_, last = states
    for start, end in dict.fromkeys([*pairwise(states), (first, last), (None, last)]):
        summary = check_range(ChangeSet.between(path, start, end), states[start], states[end])
        assert summary["partitions"] is not None
    nets = {end: len(states[end]) - len(states[start]) for start, end in pairwise(states)}
    for commit in Table(path).history().commits:
        assert commit.net_rows in (None, nets.get(commit.version, 0))


@pytest.mark.parametrize("name", ["cow_evolving", "mor_evolving"])
def test_old_files_take_each_versions_columns(tables, name):
    for version, rows in states_of(path := tables / name).items():
        found = ChangeSet.between(path, None, version).read().read_all()
        assert multiset(found.drop_columns("_change_type").to_pylist()) == multiset(rows)
        assert found.column_names[:-1] == list(rows[0])


def test_a_summary_follows_columns_by_their_ids(tables):
    first, *_, head = states_of(path := tables / "cow_evolving")
    changes = ChangeSet.between(path, first, head)
    assert changes.summary()["columns"] == {
        "added": ["note"],
        "dropped": [],
        "renamed": {"name": "title"},
        "retyped": ["ratio"],
    }
    found = changes.read().read_all().select(["id", "title", "_change_type"]).to_pylist()
    assert sorted(tuple(row.values()) for row in found) == [
        (2, "b", "delete"),
        (2, "b", "insert"),
        (3, "c", "delete"),
    ]
