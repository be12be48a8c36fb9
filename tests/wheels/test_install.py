"""Core and one plugin at a time install and work, and bring nothing of the others."""

import json
import zipfile

import pytest

from tests.support import delta
from tests.support.hudi import Timeline
from tests.support.iceberg_catalogs import ROWS, RestServer, append, sql_catalog
from tests.support.iceberg_metadata import MetadataFolder
from tests.support.receiver import Receiver

pytestmark = pytest.mark.wheels

FOLDERS = {"delta": "plugins/delta", "iceberg": "plugins/iceberg", "hudi": "plugins/hudi_stub"}
HEAVY = {"apache-airflow", "deltalake", "fastavro", "pyarrow", "pyiceberg", "pyspark", "sqlalchemy"}
BRINGS = {"delta": {"deltalake"}, "iceberg": {"fastavro", "pyiceberg"}, "hudi": {"fastavro"}}
INSTALL = {"pip": ["pip", "install"], "uv": ["uv", "pip", "install"]}


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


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


@pytest.mark.parametrize(
    ("installer", "source", "format"),
    [
        *(("uv", "wheels", format) for format in FOLDERS),
        ("uv", "git", "iceberg"),
        ("pip", "wheels", "delta"),
        ("pip", "git", "hudi"),
    ],
)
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


@pytest.mark.parametrize(
    ("installer", "source"), [("pip", "folder"), ("pip", "git"), ("uv", "wheel"), ("uv", "git")]
)
def test_from_core_alone_each_errors_advice_leads_on(
    environment, wheels, clone, receiver, installer, source
):
    core = {
        "folder": clone / "core",
        "git": f"tablewatch @ git+{clone.as_uri()}#subdirectory=core",
        "wheel": wheels["tablewatch"],
    }
    environment.run(*INSTALL[installer], core[source])
    assert not environment.installed() & HEAVY
    if installer == "uv":
        environment.run("uv", "pip", "uninstall", "pip")
    commands = {"history hudi": "tablewatch-hudi", "history delta": "tablewatch-delta"}
    if installer == "uv":  # pip takes long over the larger ones.
        commands |= {
            "history iceberg": "tablewatch-iceberg",
            "changes delta --full": "[changes]",
            "apply --help": "tablewatch-cdc",
            f"watch delta --once --state s.db --sink openlineage:{receiver.url}": "[openlineage]",
        }
    for format in FOLDERS:
        appender(format, environment.folder / format)()
    for command, missing in commands.items():
        assert missing in environment.follow_advice(f"tablewatch {command}")
        environment.shell(f"tablewatch {command}")


def test_iceberg_alone_reads_a_rest_catalog_and_names_the_extra_for_sql(environment, wheels):
    environment.run(*INSTALL["uv"], wheels["tablewatch"], wheels["tablewatch-iceberg"])
    catalog = sql_catalog(environment.folder)
    head = append(catalog.create_table("sales.orders", ROWS.schema))
    command = "PYICEBERG_CATALOG__LAKE__URI={} tablewatch history iceberg://lake/sales.orders"
    with RestServer(catalog) as server:
        assert json.loads(environment.shell(command.format(server.uri)))["head"] == head
    through_sql = command.format(catalog.properties["uri"])
    assert "pyiceberg[sql-sqlite]" in environment.follow_advice(through_sql)
    assert json.loads(environment.shell(through_sql))["head"] == head


@pytest.mark.parametrize("name", ["airflow", "cdc"])
def test_airflow_and_cdc_bring_no_format(environment, wheels, name):
    environment.run(*INSTALL["uv"], wheels["tablewatch"], wheels[f"tablewatch-{name}"])
    installed = environment.installed()
    assert ours(installed) == {"tablewatch", f"tablewatch-{name}"}
    assert not installed & {"deltalake", "pyiceberg", "pyspark"}
    assert ("apache-airflow" in installed) == (name == "airflow")
    environment.shell(f"AIRFLOW_HOME=$PWD/airflow python -c 'import tablewatch_{name}'")
