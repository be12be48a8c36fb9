"""The examples of docs/databricks.md, with the loopback workspace as their host."""

import json
import shlex

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.support import cli
from tests.support.docs import snippets

pytestmark = pytest.mark.databricks


def test_the_examples_run(workspace, tmp_path, monkeypatch, capsys):
    for each in (1, 4711):
        feed = {"delta.enableChangeDataFeed": "true"}
        write_deltalake(tmp_path / "t", pa.table({"id": [each]}), mode="append", configuration=feed)
    workspace.register(tmp_path / "t")
    monkeypatch.chdir(tmp_path)
    command, *scripts = (
        each.replace("adb-123.azuredatabricks.net", workspace.host)
        for each in snippets("docs/databricks.md", __file__)
    )
    assert json.loads(cli.run(*shlex.split(command)[1:]).stdout)["change"] == "enrollment"
    assert not workspace.warehouse.sessions_opened
    exec("\n".join(scripts), {})
    assert "id: [[4711]]" in capsys.readouterr().out
