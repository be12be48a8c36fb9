"""The package as Airflow and a reader of its docs meet it."""

import subprocess
import sys

import pytest

from tests.support.docs import ROOT, snippets

EXAMPLES = sorted(ROOT.glob("examples/airflow/*.py"))


def fits(airflow, source):
    return airflow.release >= (3, 0) or "watched_asset" not in source


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_is_parsed_without_its_tables_or_connections(airflow, path):
    if not fits(airflow, path.read_text()):
        pytest.skip("watchers need Airflow 3")
    assert airflow.add_dags(path.read_text())


def test_each_block_of_the_manual_is_a_dag_file(airflow):
    for block in snippets("docs/airflow.md", __file__):
        if fits(airflow, block):
            assert len(airflow.add_dags(block)) == 1


def test_airflow_finds_the_provider_and_every_public_name(airflow):
    assert airflow.execute("""
        from airflow import __version__
        from airflow.providers_manager import ProvidersManager
        import tablewatch_airflow

        for name in tablewatch_airflow.__all__:
            if __version__ >= "3" or not name.endswith("Trigger"):
                getattr(tablewatch_airflow, name)
        result = "tablewatch-airflow" in ProvidersManager().providers
    """)


def test_the_private_names_that_are_used_exist(airflow):
    assert airflow.execute("""
        import inspect
        from importlib.util import find_spec
        from airflow import __version__
        from tablewatch_airflow._airflow import compat, internals

        # Airflow resolves a template field's value if it is of the same kind as an XComArg.
        assert issubclass(compat.XComArg, internals.ResolveMixin)
        assert {"resolve", "iter_references"} <= vars(internals.ResolveMixin).keys()
        if find_spec("airflow.providers.databricks"):
            from airflow.models import Connection
            from airflow.providers.databricks.hooks.databricks_base import BaseDatabricksHook

            hook = BaseDatabricksHook()
            hook.databricks_conn = Connection("workspace", host="127.0.0.1", password="token")
            assert internals.databricks_token(hook) == "token"
            assert internals.databricks_azure_headers(hook) == {}
        if __version__ >= "3.3":
            from airflow.sdk.execution_time.context import AssetStateStoreAccessors

            assert internals.SEVERAL_ASSETS in inspect.getsource(AssetStateStoreAccessors)
        if __version__ >= "3":
            from airflow.sdk.execution_time import task_runner

            assert "SUPERVISOR_COMMS" in task_runner.__annotations__
        result = True
    """)


def test_provider_discovery_imports_nothing_else():
    loaded = "{'airflow', 'tablewatch'} & sys.modules.keys()"
    source = f"import sys, tablewatch_airflow._provider; print({loaded})"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "set()\n"
