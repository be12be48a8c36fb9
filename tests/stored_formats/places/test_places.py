"""The checkpoint of `changes --state`. In schema 1, a run from version 0 to 1 has failed."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tablewatch import open_store
from tests.support.cli import json_lines

HERE = Path(__file__).parent


@pytest.fixture
def changes(tmp_path):
    """The command, on a table whose version 1 added the row 2 and whose version 2 replaces it."""
    table = shutil.copytree(HERE.parent / "scd/v1/source", tmp_path / "orders")
    write_deltalake(table, pa.table({"id": [1, 3], "v": ["a", "c"]}), mode="overwrite")
    stored = (HERE / "schema_1.json").read_text().replace("file:///lake", tmp_path.as_uri())
    with open_store(tmp_path / "state.db") as store:
        assert store.swap("changes", table.as_uri(), 0, stored)
    return "changes", table, "--state", tmp_path / "state.db"


def brief(rows):
    return [(row["_change_type"], row["id"]) for row in rows]


def test_the_next_range_is_right_whether_or_not_the_failed_one_was_applied(changes):
    assert brief(json_lines(*changes)) == [("delete", 2), ("insert", 3)]
    assert json_lines(*changes) == []


def test_a_folder_gets_the_failed_range_again_and_then_the_next(changes, tmp_path):
    json_lines(*changes, "--json", "--output", f"{tmp_path}/out/")
    files = sorted((tmp_path / "out").iterdir())
    assert [file.name[:11] for file in files] == ["0000000001-", "0000000002-"]
    assert [brief(map(json.loads, file.read_text().splitlines())) for file in files] == [
        [("insert", 2)],
        [("delete", 2), ("insert", 3)],
    ]
