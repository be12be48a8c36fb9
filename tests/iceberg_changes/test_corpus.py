"""The change sets of tables that real engines wrote, for every pair of their versions."""

import json
import re
from itertools import combinations

import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import StaticTable

from tablewatch import ChangeSet, ChangeSetError
from tests.support.iceberg_histories import assert_summary_covers
from tests.support.multisets import assert_is_difference

pytestmark = pytest.mark.corpus

READ_BY_PYICEBERG = [
    "athena",
    "catalog_file_names",
    "py_branches_rollback",
    "py_expired",
    "v3_deletion_vectors",
]
# The first two columns at each version, worked out from the data and delete files. pyiceberg
# cannot read these tables, or silently skips position deletes that spell a path another way.
_BOTH = "1a 2b 3c 4d 6f"
WORKED_OUT = {
    "bigquery_export": ["1Alice 2Bob"],
    "compaction_after_deletes": [
        "110 220 330 440 550",
        "110 220 330 4-100 550",
        "110 220 330 550",
        "110 220 330 550",
    ],
    "equality_deletes": ["1a 2b 3c 4d", "1a 3c 4d", "3c 4d", "4d", "4d 5e 6f", "4d 5e"],
    "flink_upserts": ["1str1 2str2", "1str1 2str2_updated 3str3", "2str2_updated 3str3"],
    "position_deletes": [
        "1a 2b 3c",
        f"{_BOTH} 5e",
        f"{_BOTH} 5e 7d 8e 9f",
        f"{_BOTH} 5e 7d 8e 9f 5X",
        f"{_BOTH} 7d 8e 9f 5X",
        f"{_BOTH} 5X",
    ],
}
# These only append, so their summaries give the number of rows.
COUNTED = {"v1_stale_hint": [25, 26, 27], "v3_trino_empty_append": [0, 55]}


@pytest.fixture(scope="module")
def tables(corpus):
    listed = json.loads((corpus / "expected.json").read_text())
    return {each["name"]: each for each in listed if each["format"] == "iceberg"}


def _folder(corpus, table):
    return (corpus / table["path"]).parents[1]


def _check_every_pair(folder, rows, now=None):
    """`now` is the head and its rows under the current columns, if those are not its own."""
    for start, end in combinations([None, *rows], 2):
        changes = ChangeSet.between(folder, start, end)
        new = now[1] if now and (start, end) == (None, now[0]) else rows[end]
        assert_summary_covers(changes)
        try:
            assert_is_difference(changes, rows.get(start, []), new)
        except ChangeSetError as error:
            # The net change has been checked by now; only a tag keeps the start.
            if "cannot be told apart" not in str(error):
                raise


def test_every_table_with_data_files_is_checked(tables):
    with_data = {name for name, table in tables.items() if table["has_data_files"]}
    assert with_data == {*READ_BY_PYICEBERG, *WORKED_OUT, *COUNTED}


@pytest.mark.parametrize("name", READ_BY_PYICEBERG)
def test_change_sets_match_pyicebergs_reads(corpus, tables, name):
    folder = _folder(corpus, tables[name])

    class InFolder(PyArrowFileIO):
        def new_input(self, location):
            return super().new_input(re.sub(r".*(?=/(meta)?data/)", str(folder), location, count=1))

    io = InFolder()
    metadata = FromInputFile.table_metadata(io.new_input(str(corpus / tables[name]["path"])))
    table = StaticTable(("corpus", name), metadata, "", io, None)
    rows = {
        str(each.snapshot_id): table.scan(snapshot_id=each.snapshot_id).to_arrow().to_pylist()
        for each in sorted(metadata.snapshots, key=lambda each: each.timestamp_ms)
    }
    now = str(metadata.current_snapshot_id), table.scan().to_arrow().to_pylist()
    _check_every_pair(folder, rows, now)


@pytest.mark.parametrize("name", [*WORKED_OUT, *COUNTED])
def test_change_sets_match_the_known_rows(corpus, tables, name):
    folder, rows = _folder(corpus, tables[name]), {}
    for commit, known in zip(tables[name]["commits"], (WORKED_OUT | COUNTED)[name], strict=True):
        whole = ChangeSet.between(folder, None, commit["version"]).read().read_all()
        rows[commit["version"]] = found = whole.drop_columns("_change_type").to_pylist()
        if name in COUNTED:
            assert len(found) == known
        else:
            assert sorted("{}{}".format(*row.values()) for row in found) == sorted(known.split())
    _check_every_pair(folder, rows)


def test_a_table_without_its_data_files_is_refused(corpus, tables):
    with pytest.raises(ChangeSetError, match=r"parquet is (missing|gone)"):
        ChangeSet.between(_folder(corpus, tables["v1_gzip"]), None).read()
