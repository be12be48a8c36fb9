"""Tables that Hudi wrote through Spark, against what Spark read from them after each statement."""

import json
import tarfile
from itertools import pairwise
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tablewatch import ChangeSet, ChangeSetError, Table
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


@pytest.mark.parametrize("name", ["mor", "mor_no_partition_column", "mor_repeated_key"])
def test_changes_and_summaries_match_sparks_rows(tables, name):
    states = {None: [], **states_of(path := tables / name)}
    _, first, *_, last = states
    for start, end in dict.fromkeys([*pairwise(states), (first, last), (None, last)]):
        summary = check_range(ChangeSet.between(path, start, end), states[start], states[end])
        assert summary["partitions"] is not None
    nets = {end: len(states[end]) - len(states[start]) for start, end in pairwise(states)}
    for commit in Table(path).history().commits:
        # A statement's last instant may be the compaction that it set off.
        net = nets[min(each for each in nets if each >= commit.version)]
        assert commit.net_rows in (None, net if commit.kind == "data" else 0)


@pytest.mark.parametrize("name", ["mor_archived", "mor_v6_archived"])
def test_an_archived_and_cleaned_table_gives_right_rows_or_an_error(tables, name):
    states = states_of(path := tables / name)
    *earlier, head = states
    check_range(ChangeSet.between(path, None, head), [], states[head])
    read = []
    for start in earlier:
        try:
            check_range(ChangeSet.between(path, start, head), states[start], states[head])
        except ChangeSetError as error:
            assert "--full" in error.advice  # noqa: PT017
        else:
            read.append(start)
    assert earlier[0] not in read
    assert read[-2:] == earlier[-2:]


@pytest.mark.parametrize("name", ["cow_evolving", "mor_evolving"])
def test_old_files_take_each_versions_columns(tables, name):
    for version, rows in states_of(path := tables / name).items():
        found = ChangeSet.between(path, None, version).read().read_all()
        assert multiset(found.drop_columns("_change_type").to_pylist()) == multiset(rows)
        assert found.column_names[:-1] == list(rows[0])


def test_a_column_that_is_renamed_or_replaced_loses_its_mark(tables):
    def marks(version):
        schema = ChangeSet.between(path, None, version).read().schema
        return set(json.loads(schema.metadata[b"tablewatch.column_marks"]))

    *_, before, _, _, _, head = states_of(path := tables / "cow_evolving")
    assert sorted(each.partition("=")[0] for each in marks(before) - marks(head)) == [
        "name",
        "note",
    ]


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
