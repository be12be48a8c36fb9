"""The package as Airflow and a reader of its docs meet it."""

import subprocess
import sys

import pytest

from tests.support.docs import ROOT, snippets

EXAMPLES = sorted(ROOT.glob("examples/airflow/*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_is_parsed_without_its_tables_or_connections(airflow, path):
    assert airflow.add_dags(path.read_text())


def test_each_block_of_the_manual_is_a_dag_file(airflow):
    for block in snippets("docs/airflow.md", __file__):
        assert len(airflow.add_dags(block)) == 1


def test_airflow_finds_the_provider_and_every_public_name(airflow):
    assert airflow.execute("""
        from airflow.providers_manager import ProvidersManager
        from tablewatch_airflow import *

        result = "tablewatch-airflow" in ProvidersManager().providers
    """)


def test_provider_discovery_imports_nothing_else():
    loaded = "{'airflow', 'tablewatch'} & sys.modules.keys()"
    source = f"import sys, tablewatch_airflow._provider; print({loaded})"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "set()\n"
