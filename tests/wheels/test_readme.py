"""The README's install lines make its commands work. `newest_python` runs this file too."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.docs import blocks, snippets
from tests.support.iceberg_catalogs import sql_catalog

pytestmark = pytest.mark.wheels

FROM_CLONE, FROM_GIT = snippets("README.md", __file__)
COMMANDS, PYTHON = (
    next(each.text for each in blocks("README.md") if each[:3] == ("", "", language))
    for language in ("sh", "python")
)


def rows(*ids):
    return pa.table({"id": ids})


def run_commands(environment, commands):
    event, *_ = map(json.loads, environment.shell(commands).splitlines())
    assert event["change"] == "enrollment"
    [file] = (environment.folder / "changes").iterdir()
    assert sorted(pq.read_table(file)["id"].to_pylist()) == [1, 2]


@pytest.mark.parametrize("install", [FROM_CLONE, FROM_GIT], ids=["clone", "git"])
def test_an_install_line_makes_the_commands_work(environment, clone, install):
    assert re.search(r"(\./|subdirectory=)core\b", install)
    environment.shell(re.sub(r"git\+\S+", f"git+{clone.as_uri()}", install), cwd=clone)
    environment.run("tablewatch", "demo")
    for each in (1, 2):
        write_deltalake(environment.folder / "orders", rows(each), mode="append")
    run_commands(environment, COMMANDS)
    history = pa.table(DeltaTable(environment.folder / "history").scan())
    assert sorted(history["id"].to_pylist()) == [1, 2]
    assert "enrollment" in environment.run("python", "-c", PYTHON)


def test_the_commands_work_on_iceberg(environment, clone):
    install = FROM_CLONE.replace("delta", "iceberg").strip()
    environment.shell(f"uv {install} 'pyiceberg[sql-sqlite]'", cwd=clone)
    catalog = sql_catalog(environment.folder)
    table = catalog.create_table("sales.orders", rows(1).schema)
    for each in (1, 2):
        table.append(rows(each))
    for name in ("uri", "warehouse"):
        environment.variables[f"PYICEBERG_CATALOG__LAKE__{name.upper()}"] = catalog.properties[name]
    run_commands(environment, COMMANDS.replace("./", "iceberg://lake/sales."))
    assert sorted(catalog.load_table("sales.history").scan().to_arrow()["id"].to_pylist()) == [1, 2]
