"""Core and one plugin at a time install and work, and bring nothing of the others."""

import json
import re
import zipfile

import pytest

from tests.support import delta
from tests.support.docs import snippets
from tests.support.hudi import Timeline
from tests.support.iceberg_catalogs import ROWS, RestServer, append, sql_catalog
from tests.support.iceberg_metadata import MetadataFolder

pytestmark = pytest.mark.wheels

FOLDERS = {"delta": "plugins/delta", "iceberg": "plugins/iceberg", "hudi": "plugins/hudi_stub"}
HEAVY = {"apache-airflow", "deltalake", "fastavro", "pyarrow", "pyiceberg", "pyspark", "sqlalchemy"}
BRINGS = {"delta": {"deltalake"}, "iceberg": {"fastavro", "pyiceberg"}, "hudi": {"fastavro"}}
INSTALL = {"pip": ["pip", "install"], "uv": ["uv", "pip", "install"]}


def appender(format, path):
    if format == "delta":
        return lambda: delta.append(path)
    return MetadataFolder(path).append if format == "iceberg" else Timeline(path).write


def ours(installed):
    return {name for name in installed if name.startswith("tablewatch")}


def test_each_wheel_holds_one_typed_package_and_its_licence(wheels):
    assert len(wheels) == 6
    for name, wheel in wheels.items():
        with zipfile.ZipFile(wheel) as archive:
            files, package = archive.namelist(), name.replace("-", "_")
        assert {file.partition("/")[0] for file in files if ".dist-info" not in file} == {package}
        assert f"{package}/py.typed" in files
        assert any(file.endswith("/LICENSE") for file in files)


@pytest.mark.parametrize("format", FOLDERS)
@pytest.mark.parametrize("source", ["wheels", "git"])
@pytest.mark.parametrize("installer", INSTALL)
def test_core_and_one_plugin_watch_a_table(environment, wheels, clone, installer, source, format):
    folders = {"tablewatch": "core", f"tablewatch-{format}": FOLDERS[format]}
    from_git = [f"{name} @ git+{clone.as_uri()}#subdirectory={folders[name]}" for name in folders]
    environment.run(
        *INSTALL[installer], *(from_git if source == "git" else map(wheels.get, folders))
    )
    installed = environment.installed()
    assert ours(installed) == folders.keys()
    assert installed & HEAVY == BRINGS[format]

    write, changes = appender(format, environment.folder / "orders"), []
    for _ in range(2):
        write()
        event = json.loads(environment.shell("tablewatch watch orders --once --state state.db"))
        changes.append((event["format"], event["change"]))
    assert changes == [(format, "enrollment"), (format, "new_version")]


def test_core_alone_says_which_plugin_to_install(environment, wheels):
    environment.run(*INSTALL["uv"], wheels["tablewatch"])
    assert not environment.installed() & HEAVY
    for format in FOLDERS:
        appender(format, environment.folder / format)()
        error = environment.shell(f"! tablewatch history {format} 2>&1")
        assert f"Install the package tablewatch-{format}" in error


def test_iceberg_alone_reads_a_rest_catalog_and_names_the_extra_for_sql(environment, wheels):
    environment.run(*INSTALL["uv"], wheels["tablewatch"], wheels["tablewatch-iceberg"])
    catalog = sql_catalog(environment.folder)
    head = append(catalog.create_table("sales.orders", ROWS.schema))
    command = "PYICEBERG_CATALOG__LAKE__URI={} tablewatch history iceberg://lake/sales.orders"
    with RestServer(catalog) as server:
        assert json.loads(environment.shell(command.format(server.uri)))["head"] == head
    error = environment.shell(f"! {command.format(catalog.properties['uri'])} 2>&1")
    assert "pyiceberg[sql-sqlite]" in error


@pytest.mark.parametrize("name", ["airflow", "cdc"])
def test_airflow_and_cdc_bring_no_format(environment, wheels, name):
    environment.run(*INSTALL["uv"], wheels["tablewatch"], wheels[f"tablewatch-{name}"])
    installed = environment.installed()
    assert ours(installed) == {"tablewatch", f"tablewatch-{name}"}
    assert not installed & {"deltalake", "pyiceberg", "pyspark"}
    assert ("apache-airflow" in installed) == (name == "airflow")
    environment.shell(f"AIRFLOW_HOME=$PWD/airflow python -c 'import tablewatch_{name}'")


def test_the_readmes_install_commands_work_and_always_name_core(environment, clone):
    for script in snippets("README.md", __file__):
        for line in re.findall("pip install.*", script.replace("\\\n", " ")):
            assert re.search(r"(\./|subdirectory=)core\b", line), line
        environment.shell(re.sub(r"git\+[^#\s]+#", f"git+{clone.as_uri()}#", script), cwd=clone)
        environment.run("tablewatch", "demo")
        environment.run("uv", "pip", "uninstall", *ours(environment.installed()))
